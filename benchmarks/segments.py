"""Segments: false pages among 200, their cost, faults in one segment of a real log, and what each correction is worth.

python -m benchmarks.segments quiet [--seeds 4]
python -m benchmarks.segments cost
python -m benchmarks.segments faults --data DIR [--seeds 2]
python -m benchmarks.segments corrections --data DIR

DIR is as for benchmarks.breaks. Finished trials are kept, so a run can resume.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import streamdrift
from benchmarks.break_switches import constant, edit, on_numpy, without
from benchmarks.breaks import LOG_REFERENCE, NUMBER_FAULTS, SPACING, WORD_FAULTS, opened, spoilt
from benchmarks.false_alarms import kept, table
from benchmarks.processes import command, measured
from benchmarks.trials import DAY, HOUR, summarised
from streamdrift.detection.breaks import faults
from streamdrift.detection.breaks.segments import contrasts, margin, norms, placer, scorer
from streamdrift.monitor import breaker
from tests.support.markets import markets, split

COLUMNS = {
    "flights": "origin",
    "bike_trips": "city",
    "retail": "country",
    "beijing_air": "station",
    "green_taxi": "vendor",
}
QUIET_DAYS = 90
# Records an hour, and whether the markets are lively.
QUIET = {"lively, slow": (200, True), "lively, fast": (2000, True), "steady, slow": (200, False)}
# Records an hour, and the days of the reference and of the log.
COSTS = ((300, 28, 28), (3000, 14, 14), (20_000, 4, 8))
SWITCHES = {
    "Nothing": [],
    "Margin": constant(margin, _TAIL_INDEX=np.inf),
    "Level shifts as bad days": edit(faults.Fault.was_a_bad_day, "if of_a_segment:", "if False:"),
    "Two ticks": constant(contrasts, _ONE_TICK=1e9),
    "Weight of a burst": constant(scorer, _BURST=np.inf),
    "Own move": edit(scorer.SegmentScorer._own, "np.abs(moved + gap) > np.abs(moved)", "True"),
    "Fresh gap": edit(scorer.SegmentScorer._own, " & fresh)", ")"),
    "Dispersion": edit(
        norms.Dispersion.summarise, "(squares + PRIOR_WINDOWS * usual) * voices", "np.ones_like(squares)"
    ),
    "Waiting for the others": constant(placer, _PATIENCE=0),
}
SWITCHES = on_numpy(SWITCHES)


def quiet_trial(per_hour, lively, seed):
    past, log = split(
        markets(np.random.default_rng([seed, per_hour]), 28 + QUIET_DAYS, per_hour, 200, 8, lively=lively), 28
    )
    reference = streamdrift.fit(past, time="ts", segment=["market"])
    return [page.signals[0].description for page in pages_of(reference, log)]


def quiet(seeds):
    rows = []
    for name, making in QUIET.items():
        trials = [kept(f"segments-quiet-{name}-{seed}", partial(quiet_trial, *making, seed)) for seed in seeds]
        days, pages = len(trials) * QUIET_DAYS, sum(map(len, trials))
        rows.append([name, f"{making[0]:,}", str(days), str(pages), f"{pages / days * 30:.2f}"])
    table(["Stream", "Records an hour", "Days", "Pages", "In 30 days"], rows)


def cost_trial(per_hour, before, days):
    """The least of three runs of each, in turn."""
    with tempfile.TemporaryDirectory() as folder:
        past, log, references = Path(folder, "past.parquet"), Path(folder, "log.parquet"), []
        parts = split(markets(np.random.default_rng(0), before + days, per_hour, 200, 31), before)
        for part, path in zip(parts, (past, log), strict=True):
            part.to_parquet(path)
        for options in ([], ["--segment", "market"]):
            references.append(Path(folder, f"{len(options)}.sdref"))
            measured(*command("fit", past, "--time", "ts", "-o", references[-1], *options))
        runs = [[measured(*command("replay", log, "--reference", each)) for each in references] for _ in range(3)]
    seconds = np.min([[each.cpu_seconds for each in run] for run in runs], axis=0).tolist()
    return [len(parts[1]), *seconds, *np.max([[each.megabytes for each in run] for run in runs], axis=0).tolist()]


def cost():
    rows = []
    for making in COSTS:
        records, plain, own, *memory = kept(f"segments-cost-{making[0]}", partial(cost_trial, *making))
        figures = f"{plain:.1f}", f"{own:.1f}", f"{own / plain:.1f}", *(f"{each:.0f}" for each in memory)
        rows.append([f"{making[0]:,}", f"{records:,}", *figures])
    table(["Records an hour", "Records", "CPU s without", "With", "Ratio", "MB without", "With"], rows)


def pages_of(reference, log):
    """Only the ticks are looked at."""
    ticks, own = summarised(reference, log).ticks, streamdrift.Monitor(reference).breaker
    own.keep(ticks)
    own.finish()
    return opened(event for _, event in own.close(int(ticks.index[-1]) + 1, 0, {}))


def real(folder, name):
    log = pd.read_parquet(folder / "logs" / f"{name}.parquet")
    log = log.astype(dict.fromkeys(log.select_dtypes("number"), "float64"))
    early = log.ts < log.ts.iloc[0].floor("D") + LOG_REFERENCE
    return streamdrift.fit(log[early], time="ts", segment=[COLUMNS[name]]), log[~early].reset_index(drop=True)


def with_faults(log, column, rng):
    """A day of one fault in each fortnight. Every third is in the whole stream, and the others in one segment."""
    kinds, found = rng.permutation([*NUMBER_FAULTS, *WORD_FAULTS, "all lost"]).tolist(), []
    for place, fortnight in enumerate(pd.date_range(log.ts.iloc[0], log.ts.iloc[-1] - SPACING, freq=SPACING)):
        kind = kinds[(place + place // len(kinds)) % len(kinds)]
        for _ in range(20):
            start = fortnight + rng.uniform(3, 11) * DAY
            rows = log[log.ts.between(start, start + DAY)]
            value = rng.choice(rows[column].dropna().unique()) if place % 3 and len(rows) else None
            rows = rows if value is None else rows[rows[column] == value]
            if (made := spoilt(log, rows, kind, rng)) and made[0] != column:
                found.append((made[0], value, rows.ts.iloc[0], start + DAY))
                log = pd.concat([log.drop(rows.index), made[1]]).sort_values("ts", kind="stable", ignore_index=True)
                break
    return log, found


def fault_trial(folder, name, seed):
    """Pages in 30 days without a seed. With one, for each fault: whether it has a segment, its delay, and if placed."""
    (reference, log), column, results = real(folder, name), COLUMNS[name], []
    if seed is None:
        return len(pages_of(reference, log)) / ((log.ts.iloc[-1] - log.ts.iloc[0]) / (30 * DAY))
    log, made = with_faults(log, column, np.random.default_rng(seed))
    pages = pages_of(reference, log)
    for wanted, value, start, end in made:
        timely = (page for page in pages if start < page.time <= end + HOUR)
        page = next(
            (page for page in timely if any(wanted == (each.column or each.kind) for each in page.signals[:2])), None
        )
        placed = bool(page) and (page.details["segment"] or {}).get(column) == value
        results.append([value is not None, page and (page.time - start) / HOUR, placed])
    return results


def figures(folder, names, seeds, switch="Nothing"):
    def trial(name, seed):
        with without(switch, SWITCHES), patch.object(breaker, "_MOST_DESCRIBED", 0):
            return kept(f"segments-{switch}-{name}-{seed}", partial(fault_trial, folder, name, seed))

    made, cells = [each for name in names for seed in seeds for each in trial(name, seed)], []
    for confined in (True, False):
        own = [each for each in made if each[0] == confined]
        caught = [each for each in own if each[1] is not None]
        cells += [
            f"{len(caught)} of {len(own)}",
            str(sum(each[2] for each in caught)),
            f"{np.median([each[1] for each in caught]):.1f} h",
        ]
    return [f"{np.mean([trial(name, None) for name in names]):.2f}", *cells]


HEADER = ["Pages in 30 days", "In a segment: caught", "Named", "Delay", "Whole stream: caught", "Unnamed", "Delay"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["quiet", "cost", "faults", "corrections"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    if options.what == "quiet":
        quiet(range(options.seeds or 4))
    elif options.what == "cost":
        cost()
    elif options.data is None:
        parser.error(f"{options.what} needs --data")
    elif options.what == "faults":
        groups = {f"{name}, by {column}": [name] for name, column in COLUMNS.items()} | {"**All**": list(COLUMNS)}
        seeds = range(options.seeds or 2)
        table(["Log", *HEADER], [[label, *figures(options.data, names, seeds)] for label, names in groups.items()])
    else:
        table(["Without", *HEADER], [[name, *figures(options.data, COLUMNS, [0], name)] for name in SWITCHES])


if __name__ == "__main__":
    main()
