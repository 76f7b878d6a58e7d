"""Headless Chromium, used as a person would use it, over its DevTools pipe. It reaches nothing but loopback."""

import base64
import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.commands import until
from tests.support.needs import program

_OPTIONS = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--remote-debugging-pipe"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)
_FIND = "[...document.querySelectorAll({})].find((each) => each.checkVisibility() && each.textContent.includes({}))"


class Chromium:
    """One tab. Use it as a context manager. `requests` has the URL of each request that the tab has made."""

    def __init__(self, *options):
        binary = program("chromium", "chromium-browser", "google-chrome", remedy="Chromium (apt-get install chromium)")
        self._profile = tempfile.TemporaryDirectory(prefix="streamdrift-chromium-", ignore_cleanup_errors=True)
        # Chromium reads commands from descriptor 3, and replies on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", binary, *_OPTIONS, *options]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
        self._process = subprocess.Popen([*command, f"--user-data-dir={self._profile.name}"], **pipes)
        self._numbers, self._unread, self._session, self.requests = itertools.count(), b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Network.enable")
        self.resemble(width=1200)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._profile, self._process, contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._read()).get("id") != number:
            if reply.get("method") == "Network.requestWillBeSent":
                self.requests.append(reply["params"]["request"]["url"])
        if re.search("navigated|context", reply.get("error", {}).get("message", "")):
            # A click has led to another page meanwhile.
            return self.call(method, **params)
        assert "error" not in reply, reply
        return reply["result"]

    def _read(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has ended."
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def resemble(self, *, width, height=800, dark=False):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])

    def open(self, url):
        """As a link from elsewhere does, even if the tab shows that page already."""
        for each in ("about:blank", url):
            assert not self.call("Page.navigate", url=each).get("errorText"), each
        until(lambda: self.evaluate("location.href != 'about:blank' && document.readyState == 'complete'"))

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def text(self, selector="body"):
        """Of the first such element that is visible, or empty."""
        return self.evaluate(f"{_FIND.format(json.dumps(selector), '``')}?.innerText ?? ''")

    def shows(self, words, selector="body"):
        until(lambda: words in self.text(selector), 60, lambda: f"no {words!r} in:\n{self.text(selector)}")

    def click(self, selector, label=""):
        """With the mouse, on the first visible such element whose text holds `label`."""
        find = _FIND.format(json.dumps(selector), json.dumps(label))
        box = f"(found = {find}) && (found.scrollIntoView({{block: 'center'}}), found.getClientRects()[0].toJSON())"
        box = until(lambda: self.evaluate(box), 60, lambda: f"no {selector} {label!r} in:\n{self.text()}")
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left", "clickCount": 1}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, **place)

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def screenshot(self, path, *, whole=False):
        width, height = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"clip": {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}, "captureBeyondViewport": True}
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot", **clip if whole else {})["data"]))


def sign_in(browser, token):
    """Give the token to the dialog that a button has opened."""
    browser.type("#token", token)
    browser.click("#sign-in button", "Sign in")


def confirms(browser, words):
    """Wait until the page says that an answer is taken, and has reloaded."""
    browser.shows(words, "#said")
    until(lambda: not browser.text("button:disabled"))


def accept(browser, token=None, note=""):
    """Accept the break or incident that the link has opened. `token` is for a browser that has not signed in yet."""
    if note:
        browser.type(".linked .note", note)
    browser.click(".linked button", "Accept")
    if token:
        sign_in(browser, token)
    confirms(browser, "Accepted.")
