"""A server that restarts, hangs or cannot be reached."""

from urllib.parse import urlsplit

import psutil
from browsing import (
    HORRORS,
    check_accessibility,
    check_layout,
    in_thread,
    rate,
    settle,
    stored,
    view_user,
    visit,
)
from playwright.sync_api import expect
from serving import TOKEN, served


def test_a_new_token_brings_the_form_which_takes_a_link_and_one_can_sign_out(tab, model):
    with in_thread(model) as address:
        page = visit(tab, address)
        rate(page, HORRORS[0])
    page.get_by_label("More variety").check()
    expect(page.locator("#list")).to_contain_text("The server cannot be reached.")

    with in_thread(model, "new+token", urlsplit(address).port):
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#gate")).to_contain_text("not this server's token")
        expect(page.locator("#rated")).to_be_hidden()
        check_accessibility(page)
        check_layout(page)
        for given in (f" {address}#token=new%2Btoken ", "new+token"):
            page.get_by_label("Link or token").fill(given)
            page.keyboard.press("Enter")
            expect(page.locator("#list-title")).to_have_text("For you")
            assert "token" not in page.url
            with page.expect_event("load"):
                page.get_by_text("Sign out").click()
            expect(page.locator("#gate")).to_be_visible()
            assert page.evaluate("sessionStorage.length") == 0
        page.goto(f"{address}#token=new%2Btoken")
        expect(page.locator("#rated li")).to_have_count(1)
    assert stored(page) == {HORRORS[0]: 5}


def test_a_suspended_server_gives_a_timeout_and_nothing_stale(tab, model):
    tab.clock.install()
    with served(model) as api:
        page, server = visit(tab, str(api.base_url)), psutil.Process(api.process.pid)
        view_user(page, 42)
        expect(page.locator("#list-title")).to_have_text("For user 42")
        settle(page)
        server.suspend()
        try:
            page.get_by_label("User id").fill("7")
            page.keyboard.press("Enter")
            expect(page.locator("main li:visible")).to_have_count(0)
            page.clock.fast_forward(11_000)
            for panel in ("#list-panel", "#their-ratings"):
                expect(page.locator(panel)).to_contain_text("did not answer in 10 seconds")
            assert "42" not in page.locator("main").inner_text()
            check_accessibility(page)
        finally:
            server.resume()
        page.locator("#list").get_by_text("Try again").click()
        expect(page.locator("#list-title")).to_have_text("For user 7")


def test_a_late_answer_does_not_replace_a_newer_one(page):
    held = []
    page.route("**/api/ratings?user=42", lambda route: held.append(route))
    with page.expect_event("requestfailed", lambda request: request.url.endswith("user=42")):
        view_user(page, 42)
        view_user(page, 7)
    held[0].fulfill(json={"ratings": []})
    expect(page.locator("#their-ratings h2")).to_contain_text("Ratings of user 7 (")
    expect(page.locator("#their-ratings [role=alert]")).to_have_count(0)


def test_a_proxys_error_at_the_start_can_be_tried_again(tab, address):
    tab.route(
        "**/api/model?", lambda route: route.fulfill(status=502, body="<h1>Bad</h1>"), times=1
    )
    tab.goto(f"{address}#token={TOKEN}")
    expect(tab.get_by_role("alert").first).to_contain_text("The server answered 502.")
    tab.get_by_text("Try again").click()
    expect(tab.locator(".card")).to_have_count(12)
