"""A checkpoint and the events that led to it are saved together or not at all."""

import contextlib
import sqlite3

import pytest

from streamdrift.core.errors import StreamdriftError
from streamdrift.core.results import Event
from streamdrift.service.store.database import Store


@pytest.mark.parametrize("table", ["blobs", "chunks", "events"])
def test_a_failure_in_any_part_of_a_save_leaves_the_last_one_whole(tmp_path, table):
    first, second = (Event("incident_opened", name, "orders", name) for name in "ab")
    with contextlib.closing(Store(str(tmp_path), "orders")) as store:
        store.save({"row": 1}, [first], chunks=[b"a"])
        with contextlib.closing(sqlite3.connect(store.path)) as other:
            other.execute(f"CREATE TRIGGER fail BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, 'no room'); END")
        with pytest.raises(StreamdriftError, match="no room"):
            store.save({"row": 2}, [second], chunks=[b"b"])
    with contextlib.closing(Store(str(tmp_path), "orders")) as again:
        assert (again.load(), again.chunks(), again.events()) == ({"row": 1}, [b"a"], [first])
