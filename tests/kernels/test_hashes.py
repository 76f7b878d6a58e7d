"""The hashes that pick sketches and find duplicates, against the NumPy code that defines them."""

import numpy as np
import pyarrow as pa
import pytest

from streamdrift.schema import Column, Field, Frame
from streamdrift.schema.fingerprints import of_records, of_text


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_text_of_any_length_has_the_same_hash(both, kind):
    values = [None, *("ré\0q-0123456789abcdefghijklmnop"[:length] for length in range(30))]
    text = pa.array(["skipped", *values, *values[::-1]], kind)[1:]
    expected, found = both("hash_text", lambda: np.concatenate([of_text(text), of_text(text[:0]), of_text(text[3:6])]))
    assert np.array_equal(found, expected)
    assert len(np.unique(found)) == 30


@pytest.mark.parametrize("precision", ["single", "double"])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_records_of_numbers_have_the_same_keys(both, precision, kind):
    values = np.r_[0.0, -0.0, np.nan, -np.nan, np.inf, 1e-40, np.random.default_rng(0).normal(size=71)].astype(kind)
    columns = {
        "gappy": Column(values, np.isnan(values)),
        "whole": Column(np.nan_to_num(values, posinf=9).repeat(2)[::2]),
    }
    frame = Frame(columns, np.zeros(len(values), np.int32), np.arange(len(values)))
    fields = [Field(name, "number", precision=precision) for name in columns]
    expected, found = both("hash_numbers", lambda: of_records(frame, fields, timed=False))
    assert np.array_equal(found, expected)
    assert len(np.unique(found)) == len(values) - 2
