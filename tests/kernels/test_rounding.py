"""Discrete tables, whose records tie on their components, fitted with one kind of rounding and watched with another."""

import numpy as np
import pytest

import streamdrift
from streamdrift.encoders import Encoded, Encoder
from streamdrift.kernels import library as loading
from streamdrift.panes import design
from streamdrift.panes.grid import fit_cuts
from streamdrift.reference.reference import Reference
from tests.support.streams import run


def one_hot(seed, rows):
    levels = np.random.default_rng(seed).integers(40, size=rows)
    return {f"is{level}": (levels == level).astype(float) for level in range(40)}


def round_robin(seed, rows):
    return {"host": [f"h{row % 4}" for row in range(rows)], "arm": [f"a{row // 4 % 3}" for row in range(rows)]}


@pytest.fixture
def fit_on_numpy(library, monkeypatch):
    """Fits with sums rounded as some other BLAS might, and leaves `library` in use."""
    encode = Encoder.encode

    def otherwise(self, frame):
        found = encode(self, frame)
        if self.runs_compiled:
            return found
        wobble = np.sin(self.view.read(frame).astype(float) @ np.arange(self.inputs))[:, None] * 3e-7
        return Encoded(*((part * (1 + wobble)).astype(np.float32) for part in (found.values, found.scores)))

    def fit(table, **options):
        monkeypatch.setattr(loading, "_fastest", lambda: None)
        saved = streamdrift.fit(table, **options).to_bytes()
        monkeypatch.setattr(loading, "_fastest", lambda: library)
        return saved

    monkeypatch.setattr(Encoder, "encode", otherwise)
    return fit


@pytest.mark.parametrize("table", [one_hot, round_robin])
def test_no_cut_parts_records_that_tie(fit_on_numpy, table):
    reference = Reference.from_bytes(fit_on_numpy(table(0, 3600)))
    assert reference.encoders[0].runs_compiled
    assert run(reference, table(1, 6000)) == []


def test_a_file_with_such_cuts_is_counted_as_it_was_fitted(fit_on_numpy, monkeypatch):
    monkeypatch.setattr(design, "_noise", lambda columns: 0.0)
    saved = fit_on_numpy(one_hot(0, 3600))
    assert run(Reference.from_bytes(saved), one_hot(1, 6000)) == []
    monkeypatch.setattr("streamdrift.reference.reference.faithful", lambda encoders, *_: tuple(encoders))
    assert run(Reference.from_bytes(saved), one_hot(1, 6000)), "the file has no such cut"


def test_a_private_column_keeps_an_encoder_from_its_kernel(fit_on_numpy):
    assert not Reference.from_bytes(fit_on_numpy(one_hot(0, 1000), private="is3")).encoders[0].runs_compiled


@pytest.mark.parametrize("spread", [1.0, 0.001])
def test_a_continuous_component_keeps_its_cuts_however_faint(spread):
    values = np.sort(np.random.default_rng(0).normal(0, spread, 20_000).astype(np.float32))
    ranks = [values.searchsorted(fit_cuts(values, noise=noise)) for noise in (0.0, 1e-5)]
    assert np.abs(ranks[0] - ranks[1]).max() <= 4
