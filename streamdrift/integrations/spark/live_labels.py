"""Labels for a running query. The driver reads them as `streamdrift watch` does, and saves its place with the state."""

import logging
from collections.abc import Sequence

from streamdrift.core.ports import Position, Source
from streamdrift.core.results import Event
from streamdrift.diagnosis.quality.join import CAPACITY, LabelJoin
from streamdrift.service.live.engine import Engine
from streamdrift.service.live.labeller import Labeller

logger = logging.getLogger(__name__)

# The join keeps all of the newest CAPACITY labels that wait, and the last read may go beyond this.
_LEAD = CAPACITY // 2
_READ_SECONDS = 0.1
# A source that has a backlog and gives nothing for so many reads holds the records up no longer.
_IDLE_READS = 50


class LiveLabels:
    """`name` says which source a position belongs to."""

    def __init__(self, name: str, source: Source, engine: Engine, join: LabelJoin) -> None:
        self._name, self._source, self._join = name, source, join
        self._monitor, self._labeller = engine.name, Labeller(engine)

    def open(self, saved: Sequence[object] | None) -> None:
        """`saved` is what `position` once had under `labels`."""
        name, position = saved or ("", None)
        # A topic is also given the position of one that it replaces, and says so itself.
        known = str(name).partition('"')[0] == self._name.partition('"')[0]
        if saved and not known:
            logger.warning(f"{self._monitor}: The state has no position in {self._name}, so reading starts afresh.")
        self._source.open(position if known and isinstance(position, dict) else None)

    def take(self, *, paced: bool = True) -> list[Event]:
        """Those that have come, but if `paced` only up to a lead over the records, and never more than that at once."""
        events, lead, left, idle = [], _LEAD if paced else self._join.lead + _LEAD, 2 * _LEAD, 0
        while self._join.lead < lead and left > 0 and idle < _IDLE_READS:
            if (batch := self._source.read(_READ_SECONDS if idle else 0)) is None:
                break
            events += self._labeller.add(batch)
            read, health = len(batch) + len(batch.rejected), self._source.health()
            left, idle = left - read, 0 if read else idle + 1
            if not health.up or not (read or any(health.lag.values())):
                break
        return events

    @property
    def up(self) -> bool:
        return self._source.health().up

    def position(self) -> Position:
        return {"labels": [self._name, self._source.position()]}

    def commit(self, position: Position) -> None:
        """The driver belongs to no consumer group."""
