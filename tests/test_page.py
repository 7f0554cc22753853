"""The web page, in a real Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import served

import starcast
from starcast.io.datasets import sample

HOSTILE = '<img src=x onerror="document.title=1"> & <b>Co</b>'


@pytest.fixture(scope="module")
def browser():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found and not os.environ.get("STARCAST_TEST_EVERYTHING"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture(scope="module")
def link(ratings, films, tmp_path_factory):
    items = films.with_columns(title=films["title"].scatter(1, HOSTILE))
    model = tmp_path_factory.mktemp("page") / "m"
    starcast.train(ratings, "bayes effort=quick", items=items).save(model)
    with served(model, tokens=("", "")) as api:
        yield api.link


@pytest.fixture
def page(browser, link):
    with browser.new_context() as context:
        page = context.new_page()
        page.faults, page.asked = [], []
        page.on("console", lambda said: said.type == "error" and page.faults.append(said.text))
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("request", lambda request: page.asked.append(request.url))
        page.goto(link)
        expect(page.locator(".card")).to_have_count(12)
        yield page


def test_search_rate_and_see_the_list_change(page, link):
    before = page.locator(".card h3").all_inner_texts()
    assert "token" not in page.url
    for title in ("The Haunting of Crowmarsh", "Screams at Hagstone", "Ghouls of Dreadmere"):
        page.get_by_label("Search titles").fill(title.lower())
        page.locator("#found").get_by_label(f"Rate {title}").get_by_label("5 of 5").click()
    expect(page.locator("#rated li")).to_have_count(3)
    expect(page.locator(".card").first).to_contain_text("Horror")
    expect(page.locator(".because").first).to_contain_text("Because you liked")
    assert page.locator(".card h3").all_inner_texts() != before

    page.reload()
    expect(page.locator("#rated li")).to_have_count(3)
    page.get_by_label("genre").select_option("western")
    expect(page.locator(".card", has_text="Western")).to_have_count(12)
    page.get_by_text("Similar").first.click()
    expect(page.locator("#alike li")).to_have_count(8)
    page.keyboard.press("Escape")
    page.get_by_label("A known user's id").fill("7")
    page.keyboard.press("Enter")
    expect(page.locator("#list-title")).to_have_text("For 7")
    expect(page.locator("#rated .given").first).to_be_visible()
    assert not page.faults
    assert all(url.startswith(link.partition("#")[0]) for url in page.asked)


def test_a_title_that_holds_html_shows_as_text(page):
    page.get_by_label("Search titles").fill("onerror")
    expect(page.locator("#found .name")).to_have_text([HOSTILE])
    page.locator("#found").get_by_label("5 of 5").click()
    expect(page.locator("#rated .name")).to_have_text(HOSTILE)
    assert page.title() == "Starcast" and not page.locator("main img").count() and not page.faults


def test_the_keyboard_rates_and_keeps_its_place_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator(".card .stars button").first.focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#rated .lit")).to_have_count(3)
    expect(page.locator(".because").first).to_be_visible()
    expect(page.locator(".card .stars button").first).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_faults_are_shown_and_can_be_mended(page, link):
    page.route("**/api/recommend", lambda route: route.abort(), times=1)
    page.get_by_label("More variety").check()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".card")).to_have_count(12)
    page.goto(link + "wrong")
    expect(page.locator("#gate")).to_contain_text("not this server's token")
    page.get_by_label("Token").fill(link.partition("=")[2])
    page.keyboard.press("Enter")
    expect(page.locator(".card").first).to_be_visible()


def test_a_model_of_events_alone_has_no_stars(browser, films, tmp_path):
    starcast.train(events=sample.events(), items=films).save(tmp_path / "m")
    with served(tmp_path / "m", tokens=("", "")) as api, browser.new_context() as context:
        page = context.new_page()
        page.goto(api.link)
        page.get_by_label("Search titles").fill("the haunting of crowmarsh")
        page.locator("#found").get_by_label("Rate The Haunting of Crowmarsh").get_by_text(
            "Add"
        ).click()
        expect(page.locator(".card").first).to_contain_text("Horror")
        expect(page.locator(".forecast")).to_have_count(0)
        expect(page.get_by_label("Order")).to_be_hidden()
