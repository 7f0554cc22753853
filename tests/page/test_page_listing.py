"""The search's results and the list say only what is so."""

import pytest
from browsing import HORRORS, check_accessibility, rate, search, settle, view_user
from playwright.sync_api import expect


def test_a_title_that_is_not_there_gets_no_match(page):
    for typed in ("frozen", "zzzzqqq"):
        search(page, typed)
        expect(page.locator("#found-note")).to_have_text(f"No such title: “{typed}”")
        expect(page.locator("#found li")).to_have_count(0)


def test_a_typo_gets_guesses_and_other_spellings_get_matches(page):
    for typed, first, is_guess in [
        ("starship vedlra", "Starship Veldra", True),
        ("die had", "Die Hard", True),
        ("starshipveldra", "Starship Veldra", False),
        ("rocky 2", "Rocky II", False),
    ]:
        search(page, typed)
        expect(page.locator("#found .name").first).to_have_text(first)
        assert page.locator("#found-note").inner_text().startswith("No such title") == is_guess
        assert (page.locator("#found > *").first.inner_text() == "Did you mean") == is_guess
    expect(page.locator("#found .guessing + ul .name")).to_have_text(["Rocky"])
    check_accessibility(page)


def test_more_than_five_results_can_be_seen(page):
    search(page, "haunting")
    expect(page.locator("#found-note")).to_have_text("The first 5 of 8 results")
    page.get_by_text("Show 3 more").click()
    expect(page.locator("#found li")).to_have_count(8)
    expect(page.locator("#found li").nth(5)).to_be_focused()
    expect(page.locator("#found .more")).to_have_count(0)


def test_highest_stars_is_in_the_order_of_the_stars_shown_and_gives_no_reasons(page):
    rate(page, HORRORS[0])
    expect(page.locator(".because").first).to_be_visible()
    with page.expect_response("**/api/recommend") as reply:
        page.get_by_label("Order").select_option(label="Highest stars")
    settle(page)
    served = [row["prediction"] for row in reply.value.json()["items"]]
    shown = list(map(float, page.locator(".forecast strong").all_inner_texts()))
    assert served != sorted(served, reverse=True)
    assert shown == sorted(shown, reverse=True) == pytest.approx(sorted(served)[::-1], abs=0.051)
    expect(page.locator(".because")).to_have_count(0)


def test_a_dislike_is_no_reason(page):
    rate(page, HORRORS[0], "1 of 5")
    expect(page.locator("#list-title")).to_have_text("For you")
    expect(page.locator(".because")).to_have_count(0)
    expect(page.locator(".card").first).not_to_contain_text("Horror")


def test_cards_show_the_tag_of_the_filter_and_a_reload_keeps_every_choice(page):
    view_user(page, 7)
    page.get_by_label("Genre").select_option("fantasy")
    page.get_by_label("Order").select_option("rating")
    page.get_by_label("More variety").check()
    settle(page)
    names = page.locator(".card h3").all_inner_texts()
    page.reload()
    expect(page.locator("#list-title")).to_have_text("For user 7")
    expect(page.locator(".card h3")).to_have_text(names)
    expect(page.locator(".card .facts b")).to_have_text(["Fantasy,"] * 12)
    expect(page.get_by_label("Order")).to_have_value("rating")
    expect(page.get_by_label("More variety")).to_be_checked()
    page.go_back()
    expect(page.get_by_label("User id")).to_have_value("")
    expect(page.locator("#list")).to_be_hidden()


def test_choices_in_the_address_that_the_model_lacks_are_dropped(page, address):
    page.goto(f"{address}?view=none&where=genre=none&where=x&by=none")
    expect(page.locator(".card")).to_have_count(12)
    expect(page.get_by_label("Order")).to_have_value("relevance")
