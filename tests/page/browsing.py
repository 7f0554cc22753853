"""Servers for the browser tests, short ways to use the page, and checks that any page must pass."""

import os
import shutil
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from serving import PUBLIC, TOKEN, wait_until

from starcast.server.app import Config, create_app

PHONE, NARROWEST, DESKTOP = ({"width": width, "height": 800} for width in (390, 320, 1280))
HOSTILE = '<img src=x onerror="document.title=1"> & <b>Co</b>'
HORRORS = ("The Haunting of Crowmarsh", "Screams at Hagstone", "Ghouls of Dreadmere")
ACTIVE_USER = 1000  # who has rated 200 films

# The words that run over a line's end, and the controls that are partly off the screen.
LAYOUT_FAULTS = r"""() => {
    const faults = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    for (let text; (text = texts.nextNode()); ) {
        for (const word of text.data.matchAll(/[\p{L}\d]+(\.\d+)?/gu)) {
            const range = new Range();
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].map((box) => box.top));
            if (lines.size > 1) faults.push(word[0]);
        }
    }
    for (const control of document.querySelectorAll("a, button, input, select")) {
        const { left, right } = control.getBoundingClientRect();
        if (left < 0 || right > innerWidth) faults.push(control.outerHTML);
    }
    if (document.documentElement.scrollWidth > innerWidth) faults.push("It scrolls sideways.");
    return faults;
}"""


def program(*names):
    """The path of the first that is installed. Without any, the test is skipped, but not in CI."""
    path = os.pathsep.join((os.environ["PATH"], "/usr/sbin"))
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    if not found and not os.environ.get("STARCAST_TEST_EVERYTHING"):
        pytest.skip(f"{names[0]} is not installed")
    return found


@contextmanager
def in_thread(model, token=TOKEN, port=0):
    """The address of a server, which is far quicker to start than a process."""
    app = create_app(Config(model=model, db=f"{model}.db", token=token, public_token=PUBLIC))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive())
            assert server.started, "The server did not start."
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


def visit(page, address, token=TOKEN):
    page.goto(f"{address}#token={token}")
    expect(page.locator("#sign-out")).to_be_visible()
    settle(page)
    return page


def settle(page):
    """Waits until nothing is loading, which the page's own timeout bounds."""
    page.evaluate("""async () => {
        const isBusy = () => document.querySelector("[aria-busy=true]");
        while (isBusy()) await new Promise((resume) => setTimeout(resume, 10));
    }""")


def search(page, typed):
    with page.expect_response("**/api/items?*"):
        page.get_by_label("Search").fill(typed)
    settle(page)


def rate(page, title, label="5 of 5"):
    search(page, title)
    page.locator("#found .rater").first.get_by_role("button", name=label, exact=True).click()
    settle(page)


def view_user(page, user):
    page.get_by_role("link", name="Users").click()
    page.get_by_label("User id").fill(str(user))
    page.keyboard.press("Enter")


def stored(page):
    """Each title's rating, as the browser has stored them."""
    rows = page.evaluate("Object.values(localStorage).flatMap((text) => JSON.parse(text))")
    return {row.get("title") or row["item"]: row["rating"] for row in rows}


def check_layout(page):
    """At the narrowest width, where it is hardest."""
    before = page.viewport_size
    page.set_viewport_size(NARROWEST)
    faults = page.evaluate(LAYOUT_FAULTS)
    assert not faults, faults
    page.set_viewport_size(before)


def check_accessibility(page):
    """In both themes, axe must find nothing at all, even by its rules for WCAG 2.2."""
    settle(page)  # a part that is loading is dimmed
    rules = {"target-size": {"enabled": True}}
    for theme, options in (("light", {"rules": rules}), ("dark", {"runOnly": ["color-contrast"]})):
        page.emulate_media(color_scheme=theme)
        if not page.evaluate("'axe' in window"):
            page.evaluate(Axe().axe_script)
        run = "async (options) => (await axe.run(options)).violations"
        violations = page.evaluate(run, options | {"resultTypes": ["violations"]})
        assert not violations, [(theme, each["id"], each["nodes"][0]) for each in violations]
