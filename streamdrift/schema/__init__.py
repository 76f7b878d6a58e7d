"""What the columns mean: inferred once from the reference, then applied to every batch."""

from streamdrift.schema.fields import Field
from streamdrift.schema.frame import ABSENT, UNSEEN, Column, Frame, concat
from streamdrift.schema.schema import Applied, Schema
from streamdrift.schema.survey import Survey
from streamdrift.schema.times import parse_instant

__all__ = ["ABSENT", "UNSEEN", "Applied", "Column", "Field", "Frame", "Schema", "Survey", "concat", "parse_instant"]
