"""Faults of one to three days before a deployed model, which then scores the faulty records."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.trials import DAY, HOUR

NUMBERS = {
    "times 100": lambda v: v * 100,
    "divided by 60": lambda v: v / 60,
    "default of 0": lambda v: v * 0,
    "missing": lambda v: v * np.nan,
    "frozen": lambda v: v.dropna().iloc[0],
    "sign flipped": lambda v: -v,
}
WORDS = {
    "respelt": lambda v: v + "_",
    "missing": lambda v: v.mask(v.notna()),
    "frozen": lambda v: v.dropna().iloc[0],
}
RECORDS = {
    "80% lost": ("volume", lambda rows, rng: rows[rng.random(len(rows)) < 0.2]),
    "half sent twice": ("duplicates", lambda rows, rng: pd.concat([rows, rows[rng.random(len(rows)) < 0.5]])),
}
# What each fault strikes. A `partial` one strikes a major input in some records only, for harm near the limit.
TARGETS = ("major", "major", "minor", "minor", "minor", "partial", "partial", "records")


@dataclass(frozen=True)
class Fault:
    """`subject` is the column, or the kind of signal for a fault of whole records."""

    target: str
    kind: str
    subject: str
    start: pd.Timestamp
    end: pd.Timestamp


def _spoilt(deployment, rows, target, rng):
    if target == "records":
        kind = str(rng.choice(list(RECORDS)))
        return kind, RECORDS[kind][0], RECORDS[kind][1](rows, rng)
    columns = deployment.task.minor if target == "minor" else deployment.task.major
    column = str(rng.choice([name for name in columns if rows[name].nunique() > 1]))
    kinds = NUMBERS if pd.api.types.is_numeric_dtype(rows[column]) else WORDS
    kind, share = str(rng.choice(list(kinds))), rng.uniform(0.1, 0.5) if target == "partial" else 1
    values = rows[column].mask(rng.random(len(rows)) < share, kinds[kind](rows[column]))
    return f"{kind} in {share:.0%}", column, deployment.scored(rows.assign(**{column: values}))


def untouched(deployment, days):
    return deployment.future[deployment.future.ts < deployment.start + days * DAY]


def with_faults(deployment, days, rng):
    """The first days of the stream with faults, and the faults. Each begins on the hour, after 2 to 3 clean days."""
    log, faults, targets, end = untouched(deployment, days), [], [], deployment.start
    while True:
        targets = targets or rng.permutation(TARGETS).tolist()
        start = end + rng.integers(48, 73) * HOUR
        target, end = targets.pop(), start + rng.integers(24, 73) * HOUR
        if end > log.ts.iloc[-1]:
            return log, faults
        inside = log.ts.between(start, end, "left")
        kind, subject, rows = _spoilt(deployment, log[inside], target, rng)
        log = pd.concat([log[~inside], rows]).sort_values(["ts", "id"], ignore_index=True)
        faults.append(Fault(target, kind, subject, start, end))
