"""A signal's p-value allows for every other test that is made, and for the reference being a sample too."""

import numpy as np
import pytest
from scipy import stats

import streamdrift
from tests.support.streams import monitor


def signal_of(reference, records, column, kind):
    watcher = monitor(reference)
    watcher.update(records)
    return next(each for each in watcher.snapshot().signals if (each.column, each.kind) == (column, kind))


def spread_out(counts, levels):
    return np.random.default_rng(0).permutation(np.repeat(levels, counts))


@pytest.mark.parametrize("windows", ["400rows", "100rows,200rows,400rows"])
def test_alpha_is_shared_by_all_signals_and_window_lengths(windows):
    before, after, levels = [1500, 1000, 750, 750], [110, 90, 100, 100], list("abcd")
    reference = streamdrift.fit({"c": spread_out(before, levels)}, alpha=0.05, hop="100rows", window=windows)
    found = signal_of(reference, {"c": spread_out(after, levels)}, "c", "distribution")
    tests = len(reference.names) * len(windows.split(","))
    assert found.window == "400rows"
    assert found.pvalue == pytest.approx(tests * stats.chi2_contingency([before, after]).pvalue)


def test_a_share_is_compared_as_two_samples_and_not_with_a_known_rate():
    def gaps(missing, present):
        return {
            "x": spread_out([missing, present], [np.nan, 1]) * np.random.default_rng(1).normal(size=missing + present)
        }

    before, after = [1200, 2800], [370, 630]
    reference = streamdrift.fit(gaps(*before), alpha=0.05, min_effect=0, hop="1000rows", window="1000rows")
    expected = len(reference.names) * stats.chi2_contingency([before, after], lambda_="log-likelihood").pvalue
    # Their corrections for continuity differ. A rate taken as known would give a p-value 10 times smaller.
    assert expected / 2 < signal_of(reference, gaps(*after), "x", "missing").pvalue < expected * 2


def test_the_budget_is_shared_among_columns_for_a_fault_that_the_reference_never_had():
    def columns(count, rows):
        return {f"x{i}": row for i, row in enumerate(np.random.default_rng(rows).normal(size=(count, rows)))}

    def pvalue(count):
        reference, records = streamdrift.fit(columns(count, 6000), hop="200rows", window="200rows"), columns(count, 200)
        records["x0"][::20] = np.nan
        return signal_of(reference, records, "x0", "missing").pvalue

    # The reference cannot say how such tests overlap, which leaves Bonferroni's correction.
    assert pvalue(30) / pvalue(3) == pytest.approx(10, rel=0.5)
