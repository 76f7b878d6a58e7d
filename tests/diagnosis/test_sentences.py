import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import binom, spearmanr

import streamdrift
from streamdrift.core.results import Signal
from streamdrift.diagnosis.sentences import Clustered, Contrast, Period, Sentences, change_of
from streamdrift.diagnosis.sentences.chance import ALPHA
from tests.support.scored import framed

EVEN = np.arange(1000) + 0.5
CARRIERS = ["UA"] * 600 + ["DL"] * 300 + ["AA"] * 100
LEVELS = np.array([f"L{level}" for level in range(40)])
START = pd.Timestamp("2024-03-04", tz="UTC")


def between(before, now, *, whole=True, **settings):
    schema, usual, current = framed(before, now, **settings)
    sides = (("today", current), ("before", usual))
    return schema, Contrast(*(Period(name, frame, len(frame) if whole else None) for name, frame in sides))


def without_cause(schema, signal, contrast):
    change = change_of(schema, signal, contrast)
    return change and " | ".join(filter(None, (change.now, change.usual)))


def say(kind, before, now, **settings):
    rng = np.random.default_rng(0)
    sides = ([side[row] for row in rng.permutation(len(side))] for side in (before, now))
    schema, contrast = between(*({"c": side, "z": np.arange(len(side)) % 7} for side in sides), **settings)
    return without_cause(schema, Signal("c", kind), contrast)


def sentences(reference, log, column, kind="distribution"):
    monitor = streamdrift.Monitor(reference)
    events = [event for event in monitor.update(log) + monitor.finish() if event.event.startswith("incident_")]
    signals = [signal for event in events for signal in event.signals]
    return list(dict.fromkeys(each.description for each in signals if (each.column, each.kind) == (column, kind)))


@pytest.mark.parametrize(
    ("kind", "before", "now", "words"),
    [
        ("distribution", EVEN + 372, EVEN + 903, "median 1,403 | 872 before"),
        ("distribution", EVEN, [*EVEN[:950], *EVEN[:50] + 1e6], "above 999.5 in 5% of values | 0% before"),
        ("distribution", EVEN, [*EVEN[50:], *EVEN[:50] - 1e6], "below 0.5 in 5% of values | 0% before"),
        ("distribution", EVEN, [0.0] * 1000, "exactly 0 in 100% of values | 0% before"),
        ("distribution", EVEN, [*EVEN[100:800], *[500.0] * 300], "exactly 500 in 30% of values | 0% before"),
        ("distribution", EVEN - 510, (EVEN - 510).clip(0), "exactly 0 in 51% of values | 0% before"),
        ("distribution", EVEN, EVEN * 3 - 1000, "the middle 80% spans -699 to 1,699 | 100 to 900 before"),
        ("distribution", EVEN, EVEN + 1, None),
        (
            "distribution",
            CARRIERS,
            ["UA"] * 900 + ["AA"] * 100,
            "DL in 0% and UA in 90% of values | 30% and 60% before",
        ),
        ("distribution", CARRIERS, ["AA"] * 8, "AA in 8 of 8 and UA in 0 of 8 values | 10% and 60% before"),
        ("unseen", CARRIERS, ["UA"] * 960 + ["SWA"] * 40, "new level SWA in 4% of records"),
        ("unseen", CARRIERS, ["UA"] * 990 + ["\x1b[2Jx"] * 10, "new level '\\x1b[2Jx' in 1.0% of records"),
        ("missing", EVEN, [*EVEN[:750], *[None] * 250], "missing in 25% of records | 0% before"),
        (
            "invalid",
            EVEN,
            ["1"] * 900 + ["oops"] * 100,
            "not a valid number, such as oops, in 10% of records | 0% before",
        ),
        ("stuck", EVEN, [21.123456789] * 1000, "exactly 21.123456789 in 100% of values | 0% before"),
        ("stuck", CARRIERS, ["DL"] * 1000, "DL in 100% of values | 30% before"),
        ("a later kind", EVEN, EVEN, None),
    ],
)
def test_each_change_has_its_words(kind, before, now, words):
    assert say(kind, before, now) == words


def test_a_figure_from_a_sample_says_so():
    assert say("distribution", EVEN + 372.25, EVEN + 903.25, whole=False) == "median about 1,403 | about 872 before"
    new = say("unseen", CARRIERS, ["UA"] * 960 + ["SWA"] * 40, whole=False)
    assert new == "new levels, such as SWA, in about 4% of records"


def test_a_level_beyond_the_schemas_list_is_not_called_new():
    many = [f"L{level % 1200}" for level in range(24_000)]
    assert say("unseen", many, ["x"] * 50, type={"c": "category"}) == "more levels that are new or rare, such as x,"


def test_a_private_column_gets_no_values():
    schema, contrast = between(
        {"c": CARRIERS, "z": EVEN % 7}, {"c": ["secret"] * 1000, "z": EVEN % 7 * 60}, private=("c", "z")
    )
    write = Sentences(schema, contrast).describe
    assert write(Signal("c", "unseen")) == "c: new levels today, compared with the records before"
    assert write(Signal("z", "distribution")) == "z: its distribution changed today, compared with the records before"


def draws(rng, rows, run):
    return np.repeat(rng.choice(LEVELS, rows // run), run)


@pytest.mark.parametrize("run", [1, 10])
def test_the_largest_of_many_unmoved_levels_is_not_named(run):
    rng, trials, named, naive = np.random.default_rng(run), 100, 0, 0
    schema, usual, every = framed({"c": draws(rng, 24_000, run)}, {"c": draws(rng, 2000 * trials, run)})
    for trial in range(trials):
        now = every.take(slice(2000 * trial, 2000 * (trial + 1)))
        sides = Period("", now, len(now)), Period("", usual, len(usual))
        named += bool(change_of(schema, Signal("c", "distribution"), Contrast(*sides, variation=Clustered(usual))))
        naive += bool(change_of(schema, Signal("c", "distribution"), Contrast(*sides)))
    most = binom.isf(1e-3, trials, ALPHA)
    assert named <= most
    assert (naive > most) == (run > 1)


def test_a_level_that_moved_surely_but_slightly_is_not_named():
    before, now = (np.repeat(["a", "b", "c"], counts) for counts in ([50_000] * 3, [52_000, 49_000, 49_000]))
    schema, contrast = between({"c": before}, {"c": now})
    sentence = Sentences(schema, contrast).describe(Signal("c", "distribution"))
    assert sentence.startswith("c: its mix of levels changed today")


def test_a_joint_change_names_the_pair_and_the_kind_of_correlation():
    a, b, noise = np.random.default_rng(1).normal(size=(3, 1000))
    gappy = np.where(b > 1, np.nan, noise - a)
    schema, contrast = between({"a": a, "b": b, "c": a + noise}, {"a": a, "b": b, "c": gappy})
    new, old = spearmanr(a, gappy, nan_policy="omit")[0], spearmanr(a, a + noise)[0]
    assert Sentences(schema, contrast).describe(Signal(None, "joint", "pca")) == (
        f"records (pca): the rank correlation of a and c is {new:.2f} today, against {old:.2f} before"
    )


def test_a_muted_column_is_named_in_no_pair():
    def table(sign, seed):
        a, b, c, d = np.random.default_rng(seed).normal(size=(4, 3000))
        return {"a": a, "b": sign * a + b, "c": c, "campaign": sign * c + d / 5}

    reference = streamdrift.fit(table(1, 0), hop="100rows", mute="campaign")
    compared = streamdrift.compare(table(1, 0), table(-1, 1), mute="campaign").drifted
    for said in (sentences(reference, table(-1, 1), None, "joint"), [each.description for each in compared]):
        assert said
        assert all("the rank correlation of a and b is" in each for each in said)


def test_the_largest_of_many_unmoved_correlations_is_not_named():
    rng, trials = np.random.default_rng(2), 40
    schema, every = framed({f"x{column}": rng.normal(size=400 * trials) for column in range(20)})
    halves = [Period("", every.take(slice(start, start + 200)), 200) for start in range(0, len(every), 200)]
    named = [change_of(schema, Signal(None, "joint"), Contrast(*halves[at : at + 2])) for at in range(0, 2 * trials, 2)]
    assert sum(map(bool, named)) <= binom.isf(1e-3, trials, ALPHA)


def test_darker_images_are_called_so():
    images = np.random.default_rng(2).integers(256, size=(400, 8, 8, 1), dtype=np.uint8)
    sides = ({"c": pa.FixedShapeTensorArray.from_numpy_ndarray(each)} for each in (images // 2 + 100, images // 2))
    schema, contrast = between(*sides)
    words = without_cause(schema, Signal("c", "joint", "quality"), contrast)
    assert re.fullmatch(r"brightness, median about 63\.\d \| about 16[34] before", words)


def test_a_models_outputs_are_told_by_the_class_on_top():
    def outputs(counts, top):
        return {f"p{k}": np.where(np.repeat([0, 1, 2], counts) == k, top, (1 - top) / 2) for k in range(3)}

    def words(*now):
        schema, contrast = between(outputs([300] * 3, 0.9), outputs(*now), probabilities=("p0", "p1", "p2"))
        return without_cause(schema, Signal(None, "model"), contrast)

    assert words([810, 45, 45], 0.9).startswith("p0 on top in 90% and p1 on top in 5% of outputs | 33% and 33%")
    assert words([300] * 3, 0.5) == "top output, exactly 0.5 in 100% of values | 0% before"


def daily(first_hour, last_hour, seed):
    """`a` and `b` follow the hour and nothing else, and `night` is the commonest level until 06:00."""
    rng, hours = np.random.default_rng(seed), np.arange(first_hour * 200, last_hour * 200) / 200
    a, b, c = rng.normal(size=(3, len(hours))) + hours % 24 // 1 * np.array([[1], [1], [0]])
    shift = np.where(rng.random(len(hours)) < np.where(hours % 24 < 6, 0.8, 0), "night", rng.choice(LEVELS[:4], len(a)))
    return pd.DataFrame({"ts": START + pd.to_timedelta(hours, "h"), "a": a, "b": b, "c": c, "shift": shift})


@pytest.fixture(scope="module")
def seasonal():
    return streamdrift.fit(daily(0, 96, 0), time="ts", hop="1h", timezone="Europe/Paris")


def test_a_level_is_set_against_its_own_hours(seasonal):
    log = daily(96, 98, 1)
    log.loc[(log["shift"] == "night") & (np.arange(len(log)) % 4 > 0), "shift"] = "L0"
    (sentence,) = sentences(seasonal, log, "shift")
    # A fifth is also the share of `night` in the whole reference.
    assert re.search(
        r"night in (1[5-9]|2[0-5])% of values since 8 March 01:00 CET \(as of 02:00\), "
        r"against about \d% and about (7[5-9]|8[0-5])% at these hours in the reference$",
        sentence,
    )


def test_a_correlation_that_only_the_daily_cycle_makes_is_not_blamed(seasonal):
    log = daily(96, 98, 1)
    said = sentences(seasonal, log.assign(c=log.c + 10), None, "joint")
    assert said
    assert all("the columns, taken together, changed since" in each for each in said)


def test_a_stream_without_times_names_its_rows():
    rng = np.random.default_rng(3)
    reference = streamdrift.fit({"x": rng.normal(size=6000), "y": rng.normal(size=6000)}, hop="100rows")
    x = np.r_[rng.normal(size=500), np.where(np.arange(200) % 4, rng.normal(size=200), np.nan)]
    (sentence,) = sentences(reference, {"x": x, "y": rng.normal(size=700)}, "x", "missing")
    assert sentence.endswith("missing in 25% of records since row 500 (as of row 600), against 0% in the reference")


def test_compare_leads_with_the_cause():
    first, second = np.random.default_rng(4).lognormal(3, 0.4, (2, 2000))
    (signal,) = streamdrift.compare({"wait": first}, {"wait": second * 1000}).drifted
    assert signal.description.startswith("wait: about 1,000 times its usual size; ")
    assert signal.description.endswith(
        f"; median {np.median(second) * 1000:,.0f} in the second sample, against {np.median(first):.3g} in the first"
    )


def test_a_cause_of_the_last_few_records_does_not_lead_a_sentence_about_them_all():
    def sentence(struck):
        waits = np.random.default_rng(5).lognormal(3, 0.4, (2, 1000))
        waits[1, -struck:] *= 100
        schema, contrast = between(*({"t": 1_700_000_000 + np.arange(1000), "wait": each} for each in waits), time="t")
        return Sentences(schema, contrast).describe(Signal("wait", "distribution"))

    assert sentence(900).startswith("wait: about 100 times its usual size")
    assert sentence(100).startswith("wait: above")


@pytest.mark.parametrize("sudden", [True, False])
def test_only_a_step_is_given_a_cause(sudden):
    rng = np.random.default_rng(6)
    past = {"heat": rng.normal(10, 3, 6000), "y": rng.normal(size=6000)}
    reference = streamdrift.fit(past, hop="100rows", window="100rows")
    heat = rng.normal(10, 3, 1500) * np.where(np.arange(1500) >= (1000 if sudden else 0), 100, 1)
    muted = streamdrift.Monitor(reference, mute="heat")
    muted.update({"heat": heat[:1000], "y": rng.normal(size=1000)})
    # With windows of one hop and the column muted until now, the signal cannot begin much before row 1,000.
    monitor = streamdrift.Monitor(reference)
    monitor.restore(muted.state())
    opened = next(event for event in monitor.update({"heat": heat[1000:], "y": rng.normal(size=500)}) if event.signals)
    sentence = next(each.description for each in opened.signals if each.column == "heat")
    assert "median" in sentence
    assert ("100 times its usual size" in sentence) == sudden
