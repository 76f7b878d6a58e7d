"""Replay of records as a service writes them, beside pyarrow only reading the same file.

python -m benchmarks.records [--rows 1000000]

Start-up is left out: each replay's time is less that of its first tenth alone. It needs an idle machine.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks.false_alarms import table
from benchmarks.processes import command, measured

PER_SECOND, REFERENCE_ROWS, TURNS = 50, 400_000, 3
BROKEN = "basket.total"


def payments(first, rows, broken=0.0):
    """A UUID, a time with an offset, 11 numbers, 7 categories and 3 flags. The last share of one number is in cents."""
    rng, places = np.random.default_rng(first), np.arange(first, first + rows)

    def words(stem, count):
        return pl.Series([f"{stem}-{each}" for each in range(count)]).gather(rng.zipf(1.3, rows) % count)

    def gaps(values, share):
        return pl.Series(values).scatter(np.flatnonzero(rng.random(rows) < share), None)

    digits = pl.Series(np.frombuffer(rng.bytes(16 * rows).hex().encode(), "S32")).cast(pl.String)
    cuts = (0, 8), (8, 4), (12, 4), (16, 4), (20, 12)
    times = pl.Series(1_709_500_000_000_000 + places * 10**6 // PER_SECOND).cast(pl.Datetime("us"))
    cents = np.where(places >= first + (1 - broken) * rows, 100, 1)
    return pl.DataFrame(
        {
            "request": pl.select(pl.concat_str([digits.str.slice(*cut) for cut in cuts], separator="-")).to_series(),
            "at": times.dt.strftime("%Y-%m-%dT%H:%M:%S%.6f+01:00"),
            "score": rng.beta(1, 20, rows),
            "approved": rng.random(rows) < 0.9,
            BROKEN: (rng.lognormal(3, 1, rows) * cents).round(2),
            "basket.items": 1 + rng.poisson(2, rows),
            "basket.discount": gaps(rng.exponential(4, rows).round(2), 0.7),
            "basket.currency": words("currency", 12),
            "basket.merchant": words("merchant", 400),
            "account.age_days": rng.integers(4000, size=rows),
            "account.country": gaps(words("país", 60), 0.01),
            "account.verified": gaps(rng.random(rows) < 0.6, 0.05),
            **{f"account.spent.{days}d": gaps(rng.gamma(2, 9 * days, rows).round(2), 0.1) for days in (1, 7, 30, 90)},
            "client.system": words("system", 5),
            "client.browser": words("browser", 9),
            "client.release": words("release", 30),
            "client.network": gaps(words("network", 4), 0.3),
            "client.mobile": rng.random(rows) < 0.5,
            "client.latency_ms": rng.lognormal(4, 0.5, rows).astype(int),
            "client.retries": rng.poisson(0.1, rows),
        }
    )


def nested(names, above=""):
    """Expressions that make objects of the columns whose names have dots."""
    for head in dict.fromkeys(name.partition(".")[0] for name in names):
        inner = [name.partition(".")[2] for name in names if name.startswith(f"{head}.")]
        yield (pl.struct(nested(inner, f"{above}{head}.")) if inner else pl.col(above + head)).alias(head)


def json_batches(path):
    return pyarrow.json.open_json(path, pyarrow.json.ReadOptions(use_threads=False))


# A suffix, a writer and a reader for each.
FORMS = {
    "Parquet": (
        ".parquet",
        lambda frame, path: pq.write_table(frame.to_arrow(), path, 131_072, store_schema=False),
        lambda path: pq.ParquetFile(path, pre_buffer=False).iter_batches(use_threads=False),
    ),
    "CSV": (
        ".csv",
        pl.DataFrame.write_csv,
        lambda path: pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(use_threads=False)),
    ),
    "Flat JSON Lines": (".jsonl", pl.DataFrame.write_ndjson, json_batches),
    "Nested JSON Lines": (
        ".jsonl",
        lambda frame, path: frame.select(nested(frame.columns)).write_ndjson(path),
        json_batches,
    ),
}


def replay_seconds(log, reference, rows, *, broken):
    cost = measured(*command("replay", log, "--reference", reference, "--events", "-"))
    *events, summary = map(json.loads, cost.output.splitlines())
    assert summary["rows"] == rows
    assert not broken or any(e["event"] == "break_opened" and e["signals"][0]["column"] == BROKEN for e in events)
    return cost.cpu_seconds


def reader_seconds(read, log):
    start = time.process_time()
    sum(map(len, read(log)))
    return time.process_time() - start


def rates(folder, rows):
    past, log = payments(0, REFERENCE_ROWS), payments(REFERENCE_ROWS, rows, broken=0.05)
    for name, (suffix, write, read) in FORMS.items():
        paths = [folder / f"{stem}{suffix}" for stem in ("past", "start", "log")]
        for frame, path in zip((past, log[: rows // 10], log), paths, strict=True):
            write(frame, path)
        (reference := folder / "payments.sdref").unlink(missing_ok=True)
        measured(*command("fit", paths[0], "--time", "at", "--id", "request", "-o", reference))
        turns = [
            (
                replay_seconds(paths[1], reference, rows // 10, broken=False),
                replay_seconds(paths[2], reference, rows, broken=True),
                reader_seconds(read, paths[2]),
            )
            for _ in range(TURNS)
        ]
        start, whole, reading = np.min(turns, axis=0)
        ours, bare = (rows - rows // 10) / (whole - start), rows / reading
        yield [name, f"{paths[2].stat().st_size / rows:.0f}", f"{ours:,.0f}", f"{bare:,.0f}", f"{ours / bare:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        lines = list(rates(Path(folder), parser.parse_args().rows))
    table(["Log", "Bytes a record", "Replay", "pyarrow only reading", "Ratio"], lines)


if __name__ == "__main__":
    main()
