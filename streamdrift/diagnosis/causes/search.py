"""The cause of a change in one column: its own explanations, and those that involve a second column."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from streamdrift.diagnosis.causes.cause import Cause, Explanation, choose, marked, strikes
from streamdrift.diagnosis.causes.levels import Levels
from streamdrift.diagnosis.causes.numbers import Numbers
from streamdrift.schema import Field, Frame, Schema

# Priors among all faults, shared by the other columns.
_SWAPPED, _COPIED = 0.08, 0.01
# Bounds on work. A default in one record of a hundred still comes four times.
_USUAL_RECORDS, _RECORDS, _PARTNERS = 1000, 400, 3


def find_cause(schema: Schema, column: str, usual: Frame, now: Frame) -> Cause | None:
    """The fault that turned the `usual` records into those of `now`, if one fits and clearly beats nature and the rest.

    The samples may have any size and order. A private column gets no cause, and is never named as part of one.
    """
    field = schema.field(column)
    if field.private or not len(usual) or not len(now):
        return None
    usual, now = _thinned(usual, _USUAL_RECORDS), _thinned(now, _RECORDS)
    with np.errstate(all="ignore"):
        own = _values(field, usual, now)
        cause = choose([*own.explanations(), *_crossed(schema, own, usual, now)])
        if field.type == "text" and cause is None:
            lengths = Numbers(field, usual.columns[column], now.columns[column])
            return choose([Explanation(lengths.cost(lengths.now)), *lengths.clipped()])
    return cause


def _thinned(frame: Frame, most: int) -> Frame:
    """In order of time, and evenly over it."""
    order = np.lexsort((frame.partitions, frame.offsets, *([] if frame.times is None else [frame.times])))
    return frame.take(order[np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(np.intp)])


def _values(field: Field, usual: Frame, now: Frame) -> Numbers | Levels:
    return (Numbers if field.type == "number" else Levels)(field, usual.columns[field.name], now.columns[field.name])


def _crossed(schema: Schema, own: Numbers | Levels, usual: Frame, now: Frame) -> Iterator[Explanation]:
    """The column holds the values of another, which may hold its values in turn."""
    others = [each for each in schema.fields if each != own.field and each.type in ("number", "category", "boolean")]
    others = [each for each in others if not each.private and each.role != "label"]
    if own.field.type not in ("number", "category", "boolean"):
        return
    before, hopeful = own.chances(own.now), []
    for other in others:
        theirs, share = own.read(other, now.columns[other.name]), 1 / len(others)
        hopeful += [(struck.gain, other, theirs) for struck in strikes(own.chances(theirs) - before, 0)]
        name = own.field.name
        if (same := theirs == own.now)[-1] and np.mean(
            own.read(other, usual.columns[other.name]) == own.read(own.field, usual.columns[name])
        ) < 0.5:
            for struck in marked(same, 0):
                if len(np.unique(own.now[struck.rows])) > 2:
                    cost = own.cost(own.now[~struck.rows]) + struck.cost - math.log(_COPIED * share)
                    yield Explanation(cost, Cause("copied", f"equal to {other.name}; one may be a copy of the other", other.name))
    for _, other, theirs in sorted(hopeful, key=lambda each: -each[0])[:_PARTNERS]:
        partner = _values(other, usual, now)
        ours = partner.read(own.field, now.columns[own.field.name])
        gains = own.chances(theirs) - before + partner.chances(ours) - partner.chances(partner.now)
        for struck in strikes(gains, 0):
            cost = own.cost(np.where(struck.rows, theirs, own.now)) + struck.cost - math.log(_SWAPPED / len(others))
            # Every other explanation leaves the partner as it is.
            cost += partner.cost(np.where(struck.rows, ours, partner.now)) - partner.cost(partner.now)
            yield Explanation(cost, Cause("swapped", f"seems swapped with {other.name}", other.name))
