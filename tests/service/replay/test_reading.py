import contextlib
import itertools
import threading

import pyarrow as pa
import pytest

from streamdrift.core.errors import InputError
from streamdrift.core.ports import Batch, Health, Notice, Rejection
from streamdrift.service.reading.pacing import Idleness
from streamdrift.service.reading.spool import Spool
from streamdrift.service.replay.ahead import read_ahead


def test_reading_ahead_keeps_the_order_and_raises_a_failure_in_its_place():
    def items():
        yield from ((number, threading.current_thread()) for number in range(100))
        raise InputError("the file is cut short")

    found = []
    with pytest.raises(InputError, match="cut short"):
        found.extend(read_ahead(items()))
    assert [number for number, _ in found] == list(range(100))
    assert threading.current_thread() not in {thread for _, thread in found}


def test_a_reader_that_is_abandoned_stops_soon_and_closes_its_source():
    read, closed = [], threading.Event()

    def items():
        try:
            for number in range(10_000):
                read.append(number)
                yield number
        finally:
            closed.set()

    with contextlib.closing(read_ahead(items())) as ahead:
        next(ahead)
    assert closed.wait(30)
    assert len(read) < 10


def test_a_spool_gives_every_pass_the_same_batches():
    batches = [Batch.of(pa.table({"n": [number]}), number) for number in range(5)]
    batches[2] = Batch(
        **{**vars(batches[2]), "rejected": [Rejection("time", 0, 9)], "notices": [Notice("gap", "lost")]}
    )

    def plain(each):
        return each.table.to_pydict(), each.offsets.tolist(), list(each.rejected), list(each.notices)

    with contextlib.closing(Spool(iter(batches))) as spool:
        assert len(list(itertools.islice(spool, 2))) == 2
        for _ in range(2):
            assert list(map(plain, spool)) == list(map(plain, batches))


def test_a_partition_is_idle_only_after_a_silence_at_its_end_with_the_source_up():
    idleness, health = Idleness(30), Health(True, {0: 0, 1: 5, 2: 0, 3: None})
    assert idleness.idle((), health, 0) == set()
    assert idleness.idle({0}, health, 29) == set()
    assert idleness.idle((), health, 30) == {2}
    assert idleness.idle((), Health(False, health.lag), 100) == set()
    assert idleness.idle((), health, 101) == set()
    assert idleness.idle((), health, 131) == {0, 2}


def test_a_partition_that_is_busy_with_other_models_records_is_idle():
    idleness = Idleness(30)
    found = [idleness.idle((), Health(True, {0: second % 2}), second) for second in range(33)]
    assert found == [set()] * 30 + [{0}, set(), {0}]
