"""Partitions at uneven speeds through a real monitor, and a crash at each step of a checkpoint."""

import contextlib
import itertools
import threading

import numpy as np
import pyarrow as pa
import pytest
from streamdrift_connectors.memory import MemorySource

import streamdrift
from streamdrift.core.errors import ServiceError
from streamdrift.core.ports import Batch, Health
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.service.live.checkpoints import Checkpoints
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.live.watcher import Watcher
from streamdrift.service.reading.pacing import Idleness
from streamdrift.service.store.database import Store
from tests.support.orders import START_MS, incidents, orders

YEAR_2099_MS = 4_070_908_800_000


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(
        orders(0, 6000), time="ts", id="order", hop="1m", window="5m", lateness="1s", false_alarm_every="3000d"
    )


class Holder:
    held = None

    def hold(self, partitions):
        self.held = set(partitions)


def batch(partition, first, count, ts=None):
    table = pa.Table.from_pylist([{**each, "ts": ts or each["ts"]} for each in orders(first, count)])
    return Batch(table, np.full(count, partition, np.int32), np.arange(first, first + count))


def reached(engine):
    """The second of the stream up to which windows have been tested."""
    time = engine.snapshot().last_window_time
    return time and time.timestamp() - START_MS / 1000


@pytest.fixture
def engine(reference):
    engine = Engine("orders", Plan(reference), Idleness(30))
    engine.start(None)
    return engine


def test_a_partition_is_held_while_another_has_an_older_backlog(engine):
    source = Holder()
    engine.update(source, batch(0, 6000, 5000), Health(True, {0: 9, 1: 9}), 0)
    assert source.held == {0}
    engine.update(source, batch(1, 6000, 1000), Health(True, {0: 9, 1: 9}), 100)
    assert (source.held, reached(engine)) == ({0}, 6960)
    engine.update(source, batch(1, 7000, 3900), Health(True, {0: 9, 1: 9}), 200)
    assert (source.held, engine.snapshot().rejected) == (set(), {})


def test_windows_wait_for_a_silent_partition_only_so_long(engine):
    health = Health(True, {0: 0, 1: 0})
    engine.update(Holder(), batch(0, 6000, 1000), health, 0)
    engine.update(Holder(), batch(0, 7000, 1000), health, 29)
    assert reached(engine) is None
    engine.update(Holder(), batch(0, 8000, 1000), health, 31)
    assert reached(engine) == 8940


def test_a_partition_whose_clock_says_2099_drags_no_window_along(engine):
    health = Health(True, {0: 0, 1: 0})
    engine.update(Holder(), batch(0, 6000, 1000), health, 0)
    for now in (1, 40, 80):
        engine.update(Holder(), batch(1, 6000, 100, ts=YEAR_2099_MS + now), health, now)
    engine.update(Holder(), batch(0, 7000, 1000), health, 81)
    assert (reached(engine), engine.snapshot().rejected.get("late", 0)) == (7980, 0)


class Crash(BaseException):
    pass


class Rig:
    """A sink that keeps only what was flushed, and a process that dies just after the `last` durable step."""

    def __init__(self, durable, last):
        self.durable, self.waiting, self.steps, self.last = durable, [], 0, last

    def write(self, event):
        self.waiting.append(event.to_dict())

    def flush(self):
        self.durable += self.waiting
        self.waiting = []

    def counted(self, step):
        def run(*arguments, **keywords):
            result = step(*arguments, **keywords)
            self.steps += 1
            if self.steps == self.last:
                raise Crash
            return result

        return run


def watch(reference, folder, durable, last=None, remote=None):
    rig, source = Rig(durable, last), MemorySource(orders(6000, 2400, faults=[(6600, 7200)]), 800)
    with contextlib.closing(Store(str(folder), "orders")) as store:
        rig.flush, store.save, source.commit = map(rig.counted, (rig.flush, store.save, source.commit))
        checkpoints = Checkpoints("orders", store, clock=itertools.count(0, 100).__next__)
        checkpoints.local, checkpoints.remote = [rig], [remote] if remote else []
        engine = Engine("orders", Plan(reference), Idleness(30), executor=NoExplanations())
        Watcher(engine, {"records": source}, checkpoints, rig.write).run(threading.Event())
    return rig.steps


def test_a_crash_after_any_step_of_any_checkpoint_changes_no_incident_and_no_count(reference, tmp_path):
    steps = watch(reference, tmp_path / "clean", clean := [])
    assert len(incidents(clean)) >= 2
    assert steps >= 12
    for last in range(1, steps + 1):
        with pytest.raises(Crash):
            watch(reference, tmp_path / str(last), events := [], last)
        watch(reference, tmp_path / str(last), events)
        assert (incidents(events), events[-1]["rows"]) == (incidents(clean), 2400), last


def test_no_position_is_saved_while_events_cannot_be_delivered(reference, tmp_path):
    class Down:
        def flush(self):
            raise ServiceError("The broker is down.")

    with pytest.raises(ServiceError, match="could not be delivered"):
        watch(reference, tmp_path, first := [], remote=Down())
    watch(reference, tmp_path, second := [])
    assert incidents(second) == incidents(first) != []
