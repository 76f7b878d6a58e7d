"""A shop's orders with hours, weekends and growth, for tests of breaks."""

import numpy as np
import pandas as pd

from tests.support.streams import day_of

MONDAY = pd.Timestamp("2024-01-01", tz="UTC")
DAY, HOUR = pd.Timedelta(days=1), pd.Timedelta(hours=1)
REFERENCE_DAYS = 21


def shop(first_day, last_day, *, seed=0, per_hour=60):
    """Evenings are busy and dear, Saturdays are closed, and prices rise by 1% a day."""
    rng = np.random.default_rng([seed, int(first_day)])
    days = np.sort(rng.uniform(first_day, last_day, rng.poisson((last_day - first_day) * 48 * per_hour)))
    evening = np.sin(2 * np.pi * (days - 0.5))
    kept = (rng.random(len(days)) < 0.55 + 0.4 * evening) & (days % 7 // 1 != 5)
    days, evening, rows = days[kept], evening[kept], int(kept.sum())
    items = 1 + rng.poisson(6, rows)
    amount = items * np.exp(2 + 0.3 * evening + 0.01 * days + 0.15 * rng.normal(size=rows))
    return pd.DataFrame(
        {
            "ts": MONDAY + pd.to_timedelta((days * 86_400_000).astype(np.int64), "ms"),
            "amount": amount.round(2),
            "items": items.astype(float),
            "age": np.where(rng.random(rows) < 0.05, np.nan, rng.gamma(9, 4.5, rows).round()),
            "score": rng.normal(size=rows),
            "country": rng.choice(["DE", "FR", "ES", "IT"], rows, p=[0.5, 0.25, 0.15, 0.1]),
            "member": rng.random(rows) < 0.3,
        }
    )


def during(log, first_day, last_day=np.inf):
    days = (log.ts - MONDAY) / DAY
    return (days >= first_day) & (days < last_day)


def broken(log, first_day, last_day, change):
    """`change` takes the records of that time, and gives those that a broken pipeline would send."""
    faulty = during(log, first_day, last_day)
    return pd.concat([log[~faulty], change(log[faulty])]).sort_values("ts", kind="stable", ignore_index=True)


def hundredfold(rows):
    return rows.assign(amount=rows.amount * 100)


def of_kind(events, *kinds):
    return [event for event in events if event.event in kinds]


def lives(events):
    """For each break: what it names, the days on which it opened and closed, and why it closed."""
    ends = {event.details["break"]: event for event in of_kind(events, "break_closed")}
    return [
        (
            event.signals[0].column or event.signals[0].kind,
            day_of(event),
            *((day_of(end), end.details["reason"]) if (end := ends.get(event.details["break"])) else (None, None)),
        )
        for event in of_kind(events, "break_opened")
    ]


def notices(events):
    return [event.details["message"] for event in of_kind(events, "notice")]
