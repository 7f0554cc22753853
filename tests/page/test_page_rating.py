"""A visitor's ratings: none is lost, and none changes by accident."""

import json

from browsing import (
    HORRORS,
    HOSTILE,
    PHONE,
    check_accessibility,
    check_layout,
    rate,
    search,
    settle,
    stored,
    view_user,
    visit,
)
from playwright.sync_api import expect

FIRST, SECOND, THIRD = HORRORS
OLD_KEY = "ratings 1,5 1 Starship Veldra"  # as release 0.1.0 has it


def rate_horrors(page, label="5 of 5"):
    for title in HORRORS:
        rate(page, title, label)


def test_search_rate_and_see_the_list_change(tab, address):
    asked, faults = [], []
    tab.on("request", lambda request: asked.append(request))
    tab.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page = visit(tab, address)
    assert "token" not in page.url
    expect(page.locator("#list-title")).to_have_text("Popular and well liked")
    check_accessibility(page)
    rate_horrors(page)
    expect(page.locator("#list-title")).to_have_text("For you")
    expect(page.locator(".card").first).to_contain_text("Horror")
    expect(page.locator(".because").first).to_contain_text("Because you liked")
    check_accessibility(page)
    page.reload()
    expect(page.locator("#rated .name")).to_have_text(HORRORS[::-1])
    assert not faults and all(request.url.startswith(address) for request in asked)
    lists = [request.post_data_json for request in asked if request.method == "POST"]
    assert lists and all(each["track"] is False for each in lists)


def test_tabs_share_their_ratings_and_cleared_ones_stay_away(page, address):
    other = visit(page.context.new_page(), address)
    view_user(other, 7)
    rate(page, FIRST)
    other.get_by_role("link", name="Back to mine").click()
    rate(other, SECOND)
    expect(page.locator("#rated li")).to_have_count(2)
    rate(page, THIRD)
    for each in (page, other):
        expect(each.locator("#rated .name")).to_have_text(HORRORS[::-1])

    other.get_by_text("Clear all").click()
    expect(other.locator("#status")).to_have_text("Removed 3 ratings.")
    expect(page.locator("#rated li")).to_have_count(0)
    expect(page.locator("#list-title")).to_have_text("Popular and well liked")
    expect(page.locator("#undo")).to_be_hidden()
    rate(page, FIRST, "2 of 5")
    assert stored(page) == {FIRST: 2}


def test_a_double_click_changes_one_film_and_can_be_undone(page):
    rate_horrors(page, "3 of 5")
    before, rows = stored(page), page.locator("#rated li")
    places = [row.bounding_box() for row in rows.all()]
    rows.last.get_by_label("4 of 5").dblclick()
    assert stored(page) == before | {FIRST: 4}
    rows.first.get_by_title("Remove").dblclick()
    assert stored(page) == {FIRST: 4, SECOND: 3}
    assert [row.bounding_box() for row in rows.all()] == places
    check_accessibility(page)

    rows.first.get_by_text("Undo").click()
    page.locator("#undo").dblclick()
    assert list(stored(page).items()) == list(before.items())
    settle(page)
    card = page.locator(".card").first
    name = card.locator("h3").inner_text()
    card.get_by_label("2 of 5").dblclick()
    assert stored(page) == before | {name: 2}

    page.get_by_text("Clear all").click()
    page.locator("#undo").click()
    expect(page.locator("#rated .name")).to_have_text([name, *HORRORS[::-1]])


def test_on_a_phone_a_rated_card_stays_and_a_count_leads_to_the_ratings(page):
    page.set_viewport_size(PHONE)
    names, card = page.locator(".card h3").all_inner_texts(), page.locator(".card").nth(2)
    card.scroll_into_view_if_needed()
    place = card.bounding_box()
    card.get_by_label("4 of 5").click()
    expect(card.locator(".lit")).to_have_count(4)
    settle(page)
    assert card.bounding_box() == place and page.locator(".card h3").all_inner_texts() == names
    check_layout(page)

    page.get_by_role("link", name="1 rating").click()
    row = page.locator("#rated li")
    expect(row).to_be_in_viewport()
    place = row.bounding_box()
    row.get_by_label("5 of 5").click()
    settle(page)
    assert row.bounding_box() == place
    check_accessibility(page)
    page.get_by_text("Update list").click()
    expect(page.locator("#list-title")).to_have_text("For you")
    expect(page.locator("#list-title")).to_be_in_viewport()
    assert names[2] not in page.locator(".card h3").all_inner_texts()


def test_the_keyboard_previews_rates_and_returns_from_similar(page):
    opener = page.locator(".card").nth(4).get_by_text("Similar")
    opener.press("Enter")
    stars = page.locator("#alike .rater").first.locator("button")
    expect(stars).to_have_count(5)

    def filled():
        masks = "(all) => all.map((star) => getComputedStyle(star, '::before').maskImage)"
        return sum("outline" not in mask for mask in stars.evaluate_all(masks))

    for key in ("Tab", "End", "ArrowLeft"):
        page.keyboard.press(key)
    assert filled() == 4 and not stored(page)
    for key in ("Enter", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    assert filled() == 2 and list(stored(page).values()) == [4]
    check_accessibility(page)
    check_layout(page)
    page.keyboard.press("Escape")
    expect(opener).to_be_focused()


def test_titles_read_as_people_write_them_and_stay_text(page):
    shown = [HOSTILE, "Les Misérables", "Dieu…Créa l'Incompréhensible (L'Enfer)"]
    for typed in ("onerror", "les miserables", "dieu crea"):
        rate(page, typed)
    expect(page.locator("#rated .name")).to_have_text(shown[::-1])
    assert page.title() == "Starcast" and not page.locator("main img").count()
    search(page, "<b>bold")
    expect(page.locator("#found-note")).to_have_text("No such title: “<b>bold”")
    check_layout(page)


def test_the_ratings_of_an_earlier_release_or_catalogue_are_still_there(page):
    shelves = {
        OLD_KEY: [{"item": "41", "title": FIRST, "rating": 5}],
        "ratings 1,5 0 A Film That Has Gone": [
            {"item": "7", "title": "Die Hard (1988)", "rating": 2}
        ],
        "ratings 1,5 1 A Book": [{"item": "7", "title": "Another Book", "rating": 3}],
    }
    for key, rows in shelves.items():
        page.evaluate("(pair) => localStorage.setItem(...pair)", [key, json.dumps(rows)])
    page.reload()
    expect(page.locator("#rated .name")).to_have_text([FIRST, "Die Hard"])
    expect(page.locator("#rated .lit")).to_have_count(7)
    assert set(page.evaluate("Object.keys(localStorage)")) == {OLD_KEY, "ratings 1,5 1 A Book"}


def test_ratings_of_items_that_the_model_has_lost_do_not_block_the_list(page):
    rows = json.dumps([{"item": "9999", "title": "Gone", "rating": 5}])
    page.evaluate("(pair) => localStorage.setItem(...pair)", [OLD_KEY, rows])
    page.reload()
    expect(page.locator(".warning").first).to_contain_text("can use none of your titles")
    expect(page.locator(".card")).to_have_count(12)
    assert stored(page) == {"Gone": 5}


def test_a_browser_that_stores_nothing_is_told_so_and_still_works(tab, address):
    tab.add_init_script("Storage.prototype.setItem = () => { throw new Error('No room'); }")
    page = visit(tab, address)
    rate_horrors(page)
    expect(page.locator("#rated li")).to_have_count(3)
    expect(page.locator("#unsaved")).to_be_visible()
    expect(page.locator("#list-title")).to_have_text("For you")
