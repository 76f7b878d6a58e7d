"""The served pages in Chromium at a phone's width, behind a proxy that adds TLS and a path."""

import contextlib
import json
from types import SimpleNamespace

import pytest

import streamdrift
from streamdrift.core.results import Snapshot
from streamdrift.exporter import Server, Status
from tests.support.answered import Answered
from tests.support.chromium import Chromium, accept, confirms, sign_in
from tests.support.commands import until
from tests.support.orders import in_shops, orders
from tests.support.web import Got, ask, self_signed, site

pytestmark = pytest.mark.servers

TOKEN = "open-sesame-0123456789"
NAME = "orders"
MARKUP = '<img src=x onerror="alert(1)"></q><script>1</script>{{7*7}}'
FIT = {"time": "ts", "id": "order", "hop": "5m", "window": "5m,20m", "false_alarm_every": "3000d", "segment": "shop"}
SIGNED_IN = "localStorage.length == 1"
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def broken():
    """A monitor with a break in one shop and an incident, as the state from which each test begins."""
    watched = Answered(streamdrift.fit(in_shops(orders(0, 9000)), **FIT), name=NAME)
    watched.update(in_shops(orders(9000, 3300), faults=[(10_500, 12_300)]))
    return watched.reference, watched.monitor.state(), watched.history.state()


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    """`seen` has the method, the path and the status of each request that passed the proxy."""
    stage = SimpleNamespace()

    def statuses():
        return [stage.watched.status(), Status(Snapshot("other"))] if stage.started else [Status(Snapshot(NAME))]

    def page(name):
        return stage.watched.page(buttons=True) if stage.started else None

    def proxy(method, path, body, headers):
        if stage.down or not path.startswith("/drift/"):
            return Got(502, {}, "Bad gateway")
        got = ask(server, path.removeprefix("/drift"), body, headers | {"Accept-Encoding": "identity"}, method)
        stage.seen.append((method, path, got.status))
        return Got(504, {}, "Too late") if method == "POST" and stage.losing else got

    server = Server("127.0.0.1:0", statuses, page, answer=lambda _, given: stage.watched.answer(**given), token=TOKEN)
    with (
        contextlib.closing(server),
        site(proxy, self_signed(tmp_path_factory.mktemp("tls"))) as port,
        Chromium("--ignore-certificate-errors", "--disable-site-isolation-trials") as stage.browser,
    ):
        stage.home = f"https://127.0.0.1:{port}/drift/"
        stage.browser.resemble(width=360, height=740)
        yield stage


@pytest.fixture
def watched(stage, broken):
    stage.watched, stage.seen = Answered(broken[0], name=NAME), []
    stage.started, stage.down, stage.losing = True, False, False
    stage.watched.monitor.restore(broken[1])
    stage.watched.history.restore(broken[2])
    return stage.watched


@pytest.fixture
def link(stage, watched):
    [found] = watched.monitor.snapshot().breaks
    return f"{stage.home}?monitor={NAME}#break-{found.id}"


@pytest.fixture
def browser(stage, link):
    """At the link, and signed in."""
    stage.browser.open(link)
    stage.browser.evaluate(f"post('sign-in', '{TOKEN}').then((reply) => keepPass(reply.pass))")
    return stage.browser


def taken(watched, *keys):
    return [tuple(event.details[key] for key in keys) for event in watched.events if event.event == "answer"]


def in_sight(browser, selector):
    box = browser.evaluate(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()")
    return box["top"] >= 0 and box["bottom"] <= 740


def test_the_list_leads_to_a_break_and_a_click_accepts_it_once_the_token_is_given(stage, browser, watched, link):
    browser.evaluate("localStorage.clear()")
    browser.open(stage.home)
    assert browser.evaluate(OVERFLOW) == 0
    browser.click("#monitors a", "Break: amount in shop=007")
    until(lambda: browser.evaluate("document.querySelector('.linked') && location.href") == link)
    assert in_sight(browser, ".linked .main")

    browser.type(".linked .note", MARKUP)
    browser.click(".linked button", "Accept")
    sign_in(browser, "a guess")
    browser.shows("That is not this server's token.", "#sign-in")
    browser.click("#cancel")
    browser.shows("Nothing was changed", "#said")
    assert not taken(watched)

    accept(browser, TOKEN)
    assert (taken(watched, "action", "note"), watched.monitor.snapshot().breaks) == ([("accept", MARKUP)], ())
    assert in_sight(browser, ".linked summary")
    browser.open(link)
    assert all(each in browser.text(".linked") for each in ("Accepted by an answer", MARKUP))
    assert browser.evaluate(f"[document.querySelectorAll('img, #page script').length, {OVERFLOW}]") == [0, 0]
    kept = browser.evaluate("JSON.stringify([localStorage, sessionStorage, document.documentElement.outerHTML])")
    assert TOKEN not in kept + str(browser.requests)
    assert browser.call("Network.getCookies")["cookies"] == []

    # The token is not asked for again.
    browser.open(link.partition("#")[0] + "#incident")
    accept(browser)
    assert watched.monitor.snapshot().incident is None
    browser.click("#sign-out")
    assert not browser.evaluate(SIGNED_IN)


def test_the_other_answers_are_given_and_undone(browser, watched):
    browser.evaluate("document.querySelector('.linked select').value = '1d'")
    browser.click(".linked button", "Mute amount in shop=007")
    confirms(browser, "Muted amount in shop=007.")
    assert "Muted: amount in shop=007 until 2 Mar 2024" in browser.text("header")
    browser.click("#answers button", "Undo")
    confirms(browser, "Undone.")
    assert not watched.monitor.snapshot().answers

    browser.click("#expect summary")
    browser.evaluate("expecting.since.value = '2024-03-05T09:00'; expecting.until.value = '2024-03-04T09:00'")
    browser.click("#expect button", "Expect this period")
    until(lambda: browser.text("#said.bad"))
    browser.evaluate("expecting.until.value = '2024-03-06T09:00'")
    browser.click("#expect button", "Expect this period")
    browser.shows("Expected: 5 Mar 2024 09:00 UTC to 6 Mar 2024 09:00 UTC", "#answers")

    browser.click("#mark summary")
    browser.type("#marking .note", "v42")
    browser.click("#mark button")
    browser.shows("v42", ".marks")

    browser.click("#mute summary")
    browser.type("#muting [name=segment]", "shop==1+1")
    browser.click("#mute button")
    browser.shows("Muted shop==1+1 until", "#answers")
    assert taken(watched, "action", "column", "segment")[::4] == [
        ("mute", "amount", {"shop": "007"}),
        ("mute", None, {"shop": "=1+1"}),
    ]
    assert browser.evaluate(OVERFLOW) == 0


def test_an_answer_whose_reply_was_lost_is_taken_once(stage, browser, watched):
    stage.losing = True
    browser.click("#mark summary")
    browser.click("#mark button")
    browser.shows("did not answer (HTTP 504)", "#said")
    stage.losing = False
    browser.click("#mark button")
    confirms(browser, "The deploy is marked.")
    assert taken(watched, "action") == [("mark",)]


def test_a_reload_keeps_the_note_and_the_link_and_says_when_it_fails(stage, browser, watched, link):
    browser.click("#mark summary")
    browser.evaluate("marking.since.focus()")
    browser.call("Input.dispatchKeyEvent", type="keyDown", key="3", text="3")
    browser.type(".linked .note", "half a no")
    watched.answer("mark", note="news")
    browser.evaluate("typed = 0; reloadIfDue()")
    browser.shows("news", "#answers")
    browser.call("Input.insertText", text="te")
    kept = "[document.querySelector('.linked .note').value, marking.since.validity.badInput, mark.open, location.href]"
    assert browser.evaluate(kept) == ["half a note", True, True, link]

    stage.down = True
    browser.evaluate("reload()")
    assert "does not answer" in browser.text("#stale")
    stage.down = False
    watched.answer("accept")
    browser.evaluate("reload()")
    assert (browser.text("#stale"), "Your note was: half a note" in browser.text("#said")) == ("", True)


def test_a_link_waits_for_a_monitor_that_starts_and_one_of_another_replica_is_explained(stage, browser, link):
    stage.started = False
    browser.open(link)
    assert not browser.text("#said")
    stage.started = True
    browser.evaluate("reload()")
    assert in_sight(browser, ".linked .main")

    browser.open(link[:-16] + "0123456789abcdef")
    assert "does not know break 01234567" in browser.text("#said")
    assert (browser.text("h1"), browser.text(".linked")) == ("Break: amount in shop=007", "")


def test_a_pass_of_an_earlier_token_leads_to_the_dialog(browser, watched):
    browser.evaluate("keepPass('9999999999.00')")
    accept(browser, TOKEN)
    assert taken(watched, "action") == [("accept",)]


FORGERY = """<iframe src="HOME"></iframe><iframe name="sink"></iframe>
<form method="post" action="ANSWERS" enctype="text/plain" target="sink">
<input name='{"action": "accept", "note": "' value='"}'></form>
<script>
const sent = {method: "POST", body: '{"action": "accept"}', credentials: "include"};
document.forms[0].submit();
const tried = Promise.allSettled([
  fetch("ANSWERS", {...sent, mode: "no-cors"}),
  fetch("ANSWERS", {...sent, headers: {"Streamdrift-Pass": "guess"}}),
  fetch("HOMEstatus.json"),
]).then((each) => each.map((one) => one.status));
</script>"""


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"], ids=["another site", "another port"])
def test_another_site_can_neither_answer_for_a_signed_in_browser_nor_frame_the_page(stage, browser, watched, host):
    answers = f"{stage.home}answers?monitor={NAME}"
    page = Got(200, {"Content-Type": "text/html"}, FORGERY.replace("HOME", stage.home).replace("ANSWERS", answers))
    assert browser.evaluate(SIGNED_IN)
    stage.seen.clear()
    with site(lambda *_: page) as port:
        browser.open(f"http://{host}:{port}/")
        assert browser.evaluate("tried") == ["fulfilled", "rejected", "rejected"]
        expected = [("GET", 200), ("GET", 200), ("OPTIONS", 405), ("POST", 401), ("POST", 401)]
        until(lambda: sorted((method, status) for method, _, status in stage.seen) == expected, 20, lambda: stage.seen)
        frames = browser.call("Page.getFrameTree")["frameTree"]["childFrames"]
    assert [each["frame"].get("unreachableUrl") for each in frames].count(stage.home) == 1
    assert not taken(watched)
