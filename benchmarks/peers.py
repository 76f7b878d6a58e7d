"""Delay at an equal measured false-alarm rate: streamdrift beside the paper's rule and river's detectors.

Each method gets the most sensitive of its settings that stays within the same count of false alarms on drift-free logs.
"""

from unittest import mock

import numpy as np
import pandas as pd
from river import drift
from scipy import stats

import streamdrift
from benchmarks.streams import MONDAY, arrivals, autoregression, named, stamped
from benchmarks.trials import DAY, HOUR, incidents, inject, share_inside, summarised

REFERENCE_DAYS, QUIET_DAYS, FAULT_DAYS = 56, 60, 3
QUIET_LOGS, FAULT_LOGS = 2, 7
MOST_ALARMS = QUIET_LOGS * QUIET_DAYS // 30
SHIFTS = (0.5, 1.5)
# river's detectors take one record at a time, which bounds how much can be run.
COLUMNS, PER_HOUR = 2, 25


def _draw(rho, season):
    def draw(rng, days):
        seconds = arrivals(rng, days, PER_HOUR)
        values = autoregression(rng, len(seconds), COLUMNS, rho)
        day = seconds / 86_400
        moods = 0.15 * autoregression(rng, int(days) + 1, COLUMNS, 0.5)[day.astype(int)]
        cycles = (np.sin(2 * np.pi * day) + 0.5 * (day % 7 >= 5))[:, None]
        return stamped(seconds, named(values + season * (cycles + moods)))

    return draw


STREAMS = {"independent": _draw(0, 0), "autocorrelated": _draw(0.8, 0), "seasonal": _draw(0, 1)}

# From the most sensitive setting to the least.
OURS = {
    "streamdrift": [{"false_alarm_every": f"{days}d"} for days in (1, 2, 4, 8, 15, 30, 60, 120, 500)],
    "paper's rule": [
        {"alpha": 10.0**-power} for power in (1, 1.5, 2, 2.5, 3, 4, 6, 9, 13, 18, 25, 35, 50, 80, 130, 200)
    ],
}
RIVER = {
    "ADWIN": (
        drift.ADWIN,
        [{"delta": 10.0**-p} for p in (0.3, 0.6, 1, 2, 3, 4, 6, 9, 13, 18, 25, 35, 50, 80, 130, 200)],
    ),
    "KSWIN": (drift.KSWIN, [{"alpha": 10.0**-power, "seed": 0} for power in (3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 17)]),
    "Page-Hinkley": (drift.PageHinkley, [{"delta": 0.25, "threshold": 10 * 1.4**step} for step in range(16)]),
}


_exact_ks, _known = stats.ks_2samp, {}


def _remembered_ks(first, second, **options):
    """KSWIN spends a millisecond a record in scipy's test, whose result depends only on the sizes and the distance."""
    first, second = np.sort(first), np.sort(second)
    pooled = np.concatenate([first, second])
    gaps = first.searchsorted(pooled, "right") * len(second) - second.searchsorted(pooled, "right") * len(first)
    if (key := (len(first), len(second), int(np.abs(gaps).max()))) not in _known:
        _known[key] = _exact_ks(first, second, **options)
    return _known[key]


def _river_alarms(detector, setting, log):
    """The times of alarms on any column. Those within half a day of the one before count with it."""
    detectors, last = [detector(**setting) for _ in range(COLUMNS)], None
    for time, *values in log.itertuples(index=False):
        for column, (each, value) in enumerate(zip(detectors, values, strict=True)):
            each.update(value)
            if each.drift_detected:
                yield time, column, last is None or time - last > 12 * HOUR
                last = time if last is None or time - last > 12 * HOUR else last


def _river_count(detector, setting, logs):
    count = 0
    for log in logs:
        for _, _, fresh in _river_alarms(detector, setting, log):
            if (count := count + fresh) > MOST_ALARMS:
                return None
    return count


def _our_count(setting, pairs):
    count = 0
    for reference, summary in pairs:
        events = incidents(reference, summary, **setting)
        count += sum(event.event == "incident_opened" for event in events)
        if count > MOST_ALARMS or share_inside(events, summary.panes.rows.sum()) > 0.1:
            return None
    return count


def _first_within(settings, count):
    return next(((setting, n) for setting in settings if (n := count(setting)) is not None), (None, None))


@mock.patch("scipy.stats.ks_2samp", _remembered_ks)
def compare(stream):
    """A row for each method: its setting, its false alarms, and its delays in hours for each shift."""
    rng, references, quiet = np.random.default_rng([7, list(STREAMS).index(stream)]), [], []
    for _ in range(QUIET_LOGS):
        whole = STREAMS[stream](rng, REFERENCE_DAYS + QUIET_DAYS)
        early = whole.ts < MONDAY + REFERENCE_DAYS * DAY
        references.append(streamdrift.fit(whole[early], time="ts"))
        quiet.append(whole[~early].reset_index(drop=True))
    faults = []
    for trial in range(FAULT_LOGS):
        log = quiet[trial % QUIET_LOGS]
        onset = log.ts.iloc[0] + rng.uniform(7, QUIET_DAYS - FAULT_DAYS) * DAY
        log = log[(log.ts >= onset - 2 * DAY) & (log.ts < onset + FAULT_DAYS * DAY)]
        for shift in SHIFTS:
            faulty = inject(log, "x0", lambda part, _, shift=shift: part.x0 + shift, onset, None, rng)
            faults.append((references[trial % QUIET_LOGS], shift, onset, faulty))
    rows, pairs = (
        [],
        [(reference, summarised(reference, log)) for reference, log in zip(references, quiet, strict=True)],
    )
    for method in (*OURS, *RIVER):
        if method in OURS:
            setting, count = _first_within(OURS[method], lambda setting: _our_count(setting, pairs))
        else:
            detector, settings = RIVER[method]
            setting, count = _first_within(settings, lambda setting, kind=detector: _river_count(kind, setting, quiet))
        delays = {str(shift): [] for shift in SHIFTS}
        for reference, shift, onset, log in faults if setting else ():
            if method in OURS:
                events = incidents(reference, summarised(reference, log), **setting)
                times = (pd.Timestamp(e.time) for e in events if any(signal.column == "x0" for signal in e.signals))
            else:
                times = (time for time, column, _ in _river_alarms(detector, setting, log) if column == 0)
            delays[str(shift)].append(next(((time - onset) / HOUR for time in times if time > onset), None))
        rows.append({"method": method, "setting": setting, "false_alarms": count, "delays": delays})
    return rows
