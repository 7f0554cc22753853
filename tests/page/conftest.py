import polars as pl
import pytest
from browsing import ACTIVE_USER, DESKTOP, HOSTILE, in_thread, program, visit
from playwright.sync_api import sync_playwright

import starcast

TITLES = {
    2: HOSTILE,
    3: "Misérables, Les (1995)",
    4: "Dieu&#8230;Créa l'Incompréhensible (Enfer, L') (1956)",
    5: "Rocky II (1979)",
    6: "Rocky (1976)",
    7: "Die Hard (1988)",
}


@pytest.fixture(scope="session")
def model(ratings, films, tmp_path_factory):
    """Some films have five tags, of which Fantasy is the rarest, and so comes last."""
    many = pl.format("Drama|Epic|Classic|{}", "genre")
    items = films.with_columns(
        title=films["title"].scatter([item - 1 for item in TITLES], list(TITLES.values())),
        genre=pl.when(pl.col("item") % 12 == 0)
        .then(many + "|Fantasy")
        .when(pl.col("item") % 3 == 0)
        .then(many)
        .otherwise("genre"),
    )
    active = pl.DataFrame({"user": ACTIVE_USER, "item": range(1, 201), "rating": 4})
    rows = pl.concat([ratings, active], how="vertical_relaxed")
    path = tmp_path_factory.mktemp("page") / "m"
    starcast.train(rows, "bayes effort=quick", items=items).save(path)
    return path


@pytest.fixture(scope="module")
def address(model):
    with in_thread(model) as served_at:
        yield served_at


@pytest.fixture(scope="module")
def browser():
    """For a module, since no other test can run an event loop while Playwright has one."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"))


@pytest.fixture
def tab(browser):
    """An empty tab of a new browser profile. An uncaught error in any of its tabs is a failure."""
    errors = []
    with browser.new_context(viewport=DESKTOP) as context:
        context.on("weberror", lambda raised: errors.append(raised.error))
        context.on("dialog", lambda dialog: dialog.accept())
        yield context.new_page()
    assert not errors


@pytest.fixture
def page(tab, address):
    return visit(tab, address)
