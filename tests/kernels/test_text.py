"""The kernels that read text, against the Python code that they repeat."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

from streamdrift.core.spans import to_micros
from streamdrift.kernels.hashes import hash_text
from streamdrift.kernels.text import UNREAD, read_times
from streamdrift.schema.times import Clock
from streamdrift.tables.arrays import utf8


def written_times(rng, rows):
    instants = rng.integers(to_micros(datetime(1, 1, 1)), to_micros(datetime(9999, 12, 31)), rows)
    instants[::2] = to_micros(datetime(2024, 2, 28)) + np.sort(rng.integers(250 * 86_400 * 10**6, size=rows // 2))
    ends = rng.choice(["", "Z", "+01:00", "-09:30", "+14:00", "+23:59", "+0100", " UTC"], rows)
    stamps = np.datetime_as_string(instants.astype("datetime64[us]"))
    return [f"{stamp}7891"[: rng.integers(19, 31)] + end for stamp, end in zip(stamps, ends, strict=True)]


def damaged(rng, text):
    place = rng.integers(len(text))
    return text[:place] + rng.choice([*"0123456789" * 2, *"-+:.TZ t/é", "", "00"]) + text[place + 1 :]


@pytest.mark.parametrize("timezone", ["UTC", "Europe/Berlin"])
def test_sound_and_damaged_times_are_read_as_without_the_kernel(both, library, timezone):
    rng = np.random.default_rng(0)
    sound = written_times(rng, 2000)
    edges = [f"{year}-02-29 23:59:{second}" for year in (1900, 2000, 2023, 2024) for second in (59, 60)]
    edges += ["2024-03-31T02:30:00", "2024-10-27T02:30:00", "2024-04-31T00:00:00", "2024-03-11T24:00:00", None, ""]
    text = pa.array([*edges, *(each for one in sound for each in (one, damaged(rng, one)))])[1:]
    expected, found = both("read_times", lambda: Clock(("t",), timezone=timezone).read([text]))
    assert np.array_equal(found, expected)
    assert 0.3 < np.mean(read_times(library, *utf8(text))[1] != UNREAD) < 0.7


def test_a_null_that_has_the_bytes_of_a_time_is_no_time(both):
    text = pa.array(["2024-03-11T09:00:00Z"] * 2)
    text = pa.Array.from_buffers(text.type, 2, [pa.py_buffer(b"\x01"), *text.buffers()[1:]])
    expected, found = both("read_times", lambda: Clock(("t",)).read([text]))
    assert found.tolist() == expected.tolist()
    assert found[0] == to_micros(datetime(2024, 3, 11, 9)) != found[1]


@pytest.mark.parametrize("kernel", [hash_text, read_times])
@pytest.mark.parametrize("edges", [[-1, 2], [0, 5], [0, 9, 2]])
def test_text_outside_its_bytes_is_refused(library, kernel, edges):
    with pytest.raises(ValueError, match="outside the 4 bytes"):
        kernel(library, np.array(edges), np.zeros(4, np.uint8))
