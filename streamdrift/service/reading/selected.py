"""--since, --until and --where."""

import dataclasses
import time
from collections import deque
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.ports import Batch, Notice, Position, Source
from streamdrift.schema import names
from streamdrift.schema.categories import by_value, distinct
from streamdrift.schema.dates import NO_TIME
from streamdrift.schema.spelling import canonical
from streamdrift.schema.times import Clock, ClockSurvey, parse_instant
from streamdrift.service.reading.wrapper import Wrapper, keep_rows
from streamdrift.settings.values import MEBIBYTE, ReadSettings
from streamdrift.tables.arrays import flags

_HELD_BYTES = 64 * MEBIBYTE
_ROWS_TO_MISS_A_COLUMN = 1000


class EventTimes:
    """Reads times where there is no schema yet. How they are written is settled by the first batches that show it."""

    def __init__(self, time_column: str, time_format: str | None = None, timezone: str = "UTC") -> None:
        self._wanted = time_column
        self._clock = Clock((), time_format, timezone)
        self._survey: ClockSurvey | None = None
        self.settled = False

    def settle(self, batch: Batch) -> None:
        """Learn from a batch. Raises InputError while the times are unreadable or ambiguous."""
        if self.settled or not len(batch):
            return
        present = batch.table.column_names
        if self._survey is None:
            columns = tuple(names.one(name, present, "--time") for name in names.time_columns(self._wanted, present))
            self._clock = dataclasses.replace(self._clock, columns=columns)
            self._survey = ClockSurvey(self._clock)
        self._survey.add(time_arrays(self._clock, batch))
        self._clock, self.settled = self._survey.clock(), True

    def __call__(self, batch: Batch) -> NDArray[np.int64]:
        """Microseconds since the epoch for each record, or NO_TIME."""
        self.settle(batch)
        return self._clock.read(time_arrays(self._clock, batch)) if len(batch) else np.zeros(0, np.int64)


def time_arrays(clock: Clock, batch: Batch) -> list[pa.Array]:
    found = names.Columns(batch.table, clock.columns)
    return [found.get(name, len(batch)) for name in clock.columns]


class Selected(Wrapper):
    """The records that the user asked for. The others are neither accepted nor rejected.

    Conditions on one column are alternatives, and those on different columns must all hold. A record without a
    readable time is kept, so that the schema rejects and counts it.
    """

    def __init__(
        self,
        source: Source,
        read: ReadSettings,
        time_column: str | None = None,
        time_format: str | None = None,
        timezone: str = "UTC",
    ) -> None:
        super().__init__(source)
        now = time.time_ns() // 1000
        self._since, self._until = (
            None if text is None else parse_instant(text, timezone, time_format, option=option, now=now)
            for text, option in ((read.since, "--since"), (read.until, "--until"))
        )
        if self._since is not None and self._until is not None and self._since >= self._until:
            raise SettingsError(f"--since {read.since} is not before --until {read.until}. Swap or change them.")
        self._times: EventTimes | None = None
        if self._since is not None or self._until is not None:
            if time_column is None:
                raise SettingsError("--since and --until need the time of each record. Name its column with --time.")
            self._times = EventTimes(time_column, time_format, timezone)
        self._wanted: dict[str, list[str]] = {}
        for column, _, value in (condition.partition("=") for condition in read.where):
            self._wanted.setdefault(column.strip(), []).append(value)
        self._unseen, self._others, self._rows = set(self._wanted), dict[str, None](), 0
        self._held: deque[tuple[Position, Batch]] = deque()

    def open(self, position: Position | None) -> None:
        self._held.clear()
        self._source.open(position)

    def read(self, timeout_seconds: float) -> Batch | None:
        if self._times is not None and not self._times.settled:
            self._settle(self._times, timeout_seconds)
        batch = self._held.popleft()[1] if self._held else self._source.read(timeout_seconds)
        if batch is None and self._unseen and self._rows:
            raise names.no_such_column(min(self._unseen), self._others, "--where")
        if batch is None or not len(batch):
            return batch
        batch = self._matching(batch) if self._wanted else batch
        if self._times is None:
            return batch
        times = self._times(batch)
        inside = times >= (NO_TIME if self._since is None else self._since)
        inside &= True if self._until is None else times < self._until
        return keep_rows(batch, inside | (times == NO_TIME))

    def position(self) -> Position:
        return self._held[0][0] if self._held else self._source.position()

    def preview(self, wanted: Callable[[str], bool]) -> Source | None:
        """See `InOrder`. With a selection, the whole log would say nothing about the part that is read."""
        preview = getattr(self._source, "preview", None)
        return preview(wanted) if preview and self._times is None and not self._wanted else None

    def _settle(self, times: EventTimes, timeout_seconds: float) -> None:
        """Hold batches back until one shows whether the day or the month comes first."""
        doubt: InputError | None = None
        while sum(batch.table.nbytes for _, batch in self._held) < _HELD_BYTES:
            before = self._source.position()
            if (batch := self._source.read(timeout_seconds)) is None:
                break
            self._held.append((before, batch))
            if not len(batch):
                break
            try:
                return times.settle(batch)
            except InputError as error:
                doubt = error
        if doubt is not None:
            raise doubt

    def _matching(self, batch: Batch) -> Batch:
        found, keep = names.Columns(batch.table, self._wanted), np.ones(len(batch), bool)
        for column, wanted in self._wanted.items():
            values, places = distinct(found.get(column, len(batch)))
            text, choices = canonical(values).fill_null(""), canonical(pa.array(wanted))
            same = flags(pc.is_in(text, choices))
            if not pa.types.is_string(values.type):
                same |= flags(pc.is_in(by_value(text), by_value(choices), skip_nulls=True))
            keep &= same[places]
        batch, self._rows = keep_rows(batch, keep), self._rows + len(batch)
        self._unseen = {column for column in self._unseen if column not in found}
        if not self._unseen:
            return batch
        self._others = dict.fromkeys(batch.table.column_names)
        if self._rows < _ROWS_TO_MISS_A_COLUMN:
            return batch
        notice = Notice("missing_column", str(names.no_such_column(min(self._unseen), self._others, "--where")))
        return dataclasses.replace(batch, notices=[*batch.notices, notice])
