"""Checks that run on every test in the table, and the way of a new one into it."""

import json
import sys

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streamdrift
from streamdrift import twosample
from streamdrift.comparison import compare_tables
from streamdrift.core.errors import SettingsError
from streamdrift.settings.values import FitSettings
from streamdrift.twosample import table
from streamdrift.twosample.evidence import Evidence
from streamdrift.twosample.method import Method, Plan
from tests.support import commands
from tests.support.trials import assert_level, assert_power

ROWS = 60, 45


def samples(kind, rng, shift=0.0):
    """Rounded, so that there are ties."""
    first, second = (rng.normal(mean, size=(rows, 3)).round(1) for mean, rows in zip((0, shift), ROWS, strict=True))
    if kind == "counts":
        return [np.bincount(np.digitize(each[:, 0], [-1, 0, 1]), minlength=4) for each in (first, second)]
    return [first, second] if kind == "vectors" else [first[:, 0], second[:, 0]]


def pvalues(method, kind, trials, shift):
    rng = np.random.default_rng(1)
    return [method.run(*samples(kind, rng, shift), Plan(permutations=99, seed=seed)).pvalue for seed in range(trials)]


def the_level_holds(method, kind):
    assert_level(pvalues(method, kind, 600, 0), 0.05)


def a_gross_shift_is_found(method, kind):
    assert_power(pvalues(method, kind, 30, 1.5), 0.05, 0.95)


def one_seed_gives_one_answer_and_the_samples_stay_untouched(method, kind):
    given = samples(kind, np.random.default_rng(2), 0.2)
    for each in given:
        each.flags.writeable = False
    found = method.run(*given, Plan(seed=3))
    assert found == method.run(*given, Plan(seed=3))
    assert found.sizes == ROWS


def one_value_throughout_is_no_evidence(method, kind):
    given = [np.array([rows]) for rows in ROWS] if kind == "counts" else samples(kind, np.random.default_rng(4))
    assert method.run(*(each if kind == "counts" else each * 0 for each in given), Plan()).pvalue > 0.5


CHECKS = (
    the_level_holds,
    a_gross_shift_is_found,
    one_seed_gives_one_answer_and_the_samples_stay_untouched,
    one_value_throughout_is_no_evidence,
)


def cases():
    return [(name, kind) for name, method in table.chosen_tests(table.TESTS).items() for kind in method.takes]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(("name", "kind"), cases())
def test_every_test(name, kind, check):
    check(table.chosen_tests([name])[name], kind)


def test_a_test_gets_the_options_that_it_names_and_at_most_its_rows():
    def test(first, second, *, seed):
        return Evidence(seed, 1.0, (len(set(first)), len(set(second))))

    found = Method("Some", test, ("numbers",), most_rows=50).run(np.arange(80), np.arange(20), Plan(seed=7))
    assert (found.statistic, found.sizes) == (7, (50, 20))


NEW_TEST = """
from scipy.stats import mannwhitneyu

from streamdrift.twosample.evidence import Evidence
from streamdrift.twosample.method import Method


def rank_sum_test(first, second):
    if first.min() == first.max() == second.min() == second.max():
        return Evidence(0.0, 1.0, (len(first), len(second)))
    return Evidence(*mannwhitneyu(first, second), (len(first), len(second)))


METHOD = Method("The rank-sum test", rank_sum_test, ("numbers",))
"""


@pytest.fixture
def added(tmp_path, monkeypatch):
    """One file in the folder, and its name in the table."""
    (tmp_path / "ranksum.py").write_text(NEW_TEST)
    monkeypatch.setattr(twosample, "__path__", [*twosample.__path__, str(tmp_path)])
    monkeypatch.setattr(table, "TESTS", [*table.TESTS, "ranksum"])
    yield "ranksum"
    sys.modules.pop("streamdrift.twosample.ranksum", None)


def test_a_new_test_comes_under_the_shared_checks(added):
    assert (added, "numbers") in cases()
    for check in CHECKS:
        test_every_test(added, "numbers", check)


def test_compare_uses_a_new_test(added):
    first, second = samples("numbers", np.random.default_rng(5), 0.5)
    found = compare_tables(pa.table({"x": first}), pa.table({"x": second}), FitSettings(test=(added,)))
    assert found.pvalue == pytest.approx(stats.mannwhitneyu(first, second).pvalue)


def test_only_tests_that_no_stream_uses_get_a_note(added):
    [note] = table.stream_notes(["ks", "mmd", "chi2", added])
    assert note.startswith(f"--test {added} is for compare only")


def test_an_unknown_name_is_refused_with_the_choices(added):
    with pytest.raises(SettingsError, match=f'--test .did you mean "mmd".*Choose from: ks, .*{added}, classifier'):
        compare_tables(pa.table({}), pa.table({}), FitSettings(test=("mmmd",)))


def test_a_new_test_can_be_named_by_flag_and_from_python(added, tmp_path):
    sides = samples("numbers", np.random.default_rng(5), 0.5)
    expected = pytest.approx(stats.mannwhitneyu(*sides).pvalue)
    paths = [tmp_path / "first.csv", tmp_path / "second.csv"]
    for path, values in zip(paths, sides, strict=True):
        np.savetxt(path, values, "%.1f", header="x", comments="")
    assert streamdrift.compare(*({"x": each} for each in sides), test=added).pvalue == expected
    assert json.loads(commands.streamdrift("compare", *paths, "--test", added, "--json").out)["pvalue"] == expected


def test_fit_says_that_a_new_test_is_for_compare_and_refuses_an_unknown_one(added, tmp_path):
    log = {"x": np.random.default_rng(6).normal(size=2000)}
    assert any("is for compare only" in note for note in streamdrift.fit(log, test=added).notes)
    with pytest.raises(SettingsError, match="not valid for --test"):
        streamdrift.fit(log, test="mmmd")
    learning = "--learn", "500rows", "--state", tmp_path / "state", "--listen", "127.0.0.1:0"
    refused = commands.streamdrift("watch", tmp_path / "log.jsonl", *learning, "--test", "mmmd", status=2)
    assert "not valid for --test" in refused.err
