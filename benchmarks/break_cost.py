"""The CPU that judging breaks takes, in a backlog and live. It leaves out counting the records and describing a break.

python -m benchmarks.break_cost
"""

import time
from unittest.mock import patch

import numpy as np

import streamdrift
from benchmarks.false_alarms import table
from benchmarks.trials import summarised
from tests.support.markets import markets, split

# Columns, records an hour, and the segments that are judged.
SHAPES = ((8, 40, 0), (32, 300, 0), (300, 60, 0), (8, 300, 10), (32, 300, 200))
REFERENCE_DAYS, LOG_DAYS, LIVE_TICKS = 10, 14, 48


def seconds(reference, parts):
    breaker, row = streamdrift.Monitor(reference).breaker, 0
    with patch("streamdrift.monitor.breaker._guarded", lambda *_: None):
        for place, part in enumerate(parts):
            # The first part pays for taking up the reference's past.
            if place == 1:
                start = time.process_time()
            breaker.keep(part)
            breaker.close(int(part.index[-1]) + 1, row, {})
            row += int(part.rows.sum())
    return time.process_time() - start


def milliseconds(columns, per_hour, segments):
    """For a tick, in a backlog and one at a time."""
    stream = markets(np.random.default_rng(0), REFERENCE_DAYS + LOG_DAYS, per_hour, segments or 10, columns - 1)
    past, log = split(stream, REFERENCE_DAYS)
    reference = streamdrift.fit(past, time="ts", hop="1h", segment=["market"] if segments else None)
    ticks = summarised(reference, log).ticks
    single = [ticks.between(tick, tick + 1) for tick in ticks.index[: 1 + LIVE_TICKS].tolist()]
    backlog = seconds(reference, ticks.split(int(ticks.index[1]))) / (len(ticks) - 1)
    return 1000 * backlog, 1000 * seconds(reference, single) / LIVE_TICKS


if __name__ == "__main__":
    rows = [[*map(str, shape), *(f"{each:.2f}" for each in milliseconds(*shape))] for shape in SHAPES]
    table(["Columns", "Records a tick", "Segments", "Backlog", "Live"], rows)
