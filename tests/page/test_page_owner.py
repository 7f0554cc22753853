"""The owner's views: a user, and the statistics of the lists."""

import pytest
from browsing import ACTIVE_USER, check_accessibility, check_layout, view_user, visit
from playwright.sync_api import expect
from serving import PUBLIC


def counts(lists, responses, **more):
    return {
        "lists": lists,
        "responses": responses,
        "rate": responses / lists if lists else None,
        **more,
    }


CONTROL = {"model": counts(1400, 280), "popular": counts(100, 10)}
STATS = counts(
    1500,
    290,
    days=[counts(500, 90, day="2027-01-01"), counts(1000, 200, day="2027-01-04")],
    models=[counts(1500, 290, model="<i>", first_day="2027-01-01")],
    control=CONTROL | {"lift": 1.0, "low": 0.052, "high": 2.8, "significant": True},
)


def show_stats(page, **reply):
    page.route("**/api/stats?*", lambda route: route.fulfill(**reply))
    page.get_by_role("link", name="Statistics").click()
    return page.locator("#stats")


def test_an_unknown_user_is_said_to_be_so_above_the_list(page):
    view_user(page, "nobody")
    expect(page.locator("#list > *").first).to_contain_text("no ratings or events of user nobody")
    expect(page.locator("#list-title")).to_have_text("Popular and well liked")
    check_accessibility(page)


def test_all_of_a_users_ratings_can_be_reached(page):
    view_user(page, ACTIVE_USER)
    expect(page.locator("#their-ratings h2")).to_have_text(f"Ratings of user {ACTIVE_USER} (200)")
    expect(page.locator("#list-title")).to_have_text(f"For user {ACTIVE_USER}")
    expect(page.locator(".warning, .card .rater")).to_have_count(0)
    check_accessibility(page)
    page.get_by_text("Show the other 192").click()
    expect(page.locator("#their-ratings li")).to_have_count(200)
    check_layout(page)


def test_a_users_events_and_the_servers_notes_show(page):
    event = {"user": 7, "item": 1, "title": "Up", "type": "view", "weight": 1, "timestamp": 86_400}
    page.route("**/api/events?*", lambda route: route.fulfill(json={"events": [event]}))
    away = {"detail": "The database is away."}
    page.route("**/api/ratings?*", lambda route: route.fulfill(status=503, json=away))
    notes = {"notes": ["Newer ratings do not count."]}
    page.route("**/api/recommend", lambda route: route.fulfill(json=route.fetch().json() | notes))
    view_user(page, 7)
    expect(page.locator("#their-events li")).to_have_text("Upview1970-01-02")
    expect(page.locator("#their-ratings [role=alert]")).to_contain_text(away["detail"])
    expect(page.locator(".warning")).to_have_text(notes["notes"])


def test_a_user_of_the_control_group_is_not_called_unknown(page):
    group = {"personal": False, "control": True}
    page.route("**/api/recommend", lambda route: route.fulfill(json=route.fetch().json() | group))
    view_user(page, 7)
    expect(page.locator(".warning")).to_contain_text("User 7 is in the control group")


def test_the_statistics_show_in_all_by_day_and_by_model(page):
    stats = show_stats(page, json=STATS)
    expect(stats.locator("dd")).to_have_text(["1,500", "290", "19.3%"])
    expect(stats.locator(".verdict")).to_contain_text("do better")
    expect(stats.locator(".verdict")).to_contain_text("+100.0%, with a 95% interval from +5.2%")
    expect(stats.get_by_label("Models").locator("tbody th")).to_have_text("<i>, from 2027-01-01")
    first, last = (bar.bounding_box() for bar in stats.locator(".days > div").all())
    assert last["height"] == pytest.approx(2 * first["height"], abs=1)
    stats.get_by_text("The figures").click()
    expect(stats.get_by_label("Days").locator("tbody tr")).to_have_count(2)
    check_accessibility(page)
    check_layout(page)
    with page.expect_request("**/api/stats?days=7"):
        page.get_by_label("Period").select_option("7")
    page.reload()
    expect(page.get_by_label("Period")).to_have_value("7")


def test_statistics_that_are_missing_or_unsure_say_so(page):
    def control(lift, low, high):
        rest = {"lift": lift, "low": low, "high": high, "significant": False}
        return {"json": STATS | {"control": CONTROL | rest}}

    for reply, said in [
        ({"status": 503, "json": {"detail": "The database is away."}}, "The database is away."),
        ({"json": counts(0, 0, days=[], models=[], control=None)}, "No lists were served"),
        (control(0.2, -0.1, 0.5), "No clear difference yet"),
        (control(None, None, None), "too little data"),
    ]:
        expect(show_stats(page, **reply)).to_contain_text(said)


def test_the_public_token_has_no_owners_views(tab, address):
    page = visit(tab, f"{address}?view=users&user=7", PUBLIC)
    expect(page.locator("#list-title")).to_have_text("Popular and well liked")
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(page.get_by_label("User id")).to_be_hidden()
