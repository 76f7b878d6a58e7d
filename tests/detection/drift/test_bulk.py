"""A backlog that is judged at once gives what its panes give one by one."""

from bisect import bisect

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.core.ports import Batch
from streamdrift.core.spans import HOUR
from streamdrift.detection.drift.alarm import Alarm
from streamdrift.detection.drift.judge import Judge
from streamdrift.detection.drift.outlook import Outlook
from streamdrift.detection.drift.strengths import Strengths
from streamdrift.diagnosis.analyst import Analyst
from streamdrift.panes.recent import Closed
from streamdrift.settings.values import Decision
from streamdrift.tables import to_table
from tests.support.streams import between, incident_events, monitor, stream

PER_HOUR = 12


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(stream(0, 14, per_hour=PER_HOUR), time="ts", hop="1h")


@pytest.fixture(scope="module")
def log():
    """Faults that overlap, relapse, weaken and turn about, with a night that has no records."""
    log = stream(1, 12, per_hour=PER_HOUR, start_day=14)
    log["x0"] += 3 * between(log, 15, 16) + 3 * between(log, 16.4, 17) + 0.7 * between(log, 17, 18.5)
    log["x0"] -= 2 * between(log, 18.5, 19)
    log["x1"] = np.where(between(log, 16, 16.5), np.nan, log["x1"] + 0.6 * between(log, 21, 24))
    log["colour"][between(log, 22, 23)] = "red"
    return pa.table(log).filter(~between(log, 19.1, 19.4))


def leaves(value):
    if isinstance(value, dict | list | tuple):
        return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in leaves(part)]
    return [] if value is None else np.ravel(value).tolist()


@pytest.mark.parametrize(("rule", "accept_at"), [({}, None), ({}, 60), ({"alpha": 0.001}, None)])
def test_verdicts_and_state_do_not_depend_on_how_panes_are_cut(reference, log, rule, accept_at):
    summariser, decision = streamdrift.Monitor(reference).summariser, Decision(**rule).over(reference.decision)
    frame, encoded, _ = summariser.encode(reference.schema.apply(Batch.of(to_table(log))).frame)
    panes = summariser.summarise(frame, encoded, frame.times // HOUR).panes

    def judged(step):
        closed, looks, states = Closed(summariser.nothing(), reference.calibration.windows[-1], 1), [], []
        judge = Judge(reference.calibration, reference.rule(decision), reference.hop, reference.heard(decision), closed)
        for start in range(0, len(panes), step):
            if start == accept_at:
                judge.accept()
            for verdict in judge.judge(panes[start : start + step], 0):
                onsets = [(signal, closed.panes.index[place]) for signal, place in verdict.joined.items()]
                looks += [(row, onsets, verdict.left, list(judge.alarms)) for row in verdict.strength]
            states += [judge.state()] * ((start + step) % 60 == 0 and start + step <= len(panes))
        return looks, states

    single, bulk = judged(1), judged(60)
    assert sum(left for _, _, left, _ in single[0]) >= 2
    np.testing.assert_allclose(leaves(bulk[0]), leaves(single[0]), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(leaves(bulk[1]), leaves(single[1]), rtol=1e-6, atol=1e-3)


def hopes_one_by_one(strengths, panes, rows, windows, usual_rows):
    """For an alarm with one probe, whose strengths are (looks, windows)."""
    loud, quiet, hopes, faded = np.zeros((len(windows), 2)), [[] for _ in windows], {}, 0
    for look, (own, pane) in enumerate(zip(strengths, panes, strict=True)):
        patience, ends = max(4, min((look + 1) // 4, 8)), []
        for at, window in enumerate(windows):
            quiet[at].append(look)
            mean = loud[at, 0] / (loud[at, 1] + usual_rows * max(1, window / 4))
            if mean < 0.7 or own[at] >= min(0.7, 0.55 * mean, mean - 0.4):
                loud[at] += strengths[quiet[at], at] @ rows[quiet[at]], rows[quiet[at]].sum()
                quiet[at] = []
            wait = max(patience, window // 3)
            if len(quiet[at]) >= wait and rows[quiet[at]].sum() >= 0.75 * wait * usual_rows:
                since = panes[quiet[at][0]]
                ends += [since] * bool(own[bisect(windows, pane + window - since) - 1] < 0.45)
        faded = 0 if np.abs(own).max() >= 0.7 else faded + 1
        ends += [pane - windows[-1]] * bool(faded >= 8 and own.max() < 0.45)
        if ends and not (np.abs(own)[pane + 1 - np.array(windows) >= ends[0]] >= 1).any():
            hopes[look] = ends[0]
    return hopes


@pytest.mark.parametrize("seed", range(5))
def test_an_outlook_finds_the_recoveries_that_a_walk_through_its_looks_finds(reference, seed):
    rng, calibration, looks = np.random.default_rng(seed), reference.calibration, 300
    panes, rows = np.cumsum(rng.integers(1, 3, looks)), rng.integers(1, 2 * PER_HOUR, looks)
    values = np.zeros((looks, len(calibration.windows), len(calibration.probes)), np.float32)
    levels = np.repeat(rng.choice([0, 0.5, 1.2, 3], looks // 20, p=[0.5, 0.1, 0.2, 0.2]), 20)
    values[:, :, 0] = levels[:, None] + rng.normal(0, 0.2, values.shape[:2])
    strengths = Strengths(calibration, range(looks), panes, rows, values, np.full(len(reference.names), -looks))
    alarm, found = Alarm.raised(len(calibration.windows), 0), {}
    alarm.blame(np.ones((1, 1)))
    for places in (range(37), range(37, 38), range(38, looks)):
        outlook = Outlook({0: alarm}, strengths, places)
        outlook.settle({0: alarm}, places.stop)
        found |= outlook.hopes.get(0, {})
        alarm.looks = places.stop
    assert len(found) > 20
    assert found == hopes_one_by_one(values[:, :, 0], panes, rows, calibration.windows, calibration.rows_per_look)


@pytest.mark.parametrize("explain_every", ["30h", "700rows"])
def test_the_looks_that_nobody_waits_for_change_no_event(reference, log, explain_every, monkeypatch):
    reviewed, review = [], Analyst.review
    monkeypatch.setattr(Analyst, "review", lambda self, look: reviewed.append(look.pane) or review(self, look))
    monkeypatch.setattr(Analyst, "_explain", lambda self, current, *_: ({"rows": len(current)}, None))

    def replayed(**options):
        watcher = streamdrift.Monitor(reference, explain_every=explain_every, **options)
        return watcher.update(log) + watcher.finish(), watcher.snapshot()

    events, snapshot = replayed()
    assert len(reviewed) < snapshot.windows / 3
    assert len(incident_events(events)) >= 4
    assert (events, snapshot) == replayed(on_look=lambda look: None)


def test_a_snapshot_during_a_backlog_is_of_the_look_that_asks(reference, log):
    def pvalues(watcher):
        return {signal.name: signal.pvalue for signal in watcher.snapshot().signals}

    early, seen = monitor(reference), []
    early.update(log.slice(0, 30 * PER_HOUR))
    early.finish()
    watcher = monitor(reference, on_look=lambda look: look.row == 30 * PER_HOUR and seen.append(pvalues(watcher)))
    watcher.update(log.slice(0, 60 * PER_HOUR))
    assert seen == [pytest.approx(pvalues(early), rel=1e-3)]
