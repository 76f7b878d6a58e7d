"""The explanations that involve a second column: the two are swapped, or one is copied over the other."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.causes.cause import Cause, Explanation, last_stretches, marked
from streamdrift.diagnosis.causes.levels import Levels
from streamdrift.diagnosis.causes.numbers import Numbers
from streamdrift.schema import Column, Field, Frame

# Priors among all faults, shared by the other columns.
_SWAPPED, _COPIED = 0.08, 0.01
# Bounds on work: so many columns get a glance at so many usual records, and a few are then tried in full.
_SUSPECTS, _GLANCE, _PARTNERS = 20, 200, 3


class Values(Protocol):
    """One column's values `now`, and its usual law. `chances` are logarithms, and a `cost` is minus one."""

    field: Field
    now: NDArray[Any]

    @property
    def untouched(self) -> float:
        """The cost of `now` as it is."""

    def read(self, field: Field, column: Column) -> NDArray[Any]: ...

    def chances(self, values: NDArray[Any]) -> NDArray[np.float64]: ...

    def cost(self, values: NDArray[Any]) -> float: ...

    def explanations(self) -> Iterator[Explanation]: ...


def values_of(field: Field, usual: Frame, now: Frame) -> Values:
    return (Numbers if field.type == "number" else Levels)(field, usual.columns[field.name], now.columns[field.name])


def crossed(own: Values, others: Sequence[Field], usual: Frame, now: Frame, to_beat: float) -> Iterator[Explanation]:
    """The column holds the values of another, which may hold its own in turn. Alone it costs `to_beat`."""
    name, before, hopeful = own.field.name, own.chances(own.now), []
    usual_own = own.read(own.field, usual.columns[name])
    for other in _suspects(others, name, usual, now):
        theirs, formerly = (own.read(other, side.columns[other.name]) for side in (now, usual))
        # A partner's latest values suit this column better than its usual ones did.
        latest = theirs[len(theirs) // 2 :]
        chances = own.chances(np.concatenate([latest, formerly[-_GLANCE:]]))
        if (gain := chances[: len(latest)].mean() - chances[len(latest) :].mean()) > 1e-6:
            hopeful.append((gain, other, theirs))
        for copy in marked(theirs == own.now, 0):
            if np.mean(formerly == usual_own) < 0.5 and len(np.unique(own.now[copy.rows])) > 2:
                cost = own.cost(own.now[~copy.rows]) + copy.cost - math.log(_COPIED / len(others))
                words = f"equal to {other.name}; one may be a copy of the other"
                yield Explanation(cost, Cause("copied", words, other.name), copy)
    for _, other, theirs in sorted(hopeful, key=lambda each: -each[0])[:_PARTNERS]:
        partner = values_of(other, usual, now)
        ours = partner.read(own.field, now.columns[name])
        mended = partner.chances(ours) - partner.chances(partner.now)
        if not (struck := last_stretches((own.chances(theirs) - before + mended)[None])[0]):
            continue
        # The partner must show the fault too: in its values, or in their sizes if theirs are the longer.
        if mended[struck.rows].sum() <= 0 and not (
            isinstance(partner, Numbers) and (partner.sizes(ours) - partner.sizes(partner.now))[struck.rows].sum() > 0
        ):
            continue
        cost = own.cost(np.where(struck.rows, theirs, own.now)) + struck.cost - math.log(_SWAPPED / len(others))
        cost += partner.cost(np.where(struck.rows, ours, partner.now))
        # Every other explanation leaves the partner to nature, or to a fault of its own.
        if cost - (alone := partner.untouched) < to_beat:
            alone = min(each.cost for each in partner.explanations())
        yield Explanation(cost - alone, Cause("swapped", f"seems swapped with {other.name}", other.name), struck)


def _suspects(others: Sequence[Field], name: str, usual: Frame, now: Frame) -> Sequence[Field]:
    """Of many columns, those whose last value is this one's, or whose latest values lie nearest to its usual ones."""
    if len(others) <= _SUSPECTS:
        return others
    latest = np.array([now.columns[each.name].values[-_SUSPECTS:] for each in others], np.float64)
    former = np.array(
        [usual.columns[each].values[-_SUSPECTS:] for each in (name, *(o.name for o in others))], np.float64
    )
    sizes = [np.arcsinh(np.nan_to_num(side)).mean(axis=1) for side in (latest, former)]
    nearer = np.abs(sizes[1][1:] - sizes[1][0]) - np.abs(sizes[0] - sizes[1][0])
    order = np.lexsort((-nearer, latest[:, -1] != now.columns[name].values[-1]))
    return [others[at] for at in order[:_SUSPECTS].tolist()]
