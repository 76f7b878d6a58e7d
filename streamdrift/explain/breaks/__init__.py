"""The sentence for each signal of a break, and the records that show it."""

from streamdrift.explain.breaks.examples import example_records
from streamdrift.explain.breaks.scene import Scene
from streamdrift.explain.breaks.sentences import describe_break

__all__ = ["Scene", "describe_break", "example_records"]
