"""Whether a cause may lead a sentence. A reference can be months old, and summer explains as much as an offset does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamdrift.diagnosis.causes import Cause, find_cause
from streamdrift.diagnosis.sentences.chance import Contrast
from streamdrift.schema import Frame, Schema

# Whether one value is frozen or a default turns on what came just before it.
ONE_VALUE = ("frozen", "default")


class Onset(NamedTuple):
    """A change began within `precision` microseconds of its period's start. `earlier` gives records from before that.

    They are None for a stream that has hardly begun, and empty if they are no longer held.
    """

    precision: int = 0
    earlier: Callable[[], Frame | None] = lambda: None


def leading_cause(schema: Schema, column: str, contrast: Contrast, onset: Onset) -> Cause | None:
    """A fault must hold of the period that is named. It is also a step from the records before, and out of season."""
    now = contrast.now.sample
    if (cause := find_cause(schema, column, contrast.usual.sample, now)) is None:
        return None
    if cause.since is not None and now.times is not None:
        sound = now.times < cause.since
        if np.mean(sound) > 0.5 and cause.since - now.times.min() >= onset.precision:
            return None
    witnesses = (onset.earlier(), contrast.in_season.sample if contrast.in_season else None)
    seen = (find_cause(schema, column, each, now) for each in witnesses if each is not None)
    alike = ONE_VALUE if cause.kind in ONE_VALUE else (cause.kind,)
    return cause if all(each and each.kind in alike for each in seen) else None
