"""Verdicts on breaks beside the true loss of real models. docs/benchmarks/harm.md has the method and the results.

python -m benchmarks.verdicts --data DIR [TASK ...] [--labels now late never] [--seeds 0] [--dump hours.csv]
"""

import argparse

import numpy as np
import pandas as pd
import pyarrow as pa

import streamdrift
from benchmarks.false_alarms import table
from benchmarks.models import gathered, parse, percent
from benchmarks.trials import DAY, HOUR
from benchmarks.upstream import untouched, with_faults

DELAYS = {"now": 0 * DAY, "late": DAY, "never": None}
VERDICTS = ("harmful", "unknown", "likely_benign", "none")
FAULT = ["task", "seed", "fault"]


def replay(deployment, log, ends, delay):
    """Feed the records before each of `ends`, then the labels that are due. Yields the monitor and the new events."""
    monitor, known = streamdrift.Monitor(deployment.reference), log.drop_duplicates("id")
    records, labels = (pa.Table.from_pandas(part, preserve_index=False) for part in (log, known[["id", "y"]]))
    records, read, told = records.drop_columns("y"), 0, 0
    due = np.zeros(len(ends), int) if delay is None else known.ts.searchsorted(ends - delay)
    for end, rows, labelled in zip(ends, log.ts.searchsorted(ends), due, strict=True):
        events = monitor.update(records[read:rows]) if rows > read else []
        events += monitor.add_labels(labels[told:labelled]) if labelled > told else []
        read, told = rows, labelled
        yield end, monitor, events


def _loss(deployment, log, start, ends):
    rows = log[log.ts.between(start, ends[-1], "left")]
    return np.r_[np.nan, deployment.losses(rows)][rows.ts.searchsorted(ends)]


def trial(deployment, days, rng, labels):
    """A row for each hour of each fault, with what the monitor said at the end of that hour."""
    log, faults = with_faults(deployment, days, rng)
    clean, hours = untouched(deployment, days), {}
    for number, fault in enumerate(faults):
        ends = pd.date_range(fault.start + HOUR, fault.end, freq=HOUR)
        losses = (_loss(deployment, each, fault.start, ends) for each in (log, clean))
        for end, loss, without in zip(ends, *losses, strict=True):
            hours[end] = {"fault": number, **vars(fault), "hour": end, "loss": loss, "loss_untouched": without}
    ends = pd.date_range(deployment.start + HOUR, faults[-1].end, freq=HOUR)
    if DELAYS[labels] is None:
        # Events do not depend on batches, so without labels the time between faults can go in one.
        ends = ends[ends.isin([*hours, *(fault.start for fault in faults)])]
    own, reasons = set(), {}
    for end, monitor, events in replay(deployment, log, ends, DELAYS[labels]):
        reasons |= {e.details.get("break") or e.incident: e.details["reason"] for e in events if e.event == "harm"}
        if (hour := hours.get(end)) is None:
            own.clear()
            continue
        subjects = {hour["subject"], *([] if hour["target"] == "records" else [*deployment.outputs, "model"])}
        for event in events:
            named = subjects & {signal.column or signal.kind for signal in event.signals}
            if event.event in ("break_opened", "break_updated") and named and event.time > hour["start"]:
                own.add(event.details["break"])
        now = monitor.snapshot()
        standing = next((each for each in now.breaks if each.id in own), None)
        speaker = standing or now.incident
        hour |= {"paged": bool(own), "open": standing is not None, "incident": now.verdict or "none"}
        hour |= {"verdict": standing.verdict if standing else hour["incident"]}
        hour |= {"reason": reasons.get(speaker.id) if speaker else None}
    return pd.DataFrame(hours.values()).assign(labels=labels)


def _counts(hours, column):
    return [
        str((side[column] == verdict).sum())
        for side in (hours[hours.harmed], hours[~hours.harmed])
        for verdict in VERDICTS
    ]


def _rates(hours, column):
    harmed, harmless = hours[column][hours.harmed], hours[column][~hours.harmed]
    return [percent(marks) for marks in (harmed == "likely_benign", harmed == "harmful", harmless == "likely_benign")]


def _verdicts(title, groups, column):
    print(f"{title}\n")
    counts = [f"{side}: {verdict}" for side in ("Harmed", "Harmless") for verdict in VERDICTS]
    rates = ["Harmed, called benign", "Harmed, called harmful", "Harmless, called benign"]
    rows = [[*names, *_counts(hours, column), *_rates(hours, column)] for *names, hours in groups]
    table(["Labels", "Hours", *counts, *rates], rows)


def _pages(name, hours):
    faults = hours.groupby(FAULT).agg(caught=("paged", "any"), harmed=("harmed", "last"))
    caught = hours.groupby(FAULT).paged.transform("any")
    parts = hours[hours.paged], hours[caught & ~hours.paged], hours[~caught]
    found = [f"{side.caught.sum()} of {len(side)}" for side in (faults[faults.harmed], faults[~faults.harmed])]
    split = [f"{part.harmed.sum()} + {(~part.harmed).sum()}" for part in parts]
    return [name, *found, *split, percent(hours.loss_untouched > 1)]


def report(hours):
    hours = hours.assign(harmed=hours.loss > 1)
    first = hours[hours.labels == hours.labels.iloc[0]]
    print("Faults, and their hours as harmed + harmless\n")
    header = ["Task", "Harmful faults paged", "Harmless faults paged", "From the page on", "Before the page", "Missed"]
    rows = [_pages(*each) for each in (*first.groupby("task", sort=False), ("**All**", first))]
    table([*header, "Harmed without the fault"], rows)
    by_task, apart = [], []
    for labels, every in hours.groupby("labels", sort=False):
        paged, caught = every[every.paged], every.groupby(FAULT).paged.transform("any")
        by_task += [[labels, *each] for each in (*paged.groupby("task", sort=False), ("**All**", paged))]
        apart += [
            [labels, "break open", paged[paged.open]],
            [labels, "break closed early", paged[~paged.open]],
            [labels, "before the page", every[caught & ~every.paged]],
            [labels, "missed breaks", every[~caught]],
        ]
    _verdicts("The break's verdict from its page on; once it has closed, the incident's", by_task, "verdict")
    _verdicts("The incident's verdict in the same hours", by_task, "incident")
    _verdicts("By the state of the break; where none is open, the incident's verdict", apart, "verdict")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--labels", nargs="+", choices=DELAYS, default=list(DELAYS))
    options = parse(parser, days=42)
    hours = pd.concat([gathered(options, "verdicts", trial, labels) for labels in options.labels], ignore_index=True)
    if options.dump:
        hours.to_csv(options.dump, index=False)
    report(hours)


if __name__ == "__main__":
    main()
