"""The page suits every kind of model."""

import re
from contextlib import ExitStack

import polars as pl
import pytest
from browsing import (
    HORRORS,
    check_accessibility,
    check_layout,
    in_thread,
    rate,
    search,
    stored,
    view_user,
    visit,
)
from playwright.sync_api import expect

import starcast
from starcast.io.datasets import sample

STARS, IS_ODD = pl.col("rating"), pl.col("user") % 2
HALVES = [f"{step / 2:g} of 5" for step in range(1, 11)]
SCALES = {  # the ratings, the labels of the choices, and the forecast
    "thumbs": ((STARS > 3).cast(int), ["Dislike", "Like"], r"\d+%chance of a like"),
    "signed thumbs": ((STARS > 3) * 2 - 1, ["Dislike", "Like"], r"\d+%chance of a like"),
    "ten points": (2 * STARS - IS_ODD, [f"{n} of 10" for n in range(1, 11)], r"\d\.\dexpected"),
    "half stars": (STARS - IS_ODD / 2, HALVES, r"\d\.\dexpected"),
    "an unused step": (STARS.replace(2, 1), HALVES[1::2], r"\d\.\dexpected"),
    "continuous": (
        (5 * STARS - 15 + pl.col("user") % 9 / 4 - 1).clip(-10, 10),
        [f"{n} of 10" for n in (-10, -5, 0, 5, 10)],
        r"-?\d+\.\dexpected",
    ),
}


@pytest.fixture
def open_page(tab, tmp_path):
    with ExitStack() as stack:

        def open_page(recommender):
            recommender.save(tmp_path / "m")
            return visit(tab, stack.enter_context(in_thread(tmp_path / "m")))

        yield open_page


@pytest.mark.parametrize("scale", SCALES)
def test_every_step_of_a_scale_can_be_given(open_page, ratings, titles, scale):
    rescaled, labels, forecast = SCALES[scale]
    rows = ratings.with_columns(rating=rescaled)
    page = open_page(starcast.train(rows, "bias", items=titles, ranker="ease"))
    buttons = page.locator("#found .rater").first.get_by_role("button")
    assert [button.get_attribute("aria-label") for button in buttons.all()] == labels
    rate(page, HORRORS[0], labels[-1])
    rate(page, HORRORS[1], labels[0])
    assert stored(page) == {HORRORS[0]: rows["rating"].max(), HORRORS[1]: rows["rating"].min()}
    expect(page.locator("#rated [aria-pressed=true]")).to_have_count(2)
    expect(page.locator("#list-title")).to_have_text("For you")
    expect(page.locator(".forecast").first).to_have_text(re.compile(f"^{forecast}"))
    expect(page.get_by_label("More variety")).to_be_hidden()
    check_layout(page)
    if scale in ("thumbs", "ten points", "half stars"):
        check_accessibility(page)


def test_with_events_alone_one_picks_what_one_likes(open_page, films):
    events = sample.events().filter(pl.col("user") <= 500)
    page = open_page(starcast.train(events=events, items=films, ranker="ease"))
    for title in HORRORS:
        rate(page, title, "Like")
    expect(page.locator(".card").first).to_contain_text("Horror")
    expect(page.locator(".because").first).to_contain_text("Because you liked")
    expect(page.locator(".forecast, .stars")).to_have_count(0)
    expect(page.get_by_label("Order")).to_be_hidden()
    assert not re.search(r"(?i)\brat(e|ing)|\bstars\b", page.locator("main").inner_text())
    check_accessibility(page)
    check_layout(page)
    page.locator("#found").get_by_text("Like").dblclick()
    assert list(stored(page)) == [HORRORS[1], HORRORS[0]]
    view_user(page, 7)
    expect(page.locator("#list-title")).to_have_text("For user 7")
    expect(page.locator("#their-events")).to_be_visible()
    expect(page.locator("#their-ratings")).to_be_hidden()


def test_without_titles_items_go_by_their_whole_ids(open_page, ratings):
    first = 2**60 + 1  # which a JavaScript number cannot hold
    rows = ratings.with_columns(pl.col("item") + 2**60)
    page = open_page(starcast.train(rows, "bias", ranker="ease"))
    expect(page.get_by_label("Search")).to_have_attribute("placeholder", "Search by id")
    rate(page, str(first))
    expect(page.locator("#rated .name")).to_have_text(f"Item {first}")
    expect(page.locator(".because").first).to_have_text(f"Because you liked Item {first}")
    search(page, "alien")
    expect(page.locator("#found-note")).to_have_text("No such item: “alien”")
    check_layout(page)


def test_without_a_ranker_the_list_is_by_rating(open_page, ratings, titles):
    page = open_page(starcast.train(ratings, "bias", items=titles, ranker="none"))
    expect(page.locator("#list-title")).to_have_text("Best rated")
    rate(page, HORRORS[0])
    expect(page.locator("#list-title")).to_have_text("For you")
    expect(page.locator(".card")).to_have_count(12)
    expect(page.locator(".card").get_by_text("Similar")).to_have_count(0)
