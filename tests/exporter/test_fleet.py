import contextlib
import html
import random
import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

import pytest

from streamdrift.core.answers import Answer
from streamdrift.core.ports import Health
from streamdrift.core.results import Blindness, Incident, Signal, Snapshot
from streamdrift.exporter import Pace, Server, Status
from streamdrift.exporter.status import STATES
from streamdrift.report.sketch import Peak, Sketch
from tests.support.breaks import AMOUNT, VOLUME, opened, still_open, within
from tests.support.web import ask

BREAK = still_open(within(opened("b1", 900, Signal("<i>", "missing")), country="FR"))
INCIDENT = Incident("i1", 900, None, 800, None, 8, (AMOUNT,))
MUTE = Answer("m1", "mute", column="amount", since=0, until=datetime(2024, 3, 12, tzinfo=UTC))
DOCUMENTED = ("reference/http.md", "## status.json"), ("report.md", "## The fleet")
ODD = '<b>"a&b" #1/é'


def status(name, *, up=True, lag=0, failed=False, ready=True, learning=False, gaps=0, **snapshot):
    snapshot = Snapshot(name, **{"windows": 9, "breaks_ready": True} | snapshot)
    return Status(snapshot, Health(up, {0: lag}), learning, failed, ready, gaps)


WORST_FIRST = [
    ("broken", status("z", breaks=(replace(BREAK, verdict="harmful"),))),
    ("broken", status(ODD, breaks=(BREAK, still_open(opened("b2", 950, VOLUME))), breaks_total=3)),
    ("broken", status("x", breaks=(BREAK,), failed=True)),
    ("harmful", status("w", incident=INCIDENT, verdict="harmful")),
    ("failed", status("v", failed=True, ready=False, up=False)),
    ("blind", status("u", blind=Blindness("frozen", "The clock stands still."), incident=INCIDENT)),
    ("unreachable", status("t", up=False, lag=None)),
    ("silent", replace(status("sz", incident=INCIDENT), quiet_seconds=1000)),
    ("drift", status("s", incident=INCIDENT, verdict="unknown")),
    ("drift", status("r", incident=INCIDENT, verdict="likely_benign")),
    ("starting", status("q", ready=False, up=False, windows=0)),
    ("learning", status("p", learning=True, windows=0)),
    ("untested", status("o", windows=0)),
    ("expected", replace(status("n", expected=True, answers=(MUTE,)), quiet_seconds=1000)),
    ("muted", status("m", answers=(MUTE,))),
    ("ok", status("l", breaks_ready=False)),
    ("ok", status("k", lag=12_000)),
    ("ok", status("a", lag=10)),
    ("ok", replace(status("b", lag=90), quiet_seconds=1000, pace=Pace(pause_seconds=600))),
]


@pytest.fixture(scope="module")
def server():
    def page(name):
        raise AssertionError("the list draws no monitor's report")

    statuses = random.Random(0).sample([each for _, each in WORST_FIRST], len(WORST_FIRST))
    with contextlib.closing(Server("127.0.0.1:0", lambda: statuses, page)) as server:
        yield server


def rows(page):
    """The tone and the text of each monitor, by the name in its link."""
    found = re.findall(r'<li class="(\w+)">(.*?)</li>', page, re.DOTALL)
    return {
        unquote(re.search(r'href="\?monitor=([^"#]*)"', row)[1]): (
            tone,
            " ".join(html.unescape(re.sub("<.*?>", "", row)).split()),
        )
        for tone, row in found
    }


def test_the_page_and_the_json_list_the_monitors_worst_first(server):
    expected = [(each.snapshot.monitor, state) for state, each in WORST_FIRST]
    assert [(each["monitor"], each["state"]) for each in ask(server, "/status.json").json["monitors"]] == expected
    assert list(rows(ask(server, "/").text)) == [name for name, _ in expected]
    assert tuple(dict.fromkeys(state for _, state in expected)) == STATES


@pytest.mark.parametrize(
    ("name", "tone", "said"),
    [
        (ODD, "bad", ("Break: <i> in country=FR harm unknown", "Break: the number of records", "1 past break")),
        ("x", "bad", ("has failed",)),
        ("w", "bad", ("Drift: amount harmful",)),
        ("u", "bad", ("The clock stands still.", "Drift: amount")),
        ("t", "bad", ("cannot be reached", "lag unknown")),
        ("n", "warn", ("In an expected period",)),
        ("m", "warn", ("Muted: amount until 12 Mar 2024 00:00 UTC.",)),
        ("l", "warn", ("too little recent past",)),
        ("k", "good", ("no drift", "lag 12,000")),
    ],
)
def test_a_row_says_what_is_wrong_and_why_it_may_be_quiet(server, name, tone, said):
    shown = rows(ask(server, "/").text)[name]
    assert (shown[0], [each for each in said if each not in shown[1]]) == (tone, [])


def test_the_list_counts_the_worst_and_links_to_each_break(server):
    page = ask(server, "/").text
    assert "8 of 19 monitors need attention" in page
    assert all(f'href="?monitor={link}"' in page for link in ("z#break-b1", "s#incident"))


def test_the_json_has_the_breaks_the_drift_and_the_lag(server):
    listed = {each["monitor"]: each for each in ask(server, "/status.json").json["monitors"]}
    assert listed["x"]["breaks"] == [BREAK.to_dict()]
    assert [listed["w"][key] for key in ("drift", "verdict", "incident")] == [True, "harmful", INCIDENT.to_dict()]
    assert [(listed[name]["lag"], listed[name]["source_up"]) for name in "kt"] == [(12_000, True), (None, False)]
    assert (listed["u"]["blind"]["reason"], listed["m"]["answers"]) == ("frozen", [MUTE.to_dict()])


def test_every_key_and_state_is_documented(server):
    docs = Path(__file__).parents[2] / "docs"
    keys, states = ((docs / name).read_text().partition(part)[2] for name, part in DOCUMENTED)
    firsts = " ".join(re.findall(r"^\| (`.*?) \|", keys, re.MULTILINE))
    assert set(re.findall("`(.*?)`", firsts)) == set(ask(server, "/status.json").json["monitors"][0])
    assert tuple(re.findall(f"`({'|'.join(STATES)})`", states.partition("##")[0])) == STATES


def test_an_unknown_monitor_gets_the_list_and_a_reason(server):
    got = ask(server, "/?monitor=gone")
    assert (got.status, "no monitor of that name" in got.text, len(rows(got.text))) == (404, True, len(WORST_FIRST))


def test_a_sketch_draws_evidence_drift_and_the_breaks_within_it():
    strengths = [0, 0.5, 1, 1e3, 0, 0]
    peaks = tuple(Peak(1100 + 100 * place, None, 100, own, own >= 1) for place, own in enumerate(strengths))
    drawn = Sketch(peaks, ((200, 1000), (1200, 1300))).outlines([1650])
    assert drawn.evidence == "M0 20V20h1V15h1V10h1V0h1V20h2V20"
    assert drawn.drift == "M0 20V20h2V0h2V20h2V20"
    assert drawn.breaks == "M0 20V20h1V24h2V20h2V24h1V20"
