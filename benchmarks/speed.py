"""Every speed target in one table. It needs Linux and 4 GB of temporary space, and an idle machine.

python -m benchmarks.speed [--peer PYTHON] [PART...]

PYTHON is that of an environment with alibi-detect[torch]. Finished parts are kept, so a run can resume.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

RESULTS = Path(__file__).parent / "results" / "speed"
COLUMNS, REFERENCE_ROWS, CHUNK = 32, 1_000_000, 100_000

# A child inherits its parent's peak memory, so each process is started from a small one.
_MEASURE = """
import os, resource, subprocess, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
start = time.perf_counter()
subprocess.run(sys.argv[2:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1024)
"""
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


class Cost(NamedTuple):
    cpu_seconds: float
    seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.cpu_seconds:.1f} CPU s, {self.seconds:.1f} s, {self.megabytes:.0f} MB"


def command(*arguments):
    return [sys.executable, "-m", "streamdrift", *arguments]


def measured(*arguments, cores=1):
    """A whole process, start-up included."""
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    launch = [sys.executable, "-c", _MEASURE, str(cores), *map(str, arguments)]
    done = subprocess.run(launch, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    return Cost(*map(float, figures.split()), output)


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


def replayed(log, reference, rows, cores=1):
    cost = measured(*command("replay", log, "--reference", reference, "--events", "-"), cores=cores)
    assert json.loads(cost.output.splitlines()[-1])["rows"] == rows
    return cost


def rate(work, rows):
    start = time.process_time()
    work()
    return rows / (time.process_time() - start)


def row(work, ours, against, theirs, target):
    return [work, f"{ours:,.0f}/s", f"{against}: {theirs:,.0f}/s", f"{ours / theirs:,.2f} times", target]


def parquet(folder, peer):
    from river.drift import ADWIN
    from scipy.stats import ks_2samp

    from streamdrift.windows.grid import count_below, fit_cuts

    reference, fit = fitted(folder)
    small = replayed(write(folder / "log.parquet", chunks(REFERENCE_ROWS, 2_000_000)), reference, 2_000_000)
    log = write(folder / "log.parquet", chunks(REFERENCE_ROWS, 20_000_000))
    one, two = (replayed(log, reference, 20_000_000, cores) for cores in (1, 2))
    ours, values = (
        20_000_000 / one.cpu_seconds,
        np.random.default_rng(0).standard_normal((COLUMNS, 600_000), np.float32),
    )
    records, detectors = values[:, :CHUNK].T.tolist(), [ADWIN() for _ in range(COLUMNS)]
    adwin = rate(lambda: [[d.update(v) for d, v in zip(detectors, r, strict=True)] and 0 for r in records], CHUNK)
    # The default hop is 6,000 records here, and scipy gets one window of four hops against 10,000 records.
    windows = [values[:, start : start + 24_000] for start in range(12_000, 72_000, 6000)]
    scipy = rate(lambda: [ks_2samp(values[:, :10_000], w, axis=1, method="asymp") for w in windows], 60_000)
    cuts = np.array([fit_cuts(column[:20_000]) for column in values])
    kernel = rate(lambda: count_below(values, cuts, np.arange(0, 600_001, 6000)), 600_000)
    yield row("Replay of Parquet, 20 million records", ours, "river's ADWIN per column", adwin, "7")
    yield row("The same", ours, "the counting kernel alone", kernel, "")
    yield row("The same", ours, "vectorised scipy KS", scipy, "30")
    if peer:
        yield row("The same", ours, "alibi-detect's online MMD", float(measured(peer, "-c", _ONLINE_MMD).output), "500")
    yield row("The same on two cores, by the clock", 2e7 / two.seconds, "one core", 2e7 / one.seconds, "1.5")
    growth = f"{one.megabytes / small.megabytes:.2f} times"
    yield [
        "Memory of that replay",
        f"{one.megabytes:.0f} MB",
        f"a tenth of the log: {small.megabytes:.0f} MB",
        growth,
        "500 MB, flat",
    ]
    yield ["Fit on a million records", f"{fit.cpu_seconds:.1f} s, {fit.megabytes:.0f} MB", "", "", "30 s, 1,500 MB"]


def text(folder, peer):
    reference, _ = fitted(folder)
    for name, kind, file, rows in (
        ("CSV", "csv", "log.csv", 4_000_000),
        ("JSON Lines", "json", "log.jsonl", 2_000_000),
    ):
        log = write(folder / file, chunks(REFERENCE_ROWS, rows))
        ours, alone = replayed(log, reference, rows), measured(sys.executable, "-c", _READ_ONLY.format(kind), log)
        yield row(f"Replay of {name}", rows / ours.cpu_seconds, "pyarrow only reading", rows / alone.cpu_seconds, "0.5")
        log.unlink()


def columns(folder, peer):
    rates = {}
    for width, rows in ((COLUMNS, 4_000_000), (1000, 400_000)):
        reference, _ = fitted(folder, 200_000, width, ("--hop", "1m"))
        log = write(folder / "log.parquet", chunks(200_000, rows, width))
        rates[width] = width * rows / replayed(log, reference, rows).cpu_seconds
    yield row("Values at 1,000 columns", rates[1000], f"at {COLUMNS}", rates[COLUMNS], "about 1")


def start(folder, peer):
    first, second = (write(folder / f"{name}.csv", chunks(name * CHUNK, 2000)) for name in (0, 1))
    for work, arguments, target in (
        ("`--help`", ["--help"], "0.3 s"),
        ("`compare` of 2,000 records", ["compare", first, second], "2 s"),
    ):
        yield [work, f"{min(measured(*command(*arguments)).seconds for _ in range(3)):.2f} s", "", "", target]


def kafka(folder, peer):
    from benchmarks import kafka

    for each in kafka.rows():
        yield row(each["work"], each["rate"], each["against"], each["against_rate"], str(each["target"]))


def encoders(folder, peer):
    from benchmarks import encoders

    yield from (
        row(each.work, each.rate, each.baseline, each.baseline_rate, str(each.target))
        for each in encoders.rows()
        if each.target
    )


def mmd(folder, peer):
    from benchmarks import mmd

    for each in mmd.rows(peer) if peer else ():
        times = f"{1 / each['rate']:.2f} s", f"{each['against']}: {1 / each['against_rate']:.0f} s"
        yield [each["work"], *times, f"{each['ratio']:.0f} times", str(each["target"])]


def main():
    parts = {each.__name__: each for each in (parquet, text, columns, start, kafka, encoders, mmd)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    arguments = parser.parse_args()
    cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    print(f"{cpu.partition(': ')[2]}, {len(os.sched_getaffinity(0))} cores, Python {sys.version.split()[0]}\n")
    print("| Work | streamdrift | Against | Ratio | Target |\n|---|---|---|---|---|")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts or parts:
        if not (path := RESULTS / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as folder:
                path.write_text(json.dumps(list(parts[name](Path(folder), arguments.peer))))
        for cells in json.loads(path.read_text()):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
