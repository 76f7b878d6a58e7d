"""Topics of JSON records with about 32 columns, for the benchmarks that need many messages."""

import numpy as np
import pandas as pd

from tests.support.commands import streamdrift

COLUMNS = 32
PARTITIONS = 8
START_MS, STEP_MS = 1_709_251_200_000, 10
REFERENCE_ROWS = 200_000
FORMS = ("flat", "nested", "nested with malformed messages")
MALFORMED_EVERY = 1000
_CHUNK = 50_000


def records(first, count, shifted=False):
    """A hundred records a second. `shifted` moves one column by a standard deviation."""
    rng = np.random.default_rng(first)
    frame = pd.DataFrame(rng.normal(size=(count, COLUMNS)).round(3)).add_prefix("x")
    frame["x17"] += shifted
    return frame.assign(ts=START_MS + np.arange(first, first + count) * STEP_MS)


def orders(first, count):
    """As a service writes them: an id, a time as text, 16 measures with gaps, 4 counts, 8 categories and 2 flags."""
    rng, rows = np.random.default_rng(first), np.arange(first, first + count)
    times = np.datetime_as_string((START_MS + rows * STEP_MS).astype("datetime64[ms]"), timezone="UTC")
    columns = {"id": [f"order-{row:010d}" for row in rows], "ts": times}
    for n in range(16):
        sizes = rng.lognormal(n % 4, size=count).round(2 + n % 3)
        columns[f"basket.measure{n}"] = np.where(rng.random(count) < 0.03, np.nan, sizes)
    columns |= {f"customer.count{n}": rng.poisson(5**n, count) for n in range(4)}
    for n in range(8):
        levels = np.array([f"{'abcdefghijk'[: 2 + level % 9]}{level}" for level in range(3 + 10 * n)])
        columns[f"customer.client.kind{n}"] = levels[rng.zipf(1.5, count) % len(levels)]
    return pd.DataFrame(columns | {f"flag{n}": rng.random(count) < 0.3 for n in range(2)})


def _objects(frame):
    """A JSON object for each row, in which a dotted name is a key of an inner object."""
    own = frame[[name for name in frame if "." not in name]]
    lines = own.to_json(orient="records", lines=True, double_precision=4).splitlines()
    for key in dict.fromkeys(name.partition(".")[0] for name in frame if "." in name):
        inner = _objects(frame.filter(regex=rf"^{key}\.").rename(columns=lambda name: name.partition(".")[2]))
        lines = [f'{line[:-1]},"{key}":{value}}}' for line, value in zip(lines, inner, strict=True)]
    return lines


def messages(frame, form="flat"):
    """The same columns in each of the FORMS. A malformed message is half of a sound one, and comes before it."""
    if form == "flat":
        return frame.to_json(orient="records", lines=True, double_precision=4).encode().splitlines()
    found = [line.encode() for line in _objects(frame)]
    for place in range(len(found) - 1, 100, -MALFORMED_EVERY) if "malformed" in form else ():
        found.insert(place, found[place][: len(found[place]) // 2])
    return found


def fit(folder, make=records):
    """A reference with default settings."""
    frame = make(0, REFERENCE_ROWS)
    frame.to_parquet(folder / "before.parquet")
    named = ("--time", "ts", *(("--id", "id") if "id" in frame else ()))
    streamdrift("fit", folder / "before.parquet", "-o", folder / "before.sdref", *named)
    return folder / "before.sdref"


def produce(servers, topic, first, count, shifted=False, make=None, form="flat"):
    """Append records that follow the reference, going round the partitions. Returns their size in bytes."""
    from confluent_kafka import Producer

    producer, size = Producer({"bootstrap.servers": servers, "linger.ms": 50, "batch.size": 2**18}), 0
    for start in range(first, first + count, _CHUNK):
        rows = REFERENCE_ROWS + start, min(_CHUNK, first + count - start)
        for place, message in enumerate(messages(make(*rows) if make else records(*rows, shifted), form), start):
            producer.produce(topic, message, partition=place % PARTITIONS)
            size += len(message) + 1
        if producer.flush(120):
            raise RuntimeError("The broker did not take the records.")
    return size
