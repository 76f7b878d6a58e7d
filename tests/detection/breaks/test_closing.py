"""A break closes when all of its fault is over, whatever pauses, restarts or mutes come between."""

import numpy as np

from streamdrift.core.packing import pack, unpack
from tests.support.shop import broken, during, hundredfold, lives, of_kind
from tests.support.streams import monitor, replayed


def test_a_fault_that_pauses_for_an_hour_or_two_is_one_break(reference, week):
    log = week
    for first_hour, last_hour in [(12, 15), (16, 18), (20, 23)]:
        log = broken(log, 22 + first_hour / 24, 22 + last_hour / 24, hundredfold)
    ((name, _, closed, reason),) = lives(replayed(reference, log))
    assert (name, reason) == ("amount", "recovered")
    assert 22 + 23 / 24 < closed < 23.5


def test_a_restart_in_every_hour_does_not_put_off_a_recovery(reference, week):
    log = broken(week[during(week, 21, 23)], 22.5, 22.625, hundredfold)
    watcher = monitor(reference)
    events = watcher.update(log[during(log, 21, 22.5)])
    for _, hour in log[during(log, 22.5)].groupby(log.ts.dt.hour):
        state, watcher = pack(watcher.state()), monitor(reference)
        events += watcher.restore(unpack(state)) + watcher.update(hour)
    unbroken = lives(monitor(reference).update(log))
    assert [life[3] for life in unbroken] == ["recovered"]
    assert lives(events) == unbroken


def test_muting_one_column_of_a_break_leaves_it_open_for_the_other(reference, week):
    log = broken(week, 22.5, 23.5, lambda rows: hundredfold(rows).assign(age=np.nan))
    watcher, muted = monitor(reference), monitor(reference, mute="age")
    events = watcher.update(log[during(log, 0, 23)])
    (page,) = of_kind(events, "break_opened")
    assert {signal.column for signal in page.signals} >= {"amount", "age"}
    events += muted.restore(watcher.state()) + muted.update(log[during(log, 23)])
    ((_, _, closed, reason),) = lives(events)
    assert reason == "recovered"
    assert 23.5 < closed < 24
