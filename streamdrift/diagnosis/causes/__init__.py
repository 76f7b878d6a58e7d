"""Plain explanations of a change, tested against the records."""

from streamdrift.diagnosis.causes.cause import Cause
from streamdrift.diagnosis.causes.records import loss, repetition
from streamdrift.diagnosis.causes.search import MOST_SOUGHT, find_cause

__all__ = ["MOST_SOUGHT", "Cause", "find_cause", "loss", "repetition"]
