"""How far each window lies outside the band of usual values, once the band has followed what came just before it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift import kernels
from streamdrift.detection.breaks.probes import Design
from streamdrift.detection.breaks.values import exactly
from streamdrift.kernels.steps import make_terms, scan_windows

# In ticks, as in a multiscale scan: a step of any length up to an epoch has a window of over a third of it.
# A window is held against as many ticks before it, and against the `LONGEST` before it.
WINDOWS = np.array([1, 2, 4, 8, 24])
LONGEST = int(WINDOWS[-1])
REACH = 2 * LONGEST
# The sums of a tick that windows add up. LOW and HIGH are the band's edges, times what stands below the line.
ABOVE, BELOW, LOW, HIGH = range(4)
# Keeps a division or a logarithm finite.
TINY = 1e-9
# A window of a single record does not count. In a longer one, the others outweigh all but a wild value.
FEWEST_RECORDS = 2


class Steps(NamedTuple):
    """The windows that lie outside their band, with one entry of each array for each.

    `distance` is the root of twice the Kullback-Leibler divergence of one record, `seen` from `edge`. For a mean that
    is the difference in deviations. `records` is how many records, or for volume expected records, stand behind it.
    """

    look: NDArray[np.intp]
    window: NDArray[np.intp]
    probe: NDArray[np.intp]
    seen: NDArray[np.float64]
    edge: NDArray[np.float64]
    records: NDArray[np.float64]
    distance: NDArray[np.float64]

    @property
    def side(self) -> NDArray[np.intp]:
        """0 below the band and 1 above it."""
        return (self.seen > self.edge).astype(np.intp)

    def take(self, chosen: NDArray[Any] | slice) -> "Steps":
        return Steps._make(part[chosen] for part in self)


NO_STEPS = Steps(*np.zeros((3, 0), np.intp), *np.zeros((4, 0)))


class Scan(NamedTuple):
    """The highest step of some `looks` by side, window and probe, and those that are `high`: `beyond` their level."""

    looks: range
    peaks: NDArray[np.float32]
    high: Steps
    beyond: NDArray[np.float64]


def divergence(
    design: Design, probes: NDArray[np.intp], seen: NDArray[Any], usual: NDArray[Any]
) -> NDArray[np.float64]:
    """The unit deviance of each probe's law (McCullagh and Nelder 1989): normal, binomial, or Poisson for volume."""
    result: NDArray[np.float64] = (seen - usual) ** 2
    if len(shares := np.flatnonzero(design.shares[probes])):
        share, expected = seen[shares].clip(0, 1), usual[shares].clip(TINY, 1 - TINY)
        result[shares] = 2 * (_xlog(share, expected) + _xlog(1 - share, 1 - expected))
    if (counts := design.counts[probes]).any():
        count, expected = seen[counts], np.maximum(usual[counts], TINY)
        result[counts] = 2 * (_xlog(count, expected) - count + expected)
    return np.maximum(result, 0)


def _xlog(seen: NDArray[Any], usual: NDArray[Any]) -> NDArray[np.float64]:
    product: NDArray[np.float64] = seen * np.log(np.maximum(seen, TINY) / usual)
    return product


def terms_of(sums: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """(ticks, 4, probes), from the sums and the band's edges as (ticks, 2, probes). Without a band they are zero."""
    if library := kernels.compiled():
        return make_terms(library, sums, edges)
    return np.where(np.isnan(edges[:, :1]), 0, np.concatenate([sums, exactly(edges * sums[:, 1:])], axis=1))


def scan(
    design: Design,
    terms: NDArray[np.float64],
    looks: range,
    clear_from: NDArray[np.int64],
    usual_records: NDArray[np.float64],
    levels: NDArray[np.float64],
    ignored: NDArray[np.bool_] | None = None,
) -> Scan:
    """Hold the steps of `find_steps` against `levels` (2, windows, probes), but for those `ignored` (looks, probes)."""
    if library := kernels.compiled():
        terms, kinds = terms[len(terms) - len(looks) - REACH + 1 :], (design.shares, design.counts, design.upward)
        norms = clear_from, usual_records, levels
        peaks, places, figures = scan_windows(library, terms, looks, WINDOWS, kinds, *norms, ignored)
        if not len(places):
            return Scan(looks, peaks, NO_STEPS, NO_STEPS.distance)
        order = np.lexsort((places[:, 2], figures[:, 0] > figures[:, 1], places[:, 1], places[:, 0]))
        return Scan(looks, peaks, Steps(*places[order].T, *figures[order, :-1].T), figures[order, -1])
    steps, peaks = find_steps(design, terms, len(looks), looks.start, clear_from), np.zeros(levels.shape, np.float32)
    if ignored is not None:
        steps = steps.take(~ignored[steps.look - looks.start, steps.probe])
    # Shrinkage: in a window of few records sampling noise decides what is a bad day, and in one of many the size.
    usual = usual_records[steps.probe] * WINDOWS[steps.window]
    heights = steps.distance * np.sqrt(steps.records / (steps.records + usual))
    places = np.ravel_multi_index((steps.side, steps.window, steps.probe), levels.shape)
    np.maximum.at(peaks.reshape(-1), places, heights.astype(np.float32))
    high = np.flatnonzero((beyond := heights / np.maximum(levels, TINY).take(places)) >= 1)
    return Scan(looks, peaks, steps.take(high), beyond[high])


def find_steps(
    design: Design, terms: NDArray[np.float64], looks: int, first: int, clear_from: NDArray[np.int64]
) -> Steps:
    """At the last `looks` of these ticks, whose `terms` (ticks, 4, probes) begin `REACH` - 1 or more before those.

    The looks are numbered from `first`. A window counts if it has enough records, and begins after `clear_from`.
    """
    places, figures = beyond_band(design, terms[len(terms) - looks - REACH + 1 :], looks)
    look, window, probe, (seen, edge, records) = places[0] + first, places[1], places[2], figures
    per_tick = np.where(design.counts[probe], np.maximum(edge, TINY), 1)
    records = records * per_tick
    steps = Steps(look, window, probe, seen, edge, records, np.sqrt(divergence(design, probe, seen, edge) / per_tick))
    kept = (records >= FEWEST_RECORDS) & (look + 1 - WINDOWS[window] > clear_from[probe])
    return steps if kept.all() else steps.take(np.flatnonzero(kept))


def beyond_band(
    design: Design, terms: NDArray[np.float64], looks: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """For each window outside its band: the look, window and probe, and the ratio, the edge and the sum below."""
    running = np.zeros((looks + REACH, *terms.shape[1:]))
    np.cumsum(terms, axis=0, out=running[1:])
    # Most windows lie inside the seasonal band, and the local level can only widen it.
    beyond = np.stack([(running[:, LOW] - running[:, ABOVE]) * ~design.upward, running[:, ABOVE] - running[:, HIGH]])
    outside = np.empty((looks, len(WINDOWS), 2, terms.shape[2]), np.bool_)
    for place, ticks in enumerate(WINDOWS.tolist()):
        np.greater(beyond[:, REACH:], beyond[:, REACH - ticks : -ticks], out=outside[:, place].swapaxes(0, 1))
    width, flat, found = terms.shape[2], running.reshape(-1), np.flatnonzero(outside)
    sides = found // width
    probe, looked = found - sides * width, sides >> 1
    look, side = looked // len(WINDOWS), (LOW + (sides & 1)) * width
    window = looked - look * len(WINDOWS)
    length = WINDOWS[window] * 4 * width
    end = (look + REACH) * 4 * width + probe
    start = end - length
    # The sums from the start of the longer context, the shorter one, the window, and to its end.
    places = np.stack([start - LONGEST * 4 * width, start - length, start, end])
    above, below, usual = flat.take(places), flat.take(places + BELOW * width), flat.take(places + side)
    sign, records = np.where(side == LOW * width, -1, 1), below[3] - below[2]
    seen, edge = (above[3] - above[2]) / records, (usual[3] - usual[2]) / records
    before = above[2] - above[:2], below[2] - below[:2], usual[2] - usual[:2]
    # The band follows the stream, and holds its level too: where only the expectation has moved, nothing has broken.
    moved = np.maximum(sign * (before[0] - before[2]), sign * (before[0] - edge * before[1]))
    shift = (moved / np.maximum(before[1], TINY)).max(axis=0).clip(0)
    if (counts := design.counts[probe]).any():
        # Traffic moves by factors. Adding one record to each count keeps a quiet night from saying anything.
        factors = (before[0][:, counts] + 1) / (before[2][:, counts] + 1)
        shift[counts] = (sign[counts] * (factors - 1)).max(axis=0).clip(0) * edge[counts]
        # A window with no usual record at all may still hold a few.
        edge[counts] += (sign[counts] > 0) / records[counts]
    edge += sign * shift
    kept = sign * (seen - edge) > TINY
    return np.stack([look, window, probe])[:, kept], np.stack([seen, edge, records])[:, kept]
