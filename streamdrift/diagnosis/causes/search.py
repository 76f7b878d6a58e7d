"""The cause of a change in one column: its own explanations, and those that involve a second column."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streamdrift.diagnosis.causes.cause import Cause, Explanation, choose, marked, strikes
from streamdrift.diagnosis.causes.levels import Levels
from streamdrift.diagnosis.causes.number_law import UNREADABLE
from streamdrift.diagnosis.causes.numbers import Numbers
from streamdrift.schema import UNSEEN, Field, Frame, Schema

# Priors among all faults, shared by the other columns.
_SWAPPED, _COPIED = 0.08, 0.01
# Bounds on work. A default in one record of a hundred still comes four times.
_USUAL_RECORDS, _RECORDS, _PARTNERS, _GLANCE = 1000, 400, 3, 200
_PLAIN = ("number", "category", "boolean")


def find_cause(schema: Schema, column: str, usual: Frame, now: Frame) -> Cause | None:
    """The fault that turned the `usual` records into those of `now`, if one fits and clearly beats nature and the rest.

    The samples may have any size and order. A private column gets no cause, and is never named as part of one.
    """
    field = schema.field(column)
    if field.private or not len(usual) or not len(now):
        return None
    usual, now = _thinned(usual, _USUAL_RECORDS), _thinned(now, _RECORDS)
    others = [each for each in schema.fields if each.type in _PLAIN and each.role != "label" and not each.private]
    others = [each for each in others if each != field] if field.type in _PLAIN else []
    sides = field, usual.columns[column], now.columns[column]

    def best(own: Numbers | Levels) -> Cause | None:
        explanations = [*own.explanations()]
        to_beat = min(each.cost for each in explanations)
        return choose([*explanations, *_crossed(own, others, usual, now, to_beat)], now.times)

    # Repairs are tried on values that they do not suit, and such a one only gets a high cost.
    with np.errstate(all="ignore"):
        # A few prices or sizes are a category, and a factor gives them new levels.
        if _counts(field, usual, now) and (cause := best(Numbers(*sides))):
            return cause
        cause = best(_values(field, usual, now))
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


def _thinned(frame: Frame, most: int) -> Frame:
    """In order of time, and evenly over it."""
    order = np.argsort(frame.offsets if frame.times is None else frame.times, kind="stable")
    return frame.take(order[np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(np.intp)])


def _counts(field: Field, usual: Frame, now: Frame) -> bool:
    """Whether a category has new levels, and all its levels are numbers."""
    if field.type != "category" or not (now.columns[field.name].values == UNSEEN).any():
        return False
    return not any(UNREADABLE in Numbers.read(field, side.columns[field.name]) for side in (now, usual))


def _values(field: Field, usual: Frame, now: Frame) -> Numbers | Levels:
    return (Numbers if field.type == "number" else Levels)(field, usual.columns[field.name], now.columns[field.name])


def _crossed(
    own: Numbers | Levels, others: Sequence[Field], usual: Frame, now: Frame, to_beat: float
) -> Iterator[Explanation]:
    """The column holds the values of another, which may hold its values in turn."""
    name, before, hopeful = own.field.name, own.chances(own.now), []
    usual_own = own.read(own.field, usual.columns[name])
    for other in others:
        theirs, formerly = (own.read(other, side.columns[other.name]) for side in (now, usual))
        # A partner's latest values suit this column better than its usual ones did.
        if (gain := own.chances(theirs[len(theirs) // 2 :]).mean() - own.chances(formerly[-_GLANCE:]).mean()) > 1e-6:
            hopeful.append((gain, other, theirs))
        for struck in marked(theirs == own.now, 0):
            if np.mean(formerly == usual_own) < 0.5 and len(np.unique(own.now[struck.rows])) > 2:
                cost = own.cost(own.now[~struck.rows]) + struck.cost - math.log(_COPIED / len(others))
                words = f"equal to {other.name}; one may be a copy of the other"
                yield Explanation(cost, Cause("copied", words, other.name), struck)
    for _, other, theirs in sorted(hopeful, key=lambda each: -each[0])[:_PARTNERS]:
        partner = _values(other, usual, now)
        ours = partner.read(own.field, now.columns[name])
        gains = own.chances(theirs) - before + partner.chances(ours) - partner.chances(partner.now)
        for struck in strikes(gains, 0):
            cost = own.cost(np.where(struck.rows, theirs, own.now)) + struck.cost - math.log(_SWAPPED / len(others))
            cost += partner.cost(np.where(struck.rows, ours, partner.now))
            # Every other explanation leaves the partner to nature, or to a fault of its own.
            alone = partner.cost(partner.now)
            if cost - alone < to_beat:
                alone = min(each.cost for each in partner.explanations())
            yield Explanation(cost - alone, Cause("swapped", f"seems swapped with {other.name}", other.name), struck)
