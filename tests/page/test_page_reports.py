"""Both HTML reports, on a phone."""

import pytest
from browsing import DESKTOP, PHONE, check_accessibility, check_layout
from playwright.sync_api import expect

import starcast

TEXT_SIZES = """(texts) => texts.map((text) => {
    const { a, b } = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
})"""
# Once it has scrolled a little, whether any cell straddles the table's right edge.
CUTS_A_CELL = """(table) => {
    table.scrollBy(70, 0);
    const edge = table.getBoundingClientRect().right;
    const boxes = [...table.querySelectorAll("td")].map((cell) => cell.getBoundingClientRect());
    return boxes.some(({ left, right }) => left < edge - 1 && right > edge + 1);
}"""


@pytest.mark.parametrize("report", ["evaluation", "study"])
def test_a_report_is_legible_explained_and_themed(tab, ratings, report, tmp_path):
    path, few = tmp_path / "report.html", ratings.head(4000)
    if report == "study":
        starcast.reproduce("autorec", few, path, quick=True, seeds=1)
    else:
        starcast.evaluate(few, ["bias", "nmf epochs=3"], ranker="ease", report=path)
    tab.goto(path.as_uri())

    for size in (DESKTOP, PHONE):
        tab.set_viewport_size(size)
        sizes = tab.locator("svg text").evaluate_all(TEXT_SIZES)
        assert min(sizes) >= 12 and max(sizes) <= 17
        tables = tab.locator(".table").all()
        scrolls = [each.evaluate("(it) => it.scrollWidth > it.clientWidth") for each in tables]
        assert [each.locator(".hint").is_visible() for each in tables] == scrolls
    assert any(scrolls) and not any(each.evaluate(CUTS_A_CELL) for each in tables)
    explained = tab.locator("dt").all_inner_texts()
    assert {"RMSE", *(["NDCG", "Log loss"] if report == "evaluation" else [])} <= set(explained)

    check_layout(tab)
    check_accessibility(tab)
    tab.emulate_media(color_scheme="dark")
    expect(tab.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    expect(tab.locator("svg text").first).to_have_css("fill", "rgb(236, 238, 243)")
