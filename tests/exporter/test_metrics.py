import re
import subprocess
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import streamdrift
from streamdrift.core.answers import Answer
from streamdrift.core.ports import Health
from streamdrift.core.results import Incident, Signal, Snapshot
from streamdrift.exporter import Collector, Pace, Status
from streamdrift.exporter.metrics import FAMILIES, VERDICTS
from tests.support.breaks import VOLUME, opened, still_open, within
from tests.support.needs import program
from tests.support.quality import LOG_LOSS, NOON, RECALL

AWKWARD = 'a "b"\\\n{é}'
CHANGED = Signal(AWKWARD, "distribution", pvalue=3e-12, effect=0.31)
SIGNALS = (CHANGED, Signal(None, "joint", "pca", pvalue=1.0, effect=0.01), Signal("rare", "missing", reason="few"))
INCIDENT = Incident("i", 900, NOON, 800, NOON, 8, (CHANGED,), faults=2)
BREAKS = (
    replace(still_open(opened("b1", 900, CHANGED, VOLUME)), verdict="harmful"),
    still_open(opened("b2", 950, VOLUME)),
)
QUALITY = RECALL, LOG_LOSS
MUTE = Answer("a1", "mute", column=AWKWARD, segment={"country": "FR"})
MARK = Answer("a2", "mark", note="v42\n" + "x" * 500, since=NOON)
FULL = Status(
    Snapshot("orders", 1000, {"late": 4}, 1, 10, NOON, SIGNALS, INCIDENT, "harmful", BREAKS, 5, True, None, QUALITY),
    Health(True, {0: 5, 1: None, 2: 7}),
    gaps=1,
    pace=Pace(60.0, 3600.0),
)


def registry_of(*statuses):
    registry = CollectorRegistry()
    registry.register(Collector(lambda: statuses))
    return registry


def value(status, name, **labels):
    return registry_of(status).get_sample_value(f"streamdrift_{name}", {"monitor": "orders", **labels})


def test_an_open_incident_shows_in_every_metric():
    changed = {"column": AWKWARD, "kind": "distribution", "encoder": ""}
    assert value(FULL, "drift") == 1
    assert value(FULL, "incident_faults") == 2
    assert [value(FULL, "harm", verdict=each) for each in ("harmful", "likely_benign", "unknown")] == [1, 0, 0]
    assert [value(FULL, f"signal_{part}", **changed) for part in ("drift", "pvalue", "effect")] == [1, 3e-12, 0.31]
    assert value(FULL, "signal_drift", column="", kind="joint", encoder="pca") == 0
    assert value(FULL, "consumer_lag_records") == 12
    assert [value(FULL, "records_rejected_total", reason=each) for each in ("late", "malformed")] == [4, 0]
    assert value(FULL, "last_window_timestamp_seconds") == NOON.timestamp()


def test_each_open_break_has_one_series_that_names_it():
    assert [value(FULL, f"breaks_{part}") for part in ("open", "total", "ready")] == [2, 5, 1]
    (family,) = (each for each in registry_of(FULL).collect() if each.name == "streamdrift_break")
    assert [(each.labels, each.value) for each in family.samples] == [
        ({"monitor": "orders", "break": "b1", "column": AWKWARD, "kind": "distribution"}, 1),
        ({"monitor": "orders", "break": "b2", "column": "", "kind": "volume"}, 1),
    ]


def test_each_open_break_has_a_verdict_of_its_own():
    first = {"break": "b1", "column": AWKWARD, "kind": "distribution"}
    second = {"break": "b2", "column": "", "kind": "volume"}
    assert [value(FULL, "break_harm", **first, verdict=each) for each in VERDICTS] == [1, 0, 0]
    assert [value(FULL, "break_harm", **second, verdict=each) for each in VERDICTS] == [0, 0, 1]


def test_breaks_in_segments_are_series_of_their_own_with_short_labels_of_one_line():
    values = "007", AWKWARD, AWKWARD.replace("\n", "\\n"), "x" * 5000 + "a", "x" * 5000 + "b", "\x1b[2J"
    breaks = tuple(still_open(within(opened("b", 900, VOLUME), zip=each)) for each in values)
    status = Status(Snapshot("orders", breaks=breaks))
    families = text_string_to_metric_families(Collector(lambda: [status]).exposition().decode())
    (family,) = (each for each in families if each.name == "streamdrift_break")
    shown = {each.labels["segment"] for each in family.samples}
    assert len(shown) == len(values)
    assert all(len(each) <= 100 and each.isprintable() for each in shown)
    labels = {"break": "b", "column": "", "kind": "volume", "segment_column": "zip", "segment": "007"}
    assert [value(status, "break", **labels), value(status, "break_harm", **labels, verdict="unknown")] == [1, 1]


def test_quality_has_each_figure_that_is_known_and_no_other():
    def figures(name, metric, **labels):
        kinds = "measured", "estimate", "reference", "limit"
        return [value(FULL, name, metric=metric, figure=each, **labels) for each in kinds]

    assert figures("quality", "recall") == [0.7, 0.5, 0.8, 0.75]
    assert figures("quality", "log_loss") == [None, 0.45, 0.312, None]
    assert figures("quality_bound", "recall", bound="low") == [0.65, 0.4, None, None]
    assert figures("quality_bound", "recall", bound="high") == [0.74, 0.6, None, None]
    assert figures("quality_records", "recall") == [380, 400, None, None]


@pytest.mark.parametrize(
    ("changes", "lags"),
    [({}, [400, 7200]), ({"last_window_time": None}, [400, None]), ({"quality": (LOG_LOSS,)}, [None, None])],
)
def test_the_label_lag_says_how_old_the_measured_figure_is(changes, lags):
    status = Status(replace(FULL.snapshot, **changes))
    assert [value(status, f"label_lag_{unit}") for unit in ("records", "seconds")] == lags


def test_a_monitor_that_is_learning_is_not_ready_and_one_that_is_restoring_says_nothing():
    assert value(Status(Snapshot("orders"), learning=True), "breaks_ready") == 0
    restoring = Status(Snapshot("orders"), restoring=True)
    assert [value(restoring, f"breaks_{part}") for part in ("open", "total", "ready")] == [None] * 3


def test_what_is_unknown_is_left_out_rather_than_zero():
    fresh = Status(Snapshot("orders", signals=SIGNALS[2:]))
    rare = {"column": "rare", "kind": "missing", "encoder": ""}
    assert [value(fresh, f"signal_{part}", **rare) for part in ("drift", "pvalue", "effect")] == [0, None, None]
    assert value(fresh, "last_window_timestamp_seconds") is None
    assert value(fresh, "consumer_lag_records") is None
    assert value(fresh, "harm", verdict="unknown") == 0


def test_an_incident_without_a_verdict_is_unknown_and_its_signals_are_listed():
    status = Status(Snapshot("orders", incident=INCIDENT))
    assert value(status, "harm", verdict="unknown") == 1
    assert value(status, "signal_effect", column=AWKWARD, kind="distribution", encoder="") == 0.31


def test_the_last_record_time_moves_only_when_records_arrive():
    now, snapshot = 100.0, Snapshot("orders", rows=1)
    registry = CollectorRegistry()
    registry.register(Collector(lambda: [Status(snapshot)], clock=lambda: now))
    seen = []
    for rejected in ({}, {}, {"late": 1}):
        now, snapshot = now + 10, Snapshot("orders", rows=1, rejected=rejected)
        seen.append(registry.get_sample_value("streamdrift_last_record_timestamp_seconds", {"monitor": "orders"}))
    assert seen == [110, 110, 130]


def test_mutes_that_overlap_are_one_series_and_a_mark_has_its_time_and_a_short_note():
    answers = MUTE, replace(MUTE, id="a3"), Answer("a4", "mute", column="age"), MARK, replace(MARK, id="a5", since=7)
    families = {each.name: each.samples for each in registry_of(Status(Snapshot("orders", answers=answers))).collect()}
    assert [each.labels for each in families["streamdrift_muted"]] == [
        {"monitor": "orders", "column": AWKWARD, "segment_column": "country", "segment": "FR"},
        {"monitor": "orders", "column": "age"},
    ]
    (mark,) = families["streamdrift_mark_timestamp_seconds"]
    assert (mark.labels["note"], mark.value) == ("v42\\n" + "x" * 95 + "…", NOON.timestamp())


@pytest.mark.parametrize(
    ("by_stream", "minutes", "expected"),
    [
        (False, [-1, 0, 59, 60], [0, 1, 1, 0]),
        (True, [50, 59, 64, 65], [1, 1, 1, 0]),
        (True, [999, 1013, 1014], [1, 1, 0]),
    ],
)
def test_a_period_begins_and_ends_though_the_stream_is_silent_and_its_time_stands_still(by_stream, minutes, expected):
    period = Answer("a", "expect", since=NOON, until=NOON + timedelta(hours=1))
    status, seen = Status(Snapshot("orders", answers=(period, MUTE), expected=by_stream)), []
    registry, now = CollectorRegistry(), 0
    registry.register(Collector(lambda: [status], clock=lambda: now))
    for minute in minutes:
        now = NOON.timestamp() + 60 * minute
        seen.append(registry.get_sample_value("streamdrift_expected", {"monitor": "orders"}))
    assert seen == expected


def test_the_quick_exposition_equals_that_of_prometheus_client():
    collector = Collector(lambda: [FULL, Status(Snapshot(AWKWARD, signals=SIGNALS))])
    registry = CollectorRegistry()
    registry.register(collector)
    quick, plain = collector.exposition().decode(), generate_latest(registry).decode()
    assert list(text_string_to_metric_families(quick)) == list(text_string_to_metric_families(plain))


def test_promtool_accepts_the_metrics():
    promtool = program("promtool", remedy="promtool (apt-get install prometheus)")
    done = subprocess.run(
        [promtool, "check", "metrics"], input=Collector(lambda: [FULL]).exposition(), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize(("exclude", "hours"), [((), 48), ("2024-01-02..2024-01-03", 6)])
def test_the_expected_pause_is_the_longest_that_was_not_left_out(exclude, hours):
    times = 1_704_067_200 + 3600 * np.repeat([0, 1, 7, 8, 56, 57], 20)
    columns = {"t": times, "x": np.random.default_rng(0).normal(size=len(times))}
    assert Pace.of(streamdrift.fit(columns, time="t", hop="1h", exclude=exclude)) == Pace(hours * 3600, 3600)


@pytest.mark.parametrize("pause", [0, 48 * 3600])
def test_the_records_that_trained_the_encoders_are_not_taken_for_a_pause(pause):
    rows = np.arange(6000)
    times, x = 1_700_000_000 + 30 * rows + pause * (rows >= 3000), np.random.default_rng(0).normal(size=len(rows))
    reference = streamdrift.fit({"t": times, "x": x}, time="t", hop="5m")
    assert pause <= Pace.of(reference).pause_seconds <= pause + 600


def test_the_reference_page_lists_exactly_the_exported_metrics():
    page = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text()
    rows = re.findall(r"^\| `(streamdrift_\w+)` \| (\w+) \|([^|]*)\|", page, re.MULTILINE)
    documented = {name: (kind, tuple(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows}
    answered = Status(replace(FULL.snapshot, answers=(MUTE, MARK)), FULL.health, pace=FULL.pace)
    assert documented == {family.name: (family.type, family.labels) for family in FAMILIES}
    assert {sample.name for metric in registry_of(answered).collect() for sample in metric.samples} == set(documented)
