"""Rates, memory and start-up in one table. It needs Linux and 4 GB of temporary space, and an idle machine.

python -m benchmarks.speed [--peer PYTHON] [PART...]

PYTHON is that of an environment with alibi-detect[torch]. Finished parts are kept, so a run can resume.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.processes import command, measured

RESULTS = Path(__file__).parent / "results" / "speed"
COLUMNS, REFERENCE_ROWS, LOG_ROWS, CHUNK = 32, 1_000_000, 20_000_000, 100_000
HOP, TURNS = 6000, 3
NAMES = [f"x{place}" for place in range(COLUMNS)]
UNEXPLAINED = "--explain-every", "1000000000rows"

_ONLINE_MMD = """
import time, numpy as np, torch
vars(torch.jit).setdefault("script", lambda function: function)
from alibi_detect.cd import MMDDriftOnline
rows = np.random.default_rng(0).standard_normal((5000, 32), np.float32)
detector = MMDDriftOnline(rows[:2000], 200, 20, backend="pytorch", device="cpu", n_bootstraps=500, verbose=False)
start = time.process_time()
for row in rows[2000:]:
    detector.predict(row)
print(3000 / (time.process_time() - start))
"""
_READ_ONLY = "import sys, pyarrow.{0} as m; [0 for _ in m.open_{0}(sys.argv[1])]"


def chunks(first, rows, columns=COLUMNS):
    """100 records a second."""
    for start in range(first, first + rows, CHUNK):
        values = np.random.default_rng(start).standard_normal((columns, min(CHUNK, rows)), np.float32)
        times = pa.array(1_700_000_000_000 + 10 * np.arange(start, start + values.shape[1]), pa.timestamp("ms", "UTC"))
        yield pa.table({**{f"x{place}": column for place, column in enumerate(values)}, "ts": times})


def write(path, tables):
    if path.suffix == ".parquet":
        first = next(tables)
        with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        return path
    import polars as pl

    with path.open("wb") as file:
        for place, frame in enumerate(map(pl.from_arrow, tables)):
            frame.write_csv(file, include_header=not place) if path.suffix == ".csv" else frame.write_ndjson(file)
    return path


def fitted(folder, rows=REFERENCE_ROWS, columns=COLUMNS, options=()):
    data, reference = write(folder / "reference.parquet", chunks(0, rows, columns)), folder / "reference.sdref"
    return reference, measured(*command("fit", data, "--time", "ts", "-o", reference, *options))


def replayed(log, reference, rows, *options, **how):
    cost = measured(*command("replay", log, "--reference", reference, "--events", "-", *options), **how)
    assert json.loads(cost.output.splitlines()[-1])["rows"] == rows
    return cost


def rate(work, rows):
    start = time.process_time()
    work()
    return rows / (time.process_time() - start)


def best(jobs):
    """The highest result of each function. They take turns, so that a busy spell of the machine slows all alike."""
    turns = [{name: job() for name, job in jobs.items()} for _ in range(TURNS)]
    return {name: max(turn[name] for turn in turns) for name in jobs}


def normal_columns(rows):
    return np.random.default_rng(0).standard_normal((COLUMNS, rows), np.float32)


def adwin_rate():
    from river.drift import ADWIN

    records, detectors = normal_columns(CHUNK).T.tolist(), [ADWIN() for _ in range(COLUMNS)]

    def work():
        for record in records:
            for detector, value in zip(detectors, record, strict=False):
                detector.update(value)

    return rate(work, CHUNK)


def scipy_rate(hop, windows):
    """At each of ten hops, it tests these windows, given in hops, against 10,000 records."""
    from scipy.stats import ks_2samp

    known, values = np.split(normal_columns(10_000 + (10 + max(windows)) * hop), [10_000], axis=1)
    tested = [values[:, start * hop : (start + window) * hop] for start in range(10) for window in windows]
    return rate(lambda: [ks_2samp(known, each, axis=1, method="asymp") for each in tested], 10 * hop)


def kernel_rate():
    """Counting the columns on their grids, and nothing else."""
    from streamdrift import kernels
    from streamdrift.panes.grid import CUTS, count_below, fit_cuts

    values, bounds = normal_columns(600_000), np.arange(0, 600_001, HOP)
    cuts = np.array([fit_cuts(column[:20_000]) for column in values])
    if (library := kernels.compiled()) is None:
        return rate(lambda: count_below(values, cuts, bounds), 600_000)
    columns, sums = kernels.Columns(values, [0.0] * COLUMNS, 600_000), np.ones((len(bounds) - 1, COLUMNS * (CUTS + 1)))
    return rate(lambda: kernels.count_grid(library, columns, cuts, bounds, sums), 600_000)


def row(work, ours, against, theirs):
    return [work, f"{ours:,.0f}/s", f"{against}: {theirs:,.0f}/s", f"{ours / theirs:,.2f} times"]


def parquet(folder, peer):
    import streamdrift

    dense = fitted(folder, options=("--hop", "10s"))[0].rename(folder / "dense.sdref")
    reference, log = fitted(folder)[0], write(folder / "log.parquet", chunks(REFERENCE_ROWS, LOG_ROWS))
    loaded = streamdrift.load(reference)
    assert str(loaded.hop) == "1m", "HOP is no longer the default"

    def ours(reference, *options, **how):
        return lambda: LOG_ROWS / replayed(log, reference, LOG_ROWS, *options, **how).cpu_seconds

    jobs = {
        "default": ours(reference),
        "adwin": adwin_rate,
        "scipy": lambda: scipy_rate(HOP, [4]),
        "scipy, all": lambda: scipy_rate(HOP, loaded.calibration.windows),
        "dense": ours(dense),
        "scipy, dense": lambda: scipy_rate(1000, [4]),
        "unexplained": ours(reference, *UNEXPLAINED),
        "kernel": kernel_rate,
        "numpy": ours(reference, STREAMDRIFT_KERNELS="off"),
    }
    found = best(jobs | ({"mmd": lambda: float(measured(peer, "-c", _ONLINE_MMD).output)} if peer else {}))
    for work, name, against, other in (
        ("Replay of Parquet, 20 million records", "default", "river's ADWIN per column", "adwin"),
        ("The same", "default", "alibi-detect's online MMD", "mmd"),
        ("The same", "default", "scipy KS on one window", "scipy"),
        ("The same", "default", "scipy KS on the same five windows", "scipy, all"),
        ("The same", "default", "the counting kernel alone", "kernel"),
        ("With a hop of 1,000 records", "dense", "scipy KS on one window", "scipy, dense"),
        ("Without periodic explanations", "unexplained", "scipy KS on one window", "scipy"),
        ("Without compiled kernels", "numpy", "river's ADWIN per column", "adwin"),
    ):
        if other in found:
            yield row(work, found[name], against, found[other])


def with_gaps(table, rng):
    """One value in twenty is missing."""
    holed = {name: pa.array(table[name].to_numpy(), mask=rng.random(len(table)) < 0.05) for name in NAMES}
    return pa.table({**holed, "ts": table["ts"]})


def with_categories(table, rng):
    """A quarter of the columns hold one of 20 words."""
    words = pa.array([f"level-{level}" for level in range(20)])
    worded = {name: words.take(rng.integers(len(words), size=len(table))) for name in NAMES[::4]}
    return pa.table({name: worded.get(name, table[name]) for name in table.column_names})


def kinds(folder, peer):
    """The same log with values that are not clean floats. Each is a single run."""
    rng, rows, clean = np.random.default_rng(0), LOG_ROWS // 2, None
    for work, change in (
        ("Clean floats, 10 million records", lambda table, _: table),
        ("5% of the values missing", with_gaps),
        ("8 of the columns are categories", with_categories),
    ):
        data, log = (
            write(folder / name, (change(table, rng) for table in chunks(first, count)))
            for name, first, count in (("before.parquet", 0, REFERENCE_ROWS), ("log.parquet", REFERENCE_ROWS, rows))
        )
        measured(*command("fit", data, "--time", "ts", "-o", folder / "kinds.sdref"))
        ours = rows / replayed(log, folder / "kinds.sdref", rows).cpu_seconds
        clean = clean or ours
        yield row(work, ours, "clean floats", clean)


def cores(folder, peer):
    reference, log = fitted(folder)[0], write(folder / "log.parquet", chunks(REFERENCE_ROWS, LOG_ROWS))

    def by_the_clock(cores, copies):
        return lambda: copies * LOG_ROWS / replayed(log, reference, LOG_ROWS, cores=cores, copies=copies).seconds

    found = best({"one": by_the_clock(1, 1), "two": by_the_clock(2, 1), "apart": by_the_clock(2, 2)})
    yield row("Replay on two cores, by the clock", found["two"], "one core", found["one"])
    # Two virtual cores may be one physical core. This is the most that the second can add.
    yield row("Two separate replays on them", found["apart"], "one core", found["one"])


def memory(folder, peer):
    reference, fit = fitted(folder)
    found = {}
    # Each log gets four explanations, which have their own peak.
    for rows in (LOG_ROWS // 10, LOG_ROWS):
        log = write(folder / "log.parquet", chunks(REFERENCE_ROWS, rows))
        found[rows] = replayed(log, reference, rows, "--explain-every", f"{rows // 4}rows").megabytes
    small, large = found.values()
    figures = f"{large:.0f} MB", f"a tenth of the log: {small:.0f} MB", f"{large / small:.2f} times"
    yield ["Memory of a replay of 20 million", *figures]
    yield ["Fit on a million records", f"{fit.cpu_seconds:.1f} s, {fit.megabytes:.0f} MB", "", ""]


def text(folder, peer):
    reference, _ = fitted(folder)
    for name, kind, file, rows in (
        ("CSV", "csv", "log.csv", 4_000_000),
        ("JSON Lines", "json", "log.jsonl", 2_000_000),
    ):
        log = write(folder / file, chunks(REFERENCE_ROWS, rows))
        ours, alone = replayed(log, reference, rows), measured(sys.executable, "-c", _READ_ONLY.format(kind), log)
        yield row(f"Replay of {name}", rows / ours.cpu_seconds, "pyarrow only reading", rows / alone.cpu_seconds)
        log.unlink()


def columns(folder, peer):
    """Every log holds 400 million values. Explanations come by records, which would favour the wide ones."""
    narrowest = None
    for width in (COLUMNS, 250, 1000):
        reference, fit = fitted(folder, 200_000, width, ("--hop", "1m"))
        rows = 400_000_000 // width
        log = write(folder / "log.parquet", chunks(200_000, rows, width))
        cost = min(replayed(log, reference, rows, *UNEXPLAINED) for _ in range(TURNS))
        narrowest = narrowest or cost.cpu_seconds
        figures = f"{cost.cpu_seconds:.1f} s, {cost.megabytes:.0f} MB"
        fitting = f"fit on 200,000 records: {fit.cpu_seconds:.1f} s, {fit.megabytes:.0f} MB"
        ratio = f"{cost.cpu_seconds / narrowest:.2f} times"
        yield [f"400 million values in {width:,} columns", figures, fitting, ratio]


def start(folder, peer):
    first, second = (write(folder / f"{name}.csv", chunks(name * CHUNK, 2000)) for name in (0, 1))
    for work, arguments in (
        ("`--help`", ["--help"]),
        ("`compare` of 2,000 records", ["compare", first, second]),
    ):
        yield [work, f"{min(measured(*command(*arguments)).seconds for _ in range(3)):.2f} s", "", ""]


def kafka(folder, peer):
    from benchmarks import kafka

    for each in kafka.rows():
        yield row(each["work"], each["rate"], each["against"], each["against_rate"])


def main():
    parts = {each.__name__: each for each in (parquet, kinds, cores, memory, text, columns, start, kafka)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    arguments = parser.parse_args()
    cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    machine = f"{cpu.partition(': ')[2]}, {len(os.sched_getaffinity(0))} cores"
    print(f"{machine}, Python {sys.version.split()[0]}, {measured(*command('--kernels')).output} kernels\n")
    print("| Work | streamdrift | Against | Ratio |\n|---|---|---|---|")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts or parts:
        if not (path := RESULTS / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as folder:
                path.write_text(json.dumps(list(parts[name](Path(folder), arguments.peer))))
        for cells in json.loads(path.read_text()):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
