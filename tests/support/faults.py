"""Faults that suit any log with a time `ts`, one after another."""

import itertools

import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)
# Each takes a column's values and marks for three in ten of them.
OF_NUMBERS = [
    lambda values, some: values / 60,
    lambda values, some: values.mask(some),
    lambda values, some: values.mask(some, -1.0),
    lambda values, some: values * 0 + values.median(),
    lambda values, some: values + 2 * values.std(),
    lambda values, some: values.median() + 3 * (values - values.median()),
    lambda values, some: values.mask(some & np.roll(some, 1), values * 1000),
    lambda values, some: values.sample(frac=1, random_state=0).to_numpy(),
    lambda values, some: values.astype(object).mask(some, "oops"),
    lambda values, some: values.round(-1),
    lambda values, some: values * 100,
]
OF_LEVELS = [
    lambda values, some: values.replace(values.mode()[0], f"{values.mode()[0]}_new"),
    lambda values, some: values.replace(values.mode()[0], values.value_counts().index[-1]),
    lambda values, some: values.mask(some),
    lambda values, some: values.mask(values.notna(), values.mode()[0]),
]
OF_ROWS = [
    lambda rows, some, pair: pd.concat([rows, rows]),
    lambda rows, some, pair: rows[some & np.roll(some, 1)],
    lambda rows, some, pair: rows.assign(**{pair[0]: rows[pair[-1]], pair[-1]: rows[pair[0]]}),
]


def with_faults(log, every_days, days=1.0, seed=0):
    """Each lasts so many `days`, begins at no round time, and strikes a column drawn at random."""
    rng, parts, done = np.random.default_rng(seed), [], log.ts.iloc[0]
    numbers = [name for name in log.select_dtypes("number") if log[name].nunique() > 10]
    levels = [name for name in log.select_dtypes(exclude=["number", "datetimetz", "bool"]) if log[name].nunique() > 2]
    log, faults = log.astype(dict.fromkeys(numbers, float)), [*OF_NUMBERS, *OF_LEVELS, *OF_ROWS]
    starts = pd.date_range(done + DAY / 2, log.ts.iloc[-1] - days * DAY, freq=every_days * DAY)
    for start, fault in zip(starts, itertools.cycle(faults)):
        start = (start + rng.random() * DAY / 2).floor("s")
        rows = log[log.ts.between(start, start + days * DAY, "left")]
        some, names = rng.random(len(rows)) < 0.3, rng.permutation(levels if fault in OF_LEVELS else numbers).tolist()
        if fault in OF_ROWS:
            rows = fault(rows, some, names)
        elif rows[names[0]].notna().any():
            rows = rows.assign(**{names[0]: fault(rows[names[0]], some)})
        parts += [log[log.ts.between(done, start, "left")], rows]
        done = start + days * DAY
    faulty = pd.concat([*parts, log[log.ts >= done]]).sort_values("ts", kind="stable", ignore_index=True)
    return faulty.astype({name: "string" for name in numbers if faulty[name].dtype == object})
