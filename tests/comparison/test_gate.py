import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import streamdrift
from streamdrift.comparison.components import held_to_columns
from streamdrift.comparison.findings import Finding
from streamdrift.comparison.gate import compare_batch
from streamdrift.comparison.stretches import spread_pvalue
from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.results import SignalName
from streamdrift.report import render_comparison
from streamdrift.settings.values import Decision
from streamdrift.tables import to_table
from tests.support.trials import assert_level

MONDAY = pd.Timestamp("2025-01-06", tz="UTC")
PER_DAY = 720


def shop(first_day, days, seed=0):
    """Amounts are higher at night, `load` lingers for hours, and `fee` follows `weight`."""
    rng, rows = np.random.default_rng([seed, int(first_day * 24)]), int(days * PER_DAY)
    times = MONDAY + pd.to_timedelta(first_day * 86_400 + np.arange(rows) * (86_400 // PER_DAY), "s")
    night, weight = times.hour < 6, rng.normal(size=rows)
    return pd.DataFrame(
        {
            "ts": times,
            "amount": rng.lognormal(3 + night, 0.5).round(2),
            "load": signal.lfilter([0.28], [1, -0.96], rng.normal(size=rows + 200))[200:],
            "weight": weight,
            "fee": weight + 0.7 * rng.normal(size=rows),
            "tax": np.where(rng.random(rows) < 0.01, -0.5, 0.5),
            "city": rng.choice(["Oslo", "Bergen", "Bodø"], rows, p=[0.6, 0.3, 0.1]),
            "web": rng.random(rows) < 0.3 + 0.5 * night,
            "fraud": rng.random(rows) < 0.004,
        }
    )


@pytest.fixture(scope="module")
def history():
    return shop(0, 42)


@pytest.fixture(scope="module")
def reference(history):
    return streamdrift.fit(history, time="ts")


@pytest.fixture(scope="module")
def week():
    return shop(42, 7)


def failed(result):
    return {str(each.name): each for each in result.drifted}


def effects(result):
    return {str(each.name): each.effect for each in result.signals}


def test_ordinary_batches_of_any_length_keep_the_level(reference):
    lengths = [0.125, 0.25, 1, 3] * 10 + [7, 60]
    batches = [shop(42 + trial * 0.375, days, trial) for trial, days in enumerate(lengths)]
    assert_level([streamdrift.compare(reference, batch, min_effect=0).pvalue for batch in batches], 0.05)


def test_a_day_that_the_gate_passes_fails_as_a_sample_of_independent_records(reference, history):
    day = max((shop(42 + each, 1) for each in range(5)), key=lambda each: abs(each.load.mean()))
    result = streamdrift.compare(reference, day, min_effect=0.1)
    assert not result.drift
    assert "within chance and the reference's own ups and downs" in result.remarks()[0]
    assert "load distribution" in result.remarks()[0]
    assert "load distribution" in failed(streamdrift.compare(history, day, time="ts", min_effect=0.1))


def test_effects_agree_with_scipy_and_with_the_comparison_of_two_samples(reference, history, week):
    rng = np.random.default_rng(1)
    batch = week.assign(
        amount=week.amount * 1.3,
        weight=week.weight.mask(rng.random(len(week)) < 0.2),
        tax=week.tax / 60,
        city=week.city.replace("Bodø", "Tromsø"),
    )
    gate, two = (streamdrift.compare(reference, batch), streamdrift.compare(history, batch, time="ts"))
    truth = {
        f"{name} distribution": stats.ks_2samp(history[name], batch[name].dropna()).statistic
        for name in ("amount", "load", "weight", "tax")
    }
    shares = history.city.value_counts(normalize=True).sub(batch.city.value_counts(normalize=True), fill_value=0)
    truth |= {"city distribution": shares.abs().sum() / 2, "city unseen": (batch.city == "Tromsø").mean()}
    truth["weight missing"] = batch.weight.isna().mean()
    for result in (gate, two):
        assert {name: effects(result)[name] for name in truth} == pytest.approx(truth, abs=0.002)
    assert gate.against == "reference"
    assert gate.rows == (len(history), len(week))
    # No cut of the grid lies between 0.5 and a sixtieth of it.
    assert {"amount distribution", "tax distribution", "city unseen", "weight missing"} <= failed(gate).keys()
    assert "in the batch, against" in failed(gate)["amount distribution"].description


@pytest.mark.parametrize("saved", [True, False])
def test_a_change_fails_only_from_its_own_size_on(reference, history, week, saved):
    before, batch = history[["ts", "amount"]], week.assign(amount=week.amount * 1.2)
    first, options = (reference, {}) if saved else (before, {"time": "ts"})
    size = stats.ks_2samp(history.amount, batch.amount).statistic
    below, above = (streamdrift.compare(first, batch, min_effect=size + step, **options) for step in (-0.005, 0.005))
    assert "amount distribution" in failed(below)
    assert not above.drift
    assert not above.drifted
    assert above.pvalue < 1e-4
    assert "Beyond chance, but with an effect below" in repr(above)
    assert above.to_dict()["min_effect"] == size + 0.005


def test_two_samples_without_a_minimum_have_no_further_keys_or_remarks(history, week):
    result = streamdrift.compare(history[["weight"]], week[["weight"]] + 0.07)
    assert result.drift
    assert effects(result)["weight distribution"] < 0.04
    assert not result.remarks()
    assert not {"min_effect", "against"} & result.to_dict().keys()


def test_small_changes_of_many_columns_do_not_add_up_to_a_large_one():
    rng = np.random.default_rng(0)
    before, after = (pd.DataFrame(rng.normal(size=(5000, 8)) + 0.3 * rng.normal(size=(5000, 1))) for _ in range(2))
    before, after = before.add_prefix("x"), after.add_prefix("x") + 0.15
    for first in (before, streamdrift.fit(before)):
        assert effects(streamdrift.compare(first, after, min_effect=0))["joint (pca)"] > 0.12
        assert not streamdrift.compare(first, after, min_effect=0.1).drift
    assert list(failed(streamdrift.compare(before, after, min_effect=0.1, encoder="pca"))) == ["joint (pca)"]


def test_a_doubled_rare_share_a_far_value_and_a_stuck_hour_pass(reference, week):
    batch = week.assign(fraud=week.fraud | (np.arange(len(week)) % 40 == 0))
    batch.loc[::500, "amount"], batch.loc[1000:1180, "weight"] = 1e12, 0.25
    assert not streamdrift.compare(reference, batch, min_effect=0.1).drift
    assert "fraud distribution" in failed(streamdrift.compare(reference, batch, min_effect=0.01))


def test_a_pair_fails_by_half_the_change_of_its_rank_correlation(reference, history, week):
    batch = week.assign(fee=np.random.default_rng(0).permutation(week.fee))
    change = abs(stats.spearmanr(history.weight, history.fee)[0] - stats.spearmanr(batch.weight, batch.fee)[0])
    pairs = failed(streamdrift.compare(reference, batch, min_effect=0.1))["joint (pairs)"]
    assert pairs.effect == pytest.approx(change / 2, abs=0.005)
    assert "weight and fee" in pairs.description
    assert not streamdrift.compare(reference, batch, min_effect=0.1, mute="fee").drift


def test_a_night_is_set_beside_the_nights_of_the_reference(reference, history):
    nights, night = history[history.ts.dt.hour < 6], shop(44, 0.25)
    assert stats.ks_2samp(history.amount, night.amount).statistic > 0.4
    result = streamdrift.compare(reference, night, min_effect=0.1)
    assert not result.drift
    assert result.against == "season"
    assert "those hours of the reference" in repr(result)
    as_by_day = night.assign(amount=night.amount / np.e, web=~night.web)
    result = streamdrift.compare(reference, as_by_day, min_effect=0.1)
    amount, web = (failed(result)[f"{name} distribution"] for name in ("amount", "web"))
    assert amount.effect == pytest.approx(stats.ks_2samp(nights.amount, as_by_day.amount).statistic, abs=0.03)
    assert web.effect == pytest.approx(nights.web.mean() - as_by_day.web.mean(), abs=0.02)
    assert "at these hours in the reference" in amount.description
    assert np.median(result.samples[0].columns["amount"].values) == pytest.approx(nights.amount.median(), rel=0.05)
    assert "reference, at the same hours" in render_comparison(result)


def test_the_order_of_rows_and_their_batches_changes_nothing(reference, week):
    batch = week.assign(amount=week.amount * 1.1)
    table = to_table(batch.sample(frac=1, random_state=0))
    parts = (streamdrift.Batch.of(table.slice(start, 700), start) for start in range(0, len(table), 700))
    whole, mixed = streamdrift.compare(reference, batch), compare_batch(reference, parts, Decision())
    assert whole.drift
    assert effects(mixed) == pytest.approx(effects(whole))
    assert mixed.pvalue == pytest.approx(whole.pvalue, rel=1e-3)


def test_a_burst_of_bad_records_counts_in_full(reference, week):
    burst = shop(50, 3).assign(ts=week.ts[3000], amount=0.0)
    result = streamdrift.compare(reference, pd.concat([week, burst]), min_effect=0.1)
    assert failed(result)["amount distribution"].effect == pytest.approx(0.3, abs=0.01)


def test_a_batch_without_times_is_judged_against_the_whole_and_says_so(reference, week):
    batch = week.drop(columns="ts")
    result = streamdrift.compare(reference, batch, min_effect=0.1)
    assert not result.drift
    assert result.against == "reference"
    assert 'lacks the time column "ts"' in result.notes[0]
    assert "amount distribution" in failed(streamdrift.compare(reference, batch.assign(amount=batch.amount * 2)))


def test_dates_without_times_are_not_taken_for_midnight(reference, week):
    for batch in (week, week[:PER_DAY]):
        result = streamdrift.compare(reference, batch.assign(ts=batch.ts.dt.date), min_effect=0.1)
        assert not result.drift
        assert "dates without times" in result.notes[0]


def test_the_time_of_an_export_is_not_taken_for_the_hour_of_its_records(reference, week):
    result = streamdrift.compare(reference, week.assign(ts=week.ts.iloc[100]), min_effect=0.1)
    assert not result.drift
    assert "one time for all its records" in result.notes[0]


def test_a_column_with_outages_still_fails_when_it_is_half_empty_and_never_passes_when_empty():
    rng, hours = np.random.default_rng(0), np.arange(63 * 24 * 12) / 12
    lost = rng.random(len(hours)) < rng.choice([0, 0, 0, 0.001, 0.08], 63)[hours.astype(int) // 24]
    lost |= hours % 200 < 3
    log = pd.DataFrame({"ts": MONDAY + pd.to_timedelta(hours, "h"), "ozone": rng.normal(size=len(hours))})
    log = log.assign(ozone=log.ozone.mask(lost))
    reference, batch = streamdrift.fit(log[hours < 56 * 24], time="ts"), log[hours >= 56 * 24]
    assert not streamdrift.compare(reference, batch, min_effect=0.1).drift
    halved = batch.assign(ozone=batch.ozone.mask(batch.index % 2 == 0))
    assert "ozone missing" in failed(streamdrift.compare(reference, halved, min_effect=0.1))
    with pytest.raises(InputError, match='"ozone" has no usable value'):
        streamdrift.compare(reference, log[(hours >= 1400) & (hours < 1403)], min_effect=0.1, alpha=1e-30)


def test_a_missing_or_retyped_column_fails_and_a_new_one_is_noted(reference, week):
    result = streamdrift.compare(reference, week.drop(columns="city").assign(amount="many"), min_effect=0.5)
    assert [failed(result)[name].effect for name in ("city missing", "amount invalid")] == [1, 1]
    assert {each.reason for each in result.signals} == {None, "no values in the batch"}
    json.dumps(result.to_dict(), allow_nan=False)
    result = streamdrift.compare(reference, week.assign(extra=1), min_effect=0.1)
    assert not result.drift
    assert '"extra" is not in the reference' in result.notes[0]


def test_a_batch_that_cannot_be_tested_never_passes(reference, week):
    for rows in (0, 29):
        with pytest.raises(InputError, match=f"it has {rows} usable records, and needs 30"):
            streamdrift.compare(reference, week[:rows])
    with pytest.raises(InputError, match="1,008 records of 5,040 could not be used"):
        streamdrift.compare(reference, week.assign(ts=week.ts.mask(week.index % 5 == 0)))
    with pytest.raises(InputError, match="No column is left"):
        streamdrift.compare(reference, week, mute="*")
    result = streamdrift.compare(reference, week.assign(ts=week.ts.mask(week.index < 3)))
    assert result.rejected == (0, 3)
    assert "3 records of 5,040" in result.notes[0]
    assert "only 40 records" in streamdrift.compare(reference, week[:40]).notes[0]


def test_what_the_reference_has_settled_is_refused(reference, week):
    with pytest.raises(SettingsError, match="has settled ignore, test"):
        streamdrift.compare(reference, week, ignore="amount", test="mmd")
    with pytest.raises(SettingsError, match="can only come first"):
        streamdrift.compare(week, reference)


def test_a_column_that_wanders_still_fails_for_a_change_of_unit():
    rng, hours = np.random.default_rng(0), np.arange(63 * 24 * 6) / 6
    level = 2 + 8 * np.sin(hours / 110) + 4 * np.sin(hours / 3.8) + rng.normal(size=len(hours))
    log = pd.DataFrame({"ts": MONDAY + pd.to_timedelta(hours, "h"), "celsius": level})
    reference, batch = streamdrift.fit(log[hours < 56 * 24], time="ts"), log[hours >= 56 * 24]
    result = streamdrift.compare(reference, batch, min_effect=0.1)
    assert not result.drift
    assert effects(result)["celsius distribution"] > 0.2
    for wrong in (batch.celsius / 60, batch.celsius + 273.15):
        assert streamdrift.compare(reference, batch.assign(celsius=wrong), min_effect=0.1).drift


@pytest.mark.parametrize("steady", [0.0, 90.0])
def test_a_change_of_unit_shows_though_some_stretches_of_the_reference_hold_one_value(steady):
    values = np.random.default_rng(0).uniform(1, 100, 1800)
    values[300:600] = steady
    assert spread_pvalue(values[:1600], values[1600:], 1 / 8) > 0.5
    assert spread_pvalue(values[:1600], values[1600:] / 60, 1 / 8) < 0.001


def test_a_change_of_unit_shows_in_a_column_that_is_mostly_zero():
    rng = np.random.default_rng(0)
    values = rng.exponential(size=3600) * (rng.random(3600) < 0.08)
    assert spread_pvalue(values[:3200], values[3200:], 1 / 8) > 0.5
    assert spread_pvalue(values[:3200], values[3200:] / 60, 1 / 8) < 0.001


def test_the_components_do_not_borrow_their_size_from_a_column_that_is_as_usual():
    rng = np.random.default_rng(0)
    table = {"a": rng.normal(size=500), "b": rng.normal(size=500)}
    reference = streamdrift.fit(table)
    columns = [Finding(SignalName("a", "distribution"), 1e-9, 0.05), Finding(SignalName("b", "distribution"), 0.4, 0.3)]
    findings = [Finding(SignalName(None, "joint", "pca"), 1e-9, 0.2), *columns]
    assert held_to_columns(findings, reference.schema, (reference.sample,) * 2, 0.05, 0.1)[0].effect == 0.05


def test_the_test_of_spread_keeps_its_level_when_the_spread_itself_wanders():
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        values = rng.normal(size=1700) * np.exp(rng.normal(size=17)).repeat(100)
        found.append(spread_pvalue(values[:1600], values[1600:], 1 / 16))
    assert_level(found, 0.05)


def test_outputs_text_and_private_columns_go_through_the_references_encoders():
    def log(rows, seed, words="order refund late parcel thanks", bias=0.0):
        rng = np.random.default_rng(seed)
        text = [" ".join(rng.choice(words.split(), 8)) for _ in range(rows)]
        score = 1 / (1 + np.exp(-rng.normal(bias, size=rows)))
        return {"text": text, "salary": 77_000 + 100 * rng.normal(bias, size=rows), "score": score}

    options = {"probabilities": "score", "private": "salary", "type": {"text": "text"}}
    reference = streamdrift.fit(log(1500, 0), **options)
    assert not streamdrift.compare(reference, log(400, 1), min_effect=0.1).drift
    result = streamdrift.compare(reference, log(400, 1, "horse piano cold window garden", 1.0), min_effect=0.1)
    assert {"text joint (combined)", "score model (bbsds)", "salary distribution"} <= failed(result).keys()
    shown = json.dumps(result.to_dict()) + render_comparison(result)
    assert "77,0" not in shown
    assert "77,1" not in shown


def test_memory_does_not_grow_with_the_batch(reference):
    table, peaks = to_table(shop(42, 28)), []
    for repeats in (2, 8):
        parts = (streamdrift.Batch.of(table, each * len(table)) for each in range(repeats))
        tracemalloc.start()
        assert compare_batch(reference, parts, Decision()).rows[1] == repeats * len(table)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
