import errno
import io
import tempfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from streamdrift.core import shelf
from streamdrift.core.shelf import Shelf


class Disk(io.BytesIO):
    """Writes a little at a time, as a file may, and is full at a megabyte."""

    def write(self, data):
        if self.tell() >= 2**20:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data[:5000])


@pytest.fixture(autouse=True)
def nothing_held(monkeypatch):
    monkeypatch.setattr(shelf, "HELD_BYTES", 0)


def test_values_come_back_as_copies_and_take_no_memory():
    kept, text = Shelf(), pa.array(["a", None, "bc"])
    tracemalloc.start()
    for key in range(20):
        kept[key] = {"strided": np.arange(12).reshape(3, 4)[:, 1:], "large": np.full(2**17, key), "text": text[1:]}
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2**20
    kept[7]["large"][:] = -1
    assert (kept[7]["large"] == 7).all()
    assert kept[19]["strided"].tolist() == [[1, 2, 3], [5, 6, 7], [9, 10, 11]]
    assert kept.pop(3)["text"].to_pylist() == [None, "bc"]
    assert sorted(kept) == [0, 1, 2, *range(4, 20)]


def test_the_room_of_a_replaced_value_is_used_again(monkeypatch):
    disk, kept = Disk(), Shelf()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: disk)
    for turn in range(100):
        kept[turn % 2] = np.full(1000 + turn, turn)
    assert 2 * 8000 < len(disk.getvalue()) < 8 * 8000
    assert [set(each.tolist()) for each in (kept[0], kept[1])] == [{98}, {99}]


@pytest.mark.parametrize("fault", ["full", "absent"])
def test_without_a_disk_nothing_is_lost(monkeypatch, tmp_path, fault):
    if fault == "full":
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Disk())
    else:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    kept = Shelf()
    kept.update({key: np.full(30_000, key) for key in range(10)})
    assert all(np.array_equal(kept[key], np.full(30_000, key)) for key in range(10))
