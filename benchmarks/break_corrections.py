"""What each correction of the method of breaks is worth: the same trials, with one of them switched off at a time.

python -m benchmarks.break_corrections --data DIR [--seeds 1] [--first-seed 7100] [--only NAME ...]
    [--reference-days 7 28]

DIR is as for benchmarks.breaks. Results are kept in benchmarks/results/, so a run can resume. Remove them when the
method changes.
"""

import argparse
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import stats

import streamdrift
from benchmarks.break_switches import SWITCHES, without
from benchmarks.breaks import NUMBER_FAULTS, ROW_FAULTS, WORD_FAULTS, spoilt
from benchmarks.false_alarms import table
from benchmarks.streams import STREAMS
from benchmarks.trials import DAY, HOUR, summarised
from streamdrift.detection.breaks.choice import design_breaks
from streamdrift.detection.breaks.stream import prepare
from streamdrift.monitor.breaker import Breaker

RESULTS = Path(__file__).parent / "results" / "break_corrections"
QUIET, QUIET_REFERENCE_DAYS, QUIET_DAYS = ("sticky", "shop", "visits", "storms", "sparse"), 7, 45
# The days of a real log that follow a reference of so many days.
LOG_DAYS = {2: 14, 7: 45, 28: 70}
# Most faults last half a day. Every sixth lasts so long that it settles.
BRIEF, LASTING, EVERY = DAY / 2, 4 * DAY, 6


def with_faults(log, rng):
    """Three to six sound days lie between faults. Gives the log, and each fault's subject, start and end."""
    kinds, faults, parts = rng.permutation([*NUMBER_FAULTS, *WORD_FAULTS, *ROW_FAULTS]).tolist(), [], []
    start, done = log.ts.iloc[0] + rng.uniform(1, 4) * DAY, 0
    while (end := start + (BRIEF if (len(faults) + 1) % EVERY else LASTING)) < log.ts.iloc[-1] - 2 * DAY:
        first, last = log.ts.searchsorted([start, end])
        kind = kinds[len(faults) % len(kinds)]
        if (found := spoilt(log, log.iloc[first:last], kind, rng)) is None:
            start += rng.uniform(0, 0.5) * DAY
            continue
        parts += [log.iloc[done:first], found[1].sort_values("ts", kind="stable")]
        faults.append((found[0], log.ts.iloc[first], end))
        start, done = end + rng.uniform(3, 6) * DAY, last
    return pd.concat([*parts, log.iloc[done:]], ignore_index=True), faults


def real(path, days, seed):
    """From a day that the seed picks."""
    rng, log = np.random.default_rng([seed, days, *path.stem.encode()]), pd.read_parquet(path)
    log = log.astype(dict.fromkeys(log.select_dtypes("number"), "float64"))
    spare = max((log.ts.iloc[-1] - log.ts.iloc[0]).days - days - LOG_DAYS[days], 28)
    start = log.ts.iloc[0].floor("D") + int(rng.integers(spare)) * DAY
    start = log.ts[log.ts >= start].iloc[0].floor("D")
    end = start + days * DAY
    later = log[log.ts.between(end, end + LOG_DAYS[days] * DAY, "left")]
    return log[log.ts.between(start, end, "left")], *with_faults(later, rng), "UTC"


def quiet(stream, days, seed):
    log = stream.draw(np.random.default_rng([seed, days, *stream.name.encode()]), days + QUIET_DAYS)
    early = log.ts < log.ts.iloc[0].floor("D") + days * DAY
    return log[early], log[~early], [], stream.timezone


def judged(reference, history, ticks):
    """The events of breaks, with all that `fit` learns for them learnt again."""
    schema, tick = reference.schema, reference.breaks.design.ticker.span
    design = design_breaks(schema, reference.layout, reference.sample, reference.hop, tick)
    reference = replace(reference, _breaks=prepare(schema, design, reference.settings.timezone, history, []))
    breaker = Breaker(reference, "default", reference.decision, None, 4)
    breaker.keep(ticks)
    breaker.finish()
    with patch("streamdrift.monitor.breaker._guarded", lambda *_: None):
        return [event for _, event in breaker.close(int(ticks.index[-1]) + 1, 0, {})]


def scored(events, faults):
    """The hour of each page that is far from any fault, and for each fault its delay, pages and hours to close."""
    pages = [event for event in events if event.event == "break_opened"]
    ends = {event.details["break"]: event.time for event in events if event.event == "break_closed"}
    outcomes, claimed = [], set()
    for subject, start, end in faults:
        near = [page for page in pages if start < page.time <= end + DAY]
        claimed.update(page.id for page in near)
        named = (page for page in near if subject in (each.column or each.kind for each in page.signals[:2]))
        page = next((page for page in named if page.time <= start + BRIEF + HOUR), None)
        closed = ends.get(page.details["break"]) if page and end - start <= BRIEF else None
        outcomes.append([page and (page.time - start) / HOUR, len(near), closed and (closed - end) / HOUR])
    return {"pages": [page.time.timestamp() / 3600 for page in pages if page.id not in claimed], "faults": outcomes}


def trial(name, make, switches):
    path = RESULTS / f"{name}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    if missing := [switch for switch in switches if switch not in results]:
        history, log, faults, timezone = make()
        reference = streamdrift.fit(history, time="ts", timezone=timezone)
        ticks = [summarised(reference, each).ticks for each in (history, log)]
        days = (log.ts.iloc[-1] - log.ts.iloc[0]) / DAY - sum((end - start) / DAY + 1 for _, start, end in faults)
        RESULTS.mkdir(parents=True, exist_ok=True)
        for switch in missing:
            with without(switch):
                results[switch] = scored(judged(reference, *ticks), faults) | {"days": days}
            path.with_suffix(".partial").write_text(json.dumps(results))
            path.with_suffix(".partial").replace(path)
    return results


def _change(gained, lost):
    """Bold where the exact sign test (McNemar's, for faults) gives under 5%."""
    if not gained + lost:
        return ""
    text = f"+{gained} -{lost}"
    return f"**{text}**" if stats.binomtest(gained, gained + lost).pvalue < 0.05 else text


def _pages(trials, switch):
    """Pages are paired by their day."""
    gained = lost = 0
    for each in trials:
        days, usual = (pd.Series(each[name]["pages"], dtype=float) // 24 for name in (switch, "Nothing"))
        more = days.value_counts().sub(usual.value_counts(), fill_value=0)
        gained, lost = gained + int(more.clip(lower=0).sum()), lost - int(more.clip(upper=0).sum())
    return _change(gained, lost)


def _hours(differences):
    known = differences[~np.isnan(differences)]
    if not known.any():
        return ""
    text = f"{known.mean():+.2f}"
    return f"**{text}**" if abs(known.mean()) > 1.96 * stats.sem(known) else text


def report(quiets, logs, switches):
    def outcomes(switch):
        delay, pages, closing = np.array([each for log in logs for each in log[switch]["faults"]], float).T
        return delay, np.maximum(pages - 1, 0), closing

    usual = outcomes("Nothing")
    for name, trials in (("Drift-free streams", quiets), ("Real logs", logs)):
        pages, days = np.sum([(len(each["Nothing"]["pages"]), each["Nothing"]["days"]) for each in trials], axis=0)
        print(f"{name}: {pages:.0f} pages in {days:.0f} days.")
    print(
        f"Faults: {np.isfinite(usual[0]).sum()} of {len(usual[0])} caught, after {np.nanmean(usual[0]):.1f} h on"
        f" average, with {usual[1].sum():.0f} further pages. Closed {np.nanmean(usual[2]):.1f} h after their end.\n"
    )
    rows = []
    for switch in switches[1:]:
        delay, again, closing = outcomes(switch)
        caught, more = np.isfinite(delay).astype(int) - np.isfinite(usual[0]), again - usual[1]
        counts = (_change(int(each.clip(0).sum()), int((-each).clip(0).sum())) for each in (caught, more))
        hours = _hours(delay - usual[0]), _hours(closing - usual[2])
        rows.append([switch, _pages(quiets, switch), _pages(logs, switch), *counts, *hours])
    table(["Without", "False pages", "Pages on logs", "Caught", "Further pages", "Delay", "Closing"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=7100)
    parser.add_argument("--only", nargs="*", default=list(SWITCHES)[1:])
    parser.add_argument("--reference-days", type=int, nargs="*", choices=LOG_DAYS, default=[7, 28])
    arguments = parser.parse_args()
    switches, quiets, logs = ["Nothing", *arguments.only], [], []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        for stream in (each for each in STREAMS if each.name in QUIET):
            quiets.append(trial(f"{stream.name}-{seed}", partial(quiet, stream, QUIET_REFERENCE_DAYS, seed), switches))
        for days in arguments.reference_days:
            for path in sorted((arguments.data / "logs").glob("*.parquet")):
                logs.append(trial(f"{path.stem}-{days}-{seed}", partial(real, path, days, seed), switches))
    report(quiets, logs, switches)


if __name__ == "__main__":
    main()
