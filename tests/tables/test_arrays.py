import numpy as np
import pyarrow as pa
import pytest

from streamdrift.tables.arrays import filled, flags, utf8


@pytest.mark.parametrize("part", [slice(None), slice(3, 30), slice(9, 11), slice(5, 5), slice(2, 3)])
def test_any_slice_of_an_array_comes_to_numpy_with_its_own_values(part):
    numbers = [None if row % 3 == 2 else row for row in range(40)]
    truths, words = [n % 2 == 0 if n else None for n in numbers], ["é" * n if n else None for n in numbers]
    assert flags(pa.array(truths)[part]).tolist() == [bool(each) for each in truths[part]]
    for kind in (pa.int32(), pa.float32(), pa.float64()):
        assert filled(pa.array(numbers, kind)[part], -1).tolist() == [-1 if n is None else n for n in numbers[part]]
    for kind in (pa.string(), pa.large_string()):
        edges, content = utf8(pa.array(words, kind)[part])
        assert [each.tobytes().decode() for each in np.split(content, edges)[1:-1]] == [w or "" for w in words[part]]
