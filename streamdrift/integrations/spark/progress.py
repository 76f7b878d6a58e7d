"""How far a query has come, as its checkpoint keeps it."""

from collections.abc import Mapping

from streamdrift.core.errors import InputError
from streamdrift.core.ports import Notice, Position, State
from streamdrift.integrations.spark.topics import replaced
from streamdrift.integrations.spark.waiting import Waiting
from streamdrift.service.live.checkpoints import Checkpoints


class Progress:
    """The query's id, the number of its last micro-batch, the ids of the topics that it read, and what still waits.

    `restarts` counts the times that the topics were replaced, each of which needs a new query.
    """

    def __init__(self, saved: State, response_seconds: float | None) -> None:
        self.query_id, self.number = saved.get("spark", (None, -1))
        self.topics: dict[str, str] = dict(saved.get("topics", ()))
        self.restarts: int = saved.get("restarts", 0)
        self.waiting = Waiting(saved.get("envelope"), response_seconds)

    def begin(self, now: Mapping[str, str]) -> Notice | None:
        """Take the ids that the topics have at a start, and say so if they are not those of the state."""
        notice = None
        if gone := replaced(self.topics, now):
            if len(gone) == len(self.topics):
                self.query_id, self.number, self.restarts, self.waiting.numbers = None, -1, self.restarts + 1, {}
                outcome = "A new query reads from the start."
            else:
                outcome = "Spark goes on from its saved offsets, and skips what a new topic holds before them."
            change = ", ".join(f'"{name}" (id {self.topics[name]})' for name in gone)
            notice = Notice("gap", f"The topic {change} was made anew or is no longer read. {outcome}")
            self.waiting.forget(gone)
        # Their order numbers the partitions of those that a pattern has found.
        self.topics = {name: now[name] for name in (*self.topics, *now) if name in now} or self.topics
        return notice

    def is_new(self, query_id: str, batch: int) -> bool:
        """Raises InputError if the micro-batch neither follows the state nor is in it."""
        if self.query_id not in (None, query_id) or batch > self.number + 1:
            raise InputError(
                "Spark's checkpoint and the monitor's state are not from the same run, so records would be lost "
                "or counted twice. Restore both, or remove both."
            )
        return bool(batch > self.number)

    def check(self, now: Mapping[str, str]) -> None:
        """Raises InputError if a micro-batch may be of another topic than the last one."""
        if remade := [name for name in replaced(self.topics, now) if name in now]:
            raise InputError(
                f'Topic "{remade[0]}" was made anew, and Spark would go on at the offsets of the earlier one. '
                "Start the query again, with the same state."
            )

    def position(self) -> Position:
        topics, waiting = [list(each) for each in self.topics.items()], self.waiting.state()
        position = {"spark": [self.query_id, self.number], "topics": topics, "restarts": self.restarts}
        return position | ({"envelope": waiting} if waiting else {})

    def commit(self, position: Position) -> None:
        """Spark commits a micro-batch itself, once its function has returned."""


class SparkCheckpoints(Checkpoints):
    """Spark's format of a checkpoint."""

    def _read_engine(self) -> State | None:
        if self._store and self.saved and "spark" not in self.saved:
            folder = self._store.path.parent
            raise InputError(f"The state in {folder} belongs to streamdrift watch. Give Spark a folder of its own.")
        return {part: self.saved.pop(part) for part in ("monitor", "history") if part in self.saved}

    def _state(self, engine: State, reference: str | None, positions: Mapping[str, Position]) -> State:
        own = {"gaps": self.gaps, "reference": reference, "monitor": engine["monitor"], "history": engine["history"]}
        return positions["spark"] | positions.get("labels", {}) | own
