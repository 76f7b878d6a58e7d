"""A monitor's checkpoint, its recent events and what it has collected for a reference, in one transaction."""

import contextlib
import fcntl
import json
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from streamdrift.core.errors import InputError, ServiceError, SettingsError, StreamdriftError
from streamdrift.core.migrations import DATABASE_VERSION, migrated_checkpoint
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import State
from streamdrift.core.results import Event
from streamdrift.service.store import retention
from streamdrift.settings.parsers import suggestion

SUFFIX = ".sqlite"

_APPLICATION_ID = int.from_bytes(b"sdft")
_BUSY_SECONDS = 30
# A command holds the lock for a moment, to see whether the monitor runs.
_LOCK_TRIES, _LOCK_PAUSE_SECONDS = 10, 0.02
# Where SQLite's header counts the transactions that changed the file: https://sqlite.org/fileformat.html, 1.3.6.
_CHANGE_COUNTER = slice(24, 28)

# See `journal`. Each writer adds it to the file of an earlier release.
ANSWERS_TABLE = """CREATE TABLE IF NOT EXISTS answers (
    place INTEGER PRIMARY KEY, id TEXT UNIQUE, stage TEXT, fields TEXT, events TEXT, refusal TEXT, unshared DEFAULT 0
)"""
TABLES = f"""
BEGIN;
CREATE TABLE blobs (name TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE chunks (place INTEGER PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE events (place INTEGER PRIMARY KEY, id TEXT UNIQUE, incident TEXT, kind TEXT, fields BLOB);
{ANSWERS_TABLE};
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {DATABASE_VERSION};
COMMIT;
"""


def _compressed(event: Event) -> bytes:
    return zlib.compress(json.dumps(event.to_dict()).encode())


def add_events(database: sqlite3.Connection, events: Sequence[Event]) -> None:
    rows = [(each.id, retention.subject(each), retention.kind(each), _compressed(each)) for each in events]
    database.executemany("INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?)", rows)
    if rows:
        retention.prune(database)


def monitors_in(folder: str) -> list[str]:
    if not Path(folder).is_dir():
        raise InputError(f"There is no state folder {folder}. Give the folder that watch was given with --state.")
    return sorted(path.name.removesuffix(SUFFIX) for path in Path(folder).glob(f"*{SUFFIX}"))


def chosen_monitors(folder: str, name: str | None) -> list[str]:
    """The named one, or all. There is at least one."""
    known = monitors_in(folder)
    if not known:
        raise InputError(f"{folder} holds no state. Give the folder that watch was given with --state.")
    if name is not None and name not in known:
        raise SettingsError(f'{folder} has no monitor "{name}"{suggestion(name, known)}. It has: {", ".join(known)}.')
    return [name] if name else known


class Archive:
    """Reads a monitor's file, also while a `Store` in another process writes it."""

    def __init__(self, folder: str, name: str) -> None:
        self.path = Path(folder) / f"{name}{SUFFIX}"
        self._connection: sqlite3.Connection | None = None

    def events(self, kind: str | None = None) -> list[Event]:
        """Oldest first."""
        with self._database() as database:
            query = "SELECT fields FROM events WHERE coalesce(kind = ?, 1) ORDER BY place"
            rows = database.execute(query, (kind,)).fetchall()
            return [Event.from_dict(json.loads(zlib.decompress(fields))) for (fields,) in rows]

    def blob(self, name: str) -> bytes | None:
        with self._database() as database:
            row = database.execute("SELECT content FROM blobs WHERE name = ?", (name,)).fetchone()
        return bytes(row[0]) if row else None

    def has(self, blob: str) -> bool:
        with self._database() as database:
            return bool(database.execute("SELECT 1 FROM blobs WHERE name = ?", (blob,)).fetchall())

    def checkpoint(self) -> State | None:
        if (content := self.blob("checkpoint")) is None:
            return None
        try:
            checkpoint = unpack(content)
        except InputError as error:
            raise self.damaged(error) from error
        try:
            return migrated_checkpoint(checkpoint)
        except (KeyError, TypeError) as error:
            raise self.damaged(f"its checkpoint is not as expected ({error!r})") from error

    def in_use(self) -> bool:
        """Whether a process is running the monitor."""
        try:
            with self.path.with_suffix(".lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def damaged(self, cause: object) -> InputError:
        return InputError(
            f"The state file {self.path} cannot be used: {cause}. It was left as it is. "
            "Restore it from a backup, or move it away to start afresh."
        )

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except sqlite3.Error as error:
            raise self._failure(error) from error
        except zlib.error as error:
            raise self.damaged("an event in it is damaged") from error

    def _connect(self) -> sqlite3.Connection:
        with contextlib.ExitStack() as undo:
            # Without the mode, SQLite would make an empty file where there is none.
            existing = f"{self.path.absolute().as_uri()}?mode=rw"
            database = sqlite3.connect(existing, timeout=_BUSY_SECONDS, check_same_thread=False, uri=True)
            undo.callback(database.close)
            kind, version, tables = database.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not (kind or version or tables):
                raise self.damaged("it has been emptied")
            if kind != _APPLICATION_ID:
                raise self.damaged("it belongs to another program")
            if version > DATABASE_VERSION:
                raise InputError(
                    f"The state file {self.path} has format {version}, from a newer streamdrift; this one reads format "
                    f"{DATABASE_VERSION}. It was left as it is. Upgrade streamdrift, or use another --state."
                )
            undo.pop_all()
        return database

    def _failure(self, error: sqlite3.Error) -> StreamdriftError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return ServiceError(
                f"Cannot use the state file {self.path}: {error}. The last checkpoint is intact. "
                "Free some space on that disk, or check it, and start again."
            )
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM, sqlite3.SQLITE_BUSY):
            return ServiceError(
                f"Cannot use the state file {self.path}: {error}. "
                "Check that this user may write to its folder, and that no other program holds it."
            )
        return self.damaged(error)


class Store(Archive):
    """Making one takes the monitor's lock, which the system gives up when the process ends, however it ends."""

    def __init__(self, folder: str, name: str) -> None:
        super().__init__(folder, name)
        try:
            # The state holds samples of users' records.
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = self.path.with_suffix(".lock").open("a")
        except OSError as error:
            raise ServiceError(
                f"Cannot use {folder} as the state folder: {error.strerror}. Give --state a folder that can be written."
            ) from error
        for _ in range(_LOCK_TRIES):
            with contextlib.suppress(OSError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(_LOCK_PAUSE_SECONDS)
        self._lock.close()
        raise ServiceError(
            f'Another process is running monitor "{name}" with the state in {folder}. '
            "Stop it first, or give each replica a --state folder of its own."
        )

    def load(self) -> State | None:
        """The last checkpoint, if there is one, in today's format."""
        self._check()
        if (checkpoint := self.checkpoint()) is None and self._transactions() > 1:
            raise self.damaged("its checkpoint is gone")
        return checkpoint

    def chunks(self) -> list[bytes]:
        with self._database() as database:
            return [content for (content,) in database.execute("SELECT content FROM chunks ORDER BY place")]

    def save(
        self,
        checkpoint: State,
        events: Sequence[Event] = (),
        *,
        blobs: Mapping[str, bytes] | None = None,
        chunks_kept: int = 0,
        chunks: Sequence[bytes] = (),
    ) -> int:
        """All of it or nothing, and on the disk when it returns. Gives the checkpoint's size in bytes.

        `chunks` replace those from place `chunks_kept` on. The checkpoint must hold every answer that was taken.
        """
        content = pack(checkpoint)
        with self._database() as database:
            with database:
                # Collected records are raw, private columns included, so their pages are wiped.
                database.execute("PRAGMA secure_delete = ON")
                dropped = database.execute("DELETE FROM chunks WHERE place >= ?", (chunks_kept,)).rowcount
                database.execute("PRAGMA secure_delete = OFF")
                database.executemany("INSERT INTO chunks VALUES (?, ?)", enumerate(chunks, chunks_kept))
                database.executemany(
                    "REPLACE INTO blobs VALUES (?, ?)", [("checkpoint", content), *(blobs or {}).items()]
                )
                add_events(database, events)
                database.execute(ANSWERS_TABLE)
                database.execute("UPDATE answers SET stage = 'saved' WHERE stage = 'taken'")
            if dropped and not chunks and not chunks_kept:
                # Giving the space back needs some spare room, and can wait where there is none.
                with contextlib.suppress(sqlite3.OperationalError):
                    database.execute("VACUUM")
        return len(content)

    def close(self) -> None:
        super().close()
        self._lock.close()

    def _check(self) -> None:
        with self._database() as database:
            (finding,) = database.execute("PRAGMA quick_check(1)").fetchone()
            (page_bytes,) = database.execute("PRAGMA page_size").fetchone()
            database.execute("SELECT 1 FROM blobs, chunks, events LIMIT 0")
        if finding != "ok":
            raise self.damaged("it is damaged")
        # SQLite misses a whole page, but reads zeros for the lost end of the last one.
        if self.path.stat().st_size % page_bytes:
            raise self.damaged("it is cut short")

    def _transactions(self) -> int:
        """Making the tables is the first, so a file with more has held a checkpoint."""
        with self.path.open("rb") as file:
            return int.from_bytes(file.read(_CHANGE_COUNTER.stop)[_CHANGE_COUNTER])

    def _connect(self) -> sqlite3.Connection:
        try:
            if not self.path.exists():
                self._create()
        except OSError as error:
            raise ServiceError(
                f"Cannot make the state file {self.path}: {error.strerror}. Give --state a folder that can be written."
            ) from error
        return super()._connect()

    def _create(self) -> None:
        """The file takes its name only once it has its tables, so no kill leaves one that looks emptied."""
        partial = Path(f"{self.path}.partial")
        # The journal of a file that was moved away would be played into the new one.
        for stale in (partial, f"{partial}-journal", f"{self.path}-journal", f"{self.path}-wal"):
            Path(stale).unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(partial)) as database:
            database.executescript(TABLES)
        partial.replace(self.path)
