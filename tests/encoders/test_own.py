import traceback
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.core.errors import InputError, SettingsError
from streamdrift.encoders import encoder_names
from streamdrift.schema.frame import UNSEEN, Column
from tests.support.encoders import encode, fitted, reloaded, table
from tests.support.frames import frame_of


class Gap:
    name, columns, version = "gap", ("x", "y"), 1

    def fit(self, records):
        self.mean = np.mean(records["x"] - records["y"])

    def encode(self, records):
        return records["x"] - records["y"] - self.mean

    def state(self):
        return {"mean": self.mean}

    def restore(self, state):
        self.mean = state["mean"]


class Function:
    name = "function"

    def __init__(self, encode, columns=("x",)):
        self.encode, self.columns = encode, columns


@pytest.fixture
def columns():
    return table(np.random.default_rng(0), 100)


def test_what_an_encoder_learned_comes_back_from_the_reference(columns):
    given = Gap()
    schema, encoders = fitted(columns, given, "pca")
    gaps = columns["x"] - columns["y"]
    for model in (Gap(), [Function(None), Gap()]):
        loaded = reloaded(encoders["gap"], schema, model=model)
        np.testing.assert_allclose(encode(loaded, columns).values[:, 0], gaps - gaps.mean(), atol=1e-6)
    assert not hasattr(given, "mean")
    assert encoder_names((given, "pca")) == ("gap", "pca")


def test_an_import_path_is_found_in_the_current_folder(columns, tmp_path, monkeypatch):
    source = "class Twice:\n name, columns = 'twice', ['x']\n def encode(self, records): return 2 * records['x']"
    (tmp_path / "my_encoders.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    schema, encoders = fitted(columns, "my_encoders:Twice")
    loaded = reloaded(encoders["twice"], schema, model="my_encoders:Twice")
    np.testing.assert_allclose(encode(loaded, columns).values[:, 0], 2 * columns["x"], rtol=1e-6)


def test_a_reference_loads_without_the_encoder_but_does_not_run(columns):
    schema, encoders = fitted(columns, Gap())
    loaded, later = reloaded(encoders["gap"], schema), Gap()
    later.version = 2
    assert "gap" in loaded.describe()
    with pytest.raises(SettingsError, match='your encoder "gap"'):
        loaded.prepare()
    with pytest.raises(SettingsError, match='version "2"'):
        reloaded(encoders["gap"], schema, model=later).prepare()


def test_categories_and_text_arrive_as_strings():
    seen = {}
    spy = Function(lambda records: seen.update(records) or np.zeros(len(records["kind"])), ("kind", "text"))
    columns = {"kind": np.array([1, 0, 0]), "text": ["hi", None, "ho"]}
    encoder, frame = fitted(columns, spy)[1]["function"], frame_of(columns)[1]
    kinds = Column(np.array([1, 0, UNSEEN], np.int32), text=pa.array([None, None, "new"]))
    encoder.encode(replace(frame, columns={**frame.columns, "kind": kinds}))
    assert {name: list(values) for name, values in seen.items()} == {"kind": ["level 1", "new"], "text": ["hi", "ho"]}


def test_records_that_get_nan_or_raise_are_failed_and_the_rest_go_on(columns):
    def fussy(records):
        if (records["x"] == 77).any():
            raise ValueError("not this one")
        return np.where(records["x"] == 88, np.nan, records["x"])

    encoder = fitted(columns, Function(fussy))[1]["function"]
    columns["x"][[3, 50, 60]] = 77, 88, np.nan
    encoded = encode(encoder, columns)
    assert np.flatnonzero(encoded.failed).tolist() == [3, 50]
    assert np.flatnonzero(np.isnan(encoded.values[:, 0])).tolist() == [3, 50, 60]
    with pytest.raises(InputError, match="ValueError: not this one"):
        encode(encoder, {"x": np.full(100, 77.0)})


def test_a_change_of_width_is_named(columns):
    schema, encoders = fitted(columns, Function(lambda records: np.ones((len(records["x"]), 3))))
    other = reloaded(encoders["function"], schema, model=Function(lambda records: records["x"]))
    with pytest.raises(InputError, match="returned 1 dimensions but the reference has 3"):
        encode(other, columns)


@pytest.mark.parametrize(
    ("encoders", "error", "message"),
    [
        ([object()], SettingsError, "is no encoder"),
        ([Function(len, ("nope",))], SettingsError, 'reads "nope"'),
        ([Gap(), Gap()], SettingsError, "Two encoders"),
        ([Function(lambda records: [1.0, 2.0])], InputError, r"shape \(2,\) for 16 records"),
        ([Function(lambda records: records["x"] * np.nan)], InputError, "NaN or infinity for 100 of 100"),
        ([Function(lambda records: ["a"] * len(records["x"]))], InputError, "could not convert"),
    ],
)
def test_a_faulty_encoder_is_explained(columns, encoders, error, message):
    with pytest.raises(error, match=message):
        fitted(columns, *encoders)


def test_an_error_of_an_encoder_does_not_quote_a_private_value(tmp_path):
    def checked(records):
        if records["x"].max() > 9:
            raise ValueError(f"{records['x'].max()} is too large")
        return records["x"]

    good, bad = ({"x": np.random.default_rng(0).uniform(0, most, 300)} for most in (1, 987_654))
    streamdrift.fit(good, encoder=Function(checked), private="x").save(tmp_path / "r.sdref")
    monitor = streamdrift.Monitor(streamdrift.load(tmp_path / "r.sdref", model=Function(checked)))
    for attempt in (lambda: monitor.update(bad), lambda: streamdrift.fit(bad, encoder=Function(checked), private="x")):
        with pytest.raises(InputError, match="ValueError, whose text is hidden") as caught:
            attempt()
        assert "too large" not in "".join(traceback.format_exception(caught.value))
