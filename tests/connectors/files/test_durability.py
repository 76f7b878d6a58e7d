"""A checkpoint trusts that what was flushed outlives a loss of power."""

import contextlib
import os

import pytest
from streamdrift_connectors import open_dead_letters, open_sink

from streamdrift.core.ports import Rejection
from streamdrift.core.results import Event


@pytest.mark.parametrize(
    ("opener", "item"),
    [(open_sink, Event("summary", "1f", "orders")), (open_dead_letters, Rejection("malformed", 0, 41))],
    ids=["events", "dead letters"],
)
def test_every_flush_puts_all_lines_so_far_on_the_disk(tmp_path, monkeypatch, opener, item):
    path, synced = tmp_path / "lines.jsonl", {}

    def fsync(descriptor):
        synced[os.fstat(descriptor).st_ino] = path.read_text().count("\n")

    monkeypatch.setattr("os.fsync", fsync)
    with contextlib.closing(opener(path)) as output:
        for lines in (1, 2):
            output.write(item)
            output.flush()
            assert synced.get(path.stat().st_ino) == lines
