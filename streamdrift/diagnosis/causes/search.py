"""The cause of a change in one column."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.causes.cause import Cause, Explanation, choose
from streamdrift.diagnosis.causes.crossed import Values, crossed, values_of
from streamdrift.diagnosis.causes.levels import Levels
from streamdrift.diagnosis.causes.number_law import UNREADABLE
from streamdrift.diagnosis.causes.numbers import Numbers
from streamdrift.schema import UNSEEN, Field, Frame, Schema

# Bounds on work. A default in one record of a hundred still comes four times.
_USUAL_RECORDS, _RECORDS = 1000, 400
# A search takes some hundredths of a second and holds up an alert, so only the strongest columns of a change get one.
MOST_SOUGHT = 6
_PLAIN = ("number", "category", "boolean")


def find_cause(schema: Schema, column: str, usual: Frame, now: Frame) -> Cause | None:
    """The fault that turned the `usual` records into those of `now`, if one fits and clearly beats nature and the rest.

    The samples may have any size and order. A private column gets no cause, and is never named as part of one.
    """
    field = schema.field(column)
    usual, now = _with_elements(usual, column), _with_elements(now, column)
    if field.private or not len(usual) or not len(now):
        return None
    usual, now = _thinned(usual, _USUAL_RECORDS), _thinned(now, _RECORDS)
    others = [each for each in schema.fields if each.type in _PLAIN and each.role != "label" and not each.private]
    others = [each for each in others if each != field and not each.length] if field.type in _PLAIN else []
    sides = field, usual.columns[column], now.columns[column]

    def best(own: Values) -> Cause | None:
        explanations = [*own.explanations()]
        to_beat = min(each.cost for each in explanations)
        return choose([*explanations, *crossed(own, others, usual, now, to_beat)], now.times)

    # Repairs are tried on values that they do not suit, and such a one only gets a high cost.
    with np.errstate(all="ignore"):
        # A few prices or sizes are a category, and a factor gives them new levels.
        if _counts(field, usual, now) and (cause := best(Numbers(*sides))):
            return cause
        cause = best(values_of(field, usual, now))
        if field.length:
            return cause and _of_lists(cause, now.columns[column].values)
        if field.type == "text" and cause is None:
            lengths = Numbers(*sides)
            return choose([Explanation(lengths.cost(lengths.now)), *lengths.clipped()], now.times)
        # Codes may be read as numbers or truth values, and then one that is renamed cannot be read.
        if field.type in ("number", "boolean") and cause and cause.kind == "unreadable":
            codes = Levels(*sides)
            renamed = choose(
                [Explanation(codes.cost(codes.now)), *codes.renamed(alone=field.type == "number")], now.times
            )
            return renamed or cause
    return cause


def _of_lists(cause: Cause, lengths: NDArray[np.float64]) -> Cause | None:
    """A length is counted here and not sent, so no unit, offset or other column can have got into it."""
    if cause.kind in ("default", "frozen"):
        empty = "0" in cause.words.split() and np.mean(lengths == 0) > 1 / 2
        return replace(cause, words="lists are arriving empty") if empty else None
    if cause.kind == "factor":
        return replace(cause, words=cause.words.partition(";")[0])
    return cause if cause.kind in ("missing", "unreadable", "clipped") else None


def _with_elements(frame: Frame, column: str) -> Frame:
    void = frame.columns[column].void
    return frame if void is None else frame.take(np.flatnonzero(~void))


def _thinned(frame: Frame, most: int) -> Frame:
    """In order of time, and evenly over it."""
    order = np.argsort(frame.offsets if frame.times is None else frame.times, kind="stable")
    return frame.take(order[np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(np.intp)])


def _counts(field: Field, usual: Frame, now: Frame) -> bool:
    """Whether a category has new levels, and all its levels are numbers."""
    if field.type != "category" or not (now.columns[field.name].values == UNSEEN).any():
        return False
    return not any(UNREADABLE in Numbers.read(field, side.columns[field.name]) for side in (now, usual))
