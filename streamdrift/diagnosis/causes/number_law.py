"""How likely some numbers are, if nothing but nature has touched them since the usual ones.

Nature moves and spreads a column's values, but keeps their digits and comes back to the same ones. So the chance of a
number is a mixture of its usual share, and of a smooth law's mass times the room that the usual digits leave it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from streamdrift.detection.breaks.probes import JEFFREYS
from streamdrift.diagnosis.causes.urn import Urn

Floats = NDArray[np.float64]

# These stand for values that are no numbers. No number is larger than LARGEST, or cubes would overflow.
MISSING, UNREADABLE, INFINITE, LARGEST = 1e102, 2e102, 3e102, 1e100
_FIXED = np.array([0, MISSING, UNREADABLE, INFINITE])
_LEAST = 1e-250
# Sizes are logarithms. On an ordinary day their level moves as it does within the usual records, and by a twentieth
# besides. In a storm or another season it moves twice as far, or now and then five times, and by half besides.
ORDINARY_MOVE = 0.05
_MOVES, _MOVE_PRIORS = np.array([[1, ORDINARY_MOVE], [2, 0.5], [5, 0.5]]), np.array([0.65, 0.25, 0.1])
_SPREADS, _SPREAD_PRIORS = np.array([0.2, 0.45, 0.7, 1, 1.4, 2.2]), np.log([0.05, 0.15, 0.2, 0.4, 0.15, 0.05])
# The share of values that are new: as Good (1953) estimates it, or half, or nearly all.
_NOVELTIES, _NOVELTY_PRIORS = (0.5, 0.97), np.log([0.5, 0.25, 0.25])
# What it costs to say that the digits, or the shape, changed for a reason that no explanation knows. This is the test
# of fit: a repair that leaves the records as odd as that is no better than none. A shape is fitted to the very records
# that it is to explain, and pays for each. Measured.
_OTHER_DIGITS, _OTHER_SHAPE, _OTHER_SHAPE_EACH = 12.0, 20.0, 0.1
# The part of a smooth law that is a Cauchy tail.
_WILD = 0.02
_KNOTS = np.sinh(np.linspace(-14, 14, 561))
# Bounds on work.
_KERNELS, _BLOCKS, _LAWS = 64, 8, 12


class Cells(NamedTuple):
    """Each number lies between two ends. For one that is known exactly, they differ by rounding error alone."""

    low: Floats
    high: Floats

    @property
    def middle(self) -> Floats:
        return np.where(
            np.abs(self.low) >= LARGEST, self.high, np.where(self.high >= LARGEST, self.low, (self.low + self.high) / 2)
        )

    def take(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "Cells":
        return Cells(self.low[rows], self.high[rows])

    def where(self, rows: NDArray[np.bool_], other: "Cells") -> "Cells":
        """With the `other` in these rows."""
        return Cells(np.where(rows, other.low, self.low), np.where(rows, other.high, self.high))


class _Shape:
    """A kernel estimate with Silverman's (1986) bandwidth, as a distribution function around its median."""

    def __init__(self, sizes: Floats, least: float) -> None:
        self.centre, self.scale = float(np.median(sizes)), max(float(sizes.std()), least)
        points = (np.quantile(sizes, (np.arange(_KERNELS) + 0.5) / _KERNELS) - self.centre) / self.scale
        # A logistic law of scale s has a deviation of 1.81 s.
        width = 1.06 * min(len(sizes), 4 * _KERNELS) ** -0.2 / 1.81
        self.table = (1 - _WILD) * expit((_KNOTS[:, None] - points) / width).mean(axis=1)
        self.table += _WILD * (0.5 + np.arctan(_KNOTS) / np.pi)

    def mass(self, low: Floats, high: Floats, table: Floats | None = None) -> Floats:
        """Between sizes that are measured from the centre. A narrow cell gets the density around it."""
        table = self.table if table is None else table
        middle, half = (low + high) / 2 / self.scale, (high - low) / 2 / self.scale
        reach = np.maximum(half, 0.02 * (1 + np.abs(middle)))
        mass: Floats = np.interp(middle + reach, _KNOTS, table) - np.interp(middle - reach, _KNOTS, table)
        return np.asarray(mass * half / reach)


class NumberLaw:
    """From the `usual` values in order of time, for so many `records`. `error` is the relative error of a value."""

    def __init__(self, usual: Floats, records: int, error: float) -> None:
        self._urn, self._error, self._sorted = Urn(usual, records), error, np.sort(usual[is_plain(usual)])
        self.values = plain = usual[is_plain(usual)] if len(self._sorted) else np.ones(1)
        # Zero often stands for none, as of rain, and has a share of its own like a gap.
        counts = (usual[:, None] == _FIXED).sum(axis=0) + JEFFREYS * np.array([1, 1, 0.1, 0.1])
        self._fixed = counts / (counts.sum() + len(plain))
        # As for the sizes of breaks: logarithms, but for values that pass through zero.
        self._unit = float(np.quantile(np.abs(plain), 0.5 if plain.min() < 0 < plain.max() else 0.05))
        self._unit *= 1 if plain.min() < 0 < plain.max() else 0.25
        sizes = self._sizes(plain)
        distinct, repeats = np.unique(plain, return_counts=True)
        self._shape = _Shape(sizes, 0.1 if len(distinct) < 2 else 1e-9)
        self._novelty = (np.count_nonzero(repeats == 1) + JEFFREYS) / (len(plain) + 1)
        blocks = np.array_split(sizes, min(_BLOCKS, len(sizes)))
        # The variance between blocks, less that of sampling.
        between = np.var([each.mean() for each in blocks]) - np.mean([each.var() / len(each) for each in blocks])
        self._moves = np.hypot(_MOVES[:, 0] * np.sqrt(max(between, 0)), _MOVES[:, 1])
        # How far a factor may be from the true one and fit as well, in logarithms.
        self.leeway = float(np.sqrt(2 * np.pi) / (_MOVE_PRIORS / self._moves).sum())
        self._grids = 10.0 ** (np.floor(np.log10(np.median(np.abs(plain)))) + np.arange(-8, 4))
        self._weights = self._digits(distinct)
        shifts = np.outer(self._moves / self._shape.scale, np.linspace(-1.5, 1.5, 13))
        moved = np.interp(_KNOTS[:, None, None] - shifts, _KNOTS, self._shape.table)
        self._anywhere = moved.mean(axis=2) @ _MOVE_PRIORS

    def cells(self, values: Floats, grid: float = 0) -> Cells:
        """The values as they are, or as rounded to multiples of `grid`."""
        known = np.abs(values) <= LARGEST
        half = np.maximum(np.abs(values) * self._error, grid / 2) * known
        # Neighbours must not share an end, or a value that lies on it would count for both.
        middle = values + grid * 1e-4 * known
        return Cells(middle - half, middle + half)

    def _sizes(self, values: Floats) -> Floats:
        return np.arcsinh(values / self._unit)

    def _rooms(self, cells: Cells) -> Floats:
        """(values, grids + 1): how much of the line each grid, or none, gives to each cell."""
        low, high = cells.low[:, None] / self._grids, cells.high[:, None] / self._grids
        points = np.maximum(np.floor(high) - np.ceil(low) + 1, 0)
        return np.column_stack([points * self._grids, cells.high - cells.low])

    def _digits(self, distinct: Floats) -> Floats:
        """The share of values on each decimal grid or on none, by the EM algorithm under Jeffreys' prior."""
        rooms = self._rooms(self.cells(distinct))
        weights = np.ones(rooms.shape[1])
        for _ in range(20):
            weights = (rooms * weights / (rooms @ weights)[:, None]).sum(axis=0) + JEFFREYS / len(weights)
        return np.asarray(weights / weights.sum())

    def _parts(self, cells: Cells) -> tuple[Floats, Floats, Cells, Floats]:
        """For each cell: its chance as zero or a gap, and its share of the other usual values. Then its room by the
        usual digits, as a cell that is no narrower and the part of that which counts.
        """
        inside = (cells.low[:, None] <= _FIXED) & (cells.high[:, None] >= _FIXED)
        seen = np.searchsorted(self._sorted, cells.high, "right") - np.searchsorted(self._sorted, cells.low)
        width = cells.high - cells.low
        room = self._rooms(cells) @ self._weights * (width > 0)
        more = np.where(room > 1.001 * width, room - width, 0) / 2
        part = np.minimum(room / np.maximum(width, _LEAST), 1)
        return inside @ self._fixed, seen / max(len(self._sorted), 1), Cells(cells.low - more, cells.high + more), part

    def chances(self, cells: Cells, lattice: bool = True) -> Floats:
        """The log chance of each cell alone, wherever nature may have moved the others. Its digits may not count."""
        fixed, seen, room, part = self._parts(cells)
        low, high = (self._sizes(end) - self._shape.centre for end in (room if lattice else cells))
        smooth = self._shape.mass(low, high, self._anywhere)
        free = (seen + smooth * part) / 2 if lattice else smooth
        return np.asarray(np.log(fixed + (1 - self._fixed.sum()) * free + _LEAST))

    def cost(self, cells: Cells, usual_digits: bool = False) -> float:
        """Of all these together. With `usual_digits`, no other digits are excused."""
        if not len(cells.low):
            return 0
        _, firsts, counts = np.unique(cells.low + 1j * cells.high, return_index=True, return_counts=True)
        sizes = self._sizes(cells.middle[is_plain(cells.middle)])
        cells = cells.take(firsts)
        fixed, seen, room, part = self._parts(cells)
        masses, priors = self._smooth(Cells(*map(np.concatenate, zip(room, cells, strict=True))), sizes)
        spaced, smooth = np.split(masses, 2, axis=1)
        novelties = np.array([self._novelty, *_NOVELTIES])[:, None, None]
        laws = np.concatenate([(1 - novelties) * seen + novelties * spaced * part, smooth[None]])
        textures = np.r_[_NOVELTY_PRIORS, -np.inf if usual_digits else -_OTHER_DIGITS]
        laws = fixed + (1 - self._fixed.sum()) * laws.reshape(-1, len(counts)) + _LEAST
        priors = (textures[:, None] + priors).ravel()
        # Only the likeliest laws go through the urn, where a repeat counts for less than a first time.
        order = np.argsort(-(np.log(laws) @ (1 + np.log(counts)) + priors), kind="stable")
        return self._urn.cost(laws[order[: _LAWS * 4]], counts, priors[order[: _LAWS * 4]])

    def _smooth(self, cells: Cells, sizes: Floats) -> tuple[Floats, Floats]:
        """(laws, cells): the masses under each move and spread, and under the shape of the `sizes`. And the priors."""
        shape = self._shape
        low, high = (self._sizes(end) - shape.centre for end in cells)
        if not len(sizes):
            return shape.mass(low, high)[None], np.zeros(1)
        # The moves that matter lie between none and that of the median, and within some standard errors of either.
        moved, step = np.median(sizes) - shape.centre, max(shape.scale / np.sqrt(len(sizes)), 1e-9)
        shifts = np.unique(np.r_[moved + step * np.arange(-3, 4), np.linspace(0, moved, 4), -step, step])
        widths = np.minimum(np.gradient(shifts), 2 * step)
        densities = np.exp(-0.5 * (shifts[:, None] / self._moves) ** 2) / (self._moves * np.sqrt(2 * np.pi))
        priors = np.log(np.minimum(densities @ _MOVE_PRIORS * widths, 1) + _LEAST)[:, None] + _SPREAD_PRIORS
        masses = shape.mass(*((end - shifts[:, None, None]) / _SPREADS[:, None] for end in (low, high)))
        own = _Shape(sizes, shape.scale * _SPREADS[0] * (np.ptp(sizes) == 0) + 1e-9)
        other = own.mass(low + shape.centre - own.centre, high + shape.centre - own.centre)
        unknown = -_OTHER_SHAPE - _OTHER_SHAPE_EACH * len(sizes)
        return np.vstack([masses.reshape(-1, len(low)), other]), np.r_[priors.ravel(), unknown]

    def grid_of(self, values: Floats) -> float:
        """The coarsest power of ten of which all these are multiples, or 0."""
        if not len(values := values[is_plain(values)]):
            return 0
        grids = 10.0 ** (np.floor(np.log10(np.abs(values).min())) - np.arange(7))
        steps = values[:, None] / grids
        on = (np.abs(steps - np.rint(steps)) <= np.minimum(np.abs(steps) * self._error, 0.01)).all(axis=0)
        return float(grids[on.argmax()]) if on.any() else 0


def is_plain(values: Floats) -> NDArray[np.bool_]:
    """Neither zero nor a gap."""
    return np.asarray((values != 0) & (np.abs(values) <= LARGEST))
