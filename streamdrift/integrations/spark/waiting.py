"""The halves of calls that wait from one micro-batch to the next, and the windows that wait with them.

The driver knows only where they lie in Kafka. Each micro-batch reads them from there again, so a restart is no special
case, and neither the driver nor its state holds a message.
"""

import math
import time
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.core.display import counted
from streamdrift.core.ports import Notice, State
from streamdrift.core.spans import SECOND
from streamdrift.integrations.spark.halves import WAITING, Overdue
from streamdrift.integrations.spark.reports import TAIL_ROWS, Account, Tail

# Of too many times that are held back, the oldest stay, since their turn comes first, and so many of the newest.
# Without the others, windows only close in larger steps.
_NEWEST = TAIL_ROWS // 16


class Waiting:
    """`numbers` has the offset of each partition's next record. `seconds` is how long a half waits, or None."""

    def __init__(self, saved: State | None, seconds: float | None) -> None:
        self.halves: pa.Table = saved["waiting"] if saved else WAITING.empty_table()
        self.numbers: dict[int, int] = dict(saved["numbers"]) if saved else {}
        self._seconds = math.inf if seconds is None else seconds
        self._tails: dict[int, Tail] = dict(saved["tails"]) if saved else {}
        # All that had come by then has been read.
        self._caught_up = -math.inf

    def state(self) -> State | None:
        if not self.numbers and not len(self.halves):
            return None
        return {"numbers": list(self.numbers.items()), "waiting": self.halves, "tails": list(self._tails.items())}

    def forget(self, topics: Collection[str]) -> None:
        """These were replaced."""
        self.halves = self.halves.filter(pc.invert(pc.is_in(self.halves["topic"], pa.array(topics, pa.string()))))

    def note(self, progress: Mapping[str, Any]) -> None:
        """Take Spark's `lastProgress`, whose time is from before it asked Kafka for the ends of the partitions."""
        if {(each["metrics"] or {}).get("maxOffsetsBehindLatest") for each in progress["sources"]} == {"0"}:
            self._caught_up = datetime.fromisoformat(progress["timestamp"]).timestamp()

    def overdue(self, account: Account) -> Overdue:
        """In a backlog, Kafka's times stand in for the clock. Spark reads some of every partition that has one."""
        reached = min(account.stamps.values(), default=-math.inf)
        return Overdue(self._caught_up - self._seconds, time.time() - self._seconds, reached - self._seconds * SECOND)

    def lost(self, account: Account) -> list[Notice]:
        if not (lacking := len(self.halves) - account.recalled):
            return []
        said = f"Left out of joining requests to responses: {counted(lacking, 'message')} that waited"
        return [Notice("gap", f"{said}, since the log no longer goes back so far.")]

    def take(self, account: Account, first_partition: Callable[[str], int]) -> dict[int, NDArray[np.int64]]:
        """Go on from a micro-batch. Returns the times that move each partition that it has heard of, or that waits.

        Those are of the records before its first waiting request, whose window has to stay open.
        """
        self.halves = pa.concat_tables([WAITING.empty_table(), *account.waiting]).combine_chunks()
        self.numbers |= account.numbers
        requests = self.halves.filter(pc.greater_equal(self.halves["number"], 0))
        firsts = requests.group_by(["topic", "partition"]).aggregate([("number", "min")]).to_pylist()
        held = {first_partition(row["topic"]) + row["partition"]: row["number_min"] for row in firsts}
        times, none = {}, np.zeros((2, 0), np.int64)
        for partition in {**account.tails, **self._tails, **held}:
            new = account.tails.get(partition, none)
            new = new[:, np.argsort(new[0], kind="stable")[-TAIL_ROWS:]]
            tail = np.hstack([self._tails.pop(partition, none), new])
            tail = tail[:, np.argsort(tail[0], kind="stable")]
            cut = int(np.searchsorted(tail[0], held[partition])) if partition in held else tail.shape[1]
            times[partition], rest = tail[1, :cut], tail[:, cut:]
            if rest.size:
                self._tails[partition] = np.delete(rest, slice(TAIL_ROWS - _NEWEST, -_NEWEST), axis=1)
        return times
