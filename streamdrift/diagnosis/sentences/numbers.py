"""Words for a numeric measure: its median, its spread, one frequent value, or a tail."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.results import Signal
from streamdrift.diagnosis.sentences.chance import Change, Contrast, Moves
from streamdrift.diagnosis.sentences.periods import Period, Shares
from streamdrift.diagnosis.sentences.values import Values
from streamdrift.diagnosis.wording import about, apart, number
from streamdrift.panes.grid import CUTS, FAR_ABOVE, FAR_BELOW

# Statements compete by how far each moves a share of the records, and the plainer ones get a head start. These decide
# only which of several true things is said.
_MEDIAN, _SPREAD, _SPIKE = 1.5, 3.0, 2.5
# Past this angle, nine in ten values lie on one side of the usual median, and nothing says it better than the median.
_OUTRIGHT = 1.0
_SMALLEST_SPIKE = 0.05
_TAILS = np.array([0.0, 0.01, 0.1, 0.25])
_LONGEST_CUT = 6


class Statement(NamedTuple):
    weight: float
    change: Change


class Numbers:
    """One measure in each period of a contrast. It is one of so many `measures` that might be spoken of."""

    def __init__(
        self,
        signal: Signal,
        contrast: Contrast,
        measure: Callable[[Period], NDArray[Any]],
        column: str | None = None,
        measures: int = 1,
    ) -> None:
        self._signal, self._contrast, self._measures = signal, contrast, measures
        self._values = {id(each): Values(each, measure(each), column) for each in (contrast.now, *contrast.usuals)}
        self._now, self._usual, self._fairest = map(self._of, (contrast.now, contrast.usual, contrast.usuals[-1]))

    def best(self, name: str = "") -> Statement | None:
        """`name` says what was measured, if that is not the column's value."""
        statements = [] if self._signal.kind == "stuck" else [*self._tail()]
        if len(self._now.sorted) and len(self._fairest.sorted):
            spikes = [*self._spike()]
            if self._signal.kind == "stuck" or (spikes and self._now.constant):
                statements = spikes
            else:
                statements += [*self._middle(), *spikes]
        best = max(statements, key=lambda each: each.weight, default=None)
        return best and best._replace(change=best.change._replace(now=f"{name}, " * bool(name) + best.change.now))

    def _of(self, period: Period) -> Values:
        return self._values[id(period)]

    def _moves(self, ask: Callable[[Values], Shares], tries: int) -> Moves:
        return Moves(self._contrast, self._signal, lambda period: ask(self._of(period)), tries * self._measures)

    def _middle(self) -> Iterator[Statement]:
        low, median, high = map(self._fairest.quantile, (0.1, 0.5, 0.9))
        cuts = [np.nextafter(low, -np.inf), np.nextafter(median, -np.inf), median, high]
        moves = self._moves(lambda values: values.at_most(cuts), len(cuts))
        angle, exact = moves.angle * moves.real, self._now.period.whole
        side = 1 + int((np.abs(moves.angle) * (moves.real if angle[1:3].any() else moves.visible))[1:3].argmax())
        # The median is not picked from many, so a move that is only visible will do: if outright, or as a last resort.
        if moves.visible[side] and (quoted := self._fair(moves, [side], [0.5], [-moves.angle[side]])):
            (new, old), usual = quoted
            change = Change(f"median {about(new, exact)}", f"{about(old, usual.whole)} {usual.name}")
            # Values that pile up just beside the usual median move its share a long way, and the median hardly at all.
            outright = abs(moves.angle[side]) > _OUTRIGHT and abs(self._now.quantile(0.5) - median) > (high - low) / 10
            yield Statement(math.inf if outright else _MEDIAN * abs(angle[side]), change)
        if angle[0] * angle[3] < 0 and (quoted := self._fair(moves, [0, 3], [0.1, 0.9], [-angle[0], -angle[3]])):
            figures, usual = quoted
            new, old = " to ".join(figures[:2]), " to ".join(figures[2:])
            change = Change(f"the middle 80% spans {about(new, exact)}", f"{about(old, usual.whole)} {usual.name}")
            yield Statement(_SPREAD * float(np.abs(angle[[0, 3]]).min()), change)

    def _fair(
        self, moves: Moves, chosen: list[int], shares: list[float], rises: list[float]
    ) -> tuple[list[str], Period] | None:
        """Quantiles now and then those of a usual period, if they moved the way that the shares at them did."""
        if (quoted := moves.quoted(chosen)) is None:
            return None
        new, old = ([side.quantile(share) for share in shares] for side in (self._now, self._of(quoted[0])))
        return (apart(*new, *old), quoted[0]) if (np.subtract(new, old) * rises > 0).all() else None

    def _spike(self) -> Iterator[Statement]:
        values = np.unique(self._now.sorted)
        common = values[self._now.at(values).share >= _SMALLEST_SPIKE]
        moves = self._moves(lambda side: side.at(common), len(values))
        if (angle := moves.angle * moves.real).max(initial=0) > 0:
            at, held = int(angle.argmax()), self._now.dtype.type
            shown = _shortest(common[at], lambda value: held(value) == common[at], 17)
            yield Statement(_SPIKE * angle[at], moves.change({at: f"exactly {shown}"}, "of values"))

    def _tail(self) -> Iterator[Statement]:
        if self._usual.dimension is not None:
            yield from self._counted_tail()
        elif len(self._now.sorted) and len(usual := self._usual.sorted):
            # Any cut can be counted here, so it is one that reads well.
            lows, highs = (usual[(shares * (len(usual) - 1)).astype(np.intp)] for shares in (_TAILS, 1 - _TAILS))
            shown = apart(*lows, *highs, digits=4)
            cuts = np.array([float(each.replace(",", "")) for each in shown]).astype(self._usual.dtype).astype(float)
            cuts[: len(lows)] = np.nextafter(cuts[: len(lows)], -np.inf)
            moves = self._moves(lambda side: side.at_most(cuts), len(cuts))
            if (angle := np.abs(moves.angle) * moves.real).any():
                above = (at := int(angle.argmax())) >= len(lows)
                name = f"{'above' if above else 'below'} {shown[at]}"
                yield Statement(angle[at], moves.change({at: name}, "of values", complement=above))

    def _counted_tail(self) -> Iterator[Statement]:
        """At the cuts that have a probe, and at the edges of the reference."""
        cuts, every = self._usual.cuts, np.arange(CUTS)
        places = self._usual.on_grid(every, cuts).places
        probed = ~np.isnan(self._contrast.variation.of_shares(self._signal, places).share)
        chosen = np.flatnonzero(probed | (every <= FAR_BELOW + 1) | (every >= FAR_ABOVE - 1))
        moves = self._moves(lambda side: side.on_grid(chosen, cuts), len(chosen))
        # A value far outside the reference is news however few there are.
        far = np.isin(chosen, (FAR_BELOW, FAR_ABOVE)) & (moves.now.among > 0)
        if not (angle := np.abs(moves.angle) * (moves.real | far)).any():
            return
        # Of cuts with the same shares, the outermost says most.
        at = int(np.lexsort((np.abs(chosen - CUTS / 2), angle))[-1])
        cut, above = cuts[chosen[at]], bool(moves.expected[at] > 0.5)
        if shown := _shortest(cut, lambda value: np.float32(value) == cut, _LONGEST_CUT):
            name = f"{'above' if above else 'at or below'} {shown}"
        else:
            neighbours = cuts[max(chosen[at] - 1, 0) : chosen[at] + 2]
            name = f"{'above' if above else 'below'} {about(apart(cut, *neighbours, digits=4)[0])}"
        yield Statement(angle[at], moves.change({at: name}, "of values", complement=above))


def _shortest(value: float, same: Callable[[float], Any], most_digits: int) -> str | None:
    """The value in as few digits as leave it the `same`."""
    forms = (number(value, digits) for digits in range(3, most_digits + 1))
    return next((form for form in forms if same(float(form.replace(",", "")))), None)
