"""How often an incident closes while its fault lasts, and how long it takes to close afterwards.

python -m benchmarks.closing [--seeds 8] [--first-seed 0]

Each log is judged with every part of the evidence of a recovery switched off in turn, so the comparisons are paired.
"""

import argparse
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd

import streamdrift
from benchmarks.break_switches import constant, edit, without
from benchmarks.false_alarms import table
from benchmarks.streams import autoregression, stamped
from benchmarks.trials import incidents, summarised
from streamdrift.detection.drift import recovery

SWITCHES = {
    "All evidence": edit(recovery.Course.is_over, "if evidence.convincing", "if True"),
    "Nothing": [],
    "Odds by age": edit(recovery.Course.weigh, "_ODDS * np.maximum(ages, 1)", "_ODDS + 0 * ages"),
    "Support interval": edit(recovery._mildest, "<= _SUPPORT", "<= 0.01"),
    "Longest wait": constant(recovery, _LONGEST_WAIT=np.inf),
    "Bound on a gross change": constant(recovery, _GROSS=np.inf),
}
# In hops: the log before the fault, the fault, and the log after it.
BEFORE, DURING, AFTER = 40, 200, 160
# The minutes between records, the reference's records, the lag-1 correlation, and the options of `fit`.
STREAMS = {
    "4 records a hop, reference of 500": (90, 500, 0.0, {}),
    "4 records a hop, reference of 4,000": (15, 4000, 0.0, {}),
    "The same under `--alpha 0.001`": (15, 4000, 0.0, {"alpha": 0.001}),
    "10 records a hop, lag-1 correlation 0.7": (6, 6000, 0.7, {}),
    "30 records a hop, reference of 20,000": (2, 20_000, 0.0, {}),
}
FAULTS = {
    "amount x 1.3": lambda f, r: {"amount": f.amount * 1.3},
    "amount x 2": lambda f, r: {"amount": f.amount * 2},
    "amount x 100": lambda f, r: {"amount": f.amount * 100},
    "amount x 100, then x 2": lambda f, r: {"amount": f.amount * np.where(np.arange(len(f)) < len(f) / 4, 100, 2)},
    "amount x 100, then x 1.6": lambda f, r: {"amount": f.amount * np.where(np.arange(len(f)) < len(f) / 4, 100, 1.6)},
    "10% of amounts missing": lambda f, r: {"amount": f.amount.mask(r.random(len(f)) < 0.1)},
    "40% to one city": lambda f, r: {"city": f.city.mask(r.random(len(f)) < 0.4, "Oslo")},
    "10% to a new city": lambda f, r: {"city": f.city.mask(r.random(len(f)) < 0.1, "Bern")},
}


def orders(rng, rows, minutes, rho):
    columns = {
        "amount": np.exp(7 + 0.6 * autoregression(rng, rows, 1, rho)[:, 0]).round(2),
        "items": rng.integers(1, 40, rows),
        "city": rng.choice(["Lyon", "Porto", "Riga", "Oslo"], rows),
    }
    return stamped(np.arange(rows) * 60.0 * minutes, columns)


def trials(stream, seed):
    """The reference, the records in a hop, and the summary of a log for each fault."""
    (minutes, rows, rho, options), rng = STREAMS[stream], np.random.default_rng(seed)
    whole = orders(rng, rows + 30 * (BEFORE + DURING + AFTER), minutes, rho)
    reference = streamdrift.fit(whole[:rows], time="ts", **options)
    per_hop = reference.hop.size // (60_000_000 * minutes)
    start, end, last = per_hop * np.cumsum([BEFORE, DURING, AFTER])
    log, summaries = whole[rows : rows + last], {}
    for name, fault in FAULTS.items():
        faulty = log[start:end].assign(**fault(log[start:end], rng))
        summaries[name] = summarised(reference, pd.concat([log[:start], faulty, log[end:]]))
    return reference, per_hop, summaries


def life(events, per_hop):
    """Whether the fault's incident closed while it lasted, and the hops from its end to the closing. None if missed."""
    start, end = per_hop * BEFORE, per_hop * (BEFORE + DURING)
    own = {e.incident for e in events if start < e.row <= end and {"amount", "city"} & {s.column for s in e.signals}}
    rows = [event.row for event in events if event.event == "incident_closed" and event.incident in own]
    if not own:
        return None
    return any(row <= end for row in rows), (max(rows) - end) / per_hop if len(rows) == len(own) else np.inf


def cells(lives):
    delays = [delay for _, delay in lives if delay > 0]
    median, late = np.quantile(delays, [0.5, 0.9], method="nearest")
    return f"{sum(early for early, _ in lives)} of {len(lives)}", f"{median:.0f}, {late:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments, lives = parser.parse_args(), defaultdict(list)
    for stream, seed in product(STREAMS, range(arguments.seeds)):
        reference, per_hop, summaries = trials(stream, arguments.first_seed + seed)
        for (fault, summary), switch in product(summaries.items(), SWITCHES):
            with without(switch, SWITCHES):
                found = life(incidents(reference, summary), per_hop)
            for group in (stream, fault, "All") if found else ():
                lives[group, switch].append(found)
    groups, compared = (*STREAMS, *FAULTS, "All"), ("All evidence", "Nothing")
    header = ["", "Too early, without", "Hops, without", "Too early", "Hops"]
    table(header, [[group, *(cell for switch in compared for cell in cells(lives[group, switch]))] for group in groups])
    table(["Switched off", "Too early", "Hops"], [[switch, *cells(lives["All", switch])] for switch in SWITCHES])


if __name__ == "__main__":
    main()
