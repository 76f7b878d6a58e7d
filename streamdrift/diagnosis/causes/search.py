"""The cause of a change in one column."""

from streamdrift.diagnosis.causes.cause import Cause
from streamdrift.schema import Frame, Schema


def find_cause(schema: Schema, column: str, usual: Frame, now: Frame) -> Cause | None:
    """None unless one explanation fits and beats the others. So far none is tested."""
    return None
