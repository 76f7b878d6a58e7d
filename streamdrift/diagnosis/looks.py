"""What a monitor shows its analyst and its history each time a pane closes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.results import Event, Incident, SignalName
from streamdrift.schema.frame import Frame


class Recent(Protocol):
    """The closed panes that a monitor still holds. Valid only during the call that hands it over."""

    def sample(self, since_pane: int, rows: int) -> Frame:
        """At most `rows` records, drawn evenly from `since_pane` on, in stream order, with private columns missing."""

    def tallies(self, since_pane: int) -> tuple[int, NDArray[np.float64]]:
        """The number of records from `since_pane` on, and the sums of the analyst's tallies over them."""

    def pane_for(self, rows: int) -> int:
        """The latest pane from which on there are at least `rows` records, or else the oldest one held."""


@dataclass(frozen=True)
class Look:
    """One closed pane that holds records, and the decision taken at its end.

    `row` and `time` are as in an event, and `rows` counts the pane's own records. `strength` has one entry for each of
    `names`: 0 for no evidence, 1 at the threshold that opens an incident, NaN if untested. `incident` is the one open
    after this look, and `events` are the incident events that the look caused.
    """

    pane: int
    row: int
    rows: int
    time: datetime | None
    names: tuple[SignalName, ...]
    strength: NDArray[np.floating]
    incident: Incident | None
    events: tuple[Event, ...]
    recent: Recent
