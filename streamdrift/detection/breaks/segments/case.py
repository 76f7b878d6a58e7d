"""One break of a monitor with segments, which may be made of several faults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamdrift.core.ports import State
from streamdrift.detection.breaks.faults import Fault, began_together
from streamdrift.detection.breaks.gathering import Evidence


@dataclass
class Case:
    """It has the number of its first fault, and is open while any of its `members` is.

    `onset` and `window` are in the ticks of segments. It lies in these `places`, each a column's place and a seat,
    unless it is `everywhere`. `told` has the seat and the probe of each signal that was told within a segment.
    `hidden` is the evidence of the whole stream, untold while a segment explains it by its `mark`: a probe and a move.
    `accepted` is as a fault's.
    """

    number: int
    onset: int
    window: int
    members: list[int] = field(default_factory=list)
    subjects: list[int] = field(default_factory=list)
    places: list[tuple[int, int]] = field(default_factory=list)
    told: list[tuple[int, int]] = field(default_factory=list)
    hidden: list[Evidence] = field(default_factory=list)
    mark: tuple[int, float] | None = None
    everywhere: bool = False
    settled: bool = False
    accepted: int | None = None

    @property
    def place(self) -> tuple[int, int] | None:
        """The only one."""
        return self.places[0] if len(self.places) == 1 and not self.everywhere else None

    def take(self, fault: Fault) -> None:
        self.members = list(dict.fromkeys([*self.members, fault.era]))
        self.subjects = list(dict.fromkeys([*self.subjects, *fault.subjects]))

    def shares_a_subject(self, fault: Fault) -> bool:
        return not set(self.subjects).isdisjoint(fault.subjects)

    def began_with(self, fault: Fault) -> bool:
        in_time = self.accepted is None or fault.onset < self.accepted
        return in_time and began_together((fault.onset, fault.window), (self.onset, self.window))

    def state(self) -> State:
        return {
            "found": [self.number, self.onset, self.window],
            "faults": [self.members[:], self.subjects[:]],
            "segments": [self.places[:], self.told[:]],
            "hidden": self.hidden[:],
            "mark": self.mark,
            "flags": [self.everywhere, self.settled],
            "accepted": self.accepted,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Case":
        (number, onset, window), (members, subjects) = state["found"], map(list, state["faults"])
        places, told = ([(one, other) for one, other in each] for each in state["segments"])
        hidden, mark = [Evidence(*each) for each in state["hidden"]], state["mark"] and tuple(state["mark"])
        everywhere, settled = state["flags"]
        return cls(
            number, onset, window, members, subjects, places, told, hidden, mark, everywhere, settled, state["accepted"]
        )
