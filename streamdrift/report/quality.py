"""A model's quality over a stream of any length, as lines of bounded size, and their outlines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.results import Figure, Quality
from streamdrift.diagnosis.looks import Look
from streamdrift.report.track import MOST_STEPS, Step

# A figure to a row, oldest first.
Points: TypeAlias = NDArray[np.float64]
_SINCE, _ROW, _VALUE, _LOW, _HIGH, _RECORDS = range(6)
_NO_POINTS = np.empty((0, 6))
# Thinning leaves two to a step, so this makes room for a while.
_MOST_POINTS = 2 * MOST_STEPS + 32


class QualityLog:
    """`lines` are by metric and by `measured` or `estimate`. They are replaced, never changed, so copies are safe.

    Figures are never averaged: each point is one that the monitor gave, at the end of the period that it speaks of.
    """

    def __init__(self) -> None:
        self.lines: dict[tuple[str, str], Points] = {}
        self._due_row = 0

    def look(self, look: Look, steps: Sequence[Step]) -> None:
        """`steps` end with this look. It asks once a step, and often enough that the figures' periods overlap."""
        if look.row >= self._due_row or steps[-1].looks == 1:
            figures = _figures(look.quality())
            self.lines = _extended(self.lines, figures, steps)
            self._due_row = look.row + min((each.row - each.since_row for each in figures.values()), default=0) // 2

    def state(self) -> dict[str, Any]:
        lines = [{"metric": metric, "figure": kind, "points": each} for (metric, kind), each in self.lines.items()]
        return {"due_row": self._due_row, "lines": lines}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.lines = {(each["metric"], each["figure"]): each["points"] for each in state["lines"]}
        self._due_row = state["due_row"]


def _figures(quality: Sequence[Quality]) -> dict[tuple[str, str], Figure]:
    pairs = ((each.metric, {"measured": each.measured, "estimate": each.estimate}) for each in quality)
    return {(metric, kind): figure for metric, pair in pairs for kind, figure in pair.items() if figure}


def _extended(
    lines: Mapping[tuple[str, str], Points], figures: Mapping[tuple[str, str], Figure], steps: Sequence[Step]
) -> dict[tuple[str, str], Points]:
    extended = dict(lines)
    for key, figure in figures.items():
        points = lines.get(key, _NO_POINTS)
        # Further labels may have come for the same period.
        earlier = points[: points[:, _ROW].searchsorted(figure.row)]
        point = figure.since_row, figure.row, figure.value, figure.low, figure.high, figure.records
        points = np.concatenate([earlier, [point]])
        extended[key] = _thinned(points, steps) if len(points) > _MOST_POINTS else points
    return extended


def _thinned(points: Points, steps: Sequence[Step]) -> Points:
    """The lowest and the highest figure of each step (min-max decimation), so that no short dip is lost."""
    step = np.searchsorted([each.row for each in steps], points[:, _ROW])
    order = np.lexsort((points[:, _VALUE], step))
    edge = np.diff(step, prepend=-1, append=len(steps) + 1) != 0
    return points.take(np.sort(order[edge[:-1] | edge[1:]]), axis=0)


@dataclass(frozen=True)
class Chart:
    """One metric, a unit wide a step and 100 high, from `top` down to `bottom`.

    `lines` hold the outline of the values and that of their intervals, and `levels` the heights of reference and limit.
    """

    metric: str
    top: float
    bottom: float
    lines: dict[str, tuple[str, str]]
    levels: dict[str, float]


@dataclass(frozen=True)
class Drawing:
    """`labels` is the outline of the number of labels behind the measured figures, which is at most `most_labels`."""

    charts: list[Chart]
    labels: str
    most_labels: int


def drawing(log: QualityLog, steps: Sequence[Step], latest: Sequence[Quality]) -> Drawing | None:
    """The lines end with the `latest` figures, since labels may have come after the last look."""
    if not steps:
        return None
    lines = _extended(log.lines, _figures(latest), steps)
    edges = [steps[0].row - steps[0].rows, *(step.row for step in steps)]
    charts = []
    for each in latest:
        if own := {kind: lines[each.metric, kind] for kind in ("estimate", "measured") if (each.metric, kind) in lines}:
            charts.append(_chart(each, own, edges))
    if not charts:
        return None
    measured = (lines.get((each.metric, "measured"), _NO_POINTS) for each in latest)
    fullest = max(measured, key=lambda points: points[:, _RECORDS].sum())
    most = int(fullest[:, _RECORDS].max(initial=0))
    heights = 100 - 100 * fullest[:, _RECORDS] / (most or 1)
    return Drawing(charts, _band(_runs(fullest, edges), heights, np.full(len(fullest), 100.0)), most)


def _chart(quality: Quality, lines: Mapping[str, Points], edges: Sequence[int]) -> Chart:
    levels = {"reference": quality.reference, "limit": quality.limit}
    known = {name: level for name, level in levels.items() if level is not None}
    values = np.concatenate([list(known.values()), *map(_extent, lines.values())])
    top, bottom = float(values.max()), float(values.min())

    def height(value: Any) -> Any:
        return 100 * (top - value) / (top - bottom or 1)

    outlines = {}
    for kind, points in lines.items():
        runs, (value, low, high) = _runs(points, edges), height(points[:, _VALUE:_RECORDS].T)
        outlines[kind] = "".join(_path(x, value[run]) for run, x in runs), _band(runs, high, low)
    return Chart(quality.metric, top, bottom, outlines, {name: round(height(at), 1) for name, at in known.items()})


def _extent(points: Points) -> NDArray[np.float64]:
    """What a chart must hold. Figures from a few records, and the widest intervals, would flatten all the rest."""
    full = points[points[:, _RECORDS] >= np.median(points[:, _RECORDS]) / 2]
    return np.append(full[:, _VALUE], [np.quantile(full[:, _LOW], 0.1), np.quantile(full[:, _HIGH], 0.9)])


_Run: TypeAlias = tuple[NDArray[np.intp], NDArray[np.float64]]


def _runs(points: Points, edges: Sequence[int]) -> list[_Run]:
    """The points of each unbroken stretch, and how far along each lies. One that stands alone spans its own period."""
    starts, ends = np.interp(points[:, [_SINCE, _ROW]].T, edges, np.arange(len(edges)))
    # Neighbouring steps hold points up to two steps apart, and labels that come in bursts skip up to a period.
    apart = np.diff(ends) > np.maximum(2, (ends - starts)[:-1])
    return [
        (run, ends[run]) if len(run) > 1 else (run.repeat(2), np.append(starts[run], ends[run]))
        for run in np.split(np.arange(len(points)), np.flatnonzero(apart) + 1)
        if len(run)
    ]


def _path(x: NDArray[np.float64], y: NDArray[np.float64]) -> str:
    return "M" + " ".join(f"{along:g} {down:g}" for along, down in zip(x.round(2), y.round(1), strict=True))


def _band(runs: Sequence[_Run], upper: NDArray[np.float64], lower: NDArray[np.float64]) -> str:
    return "".join(_path(np.append(x, x[::-1]), np.append(upper[run], lower[run][::-1])) + "z" for run, x in runs)
