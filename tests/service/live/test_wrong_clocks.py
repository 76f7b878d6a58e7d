"""Seeded mixtures of wrong clocks, idle and vanished partitions, and restarts. None may leave a monitor blind."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import Batch, Health
from streamdrift.core.spans import DAY, HOUR, SECOND, to_micros
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.reading.pacing import Idleness
from tests.support.streams import MONDAY, stream

PER_HOUR, START = 120, MONDAY + 14 * DAY
YEAR = 365 * DAY
OFFSETS = [3 * HOUR, 11 * HOUR, 2 * DAY, 9 * DAY, 40 * DAY, 3 * YEAR, 30 * YEAR]
TROUBLED_HOURS, SOUND_HOURS, BROKEN_HOURS = 36, 12, 6


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(stream(0, 14, per_hour=PER_HOUR, columns=1), time="ts", hop="1h")


class Source:
    def hold(self, partitions):
        """Every read gives all that there is."""


def troubled(rng):
    """Columns, and each record's partition, hour and whether it is sent. Then the hour at which each partition ends."""
    hours, count = TROUBLED_HOURS + SOUND_HOURS + BROKEN_HOURS, int(rng.choice([1, 2, 3, 5]))
    columns = stream(int(rng.integers(1, 2**31)), hours / 24, start_day=14, per_hour=PER_HOUR, columns=1)
    true = columns["ts"].astype(np.int64)
    times, hour, partitions = true.copy(), (true - START) / HOUR, rng.integers(count, size=len(true)).astype(np.int32)
    ends = np.full(count, np.inf)
    for _ in range(rng.integers(1, 5)):
        first, last = np.sort(rng.uniform(-2, TROUBLED_HOURS, 2))
        one, kind = rng.integers(count), rng.choice(["ahead", "behind", "frozen", "frozen away", "idle", "vanished"])
        whom = [True, partitions == one, partitions != one, rng.random(len(true)) < rng.random()][rng.integers(4)]
        during, offset = (hour >= first) & (hour < last), int(rng.choice(OFFSETS))
        if kind in ("ahead", "behind"):
            times = np.where(during & whom, true + (offset if kind == "ahead" else -offset), times)
        elif kind.startswith("frozen"):
            stuck = START + int(first * HOUR) + (kind == "frozen away") * offset * rng.choice([-1, 1])
            times = np.where(during & whom, stuck, times)
        elif one:
            partitions[(partitions == one) & (hour >= first) & ((hour < last) | (kind == "vanished"))] = 0
            ends[one] = min(ends[one], first if kind == "vanished" and rng.random() < 0.7 else np.inf)
    columns["x0"] = np.where(hour >= TROUBLED_HOURS + SOUND_HOURS, 100 * columns["x0"], columns["x0"])
    return pa.table(columns | {"ts": times.astype("datetime64[us]")}), partitions, hour, ends


def follow(reference, seed):
    """The events with the hour at which each came, the snapshot at the end of each read, and what was set aside."""
    rng, rejected = np.random.default_rng(seed), []
    table, partitions, hour, ends = troubled(rng)

    def started(state):
        engine = Engine("m", Plan(reference), Idleness(30), executor=NoExplanations(), on_rejected=rejected.append)
        assert engine.start(state and unpack(pack(state))) == []
        return engine

    engine, events, snapshots, start = started(None), [], [], 0
    while start < len(table):
        end = min(start + int(rng.integers(1, rng.choice([3, PER_HOUR]))), len(table))
        batch, now = Batch(table[start:end], partitions[start:end], np.arange(start, end)), float(hour[end - 1])
        health = Health(
            True, {number: 0 for number, last in enumerate(ends) if now < last or number in batch.partitions}
        )
        events += [(now, event) for event in engine.update(Source(), batch, health, now * HOUR / SECOND)]
        for pause in (1, 40) if rng.random() < 0.1 else ():
            nothing = Batch(table[:0], partitions[:0], np.arange(0))
            events += [(now, event) for event in engine.update(Source(), nothing, health, now * HOUR / SECOND + pause)]
        snapshots.append((now, engine.snapshot()))
        engine, start = started(engine.state()) if rng.random() < 0.02 else engine, end
    return [*events, *((np.inf, event) for event in engine.finish(ended=True))], snapshots, rejected, len(table)


@pytest.mark.parametrize("seed", range(10))
def test_after_any_trouble_a_gross_break_pages_and_every_record_is_counted_once(reference, seed):
    events, snapshots, rejected, sent = follow(reference, seed)

    summary = events[-1][1].details
    assert (summary["rows"] + summary["rejected"], summary["rejected"]) == (sent, len(rejected))
    assert max(Counter(each.offset for each in rejected).values(), default=1) == 1

    healed = [(now, snapshot) for now, snapshot in snapshots if now > TROUBLED_HOURS + 8]
    assert healed[0][1].rejected == healed[-1][1].rejected
    for now, snapshot in healed:
        assert snapshot.blind is None
        assert now - 4 < (to_micros(snapshot.last_window_time) - START) / HOUR <= now

    last = snapshots[-1][1]
    assert "x0" in [signal.column for each in last.breaks for signal in each.signals]
    assert "x0" in [signal.column for signal in last.incident.signals]
