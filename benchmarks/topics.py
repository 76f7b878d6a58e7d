"""A topic of JSON records with 32 numeric columns, for the benchmarks that need many messages."""

import io

import numpy as np
import pandas as pd

from tests.support.commands import streamdrift

COLUMNS = 32
PARTITIONS = 8
START_MS, STEP_MS = 1_709_251_200_000, 10
REFERENCE_ROWS = 200_000
_CHUNK = 50_000


def records(first, count, shifted=False):
    """A hundred records a second. `shifted` moves one column by a standard deviation."""
    rng = np.random.default_rng(first)
    frame = pd.DataFrame(rng.normal(size=(count, COLUMNS)).round(3)).add_prefix("x")
    frame["x17"] += shifted
    return frame.assign(ts=START_MS + np.arange(first, first + count) * STEP_MS)


def fit(folder):
    """A reference with default settings."""
    records(0, REFERENCE_ROWS).to_parquet(folder / "before.parquet")
    streamdrift("fit", folder / "before.parquet", "-o", folder / "before.sdref", "--time", "ts")
    return folder / "before.sdref"


def produce(servers, topic, first, count, shifted=False):
    """Append records that follow the reference, going round the partitions. Returns their size in bytes."""
    from confluent_kafka import Producer

    producer, size = Producer({"bootstrap.servers": servers, "linger.ms": 50, "batch.size": 2**18}), 0
    for start in range(first, first + count, _CHUNK):
        text = io.BytesIO()
        chunk = records(REFERENCE_ROWS + start, min(_CHUNK, first + count - start), shifted)
        chunk.to_json(text, orient="records", lines=True, double_precision=3)
        for place, message in enumerate(text.getvalue().splitlines(), start):
            producer.produce(topic, message, partition=place % PARTITIONS)
        size += text.tell()
        if producer.flush(120):
            raise RuntimeError("The broker did not take the records.")
    return size
