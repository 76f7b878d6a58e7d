"""A verdict rests on the period that it speaks of."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.diagnosis.harm import court

START, HOUR, PER_HOUR = pd.Timestamp("2024-03-04", tz="UTC"), pd.Timedelta(hours=1), 200
PAST = 24 * 15


def records(first, end, seed, *, x=1.0, idle=0.0, spare=0.0):
    """Those of these hours of the stream. The model reads `x`, here scaled, and neither `idle` nor `spare`."""
    rng, rows = np.random.default_rng(seed), np.arange(PER_HOUR * (PAST + first), PER_HOUR * (PAST + end))
    true, others = rng.normal(-1, 3, len(rows)), rng.normal(size=(2, len(rows)))
    table = {"id": rows, "ts": START + pd.to_timedelta(18 * rows, "s"), "x": (true + 1) * x - 1}
    table |= {"idle": others[0] + idle, "spare": others[1] + spare, "p": 1 / (1 + np.exp(-table["x"]))}
    return pd.DataFrame(table | {"y": (true + rng.logistic(size=len(rows)) > 0).astype(int)})


def at(hour):
    return START + (PAST + hour) * HOUR


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(records(-PAST, 0, 0), time="ts", id="id", probabilities="p", label="y", hop="1h")


def watch(reference, **options):
    return streamdrift.Monitor(reference, executor=NoExplanations(), **options)


def stream(*parts):
    """Each part is the hour at which it ends, and its faults."""
    starts = [0, *(end for end, _ in parts)]
    tables = [records(first, end, 100 + end, **faults) for first, (end, faults) in zip(starts, parts, strict=False)]
    return pd.concat(tables, ignore_index=True)


def harms(events, of):
    """Those of the incident, or of the break in this column."""
    opened = [each for each in events if each.event == "break_opened" and each.signals[0].column == of]
    key = None if of == "incident" else opened[0].details["break"]
    return [each for each in events if each.event == "harm" and each.details.get("break") == key]


def standing(events, of, hour):
    return ["unknown", *(each.details["verdict"] for each in harms(events, of) if each.time <= at(hour))][-1]


def labelled_until(log, hour):
    return log.assign(y=log.y.where(log.ts < at(hour)))


def test_each_break_has_a_verdict_of_its_own(reference):
    monitor = watch(reference)
    events = monitor.update(stream((6, {}), (30, {"idle": 5})))
    assert [(each.column, each.verdict) for each in monitor.snapshot().breaks] == [("idle", "likely_benign")]
    events += monitor.update(pd.concat([records(30, 60, 1), records(60, 70, 2, x=0.05)]))
    assert {each.verdict for each in monitor.snapshot().breaks} == {"harmful"}
    assert {each.details["verdict"] for each in harms(events, "idle")} == {"unknown", "likely_benign"}
    first = harms(events, "idle")[0]
    assert (first.incident, first.details["since_time"]) == (None, "2024-03-19T06:00:00Z")
    assert events.index(first) > [each.event for each in events].index("break_opened")
    assert len({each.id for each in events}) == len(events)


def test_labels_from_before_a_fault_do_not_clear_it(reference):
    log = stream((6, {}), (40, {"idle": 5}), (60, {"idle": 5, "spare": 5}))
    events = watch(reference).update(labelled_until(log, 40))
    for of in ("incident", "idle"):
        assert standing(events, of, 40) == "likely_benign"
        assert {standing(events, of, hour) for hour in range(42, 60)} == {"unknown"}
        assert harms(events, of)[-1].details["since_time"] == "2024-03-20T16:00:00Z"
    assert {each.details["verdict"] for each in harms(events, "spare")} == {"unknown"}


def test_labels_do_not_clear_records_whose_outputs_have_changed_unannounced(reference):
    log = stream((6, {}), (40, {"idle": 5}), (44, {"idle": 5, "x": 4}))
    events = watch(reference, mute="x,p").update(labelled_until(log, 40))
    assert [each.signals[0].column for each in events if each.event == "break_opened"] == ["idle"]
    assert (standing(events, "idle", 40), standing(events, "idle", 42)) == ("likely_benign", "unknown")
    assert "outputs have changed since then" in harms(events, "idle")[-1].details["reason"]


@pytest.mark.parametrize(("share", "verdict"), [(0, "likely_benign"), (0.2, "harmful")])
def test_a_verdict_lapses_when_labels_stop(reference, share, verdict):
    events = watch(reference).update(labelled_until(flipped(stream((6, {}), (46, {"idle": 5})), 6, 46, share), 30))
    for of in ("incident", "idle"):
        assert (standing(events, of, 32), standing(events, of, 36)) == (verdict, "unknown")
        assert "records since then have not been measured" in harms(events, of)[-1].details["reason"]


def flipped(log, first, end, share=0.2):
    flips = (np.random.default_rng(0).random(len(log)) < share) & log.ts.between(at(first), at(end), "left")
    return log.assign(y=log.y ^ flips)


def test_a_few_fresh_labels_do_not_revive_old_harm(reference):
    log = flipped(stream((6, {}), (46, {"idle": 5})), 6, 20)
    events = watch(reference).update(log.assign(y=log.y.where((log.ts < at(20)) | (log.ts >= at(40)))))
    assert standing(events, "incident", 20) == "harmful"
    assert "harmful" not in {standing(events, "incident", hour) for hour in range(28, 46)}


def test_a_fall_that_comes_to_light_after_a_later_fault_is_harmful_until_the_next(reference):
    monitor, log = watch(reference), flipped(stream((20, {}), (30, {"idle": 5}), (33, {"idle": 5, "spare": 5})), 6, 33)
    monitor.update(log[log.ts < at(30)].drop(columns="y"))
    assert monitor.snapshot().verdict == "unknown"
    monitor.add_labels(log[log.ts < at(15)][["id", "y"]])
    assert (monitor.snapshot().verdict, monitor.snapshot().breaks[0].verdict) == ("harmful", "unknown")
    monitor.update(log[log.ts >= at(30)].drop(columns="y"))
    assert monitor.snapshot().verdict == "unknown"


def test_a_steady_audit_is_not_stale(reference):
    log = flipped(stream((6, {}), (150, {"idle": 5})), 6, 150, 0.4)
    audited = np.random.default_rng(1).random(len(log)) < 0.03
    verdicts = [
        each.details["verdict"]
        for each in harms(watch(reference).update(log.assign(y=log.y.where(audited))), "incident")
    ]
    assert set(verdicts[verdicts.index("harmful") :]) == {"harmful"}


def test_records_without_an_output_are_not_cleared_by_the_others(reference):
    log = stream((6, {}), (40, {}))
    lost = (np.random.default_rng(0).random(len(log)) < 0.7) & (log.ts >= at(6))
    events = watch(reference).update(log.assign(p=log.p.mask(lost)))
    assert "likely_benign" not in {each.details["verdict"] for each in events if each.event == "harm"}
    assert "lack the model's output" in harms(events, "p")[-1].details["reason"]


def test_the_top_records_of_a_short_period_are_not_made_up_with_earlier_ones(reference):
    log, monitor = stream((6, {}), (9, {"idle": 50})), streamdrift.Monitor(reference)
    events = monitor.update(log[(log.ts < at(6)) | (log.id % 20 == 0)]) + monitor.finish()
    assert any(each.event == "explanation" for each in events)
    assert {found["source"] for each in events for found in each.details.get("evidence", ())} == {"labels", "estimate"}


def test_the_reason_of_a_break_keeps_up_with_its_period(reference):
    events = harms(watch(reference).update(stream((6, {}), (40, {"idle": 5})).drop(columns="y")), "idle")
    assert [each.time for each in events] == [at(6 + 2**step) for step in range(6)]


def test_labels_that_are_always_late_are_not_stale(reference):
    monitor, log, verdicts = watch(reference), stream((6, {}), (50, {"idle": 5})), []
    for hour in range(50):
        monitor.update(log[log.ts.between(at(hour), at(hour + 1), "left")].drop(columns="y"))
        if hour >= 12:
            monitor.add_labels(log[log.ts.between(at(hour - 12), at(hour - 11), "left")][["id", "y"]])
        verdicts.append(monitor.snapshot().verdict)
    # They clear a period once they outnumber the records that still wait.
    assert set(verdicts[8:28]) == {"unknown"}
    assert set(verdicts[36:]) == {"likely_benign"}


def test_a_long_benign_stretch_does_not_dilute_a_harmful_turn(reference):
    events = watch(reference).update(flipped(stream((6, {}), (100, {"idle": 5})), 95, 100, 0.15))
    assert (standing(events, "incident", 95), standing(events, "incident", 99)) == ("likely_benign", "harmful")


def test_an_incident_that_outlasts_a_harmful_break_is_judged_anew(reference):
    """It is cleared only once the loss since that break began is within the limit too."""
    log = stream((6, {}), (70, {"idle": 5}), (77, {"idle": 5, "x": 0.05}), (200, {"idle": 5}))
    events = watch(reference).update(log)
    verdicts = [standing(events, "incident", hour) for hour in (70, 75, 100, 199)]
    assert verdicts == ["likely_benign", "harmful", "unknown", "likely_benign"]
    assert sum(each.event == "incident_opened" for each in events) == 1


@pytest.mark.parametrize("idle", [0, 5])
def test_a_fall_that_has_ended_is_not_held_against_what_follows(reference, idle):
    """Whether an incident stays open through it, or a slight drift that began before it opens one later."""
    log = flipped(stream((4, {}), (200, {"idle": idle, "spare": 0.09})), 20, 30, 0.6)
    events = watch(reference).update(log)
    assert standing(events, "incident", 29) == "harmful"
    assert {each.details["verdict"] for each in harms(events, "incident") if each.time > at(45)} - {"unknown"} == {
        "likely_benign"
    }


def test_a_mean_over_many_rare_classes_is_held_against_as_few_records():
    def table(rows, seed, idle=0):
        rng, shares = np.random.default_rng(seed), 1 / np.arange(1, 101)
        y, other = rng.choice(100, (2, rows), p=shares / shares.sum())
        said = np.where(rng.random(rows) < 0.8, y, other)
        return {"idle": rng.normal(idle, size=rows), "said": said.astype(str), "y": y.astype(str)}

    reference = streamdrift.fit(
        table(30_000, 0), prediction="said", label="y", harm="f1", type={"said": "category", "y": "category"}
    )
    found = [
        each.details
        for seed in range(1, 4)
        for each in watch(reference).update(table(1500, seed, 5))
        if each.event == "harm"
    ]
    assert "harmful" not in {each["verdict"] for each in found}
    assert any("on as many records of the reference" in each["reason"] for each in found)


def test_harm_is_judged_by_the_metric_that_is_named(reference):
    """A model that has grown timid ranks as well as before."""
    log = stream((6, {}), (30, {"x": 0.3}))
    verdicts = {
        harm: standing(watch(reference, harm=harm).update(log), "incident", 29) for harm in ("roc_auc", "recall")
    }
    assert verdicts == {"roc_auc": "likely_benign", "recall": "harmful"}
    assert standing(watch(reference, harm="recall=0.6").update(log), "incident", 29) == "likely_benign"


def test_every_figure_of_a_verdict_is_that_of_the_records_it_names(reference):
    log, past = stream((6, {}), (30, {"idle": 5}), (40, {"x": 0.05})), records(-PAST, 0, 0)
    events = watch(reference).update(log)
    sentences = [found["description"] for each in events for found in each.details.get("evidence", ())]
    sentences += [signal.description for each in events for signal in each.signals if signal.kind == "performance"]
    pattern = r"ccuracy is (\S+) on (\S+) labelled records from (.+) to (.+) "
    pattern += r"\(95% interval (\S+) to (\S+)\), against (\S+) on the reference"
    claims = [re.search(pattern, each).groups() for each in sentences if not each.startswith("Estimated")]
    assert len(claims) > 8
    assert any(each.startswith("model: ") for each in sentences)
    for value, count, start, end, low, high, usual in claims:
        period = log[log.ts.between(pd.Timestamp(f"2024 {start}"), pd.Timestamp(f"2024 {end}"), "left")]
        right = (period.p >= 0.5) == period.y
        bounds = binomtest(right.sum(), len(right)).proportion_ci(method="wilson")
        shares = right.mean(), *bounds, ((past.p >= 0.5) == past.y).mean()
        assert (count, value, low, high, usual) == (f"{len(period):,}", *(f"{each:.1%}" for each in shares))


def test_verdicts_of_breaks_do_not_depend_on_batches_or_restarts(reference):
    log = labelled_until(stream((6, {}), (20, {"idle": 5}), (26, {"idle": 5, "x": 0.05}), (45, {})), 36)
    whole, monitor, parts = watch(reference).update(log), watch(reference), []
    for start in range(0, len(log), 770):
        parts += monitor.update(log[start : start + 770])
        snapshot, state, monitor = monitor.snapshot(), unpack(pack(monitor.state())), watch(reference)
        assert monitor.restore(state) == []
        assert (monitor.snapshot().breaks, monitor.snapshot().quality) == (snapshot.breaks, snapshot.quality)
    assert len(harms(whole, "idle")) >= 3
    assert [(each.id, each.details.get("reason")) for each in parts] == [
        (each.id, each.details.get("reason")) for each in whole
    ]


def test_a_verdict_that_fails_costs_no_alert(reference, monkeypatch, caplog):
    monkeypatch.setattr(court, "decide", lambda *_: 1 / 0)
    events = watch(reference).update(stream((6, {}), (10, {"x": 0.05})))
    assert {"incident_opened", "break_opened"} <= {each.event for each in events}
    assert {each.details["verdict"] for each in events if each.event == "harm"} == {"unknown"}
    assert "division by zero" in caplog.text
