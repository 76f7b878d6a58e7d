"""The engine: records go in, and events come out. It has no clock and does no I/O."""

from streamdrift.monitor.monitor import Monitor

__all__ = ["Monitor"]
