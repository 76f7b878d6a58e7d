"""The sentence for each signal of a break, and the records that show it."""

from streamdrift.diagnosis.breaks.examples import example_records
from streamdrift.diagnosis.breaks.scene import Scene
from streamdrift.diagnosis.breaks.sentences import describe_break

__all__ = ["Scene", "describe_break", "example_records"]
