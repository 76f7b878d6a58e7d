import html
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import streamdrift
from streamdrift.core.answers import Answer
from streamdrift.core.migrations import migrated_checkpoint
from streamdrift.core.packing import pack, unpack
from streamdrift.core.spans import to_micros
from streamdrift.report import History, render_monitor
from streamdrift.report.answers import AnswerLog, placed
from streamdrift.report.track import Step
from tests.support.answered import Answered
from tests.support.orders import orders

FIT = {"ignore": "ts", "id": "order", "hop": "100rows", "false_alarm_every": "10000000rows"}
GIVEN = "2024-03-11T09:30:00Z"
NOON = datetime(2024, 3, 11, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(orders(0, 5000), **FIT)


@pytest.fixture(scope="module")
def answered(reference):
    """An expected period, a mute that is undone, and a deploy whose break and incident are accepted."""
    watched = Answered(reference)
    watched.answer("expect", since=300, until=500, note="Sale")
    watched.update(orders(5000, 800))
    [mute] = watched.answer("mute", column="weight", until=90_000)
    watched.update(orders(5800, 400))
    watched.answer("undo", target=mute.id)
    watched.update(orders(6200, 800))
    watched.answer("mark", note="<v42>", given=GIVEN)
    watched.update(orders(7000, 500, faults=[(7000, 7500)]))
    watched.while_open = {buttons: watched.page(buttons) for buttons in (None, False, True)}
    watched.answer("accept", note="In cents & so on", given=GIVEN)
    watched.answer("accept", target=watched.monitor.snapshot().incident.id, note="For good")
    return watched


def text(page, name):
    part = re.search(f'<section id="{name}".*?</section>' if name else "<header.*</header>", page, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub("<.*?>", "", part)).split())


def test_only_a_server_with_a_token_has_buttons_and_a_saved_report_has_no_script(answered):
    saved, off, on = answered.while_open.values()
    assert not re.search("<script|<form|<button|script-src|--token", saved)
    assert ("data-answer=" in off, "--token" in text(off, "answers")) == (False, True)
    assert all(each in text(on, "breaks") for each in ("Accept as the new normal", "for 1,000 records", "Mute amount"))
    assert all("Expected: row 300 to row 500 Sale" in text(page, "answers") for page in (saved, off, on))


def test_a_break_and_an_incident_name_their_deploy_and_the_answer_that_closed_them(answered):
    follows = "It follows the deploy <v42>"
    assert text(answered.while_open[None], None).count(follows) == 2
    page = answered.page()
    assert all(follows in text(page, name) for name in ("breaks", None))
    assert "Accepted by an answer given 11 Mar 2024 09:30 UTC: In cents & so on" in text(page, "breaks")
    assert "Accepted by an answer: For good" in text(page, None)


def test_an_incident_that_is_accepted_without_its_id_is_listed(reference):
    watched = Answered(reference)
    watched.update(orders(5000, 500, faults=[(5000, 5500)]))
    watched.answer("accept", kind="drift", note="For good")
    assert "Accepted the incident For good" in text(watched.page(), "answers")


def test_answers_are_listed_and_drawn_where_they_held(answered):
    page = answered.page()
    listed = text(page, "answers")
    assert all(each in listed for each in ("Muted weight until row 90,000 undone", "Undid the mute of weight"))
    assert "given 11 Mar 2024 09:30 UTC, taken at row 2,000 of the stream" in listed
    drawn = dict(re.findall(r'<path class="(expect|mute|mark)" d="(.*?)"', page)[::-1])
    assert drawn == {"expect": "M3 0H5V1H3z", "mute": "M8.0 0H12.0V1H8.0z", "mark": "M20.0 0V100"}


@pytest.mark.parametrize(
    ("answer", "headline", "said"),
    [
        ({"action": "mute", "column": "weight"}, "No drift in what is not muted", "Muted: weight until row 9,000."),
        ({"action": "mute", "kind": "joint", "since": 5000}, "No drift in what is not muted", "joint from row 5,000"),
        ({"action": "expect"}, "In an expected period", "so no change is reported now"),
    ],
)
def test_a_silenced_stream_does_not_read_as_fine(reference, answer, headline, said):
    watched = Answered(reference)
    watched.update(orders(5000, 1000))
    assert '<header class="good' in watched.page()
    watched.answer(**answer, until=9000)
    watched.update(orders(6000, 200))
    page = watched.page()
    assert ('<header class="warn' in page, re.search("<h1>(.*?)</h1>", page, re.DOTALL)[1].strip()) == (True, headline)
    assert said in text(page, None)
    assert "nothing stands out" not in page


def test_answers_and_the_sketch_survive_a_restart_and_an_older_history_has_none(answered, monkeypatch):
    reference, snapshot, state = answered.reference, answered.monitor.snapshot(), unpack(pack(answered.history.state()))
    same = History(reference)
    same.restore(state)
    page = render_monitor(reference, snapshot, same, False)
    assert all(text(page, name) == text(answered.page(), name) for name in ("answers", "breaks", "timeline"))
    assert (same.sketch, len(same.sketch.tests)) == (answered.history.sketch, 25)

    del state["answers"]
    monkeypatch.setattr("streamdrift.core.migrations.migrated_monitor", dict)
    same.restore(migrated_checkpoint({"monitor": {"version": 5}, "history": state})["history"])
    listed = text(render_monitor(reference, snapshot, same), "answers")
    assert ("<v42>" in listed, "Accepted" in listed) == (True, False)


def test_the_log_of_answers_is_bounded_and_loses_a_value_that_has_become_private():
    log, again = AnswerLog(), AnswerLog()
    for number in range(500):
        log.add(Answer(str(number), "mute", segment={"shop": "hush"}, since=0, until=9))
    again.restore(log.state(), {"shop"})
    assert (len(again.answers), again.answers[-1].id, again.total) == (200, "499", 500)
    assert "hush" not in str(again.state())


def hour(count):
    return NOON + timedelta(hours=count)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (Answer("a", "mark", since=hour(1.5)), [(1.5, 1.5)]),
        (Answer("a", "mark", since=hour(6)), [(2.5, 2.5)]),
        (Answer("a", "mark", since=hour(-1)), []),
        (Answer("a", "mark", time=hour(11), since=hour(11.5)), [(4, 4)]),
        (Answer("a", "mute", time=hour(11.5), since=hour(11.5), until=hour(30)), [(4, 4)]),
        (Answer("a", "expect", time=hour(11.5), since=hour(20), until=hour(30)), []),
        (Answer("a", "expect", since=hour(-9), until=hour(1)), [(0, 1)]),
        (Answer("a", "mute", since=150, until=9000), [(1.5, 4)]),
        (Answer("undone", "mark", since=hour(1)), []),
        (Answer("undone", "mute", since=hour(1), until=hour(30)), [(1, 2)]),
        (Answer("undone", "expect", since=hour(10), until=hour(30)), []),
    ],
)
def test_an_answer_is_placed_on_an_axis_that_skips_a_night(answer, expected):
    ends = enumerate((1, 2, 10, 11), 1)
    steps = [Step(100 * place, to_micros(hour(end)), 100, 1, False, np.zeros(1)) for place, end in ends]
    undo = Answer("u", "undo", 200, hour(2), target="undone")
    assert [(each.start, each.end) for each in placed([answer, undo], steps)] == expected
