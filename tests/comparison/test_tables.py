import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from streamdrift.comparison import compare_tables
from streamdrift.comparison.resnet import resnet_test
from streamdrift.core.errors import InputError, LimitError, SettingsError
from streamdrift.core.ports import Batch, Rejection
from streamdrift.settings.values import FitSettings, Limits, Runtime
from streamdrift.shifts import parse_shift
from streamdrift.tables import tensor_array
from tests.support.trials import assert_level

CERTAIN = 1e-4


def rides(rng, rows=1500):
    distance = rng.gamma(2, 3, rows).round(1)
    return pa.table(
        {
            "distance": distance,
            "fare": (3 + 2 * distance + rng.normal(0, 1, rows)).round(2),
            "tip": pa.array(rng.exponential(2, rows) * (rng.random(rows) < 0.3), mask=rng.random(rows) < 0.1),
            "city": rng.choice(["Oslo", "Bergen", "Bodø"], rows, p=[0.6, 0.3, 0.1]),
            "driver": np.char.add("d", (rng.zipf(1.4, rows) % 500).astype(str)),
            "shared": rng.random(rows) < 0.2,
        }
    )


def shifted(text, seed=0, **options):
    rng = np.random.default_rng(seed)
    settings = FitSettings(**{key: options.pop(key) for key in ("encoder", "test", "private") if key in options})
    return compare_tables(rides(rng), parse_shift(text).apply(rides(rng), rng), settings, **options)


def certain(comparison):
    return {tuple(signal.name) for signal in comparison.signals if (signal.pvalue or 1) < CERTAIN}


@pytest.mark.parametrize(
    ("shift", "column", "kind"),
    [
        ("scale:column=distance,by=1.5", "distance", "distribution"),
        ("scale:column=fare,by=100,share=0.03", "fare", "distribution"),
        ("gaps:column=tip,share=0.2", "tip", "missing"),
        ("gaps:column=city", "city", "missing"),
        ("constant:column=fare,value=oops,share=0.05", "fare", "invalid"),
        ("rename:column=city,level=Bodø,to=Bodo", "city", "unseen"),
        ("knockout:column=city,level=Oslo,share=0.5", "city", "distribution"),
        ("constant:column=shared,value=true,share=0.2", "shared", "distribution"),
    ],
)
def test_a_fault_is_put_down_to_its_column_and_kind(shift, column, kind):
    comparison = shifted(shift)
    assert comparison.drift
    assert (column, kind, None) in certain(comparison)
    assert {name[0] for name in certain(comparison)} <= {column, None}
    assert all(signal.description for signal in comparison.drifted)


def test_a_broken_relation_shows_only_in_the_joint_signals():
    assert certain(shifted("shuffle:column=fare")) == {(None, "joint", "pairs"), (None, "joint", "pca")}


@pytest.mark.parametrize(("n", "m"), [(400, 400), (800, 40)])
def test_the_decision_holds_its_level(n, m):
    rng = np.random.default_rng(n)
    found = [compare_tables(rides(rng, n), rides(rng, m), FitSettings(seed=seed)) for seed in range(60)]
    assert_level([each.pvalue for each in found], 0.05)
    assert_level([each.pvalue for each in found], 0.3)


def test_levels_that_the_first_sample_lacks_by_chance_do_not_give_the_classifier_an_edge():
    rng = np.random.default_rng(1)
    settings = FitSettings(test=("classifier",), type={"word": "category"})
    tables = [pa.table({"word": np.char.add("w", rng.integers(900, size=600).astype(str))}) for _ in range(2)]
    assert compare_tables(*tables, settings).pvalue > 0.001


def test_with_ks_alone_the_pvalue_is_scipys_times_the_number_of_columns():
    first, second = np.random.default_rng(2).normal(size=(2, 3, 300))
    second[1] += 0.3
    tables = (pa.table(dict(zip("abc", side, strict=True))) for side in (first, second))
    comparison = compare_tables(*tables, FitSettings(test=("ks",), encoder=("none",)))
    expected = stats.ks_2samp(first[1], second[1])
    assert comparison.pvalue == pytest.approx(3 * expected.pvalue)
    assert comparison.signals[0].effect == pytest.approx(expected.statistic)


def test_benjamini_hochberg_names_more_columns_when_many_change():
    first, second = np.random.default_rng(3).normal(size=(2, 40, 300))
    tables = [pa.table({f"x{k}": column for k, column in enumerate(side)}) for side in (first, second + 0.25)]
    settings = FitSettings(test=("ks",), encoder=("none",))
    strict, lenient = (compare_tables(*tables, settings, correction=name) for name in ("bonferroni", "bh"))
    raw = stats.ks_2samp(first, second + 0.25, axis=1).pvalue
    assert len(strict.drifted) < len(lenient.drifted) == np.sum(stats.false_discovery_control(raw) <= 0.05)


@pytest.mark.parametrize(
    ("encoder", "test", "signal"),
    [("pca", "ks", "pca"), ("srp", "mmd", "srp"), ("none", "mmd", "none"), ("pca", "classifier", "classifier")],
)
def test_each_named_method_decides_alone(encoder, test, signal):
    comparison = shifted("scale:column=fare,by=2", encoder=(encoder,), test=(test,))
    assert (None, "joint", signal) in {tuple(each.name) for each in comparison.drifted}
    fare = next(each for each in comparison.signals if each.name == ("fare", "distribution", None))
    assert (fare.pvalue is None) == (test != "ks") == (fare.reason is not None)


def test_a_few_foreign_vectors_are_found_and_the_training_rows_raise_no_alarm():
    rng = np.random.default_rng(4)
    first, second = rng.normal(size=(2, 1000, 48)).astype(np.float32)

    def compare():
        return compare_tables(*(pa.table({"v": tensor_array(side)}) for side in (first, second)), FitSettings())

    assert compare().pvalue > 0.001
    second[:60] *= 2
    assert certain(compare()) == {("v", "joint", "combined")}


@pytest.mark.parametrize("encoder", ["bbsds", "bbsdh"])
def test_logged_probabilities_are_tested_as_the_model(encoder):
    rng = np.random.default_rng(5)
    sides = (rng.dirichlet(weights, 500).T for weights in ([1, 1, 1], [2, 1, 1]))
    tables = [pa.table(dict(zip(("p0", "p1", "p2"), side, strict=True))) for side in sides]
    comparison = compare_tables(*tables, FitSettings(probabilities=("p*",), encoder=(encoder,)))
    assert certain(comparison) == {(None, "model", encoder)}


def test_a_muted_column_does_not_come_back_through_a_joint_signal():
    comparison = shifted("scale:column=fare,by=10", mute=("fa*",))
    assert comparison.pvalue > 0.001
    assert {signal.reason for signal in comparison.signals if signal.column == "fare"} == {"muted"}


def test_a_private_column_is_tested_and_its_values_stay_out_of_the_result():
    comparison = shifted("rename:column=city,level=Bergen,to=Secretville", private=("city",))
    assert ("city", "unseen", None) in certain(comparison)
    shown = json.dumps([comparison.to_dict(), comparison.explanation.to_dict()]) + repr(comparison)
    assert "Secretville" not in shown
    assert "Oslo" not in shown
    assert all(frame.columns["city"].missing.all() for frame in comparison.samples)


def test_batches_give_the_answer_of_their_table_and_rejections_are_counted():
    rng = np.random.default_rng(6)
    first, second = rides(rng), rides(rng)
    batches = [Batch.of(second.slice(start, 400), start) for start in range(0, 1500, 400)]
    batches.append(replace(Batch.of(second.slice(0, 0)), rejected=[Rejection("malformed", 0, 1500)]))
    whole, parts = (compare_tables(first, side, FitSettings()) for side in (second, iter(batches)))
    assert parts.signals == whole.signals
    assert (parts.rows, parts.rejected) == ((1500, 1500), (0, 1))


def test_an_empty_column_is_untested_with_a_reason_and_the_result_is_strict_json():
    signals = json.loads(json.dumps(shifted("gaps:column=fare").to_dict(), allow_nan=False))["signals"]
    assert (signals[0]["column"], signals[0]["kind"], signals[0]["effect"]) == ("fare", "missing", 1)
    assert (signals[-1]["pvalue"], signals[-1]["reason"]) == (None, "no values in the second sample")


@pytest.mark.parametrize("rows", [2, 3, 7])
def test_a_handful_of_rows_gets_an_answer_and_a_warning(rows):
    rng = np.random.default_rng(7)
    comparison = compare_tables(rides(rng, rows), rides(rng, rows), FitSettings())
    assert not comparison.drift
    assert f"only {rows} records" in comparison.notes[-1]


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        (0, {}, InputError, "second sample has no records"),
        (1, {}, InputError, "only one usable record"),
        (50, {"mute": ("fair",)}, SettingsError, 'did you mean "fare"'),
        (50, {"mute": ("*",)}, InputError, "No column is left"),
        (50, {"alpha": 5}, SettingsError, "between 0 and 1"),
        (50, {"correction": "holm"}, SettingsError, "bonferroni or bh"),
        (50, {"runtime": Runtime(limits=Limits(loaded_bytes=100))}, LimitError, "loaded_bytes"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_its_cause(rows, options, error, message):
    table = rides(np.random.default_rng(8), 50)
    with pytest.raises(error, match=message):
        compare_tables(table, table.slice(0, rows), FitSettings(), **options)


@pytest.mark.torch
def test_resnet18_tells_dark_images_from_bright_ones_and_needs_images(monkeypatch):
    # Images this easy need no more, and each step takes a CPU a third of a second.
    monkeypatch.setitem(resnet_test.__kwdefaults__, "steps", 25)
    rng = np.random.default_rng(9)
    tables = [
        pa.table({"image": tensor_array(rng.integers(top, size=(40, 8, 8), dtype=np.uint8))}) for top in (60, 255)
    ]
    settings, runtime = FitSettings(test=("classifier",)), Runtime(device="cpu", model="resnet18")
    assert certain(compare_tables(*tables, settings, runtime=runtime)) == {("image", "joint", "classifier")}
    with pytest.raises(SettingsError, match="images"):
        compare_tables(rides(rng, 50), rides(rng, 50), settings, runtime=runtime)
