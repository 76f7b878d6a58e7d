"""Which events a state file keeps, so that it stops growing.

The `incident` column of the events table names what an event is about: an incident's id, or a break's id behind a
prefix. Incidents and breaks are counted apart, so that many of one never push out the other.
"""

import sqlite3

from streamdrift.core.results import Event

_BREAK = "break:"
_INCIDENTS_KEPT = _BREAKS_KEPT = 100
# Of explanations and verdicts, an older incident keeps the last. A recent one keeps a few, because records that were
# exported from one may come back with labels after the next.
_REPEATS_KEPT, _RECENT = 5, 3
# A rerun needs every answer of its period. So many are a few years of ten deploys a day, and about 3 MB.
_ANSWERS_KEPT = 10_000

_INCIDENTS = (
    f"SELECT incident FROM events WHERE incident NOT LIKE '{_BREAK}%' GROUP BY incident ORDER BY max(place) DESC"
)
# A break can stay open while many others come and go, so the open ones come first.
_BREAKS = f"""
SELECT incident FROM events WHERE incident LIKE '{_BREAK}%'
GROUP BY incident ORDER BY max(kind = 'break_closed'), max(place) DESC"""
# A break's last update lists all of its signals, so the earlier ones are repeats too.
_DROP_REPEATS = f"""
DELETE FROM events WHERE place IN (
    SELECT place FROM (
        SELECT place, incident, row_number() OVER (PARTITION BY incident, kind ORDER BY place DESC) AS age
        FROM events WHERE kind NOT LIKE 'incident%' AND kind != 'answer'
    ) WHERE age > {_REPEATS_KEPT} OR (
        age > 1 AND (
            incident IN ({_INCIDENTS} LIMIT -1 OFFSET {_RECENT})
            OR incident IN ({_BREAKS} LIMIT -1 OFFSET {_RECENT})
        )
    )
)"""
_DROP_ANSWERS = f"""
DELETE FROM events WHERE place IN (
    SELECT place FROM events WHERE kind = 'answer' ORDER BY place DESC LIMIT -1 OFFSET {_ANSWERS_KEPT}
)"""


def subject(event: Event) -> str | None:
    """What goes in the `incident` column. An answer outlives what it is about."""
    if event.event == "answer":
        return None
    return _BREAK + event.details["break"] if event.details.get("break") else event.incident


def kind(event: Event) -> str:
    """What goes in the `kind` column. Harmful verdicts are counted apart, so that milder ones never push them out."""
    return "harm:harmful" if event.event == "harm" and event.details.get("verdict") == "harmful" else event.event


def prune(database: sqlite3.Connection) -> None:
    database.execute(_DROP_REPEATS)
    database.execute(_DROP_ANSWERS)
    for ranked, kept in ((_INCIDENTS, _INCIDENTS_KEPT), (_BREAKS, _BREAKS_KEPT)):
        database.execute(f"DELETE FROM events WHERE incident IN ({ranked} LIMIT -1 OFFSET {kept})")
