"""The standing verdict on one incident or break, and the period that it speaks of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamdrift.core.ports import State
from streamdrift.diagnosis.harm.findings import HARMFUL, LIKELY_BENIGN, UNKNOWN, Finding
from streamdrift.incidents.ledger import Place, read_place, write_place

_SEVERITY = (LIKELY_BENIGN, UNKNOWN, HARMFUL)
# A milder verdict waits until the period has grown by this part, so that one near a limit does not flap.
_GROWTH = 0.25


@dataclass
class Trial:
    """Only evidence from `since` on counts. That was decided at the pane `begun`. The newest fault began at the
    pane `fault`, which is earlier if the period began at a recovery.

    `told` has the sources of evidence that have settled a harm event of this period, and is None before the first
    such event. `told_row` is the row of the last, and `events` counts those of all periods. `fell` says that a fall
    in performance came to light in this period, whenever it began.
    """

    since: Place
    begun: int
    fault: int
    verdict: str = UNKNOWN
    told: tuple[str, ...] | None = None
    told_row: int = 0
    events: int = 0
    fell: bool = False

    @classmethod
    def of(cls, since: Place, pane: int) -> "Trial":
        """Of a fault that was found at this pane."""
        return cls(since, pane, since.pane)

    def begin_again(self, since: Place, pane: int, *, recovery: bool = False) -> None:
        self.fault = self.fault if recovery else since.pane
        self.since, self.begun, self.told, self.fell = since, pane, None, False

    def has_doubled(self, row: int) -> bool:
        """Whether the last harm event spoke of half the period at most."""
        return row > self.told_row and row - self.since.row >= 2 * (self.told_row - self.since.row)

    def is_due(self, verdict: str, findings: Sequence[Finding], row: int, patience: float) -> bool:
        """Whether this verdict is to be told: at once if it is worse, is the first of its period or has a new kind of
        labels behind it, and otherwise after at most `patience` records.
        """
        if self.told is None:
            return verdict != UNKNOWN or self.verdict != UNKNOWN
        worse = _SEVERITY.index(verdict) > _SEVERITY.index(self.verdict)
        waited = row - self.told_row >= min(_GROWTH * (self.told_row - self.since.row), patience)
        return worse or not _sources(findings) <= {*self.told, "estimate"} or (waited and verdict != self.verdict)

    def tell(self, verdict: str, findings: Sequence[Finding], row: int) -> None:
        """This verdict now stands."""
        self.verdict, self.told = verdict, tuple(sorted(_sources(findings).union(self.told or ())))
        self.told_row, self.events = row, self.events + 1

    def rewind(self, start: Place) -> None:
        if self.since.pane > start.pane:
            self.since = start._replace(row=self.since.row)
        self.begun, self.fault = min(self.begun, start.pane), min(self.fault, start.pane)

    def state(self) -> State:
        told = {"verdict": self.verdict, "told": self.told, "told_row": self.told_row, "events": self.events}
        return told | {"since": write_place(self.since), "begun": self.begun, "fault": self.fault, "fell": self.fell}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Trial":
        since, told = read_place(state["since"]), None if state["told"] is None else tuple(state["told"])
        return cls(
            since,
            state["begun"],
            state["fault"],
            state["verdict"],
            told,
            state["told_row"],
            state["events"],
            state["fell"],
        )


def _sources(findings: Sequence[Finding]) -> set[str]:
    return {each.source for each in findings if each.verdict != UNKNOWN}
