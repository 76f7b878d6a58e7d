"""Counts of false incidents against Poisson bounds, and power against binomial ones."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streamdrift
from benchmarks.trials import incidents, summarised
from tests.support.streams import MONDAY, between, day_of, monitor, run, stream
from tests.support.trials import RISK, assert_level

SEEDS = range(4)


def hours(columns):
    return (columns["ts"].astype(np.int64) - MONDAY) / 3.6e9


def dependent(seed, days, start_day=0):
    return stream(seed, days, start_day=start_day, rho=0.9)


def seasonal(seed, days, start_day=0):
    columns = stream(seed, days, start_day=start_day)
    columns["x0"] += 2 * np.sin(hours(columns) * 2 * np.pi / 24)
    columns["x1"] += hours(columns) // 24 % 7 >= 5
    return columns


def moody(seed, days, start_day=0):
    columns = stream(seed, days, start_day=start_day)
    columns["x0"] += np.random.default_rng(seed).normal(0, 0.4, 1000)[(hours(columns) // 24).astype(int)]
    return columns


def thinning(seed, days, start_day=0):
    """Records come in equal fours, and traffic falls to a fifth after the reference."""
    columns = stream(seed, days, start_day=start_day, per_hour=12 if start_day else 60)
    return {name: v if name == "ts" else v[np.arange(len(v)) // 4 * 4] for name, v in columns.items()}


def test_the_budget_holds():
    """Each stream alone can only show a gross excess. Pooled, they hold enough budgets to show one of a half."""
    draws, references, days, budget_days = (stream, dependent, seasonal, moody, thinning), 10, 60, 10
    opened = dict.fromkeys(draws, 0)
    for draw, seed in product(draws, range(references)):
        reference = streamdrift.fit(draw(seed, 28), time="ts", false_alarm_every=f"{budget_days}d")
        events = incidents(reference, summarised(reference, draw(seed, days, start_day=28)))
        opened[draw] += sum(event.event == "incident_opened" for event in events)
    each = references * days / budget_days
    most = stats.poisson.isf(RISK, len(draws) * each)
    assert stats.poisson.cdf(most, 1.5 * len(draws) * each) < RISK
    assert sum(opened.values()) <= most
    assert max(opened.values()) <= stats.poisson.isf(RISK, each)


def test_the_papers_rule_is_in_alarm_on_the_same_dependent_stream():
    watcher, alarmed = streamdrift.fit(dependent(0, 28), time="ts"), []
    monitor(watcher, alpha=1 / 720, on_look=lambda look: alarmed.append(look.incident is not None)).update(
        dependent(0, 10, start_day=28)
    )
    assert np.mean(alarmed) > 0.8


@pytest.mark.parametrize(("draw", "shift", "days"), [(stream, 1, 0.15), (dependent, 1.5, 1), (seasonal, 0.3, 1.5)])
def test_a_shift_is_reported_in_time(draw, shift, days):
    found = 0
    for seed in SEEDS:
        log = draw(seed, 2 + days, start_day=28)
        log["x0"] += shift * between(log, 30)
        events = run(streamdrift.fit(draw(seed, 28), time="ts"), log)
        found += any(day_of(event) > 30 and "x0" in {s.column for s in event.signals} for event in events)
    assert found >= stats.binom.ppf(RISK, len(SEEDS), 0.99) > 0


def test_seasons_follow_the_local_clock_across_daylight_saving():
    def office(days, start_day):
        columns = stream(0, days, start_day=start_day)
        local = pa.compute.hour(pa.array(columns["ts"]).cast(pa.timestamp("us", "Europe/Berlin"))).to_numpy()
        columns["x0"] += 3.0 * ((local >= 9) & (local < 17))
        return columns | {"ts": pa.array(columns["ts"]).cast(pa.timestamp("us", "UTC"))}

    # Berlin's clocks go forward on day 90.
    before, after = office(21, 63), office(14, 84)
    assert not run(streamdrift.fit(before, time="ts", timezone="Europe/Berlin"), after)
    assert 90 < day_of(run(streamdrift.fit(before, time="ts"), after)[0]) < 91


def test_a_trifling_change_in_a_flood_of_records_pages_only_without_a_minimum_effect():
    rng = np.random.default_rng(0)
    reference = streamdrift.fit({"x": rng.normal(size=1_000_000)})
    log = {"x": rng.normal(0.02, size=400_000)}
    assert not run(reference, log)
    assert run(reference, log, min_effect=0)


def test_the_minimum_effect_does_not_hide_a_rare_flag_that_triples():
    rng = np.random.default_rng(0)
    reference = streamdrift.fit({"fraud": rng.random(300_000) < 0.002})
    assert run(reference, {"fraud": rng.random(20_000) < 0.006}, min_effect=0.1)[0].signals[0].column == "fraud"


def test_alpha_is_the_level_of_each_window():
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(12):
        draw = lambda rows: {"x": rng.normal(size=rows), "c": rng.choice(list("abcdef"), rows)}  # noqa: E731
        watcher = monitor(streamdrift.fit(draw(6000), alpha=0.1, hop="200rows", window="200rows"))
        for _ in range(25):
            watcher.update(draw(200))
            pvalues.append(min(signal.pvalue or 1 for signal in watcher.snapshot().signals))
    assert_level(pvalues, 0.1)


def test_the_papers_rule_agrees_with_scipy():
    rng = np.random.default_rng(1)
    first = {"x": rng.poisson(4, 3000) + 0.5, "c": rng.choice(list("abc"), 3000)}
    second = {"x": rng.poisson(4.8, 500) + 0.5, "c": rng.choice(list("abc"), 500, p=[0.45, 0.3, 0.25])}
    reference = streamdrift.fit(first, alpha=0.05, hop="500rows", window="500rows")
    watcher = monitor(reference)
    watcher.update(second)
    found = {signal.column: signal for signal in watcher.snapshot().signals if signal.kind == "distribution"}
    distance = stats.ks_2samp(first["x"], second["x"]).statistic
    table = [np.unique(side["c"], return_counts=True)[1] for side in (first, second)]
    tests = len(reference.names)
    assert found["x"].effect == pytest.approx(distance)
    assert found["x"].pvalue == pytest.approx(tests * stats.kstwobign.sf(distance * (3000 * 500 / 3500) ** 0.5))
    assert found["c"].pvalue == pytest.approx(tests * stats.chi2_contingency(table).pvalue)


def test_a_signal_is_in_alarm_when_its_pvalue_is_below_one_level():
    watcher, log, quiet, loud = monitor(streamdrift.fit(stream(0, 28), time="ts")), stream(0, 3, start_day=28), [], []
    log["x0"] += 0.3
    table = pa.table(log)
    for start in range(0, len(table), 40):
        watcher.update(table.slice(start, 40))
        snapshot = watcher.snapshot()
        if not loud:
            (loud if snapshot.incident else quiet).append(min(signal.pvalue or 1 for signal in snapshot.signals))
    assert loud[0] < 1 / 720
    assert loud[0] < min(quiet)


def test_the_smallest_change_that_inspect_names_is_about_right():
    reference = streamdrift.fit(stream(0, 28), time="ts")
    best = [each for each in reference.sensitivity() if each.name.column == "x0"][-1]
    size, days = float(best.change.split()[3]), best.window.size / 8.64e10
    for factor, seen in ((2, True), (0.25, False)):
        log = stream(0, days, start_day=28)
        log["x0"] += factor * size
        assert bool(run(reference, log)) == seen
