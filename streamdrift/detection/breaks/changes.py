"""What a detector tells of its faults."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from streamdrift.detection.breaks.faults import Fault
from streamdrift.detection.breaks.gathering import Evidence

if TYPE_CHECKING:
    from streamdrift.detection.breaks.segments.stage import SegmentStage


class Change(NamedTuple):
    """At the end of `tick`, a fault has gained the signals of `joined`, or has ended for a `reason`.

    With neither, it has lasted long enough for another look at where it lies, or is watched and still `showing`.

    With segments, several faults can be one break, which has its own `number` and may lie in a `segment`. Evidence
    that is not of the whole stream was found `within` one. A break is `unplaced` if no segment has shown it.
    """

    tick: int
    fault: Fault
    joined: list[Evidence]
    reason: str | None = None
    number: int | None = None
    segment: Mapping[str, str] | None = None
    within: "SegmentStage | None" = None
    unplaced: bool = False
    showing: bool = False

    @property
    def key(self) -> int:
        """Of its break."""
        return self.fault.era if self.number is None else self.number
