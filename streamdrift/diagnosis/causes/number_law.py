"""How likely some numbers are, if nothing but nature has touched them since the usual ones.

Nature moves and spreads a column's values, but keeps their digits and comes back to the same ones. So the chance of a
number is a mixture of its usual share, and of a smooth law's mass times the room that the usual digits leave it.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.detection.breaks.probes import JEFFREYS
from streamdrift.diagnosis.causes.shape import KNOTS, Floats, Shape, median, quantiles
from streamdrift.diagnosis.causes.urn import Urn
from streamdrift.kernels import compiled
from streamdrift.kernels.laws import Law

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
# The moves over which a lone value's chance is averaged, in deviations, and those that are tried around a median's.
_ANYWHERE, _AROUND = np.linspace(-1.5, 1.5, 13), range(-3, 4)
# Bounds on work.
_BLOCKS, _LAWS = 8, 48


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

    def distinct(self) -> tuple["Cells", NDArray[np.intp]]:
        """In ascending order, with how often each comes."""
        low, high = cells = self.take(np.lexsort((self.high, self.low)))
        bounds = np.ones(len(low) + 1, np.bool_)
        bounds[1:-1] = (low[1:] != low[:-1]) | (high[1:] != high[:-1])
        starts = bounds.nonzero()[0]
        return cells.take(starts[:-1]), starts[1:] - starts[:-1]

    def where(self, rows: NDArray[np.bool_], other: "Cells") -> "Cells":
        """With the `other` in these rows."""
        return Cells(np.where(rows, other.low, self.low), np.where(rows, other.high, self.high))


class NumberLaw:
    """From the `usual` values in order of time, for so many `records`. `error` is the relative error of a value.

    `values` are the usual ones that are plain, and `magnitudes` are they without their sign. Both ascend.
    """

    def __init__(self, usual: Floats, records: int, error: float) -> None:
        plain = usual[is_plain(usual)]
        self._urn, self._error, self._sorted = Urn(usual, records), error, np.sort(plain)
        plain, self.values = (plain, self._sorted) if len(plain) else (np.ones(1), np.ones(1))
        # Zero often stands for none, as of rain, and has a share of its own like a gap.
        counts = (_FIXED[:, None] == usual).sum(axis=1) + JEFFREYS * np.array([1, 1, 0.1, 0.1])
        self._fixed = counts / (counts.sum() + len(plain))
        self.magnitudes = np.sort(np.abs(plain))
        self.size = median(self.magnitudes)
        # As for the sizes of breaks: logarithms, but for values that pass through zero.
        signed = self.values[0] < 0 < self.values[-1]
        self._unit = float(quantiles(self.magnitudes, 0.5 if signed else 0.05)) * (1 if signed else 0.25)
        sizes = self._sizes(plain)
        distinct, repeats = np.unique(plain, return_counts=True)
        self._shape = Shape(np.sort(sizes), 0.1 if len(distinct) < 2 else 1e-9)
        self._novelties = np.array([(np.count_nonzero(repeats == 1) + JEFFREYS) / (len(plain) + 1), *_NOVELTIES])
        self._moves = np.hypot(_MOVES[:, 0] * np.sqrt(max(_between_blocks(sizes), 0)), _MOVES[:, 1])
        # How far a factor may be from the true one and fit as well, in logarithms.
        self.leeway = float(np.sqrt(2 * np.pi) / (_MOVE_PRIORS / self._moves).sum())
        self._grids = 10.0 ** (np.floor(np.log10(self.size)) + np.arange(-8, 4))
        self._weights = self._digits(distinct)
        shifts = np.outer(self._moves / self._shape.scale, _ANYWHERE)
        self._anywhere = _MOVE_PRIORS @ np.interp(KNOTS - shifts[:, :, None], KNOTS, self._shape.table).mean(axis=1)

    @cached_property
    def grid(self) -> float:
        """That of the usual values."""
        return self.grid_of(self.values)

    @cached_property
    def _kernel(self) -> Law | None:
        if (library := compiled()) is None:
            return None
        return Law(
            library,
            self._sorted,
            least=_LEAST,
            unit=self._unit,
            knots=KNOTS,
            shape=self._shape.flat,
            anywhere=self._anywhere,
            specials=_FIXED,
            fixed=self._fixed,
            grids=self._grids,
            weights=self._weights,
            spreads=_SPREADS,
            novelties=self._novelties,
            concentrations=self._urn.concentrations,
        )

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
        """(grids + 1, values): how much of the line each grid, or none, gives to each cell."""
        grids = self._grids[:, None]
        points = np.maximum(np.floor(cells.high / grids) - np.ceil(cells.low / grids) + 1, 0)
        return np.vstack([points * grids, cells.high - cells.low])

    def _digits(self, distinct: Floats) -> Floats:
        """The share of values on each decimal grid or on none, by the EM algorithm under Jeffreys' prior."""
        rooms = self._rooms(self.cells(distinct))
        # Only a value's proportions count. Near 1e-300, the room's reciprocal overflows, or there is no room.
        rooms = rooms[:, rooms.any(axis=0)]
        rooms /= rooms.max(axis=0)
        weights = np.ones(len(rooms))
        for _ in range(20):
            weights = weights * rooms.dot(1 / weights.dot(rooms)) + JEFFREYS / len(weights)
        return np.asarray(weights / weights.sum())

    def _parts(self, cells: Cells) -> tuple[Floats, Floats, Cells, Floats]:
        """For each cell: its chance as zero or a gap, and its share of the other usual values. Then its room by the
        usual digits, as a cell that is no narrower and the part of that which counts.
        """
        inside = (cells.low[:, None] <= _FIXED) & (cells.high[:, None] >= _FIXED)
        seen = np.searchsorted(self._sorted, cells.high, "right") - np.searchsorted(self._sorted, cells.low)
        width = cells.high - cells.low
        room = self._weights @ self._rooms(cells) * (width > 0)
        more = np.where(room > 1.001 * width, room - width, 0) / 2
        part = np.minimum(room / np.maximum(width, _LEAST), 1)
        return inside @ self._fixed, seen / max(len(self._sorted), 1), Cells(cells.low - more, cells.high + more), part

    def chances(self, cells: Cells, lattice: bool = True) -> Floats:
        """The log chance of each cell alone, wherever nature may have moved the others. Its digits may not count."""
        if self._kernel:
            return self._kernel.chances(*cells, lattice)
        fixed, seen, room, part = self._parts(cells)
        low, high = (self._sizes(end) - self._shape.centre for end in (room if lattice else cells))
        smooth = self._shape.mass(low, high, self._anywhere)
        free = (seen + smooth * part) / 2 if lattice else smooth
        return np.asarray(np.log(fixed + (1 - self._fixed.sum()) * free + _LEAST))

    def cost(self, cells: Cells, usual_digits: bool = False) -> float:
        """Of all these together. With `usual_digits`, no other digits are excused."""
        if not len(cells.low):
            return 0
        cells, counts = cells.distinct()
        middles = cells.middle
        sizes = self._sizes(middles).repeat(counts * is_plain(middles))
        shifts, own, priors = self._smooth(np.sort(sizes))
        priors = np.array([*_NOVELTY_PRIORS, -np.inf if usual_digits else -_OTHER_DIGITS])[:, None] + priors
        if self._kernel:
            return self._urn.cost(self._kernel.likelihoods(*cells, counts, shifts, own.flat, priors, _LAWS), counts)
        return self._urn.cost(self._likelihoods(cells, counts, shifts, own, priors), counts)

    def _smooth(self, sizes: Floats) -> tuple[Floats, Shape, Floats]:
        """The moves that matter for ascending `sizes`, their own shape, and the priors of the smooth laws.

        Those are each move with each spread, and last that shape.
        """
        shape = self._shape
        if not len(sizes):
            return np.zeros(0), shape, np.zeros(1)
        # The moves that matter lie between none and that of the median, and within some standard errors of either.
        moved, step = median(sizes) - shape.centre, max(shape.scale / math.sqrt(len(sizes)), 1e-9)
        tried = sorted({*(moved + step * each for each in _AROUND), 0, moved / 3, moved / 3 * 2, -step, step})
        shifts, padded = np.array(tried), np.array([2 * tried[0] - tried[1], *tried, 2 * tried[-1] - tried[-2]])
        widths = np.minimum((padded[2:] - padded[:-2]) / 2, 2 * step)
        densities = np.exp(-0.5 * (shifts[:, None] / self._moves) ** 2) / (self._moves * math.sqrt(2 * math.pi))
        priors = np.log(np.minimum(densities @ _MOVE_PRIORS * widths, 1) + _LEAST)[:, None] + _SPREAD_PRIORS
        own = Shape(sizes, shape.scale * _SPREADS[0] * (sizes[0] == sizes[-1]) + 1e-9)
        return shifts, own, np.append(priors, -_OTHER_SHAPE - _OTHER_SHAPE_EACH * len(sizes))

    def _likelihoods(
        self, cells: Cells, counts: NDArray[np.intp], shifts: Floats, own: Shape, priors: Floats
    ) -> Floats:
        """As the urn gives them for distinct cells, with the `priors` (textures, smooth laws)."""
        shape, (fixed, seen, room, part) = self._shape, self._parts(cells)
        low, high = (self._sizes(np.concatenate(ends)) - shape.centre for ends in zip(room, cells, strict=True))
        masses = shape.mass(*((end - shifts[:, None, None]) / _SPREADS[:, None] for end in (low, high)))
        other = own.mass(low + shape.centre - own.centre, high + shape.centre - own.centre)
        spaced, smooth = np.split(np.vstack([masses.reshape(-1, len(low)), other]), 2, axis=1)
        novelties = self._novelties[:, None, None]
        laws = np.concatenate([(1 - novelties) * seen + novelties * spaced * part, smooth[None]])
        laws, priors = fixed + (1 - self._fixed.sum()) * laws.reshape(-1, len(counts)) + _LEAST, priors.ravel()
        # Only the likeliest laws go through the urn, where a repeat counts for less than a first time.
        order = np.argsort(-(np.log(laws) @ (1 + np.log(counts)) + priors), kind="stable")[:_LAWS]
        return self._urn.likelihoods(laws[order], counts) + priors[order]

    def grid_of(self, values: Floats) -> float:
        """The coarsest power of ten of which all these are multiples, or 0."""
        if not len(values := values[is_plain(values)]):
            return 0
        grids = 10.0 ** (np.floor(np.log10(np.abs(values).min())) - np.arange(7))
        on = on_grid(values, grids[:, None], self._error).all(axis=1)
        return float(grids[on.argmax()]) if on.any() else 0


def _between_blocks(sizes: Floats) -> float:
    """The variance between the means of consecutive blocks, less that of sampling."""
    count = min(_BLOCKS, len(sizes))
    lengths = len(sizes) // count + (np.arange(count) < len(sizes) % count)
    blocks = np.repeat(np.arange(count), lengths)
    means = np.bincount(blocks, sizes) / lengths
    return float(means.var() - (np.bincount(blocks, (sizes - means[blocks]) ** 2) / lengths**2).mean())


def is_plain(values: Floats) -> NDArray[np.bool_]:
    """Neither zero nor a gap."""
    return np.asarray((values != 0) & (np.abs(values) <= LARGEST))


def on_grid(values: Floats, grid: float | Floats, error: float = 3e-7) -> NDArray[np.bool_]:
    """Which are multiples of it, but for a relative `error`."""
    steps = values / grid
    return np.asarray(np.abs(steps - np.rint(steps)) <= np.minimum(np.abs(steps) * error, 0.01))
