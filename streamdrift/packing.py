"""What `Monitor.state` gives, as bytes and back. This path is public, and `core.packing` does the work."""

from streamdrift.core.packing import pack, unpack

__all__ = ["pack", "unpack"]
