"""Sources that wrap other sources: to select records, to put them in order, or to change them."""

from streamdrift.reading.in_order import InOrder
from streamdrift.reading.selected import EventTimes, Selected
from streamdrift.reading.wrapper import Transformed

__all__ = ["EventTimes", "InOrder", "Selected", "Transformed"]
