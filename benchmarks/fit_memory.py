"""The peak memory of `fit`, and how it grows with ten times the records. It needs Linux and 3 GB of temporary space.

python -m benchmarks.fit_memory [CASE...]

Finished cases are kept, so a run can resume.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks.processes import command, measured
from benchmarks.records import payments

RESULTS = Path(__file__).parent / "results" / "fit_memory"
DAY_MICROS, START_MICROS = 86_400 * 10**6, 1_700_000_000 * 10**6


def floats(rows, columns=32):
    values = np.random.default_rng(0).standard_normal((columns, rows), np.float32)
    return pl.DataFrame({f"x{place}": column for place, column in enumerate(values)})


def wide(rows):
    return floats(rows, 1000)


def amounts(rows):
    """Whole numbers of which nearly all differ, so that the survey counts them."""
    return (floats(rows, 50) * 10**6).cast(pl.Int32)


def mixed(rows):
    return payments(0, rows).drop("at")


def messages(rows):
    rng, words = (
        np.random.default_rng(0),
        pl.Series(["".join(chr(97 + int(d)) for d in f"{n:04}") for n in range(9999)]),
    )
    texts = {
        name: pl.concat_str([words.gather(rng.zipf(1.2, rows) % len(words)) for _ in range(10)], separator=" ")
        for name in ("title", "question", "reply")
    }
    return pl.select(**texts)


class Case(NamedTuple):
    """The smaller log has so many `rows` over so many `days`. The larger one is ten times as long if `longer`."""

    title: str
    records: Callable[[int], pl.DataFrame]
    rows: int
    days: float
    longer: bool = True
    suffix: str = ".parquet"
    shuffled: bool = False
    one_group: bool = False
    segments: int = 0


CASES = {
    "period": Case("32 floats", floats, 100_000, 3),
    "rate": Case("32 floats", floats, 100_000, 3, longer=False),
    "years": Case("32 floats", floats, 100_000, 180),
    "shuffled": Case("32 floats, in random order", floats, 100_000, 3, shuffled=True),
    "group": Case("32 floats, in one row group", floats, 300_000, 3, one_group=True),
    "mixed": Case("Payments", mixed, 100_000, 3),
    "mixed-rate": Case("Payments", mixed, 100_000, 3, longer=False),
    "csv": Case("Payments as CSV", mixed, 100_000, 3, suffix=".csv"),
    "json": Case("Payments as JSON Lines", mixed, 100_000, 3, suffix=".jsonl"),
    "amounts": Case("50 whole numbers", amounts, 50_000, 3, longer=False),
    "segments": Case("Payments in 200 segments", mixed, 100_000, 3, segments=200),
    "text": Case("Three texts in 20 segments", messages, 10_000, 3, segments=20),
    "wide": Case("1,000 floats", wide, 20_000, 0.1),
}


def write(case, rows, days, path):
    rng, frame = np.random.default_rng(1), case.records(rows)
    times = pl.Series(START_MICROS + np.arange(rows) * int(days * DAY_MICROS / rows)).cast(pl.Datetime("us", "UTC"))
    frame = frame.with_columns(ts=times.dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ") if case.records is mixed else times)
    if case.segments:
        frame = frame.with_columns(shop=pl.Series(rng.integers(case.segments, size=rows)).cast(pl.String))
    frame = frame[rng.permutation(rows)] if case.shuffled else frame
    if case.suffix == ".parquet":
        # As pyarrow writes by default, with a dictionary for each column.
        table = frame.to_arrow(compat_level=pl.CompatLevel.oldest())
        pq.write_table(table, path, row_group_size=rows if case.one_group else 100_000)
    else:
        frame.write_csv(path) if case.suffix == ".csv" else frame.write_ndjson(path)
    return [
        "--time",
        "ts",
        *["--id", "request"] * (case.records is mixed),
        *["--segment", "shop"] * bool(case.segments),
    ]


def row(case, folder):
    costs, log = [], folder / f"log{case.suffix}"
    for times in (1, 10):
        options = write(case, times * case.rows, case.days * (times if case.longer else 1), log)
        costs.append(measured(*command("fit", log, "-o", folder / f"{times}.sdref", *options)))
    small, large = costs
    return [
        case.title,
        f"{case.rows:,} in {case.days:g} days",
        "period" if case.longer else "rate",
        *(f"{cost.megabytes:,.0f} MB, {cost.cpu_seconds:.0f} s" for cost in costs),
        f"{large.megabytes / small.megabytes:.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().cases or CASES
    print("| Records | Smaller log | Ten times the | Smaller | Larger | Ratio of memory |\n|---|---|---|---|---|---|")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (path := RESULTS / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as folder:
                path.write_text(json.dumps(row(CASES[name], Path(folder))))
        print("|", " | ".join(json.loads(path.read_text())), "|", flush=True)


if __name__ == "__main__":
    main()
