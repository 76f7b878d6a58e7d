"""Time and memory of a replay, by kind of input, at a usual size and at ten times that.

Run as `python -m benchmarks.inputs`. It writes generated logs of up to 500 MB to a temporary folder.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.processes import measured

RESULTS = Path(__file__).parent / "results" / "inputs.json"
COLUMNS = 32

CSV_ALONE = "import sys, pyarrow.csv as m; [0 for _ in m.open_csv(sys.argv[1])]"
JSON_ALONE = "import sys, pyarrow.json as m; [0 for _ in m.open_json(sys.argv[1])]"


def log(rows: int, first: int) -> pl.DataFrame:
    values = np.random.default_rng(first).normal(size=(COLUMNS, rows)).round(4)
    times = pl.Series(1_700_000_000_000 + 100 * np.arange(first, first + rows)).cast(pl.Datetime("ms", "UTC"))
    return pl.DataFrame({"ts": times, **{f"x{place}": column for place, column in enumerate(values)}})


def damaged(frame: pl.DataFrame, path: Path) -> None:
    with path.open("w") as file:
        for place, part in enumerate(frame.iter_slices(1000)):
            file.write(part.write_csv(include_header=not place) + '2024-03-11,"cut short\n')


# Name: the file, how to write it, and the program in which pyarrow only reads it.
CASES = {
    "Parquet": ("log.parquet", pl.DataFrame.write_parquet, None),
    "Parquet, shuffled": (
        "log.parquet",
        lambda f, p: f.sample(fraction=1, shuffle=True, seed=0).write_parquet(p),
        None,
    ),
    "CSV": ("log.csv", pl.DataFrame.write_csv, CSV_ALONE),
    "CSV with decimal commas": ("log.csv", lambda f, p: f.write_csv(p, separator=";", decimal_comma=True), None),
    "CSV with a broken row in 1,000": ("log.csv", damaged, None),
    "JSON Lines": ("log.jsonl", pl.DataFrame.write_ndjson, JSON_ALONE),
    "JSON array": ("log.json", pl.DataFrame.write_json, None),
}


def measure(*arguments: object) -> list[float]:
    """CPU seconds and peak megabytes of a Python process on one core."""
    cost = measured(sys.executable, *arguments)
    return [cost.cpu_seconds, cost.megabytes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="the usual size")
    rows = parser.parse_args().rows
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.parent.mkdir(exist_ok=True)
    print(
        f"| Log | {rows:,} records | {10 * rows:,} records | pyarrow alone, {10 * rows:,} records |\n|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log(rows, 0).write_parquet(folder / "reference.parquet")
        measure("-m", "streamdrift", "fit", folder / "reference.parquet", "--time", "ts", "-o", folder / "a.sdref")
        for case, (file, write, alone) in CASES.items():
            if (key := f"{case}, {rows}") not in results:
                found = []
                for size in (rows, 10 * rows):
                    write(log(size, rows), folder / file)
                    found.append(
                        measure("-m", "streamdrift", "replay", folder / file, "--reference", folder / "a.sdref")
                    )
                results[key] = found + ([measure("-c", alone, folder / file)] if alone else [])
                (folder / file).unlink()
                RESULTS.write_text(json.dumps(results))
            cells = [f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in results[key]]
            print("|", " | ".join([case, *cells, ""][:4]), "|", flush=True)


if __name__ == "__main__":
    main()
