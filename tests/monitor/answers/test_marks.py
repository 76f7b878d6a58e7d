import numpy as np
import pytest

import streamdrift
from tests.support.answering import answered, day, last_answer, new_monitor, rerun, shop_days, told
from tests.support.shop import broken, hundredfold, of_kind


def mark(note, at=None):
    return {"action": "mark", "note": note, "since": at and day(at)}


@pytest.fixture(scope="module")
def log():
    return broken(shop_days(3), 22.5, 23, hundredfold)


@pytest.mark.parametrize(
    ("at", "words"),
    [
        (22.25, 'began after the deploy "v42" of 23 January 06:00 UTC'),
        (22.5 + 1 / 48, 'began around the deploy "v42" of 23 January 12:30 UTC'),
        (21.25, None),
        (22.6, None),
    ],
)
def test_a_break_mentions_the_deploy_of_the_day_before_its_onset(log, at, words):
    events = answered(log, (21, mark("v41", 21.1)), (21, mark("v42", at) | {"since": day(at).round("s")}))
    [opened] = of_kind(events, "break_opened")
    assert opened.details.get("mark", {}).get("note") == (words and "v42")
    assert opened.signals[0].description.endswith(words or "in the 24 hours before")


def test_of_several_deploys_it_is_the_latest(log):
    events = answered(log, (22.2, mark("v41")), (22.4, mark("v42")), (22.7, mark("v43")))
    assert {each.details["mark"]["note"] for each in of_kind(events, "break_opened", "break_updated")} == {"v42"}
    assert told(rerun(log, events)) == told(events)


def test_a_mark_that_comes_late_or_is_undone_updates_the_break(log):
    steps = (22.7, mark("v42", 22.25)), (22.8, last_answer)
    events = answered(log, *steps)
    marked, unmarked = (events[events.index(each) + 1] for each in of_kind(events, "answer"))
    assert (marked.event, marked.details["mark"]["note"]) == ("break_updated", "v42")
    assert (unmarked.event, "mark" in unmarked.details, "v42" in str(unmarked.signals)) == (
        "break_updated",
        False,
        False,
    )
    assert len({each.id for each in events}) == len(events)
    assert told(answered(log, *steps, restart=True)) == told(events)


def test_without_time_a_mark_lies_at_a_row_and_its_note_cannot_forge_a_line():
    rng = np.random.default_rng(0)
    monitor = new_monitor(streamdrift.fit({"x": rng.normal(size=10_000)}, hop="100rows"))
    monitor.update({"x": rng.normal(size=1050)})
    monitor.answer(mark("v1\nBreak closed"))
    monitor.update({"x": np.r_[rng.normal(size=150), rng.normal(5, size=300)]})
    snapshot = monitor.snapshot()
    assert snapshot.breaks[0].signals[0].description.endswith(r'began after the deploy "v1\nBreak closed" of row 1,050')
    assert snapshot.breaks[0].mark == snapshot.incident.mark == snapshot.answers[0]
