"""The answers in a state file: those that a command has left for the monitor, and those that it has taken.

An answer is `asked` by a command. The monitor has then `refused` it or `taken` it, in which case `fields` also hold its
point in the stream. It is `saved` by the next checkpoint. So after a crash, the taken ones are just those that the
checkpoint lacks. An answer is `unshared` until it has been seen where the other replicas look.
"""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from streamdrift.core.answers import Answer
from streamdrift.core.results import Event, Snapshot
from streamdrift.service.store.database import ANSWERS_TABLE, TABLES, Archive, add_events

STANDING, _TOLD = "answers", "told"

# Older answers keep only their ids, by which a shared log is never followed twice.
_KEPT_WHOLE = 100


class Entry(NamedTuple):
    """`events` are what the answer gave, or for an asked one what it is expected to give. `refusal` says why not."""

    id: str
    stage: str
    fields: dict[str, Any]
    events: tuple[Event, ...]
    refusal: str | None


class Told(NamedTuple):
    """How many `rows` the monitor had when it last told of a break, an incident or an answer, and what was open."""

    rows: int = 0
    breaks: Sequence[str] = ()
    incidents: Sequence[str] = ()


def standing_blob(answers: Iterable[Answer]) -> bytes:
    return json.dumps([each.to_dict() for each in answers]).encode()


class Journal(Archive):
    """Any process may use one while the monitor runs. Each change is on the disk when its method returns."""

    def entry(self, key: str) -> Entry | None:
        return next(iter(self._entries("id = ?", key)), None)

    def at(self, stage: str) -> list[Entry]:
        """Oldest first."""
        return self._entries("stage = ?", stage)

    def unshared(self) -> list[Entry]:
        return self._entries("unshared")

    def standing(self) -> list[Answer]:
        """Those that can be undone, as the monitor last saw them."""
        return list(map(Answer.from_dict, json.loads(self.blob(STANDING) or "[]")))

    def told(self) -> Told:
        """After a crash, it can be ahead of the checkpoint."""
        saved = json.loads(self.blob(_TOLD) or "{}")
        return Told(saved["rows"], saved["breaks"], saved["incidents"]) if saved else Told()

    def tell(self, snapshot: Snapshot) -> None:
        with self._database() as database, database:
            _put_told(database, snapshot)

    def ask(self, fields: Mapping[str, Any], expected: Sequence[Event] = ()) -> None:
        with self._database() as database, database:
            database.execute(ANSWERS_TABLE)
            _put(database, fields["id"], "asked", fields, expected)

    def expect(self, key: str, expected: Sequence[Event]) -> bool:
        """Add the events to be expected of an answer. Returns whether it is still only asked."""
        with self._database() as database, database:
            change = "UPDATE answers SET events = ? WHERE id = ? AND stage = 'asked'"
            return bool(database.execute(change, (_json([each.to_dict() for each in expected]), key)).rowcount)

    def withdraw(self, key: str) -> None:
        """Forget an answer, unless the monitor has taken it."""
        with self._database() as database, database:
            database.execute("DELETE FROM answers WHERE id = ? AND stage IN ('asked', 'refused')", (key,))

    def refuse(self, key: str, reason: str) -> None:
        with self._database() as database, database:
            database.execute(ANSWERS_TABLE)
            database.execute("REPLACE INTO answers (id, stage, refusal) VALUES (?, 'refused', ?)", (key, _json(reason)))

    def take(
        self,
        fields: Mapping[str, Any],
        events: Sequence[Event],
        snapshot: Snapshot,
        *,
        earlier: Sequence[Event],
        unshared: bool,
    ) -> None:
        """Also stores the `events`, after any `earlier` ones that wait for a checkpoint, so `explain` has them now."""
        with self._database() as database, database:
            database.execute(ANSWERS_TABLE)
            _put(database, fields["id"], "taken", fields, events, unshared)
            add_events(database, [*earlier, *events])
            database.execute("REPLACE INTO blobs VALUES (?, ?)", (STANDING, standing_blob(snapshot.answers)))
            _put_told(database, snapshot)
            database.execute(
                "UPDATE answers SET fields = NULL, events = NULL WHERE stage = 'saved' AND NOT unshared "
                "AND fields IS NOT NULL AND place <= (SELECT max(place) FROM answers) - ?",
                (_KEPT_WHOLE,),
            )

    def shared(self, key: str) -> None:
        with self._database() as database, database:
            database.execute("UPDATE answers SET unshared = 0 WHERE id = ? AND unshared", (key,))

    def _entries(self, condition: str, *values: str) -> list[Entry]:
        with self._database() as database:
            # The file of an earlier release has no such table until its next checkpoint.
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'answers'").fetchall():
                return []
            query = f"SELECT id, stage, fields, events, refusal FROM answers WHERE {condition} ORDER BY place"
            rows = database.execute(query, values).fetchall()
        try:
            return [_entry(*row) for row in rows]
        except (ValueError, KeyError, TypeError) as error:
            raise self.damaged("an answer in it is damaged") from error


class PassingJournal(Journal):
    """That of a monitor with no state folder."""

    def __init__(self) -> None:
        super().__init__("", "")

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(":memory:", check_same_thread=False)
        database.executescript(TABLES)
        return database


def _put(
    database: sqlite3.Connection,
    key: str,
    stage: str,
    fields: Mapping[str, Any],
    events: Sequence[Event],
    unshared: bool = False,
) -> None:
    database.execute(
        "REPLACE INTO answers (id, stage, fields, events, unshared) VALUES (?, ?, ?, ?, ?)",
        (key, stage, _json(fields), _json([each.to_dict() for each in events]), unshared),
    )


def _put_told(database: sqlite3.Connection, snapshot: Snapshot) -> None:
    """Records that are read again do not turn it back."""
    before = database.execute("SELECT content FROM blobs WHERE name = ?", (_TOLD,)).fetchall()
    if all(json.loads(content)["rows"] <= snapshot.rows for (content,) in before):
        breaks, incidents = [each.id for each in snapshot.breaks], [snapshot.incident.id] if snapshot.incident else []
        told = {"rows": snapshot.rows, "breaks": breaks, "incidents": incidents}
        database.execute("REPLACE INTO blobs VALUES (?, ?)", (_TOLD, _json(told).encode()))


def _json(value: object) -> str:
    """ASCII, since SQLite takes no lone surrogates and a command line can hold them."""
    return json.dumps(value)


def _entry(key: str, stage: str, fields: str | None, events: str | None, refusal: str | None) -> Entry:
    given = tuple(map(Event.from_dict, json.loads(events or "[]")))
    return Entry(key, stage, json.loads(fields or "{}"), given, refusal and json.loads(refusal))
