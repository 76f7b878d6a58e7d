"""Which values of a column are judged on their own. Each has a seat: its row in every array."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.detection.breaks.segments.totals import seated
from streamdrift.panes.segments import POOL

# Arrays grow by so many seats at the least, and by half.
_FEWEST_ADDED = 4
# A value takes another's seat when it brings this many times the records, so that two rare ones do not take turns.
_OUSTING = 2
# So many values without a seat are counted, for each seat.
_WAITING = 4


class Roster:
    """The pool has the first seat, and `most` values have the others. `traffic` counts their records as they fade."""

    def __init__(self, most: int) -> None:
        self._most, self._seats = most, {POOL: 0}
        self.keys, self.values = [POOL], list[str | None]([None])
        self.traffic = np.zeros(1)
        self._waiting: dict[int, float] = {}

    @property
    def room(self) -> int:
        return len(self.traffic)

    def seats(self, keys: list[int]) -> NDArray[np.intp]:
        return np.array([self._seats.get(key, 0) for key in keys], np.intp)

    def admit(
        self, keys: list[int], rows: NDArray[np.int64], value_of: Callable[[int], str], kept: Collection[int]
    ) -> list[int]:
        """Seat the values of one tick, by their place in it, and give the seats that have changed hands.

        When all seats are taken, the rarest value that is not `kept` makes way for a commoner one, as in the
        Space-Saving algorithm (Metwally, Agrawal and El Abbadi 2005).
        """
        taken: list[int] = []
        if not (unseated := [place for place, key in enumerate(keys) if key not in self._seats]):
            return taken
        for place in sorted(unseated, key=lambda place: -rows[place]):
            key, seat = keys[place], len(self.keys)
            if seat <= self._most:
                self.keys.append(key)
                self.values.append(value_of(place))
                if seat == self.room:
                    self.traffic = seated(self.traffic, min(max(seat + _FEWEST_ADDED, seat * 3 // 2), self._most + 1))
                self._seats[key] = seat
            else:
                self._waiting[key] = self._waiting.get(key, 0) + int(rows[place])
        if self._waiting:
            rarest = (seat for seat in np.argsort(self.traffic, kind="stable").tolist() if seat and seat not in kept)
            hopeful = [place for place in unseated if keys[place] in self._waiting]
            for place, seat in zip(sorted(hopeful, key=lambda at: -self._waiting[keys[at]]), rarest, strict=False):
                if self._waiting[keys[place]] <= _OUSTING * (self.traffic[seat] + 1):
                    break
                del self._seats[self.keys[seat]]
                self.keys[seat], self.values[seat], self._seats[keys[place]] = keys[place], value_of(place), seat
                self.traffic[seat] = self._waiting.pop(keys[place]) - rows[place]
                taken.append(seat)
        return taken

    def fade(self, kept: float) -> None:
        self.traffic *= kept
        commonest = sorted(self._waiting.items(), key=lambda each: -each[1])[: _WAITING * self._most]
        self._waiting = {key: count * kept for key, count in commonest}

    def state(self) -> State:
        waiting = [np.array([*self._waiting], np.int64), np.array([*self._waiting.values()], np.float64)]
        return {"keys": self.keys[:], "values": self.values[:], "traffic": self.traffic.copy(), "waiting": waiting}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.keys, self.values, self.traffic = list(state["keys"]), list(state["values"]), state["traffic"].copy()
        self._seats = {key: seat for seat, key in enumerate(self.keys)}
        self._waiting = dict(zip(*(each.tolist() for each in state["waiting"]), strict=True))
