"""Drives Firefox by WebDriver BiDi. Playwright drives only its own build of it."""

import json
import subprocess
from contextlib import contextmanager

from browsing import program
from serving import wait_until
from websockets.sync.client import connect


class Window:
    def __init__(self, connection):
        self.connection = connection
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.connection.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self.connection.recv(timeout=60))
        assert reply["type"] == "success", reply
        return reply["result"]

    def visit(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, expression):
        return self._result(expression).get("value")

    def expect(self, selector, text):
        """Waits until the first such element holds this text."""
        found = f"document.querySelector({json.dumps(selector)})"
        wait_until(lambda: self.evaluate(f"{found}?.textContent.includes({json.dumps(text)})"))

    def click(self, selector):
        self.expect(selector, "")
        found = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{found}.scrollIntoView({{block: 'center'}})")
        origin = {"type": "element", "element": {"sharedId": self._result(found)["sharedId"]}}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", [move, *presses])

    def type(self, selector, text):
        """In place of the text that the box has."""
        self.click(selector)
        self.evaluate("document.activeElement.select()")
        keys = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        self._perform("key", keys)

    def _result(self, expression):
        target = {"context": self.context}
        reply = self.send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return reply["result"]

    def _perform(self, device, actions):
        sources = [{"type": device, "id": device, "actions": actions}]
        self.send("input.performActions", context=self.context, actions=sources)


@contextmanager
def firefox(profile):
    command = [program("firefox-esr", "firefox"), "--headless", "--no-remote", "--profile", profile]
    command += ["--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server = profile / "WebDriverBiDiServer.json"
            wait_until(lambda: server.exists() and server.read_text().strip().endswith("}"))
            port = json.loads(server.read_text())["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as connection:
                yield Window(connection)
        finally:
            process.terminate()
