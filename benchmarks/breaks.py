"""Breaks on streams that do not drift, and kinds of fault beyond numbers that were rescaled or lost.

python -m benchmarks.breaks quiet [--data DIR] [--seeds 3]
python -m benchmarks.breaks faults --data DIR [--seeds 3]
python -m benchmarks.breaks pages --data DIR

DIR is as for benchmarks.false_alarms, and also holds logs/*.parquet with a time column `ts`. Finished trials are kept,
so a run can resume.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import streamdrift
from benchmarks.false_alarms import BUDGET_DAYS, LOG_DAYS, REFERENCE_DAYS, hours, kept, ratio, table
from benchmarks.streams import MONDAY, STREAMS, real_streams
from benchmarks.trials import DAY, HOUR, decided, inject, summarised

LOG_REFERENCE, SPACING = 28 * DAY, 14 * DAY


def opened(events):
    return [event for event in events if event.event == "break_opened"]


def quiet_trial(stream, days, seed):
    rng, day = np.random.default_rng([seed, days]), stream.scale * DAY
    whole = stream.draw(rng, stream.scale * (days + LOG_DAYS))
    early = whole.ts < MONDAY + days * day
    reference, log = streamdrift.fit(whole[early], time="ts", timezone=stream.timezone), whole[~early]
    summary, result = summarised(reference, log), {"quiet": {}}
    for budget in BUDGET_DAYS:
        pages = opened(decided(reference, summary, false_alarm_every=(budget * day).to_pytimedelta()))
        result["quiet"][budget] = [len(pages), [page.signals[0].description for page in pages]]
    column, onset = stream.faults[0].column, MONDAY + (days + rng.uniform(0, 3)) * day
    faulty = inject(log[log.ts < onset + 2 * day], column, lambda rows, _: rows[column] * 100, onset, None, rng)
    pages = opened(decided(reference, summarised(reference, faulty), false_alarm_every=(30 * day).to_pytimedelta()))
    first = faulty.ts[faulty.ts >= onset].iloc[0]
    times = [page.time for page in pages if page.time > first and page.signals[0].column == column]
    return result | {"hops": (times[0] - first).total_seconds() * 1e6 / reference.hop.size if times else None}


def quiet(folder, seeds):
    streams, results = (*STREAMS, *(real_streams(folder) if folder else ())), {}
    for days in REFERENCE_DAYS:
        for stream in streams:
            results[stream.name, days] = [
                kept(f"breaks-{stream.name}-{days}-{seed}", lambda s=stream, d=days, n=seed: quiet_trial(s, d, n))
                for seed in seeds
            ]

    def rate(trials, budget=30):
        return "{:.2f} ({:.2f}-{:.2f})".format(*ratio(trials, budget))

    def slowest(name):
        hops = [trial["hops"] for days in REFERENCE_DAYS for trial in results[name, days]]
        return "missed" if None in hops else f"{max(hops):.1f}"

    rows = [[s.name, *(rate(results[s.name, days]) for days in REFERENCE_DAYS), slowest(s.name)] for s in streams]
    for budget in reversed(BUDGET_DAYS):
        pooled = ([trial for s in streams for trial in results[s.name, days]] for days in REFERENCE_DAYS)
        rows.append([f"**All**, budget of {budget} days", *(rate(trials, budget) for trials in pooled), ""])
    table(["Stream", *(f"{days} days" for days in REFERENCE_DAYS), "Hops to see x 100, at most"], rows)


def _some(values, rng, share):
    return rng.random(len(values)) < share


NUMBER_FAULTS = {
    "sign flipped": lambda v, rng: -v,
    "times 2.2": lambda v, rng: v * 2.2,
    "3 deviations added": lambda v, rng: v + np.ceil(3 * v.std()),
    "rounded to tens": lambda v, rng: v.round(-1),
    "capped at the median": lambda v, rng: v.clip(upper=v.median()),
    "half become 0": lambda v, rng: v.mask(_some(v, rng, 0.5), 0.0),
    "10% become 9999": lambda v, rng: v.mask(_some(v, rng, 0.1), 9999.0),
    "all missing": lambda v, rng: v * np.nan,
}
WORD_FAULTS = {
    "case changed": lambda v, rng: v.str.swapcase(),
    "a level for all": lambda v, rng: v.value_counts().index[-1],
    "half missing": lambda v, rng: v.mask(_some(v, rng, 0.5)),
}
ROW_FAULTS = {
    "all lost": lambda rows, rng: rows.iloc[:0],
    "a third sent again": lambda rows, rng: pd.concat([rows, rows[_some(rows, rng, 1 / 3)]]),
}


def split(path):
    log = pd.read_parquet(path)
    log = log.astype(dict.fromkeys(log.select_dtypes("number"), "float64"))
    early = log.ts < log.ts.iloc[0].floor("D") + LOG_REFERENCE
    return streamdrift.fit(log[early], time="ts"), log[~early].reset_index(drop=True)


def spoilt(log, rows, kind, rng):
    """What a fault in these rows of the log strikes, and the rows with it. None if it would hardly change them."""
    if len(rows) < 12 or rows.ts.iloc[-1] - rows.ts.iloc[0] < DAY / 4:
        return None
    if kind in ROW_FAULTS:
        return "volume" if kind == "all lost" else "duplicates", ROW_FAULTS[kind](rows, rng)
    types, fewest = ("number", 5) if kind in NUMBER_FAULTS else (["object", "string"], 1)
    column = str(rng.choice([name for name in log.select_dtypes(types) if log[name].nunique() > fewest]))
    if rows[column].isna().all():
        return None
    changed = rows.assign(**{column: (NUMBER_FAULTS | WORD_FAULTS)[kind](rows[column], rng)})
    differing = (changed[column] != rows[column])[rows[column].notna()].sum()
    return (column, changed) if differing >= max(2, len(rows) / 20) else None


def with_faults(log, rng):
    """Half a day of one fault in each fortnight. Gives the log, and each fault's kind, subject, start and end."""
    kinds, faults = rng.permutation([*NUMBER_FAULTS, *WORD_FAULTS, *ROW_FAULTS]).tolist(), []
    for place, fortnight in enumerate(pd.date_range(log.ts.iloc[0], log.ts.iloc[-1] - SPACING, freq=SPACING)):
        kind = kinds[place % len(kinds)]
        for _ in range(20):
            start = fortnight + rng.uniform(3, 11) * DAY
            rows = log[log.ts.between(start, start + DAY / 2)]
            if found := spoilt(log, rows, kind, rng):
                faults.append((kind, found[0], rows.ts.iloc[0], start + DAY / 2))
                log = pd.concat([log.drop(rows.index), found[1]]).sort_values("ts", kind="stable", ignore_index=True)
                break
    return log, faults


def fault_trial(path, seed):
    reference, clean = split(path)
    log, faults = with_faults(clean, np.random.default_rng(seed))
    return delays_of(faults, opened(decided(reference, summarised(reference, log))))


def delays_of(faults, pages):
    delays = []
    for kind, wanted, start, end in faults:
        named = (page for page in pages if any(wanted == (each.column or each.kind) for each in page.signals[:2]))
        times = [page.time for page in named if start < page.time <= end + HOUR]
        delays.append([kind, (times[0] - start) / HOUR if times else None])
    return delays


def faults(folder, seeds):
    found = {
        path.stem: [
            each for n in seeds for each in kept(f"faults-{path.stem}-{n}", lambda p=path, n=n: fault_trial(p, n))
        ]
        for path in sorted((folder / "logs").glob("*.parquet"))
    }

    def row(name, chosen):
        def caught(trials):
            delays = [delay for kind, delay in trials if kind in chosen]
            return f"{len(delays) - delays.count(None)} of {len(delays)}"

        every = [each for trials in found.values() for each in trials]
        median = hours([delay for kind, delay in every if kind in chosen]).split(" (")[0]
        return [name, *map(caught, found.values()), caught(every), median]

    kinds = [*NUMBER_FAULTS, *WORD_FAULTS, *ROW_FAULTS]
    table(["Fault", *found, "All", "Median"], [*(row(kind, [kind]) for kind in kinds), row("**All**", kinds)])


def pages(folder, _):
    for path in sorted((folder / "logs").glob("*.parquet")):
        reference, log = split(path)
        events = decided(reference, summarised(reference, log))
        ends = {event.details["break"]: event for event in events if event.event == "break_closed"}
        print(f"\n{path.stem}")
        for page in opened(events):
            end = ends.get(page.details["break"])
            lasted = f"{(end.time - page.time) / HOUR:3.0f} h, {end.details['reason']}" if end else "still open"
            print(f"{page.time:%Y-%m-%d %a %H:%M} {lasted}: {page.signals[0].description}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {"quiet": quiet, "faults": faults, "pages": pages}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.part != "quiet" and arguments.data is None:
        parser.error(f"{arguments.part} needs --data")
    parts[arguments.part](arguments.data, range(arguments.first_seed, arguments.first_seed + arguments.seeds))


if __name__ == "__main__":
    main()
