"""A site's whole life, in any order, against a plain dictionary.

Exports are snapshots that grow stale, with times or without, and a model may be made from one with
the database or without it. No acknowledged write may be lost, and no deleted one may return.
"""

import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from serving import delete, get, in_process, rate, stars

import starcast

pytestmark = pytest.mark.filterwarnings("ignore::starcast.StarcastWarning")

USERS, ITEMS = ["ann", "bob", "cyd"], ["a", "b", "c"]
PAST, FUTURE = 1.7e9, 4_070_908_800.0
# Somebody who stays, so that every item and level does.
KEEPER = {("keeper", item): (n + 1, PAST) for n, item in enumerate([*ITEMS, "d", "e"])}
FIRST_RATINGS = {("ann", "a"): (1, FUTURE), ("ann", "b"): (3, PAST), ("bob", "a"): (5, PAST)}
FIRST_VIEWS = {("bob", "b"): PAST, ("cyd", "c"): FUTURE, ("keeper", "a"): PAST}

users, items, exports = st.sampled_from(USERS), st.sampled_from(ITEMS), st.integers(0, 9)


class Site(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.server = TemporaryDirectory(), ExitStack()
        self.model = Path(self.folder.name, "m")
        self.ratings, self.views = KEEPER | FIRST_RATINGS, dict(FIRST_VIEWS)
        self.exports, self.patches = [], pytest.MonkeyPatch()

    def teardown(self):
        self.server.close()
        self.patches.undo()
        self.folder.cleanup()

    @initialize(timed=st.booleans())
    def start(self, timed):
        if timed:  # in local time, east of Greenwich
            self.ratings["bob", "c"] = 4, time.time() + 3600
            self.views["ann", "c"] = time.time() + 7200
        self.export(timed)
        starcast.train(model="bias", **self.exports[0]).save(self.model)
        self.restart()

    @rule(user=users, item=items, rating=st.integers(1, 5), when=st.sampled_from([None, 0, FUTURE]))
    def rate(self, user, item, rating, when):
        before = time.time()
        assert rate(self.api, (user, item, rating, when)).json()["stored"] == 1
        self.ratings[user, item] = rating, before

    @rule(user=users, item=items)
    def view(self, user, item):
        self.views[user, item] = time.time()
        reply = self.api.post("/api/events", json={"events": [{"user": user, "item": item}]})
        assert reply.json()["stored"] == 1

    @rule(user=users, item=items)
    def delete_rating(self, user, item):
        found = self.ratings.pop((user, item), None) is not None
        assert delete(self.api, user=user, item=item).json()["deleted"] == found

    @rule(user=users)
    def delete_user(self, user):
        assert delete(self.api, user=user).json()["deleted"] == (user in self.present())
        self.ratings = {pair: row for pair, row in self.ratings.items() if pair[0] != user}
        self.views = {pair: when for pair, when in self.views.items() if pair[0] != user}

    @rule(timed=st.booleans())
    def export(self, timed):
        ratings = [(*pair, *row) for pair, row in self.ratings.items()]
        views = [(*pair, when) for pair, when in self.views.items()]
        tables = {
            "ratings": pl.DataFrame(ratings, ["user", "item", "rating", "timestamp"], orient="row"),
            "events": pl.DataFrame(views, ["user", "item", "timestamp"], orient="row"),
        }
        self.exports.append({k: t if timed else t.drop("timestamp") for k, t in tables.items()})

    @rule(export=st.none() | exports, with_db=st.booleans())
    def update(self, export, with_db):
        given = {} if export is None else self.exports[export % len(self.exports)]
        self.renew(starcast.load(self.model).update, with_db, event_weights="replace", **given)

    @rule(export=exports, with_db=st.booleans())
    def train(self, export, with_db):
        self.renew(
            starcast.train, with_db, model="bias", **self.exports[export % len(self.exports)]
        )

    @rule()
    def let_a_day_pass(self):
        clock = time.time
        self.patches.setattr(time, "time", lambda: clock() + 86_400)

    @rule()
    def restart(self):
        self.server.close()
        self.api = self.server.enter_context(in_process(self.model))

    @invariant()
    def the_server_has_what_it_was_told(self):
        for user in USERS:
            rated = {item: row[0] for (own, item), row in self.ratings.items() if own == user}
            viewed = {item for own, item in self.views if own == user}
            assert stars(self.api, user) == rated
            listed = {row["item"] for row in get(self.api, "recommend", user=user)}
            assert listed == {*ITEMS, "d", "e"} - {*rated, *viewed}

    def present(self):
        return {user for user, _ in (*self.ratings, *self.views)}

    def renew(self, make, with_db, **options):
        make(db=f"{self.model}.db" if with_db else None, **options).save(self.model)
        self.api.app_state["reloader"]._load()  # as its watcher would, within a second
        if with_db:
            self.the_model_file_has_the_same()

    def the_model_file_has_the_same(self):
        recommender = starcast.load(self.model)
        rows = recommender.trained.interactions.table().select("user", "item", "rating").rows()
        assert sorted(rows) == sorted((*pair, row[0]) for pair, row in self.ratings.items())
        events = recommender.trained.interactions.events.table.select("user", "item").rows()
        assert set(events) == set(self.views)
        assert set(recommender.recommend(all=True, seen=True)["user"]) <= self.present()


TestSite = Site.TestCase
TestSite.settings = settings(max_examples=14, stateful_step_count=25)
