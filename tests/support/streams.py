"""Small generated streams for the engine's tests, and monitors that skip the slow explanations."""

import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

import streamdrift
from streamdrift.core.spans import DAY, HOUR
from streamdrift.diagnosis.analyst import NoExplanations

MONDAY = 19_723 * DAY  # 2024-01-01


def monitor(reference, **options):
    return streamdrift.Monitor(reference, executor=NoExplanations(), **options)


def stream(seed, days, *, per_hour=40, start_day=0, rho=0.0, columns=3):
    """Columns by name: `ts`, normal numbers x0.. with lag-1 correlation `rho`, and a category."""
    rng = np.random.default_rng([seed, int(start_day)])
    rows = round(days * 24 * per_hour)
    values = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(columns, rows)))
    micros = MONDAY + round(start_day * DAY) + (np.arange(rows) * (HOUR / per_hour)).astype(np.int64)
    colour = rng.choice(np.array(["red", "green", "blue"], object), rows, p=[0.6, 0.3, 0.1])
    return {"ts": micros.astype("datetime64[us]"), **{f"x{i}": row for i, row in enumerate(values)}, "colour": colour}


def between(columns, first_day, last_day=np.inf):
    days = (columns["ts"].astype(np.int64) - MONDAY) / DAY
    return (days >= first_day) & (days < last_day)


def replayed(reference, log, **options):
    watcher = monitor(reference, **options)
    return watcher.update(log) + watcher.finish()


def run(reference, columns, **options):
    """The incident events of a whole stream."""
    return incident_events(replayed(reference, pa.table(columns), **options))


def incident_events(events):
    return [event for event in events if event.event.startswith("incident_")]


def day_of(event):
    return (event.time.timestamp() * 1e6 - MONDAY) / DAY


def decisions(events):
    return [
        (event.event, event.id, event.incident, event.row, event.time, {signal.name for signal in event.signals})
        for event in incident_events(events)
    ]
