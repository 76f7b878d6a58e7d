"""Running one log against a reference many times: it is summarised once, and only decided again."""

from dataclasses import replace

import pandas as pd

import streamdrift
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.panes.summariser import Summary
from streamdrift.tables import to_table

DAY, HOUR = pd.Timedelta(days=1), pd.Timedelta(hours=1)


def summarised(reference, log):
    summariser, hop = replace(streamdrift.Monitor(reference).summariser, per_pane=0), reference.hop.size
    whole, parts = reference.schema.apply(streamdrift.Batch.of(to_table(log))).frame, []
    for part in summariser.parts(whole, hop, timed=True):
        frame, encoded, _ = summariser.encode(part)
        parts.append(summariser.summarise(frame, encoded, frame.times // hop))
    return Summary.merge(parts, 0)


def decided(reference, summary, **decision):
    monitor = streamdrift.Monitor(reference, executor=NoExplanations(), **decision)
    return monitor.absorb(summary) + monitor.finish()


def incidents(reference, summary, **decision):
    events = decided(reference, replace(summary, ticks=None), **decision)
    return [event for event in events if event.event.startswith("incident_")]


def share_inside(events, rows):
    signs = {"incident_opened": -1, "incident_closed": 1}
    still_open = bool(events) and events[-1].event != "incident_closed"
    return float(sum(signs.get(event.event, 0) * event.row for event in events) + still_open * rows) / float(rows)


def inject(log, column, values, start, end, rng):
    """The log with new values in `column` from `start` to `end`, or to its own end."""
    faulty = (log.ts >= start) if end is None else (log.ts >= start) & (log.ts < end)
    changed = log[faulty].assign(**{column: values(log[faulty], rng)})
    return pd.concat([log[log.ts < start], changed, log[~faulty & (log.ts >= start)]])
