"""Outlines for the page's SVG drawings. They stretch to any width, so their labels are HTML beside them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.answers import Answer, Point
from streamdrift.core.spans import DAY, MINUTE, to_datetime
from streamdrift.report.answers import Placed, placed
from streamdrift.report.sketch import height
from streamdrift.report.track import Step

# Shades of the map begin at these strengths. The third is the threshold of an incident.
_SHADES = (0.6, 0.8, 1.0, 2.0)
_MAP_ROWS = 100
_TICKS = 4


@dataclass(frozen=True)
class Timeline:
    """Every outline is one unit wide a step. `columns` have one for untested steps, then one for each shade."""

    width: int
    evidence: str
    drift: str
    breaks: str
    volume: str
    ticks: list[str]
    columns: list[tuple[str, list[str]]]
    unlisted: int
    answers: list[Placed]
    expected: str


def area(heights: Sequence[float] | NDArray[np.float64], tallest: float) -> str:
    """Bars side by side as one outline, 100 high."""
    tops = np.round(100 - 100 * np.asarray(heights) / (tallest or 1), 1).tolist()
    return "M0 100" + "".join(f"V{top:g}h{len(list(run))}" for top, run in itertools.groupby(tops)) + "V100"


def runs(marked: NDArray[np.bool_], tall: int) -> str:
    """A box over each run of marked steps."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).tolist()
    return "".join(f"M{start} 0H{end}V{tall}H{start}z" for start, end in edges)


def timeline(
    steps: Sequence[Step],
    columns: Sequence[str],
    timezone: str,
    breaks: Sequence[tuple[int, int | None]] = (),
    answers: Sequence[Answer] = (),
    expected: Sequence[tuple[int, int]] = (),
) -> Timeline | None:
    """`breaks` are the rows at which each opened and closed, and `expected` those of each expected period."""
    if not steps or not columns:
        return None
    strength = np.array([step.strength for step in steps], np.float64)
    known = np.nan_to_num(strength)
    heights = list(map(height, known.max(axis=1).tolist()))
    rates = np.array([step.rows / step.looks for step in steps])
    shades = np.where(np.isnan(strength), -1, np.searchsorted(_SHADES, known, "right"))
    worst = np.lexsort((-known.max(axis=0), -np.where(known >= 1, known.clip(0, 5), 0).sum(axis=0)))[:_MAP_ROWS]
    return Timeline(
        len(steps),
        area(heights, 1.0),
        runs(np.array([step.drift for step in steps]), 100),
        when_open(steps, breaks),
        area(rates, rates.max()) if np.ptp(rates) else "",
        _ticks(steps, ZoneInfo(timezone)),
        [(columns[each], [runs(shades[:, each] == shade, 1) for shade in (-1, 1, 2, 3, 4)]) for each in worst],
        len(columns) - len(worst),
        placed(answers, steps),
        when_open(steps, expected),
    )


def shade_of(strength: float) -> int:
    return sum(strength >= each for each in _SHADES)


def when_open(steps: Sequence[Step], breaks: Sequence[tuple[int, int | None]]) -> str:
    """A box over the steps in which any of these breaks was open."""
    if not steps:
        return ""
    ends = np.array([step.row for step in steps])
    starts = ends - np.array([step.rows for step in steps])
    marked = np.zeros(len(steps), np.bool_)
    for opened, closed in breaks:
        # A break may have opened since the last step ended, and one of volume may hold no record.
        reached = ends >= min(opened, ends[-1])
        marked |= reached if closed is None else reached & (starts < closed)
    return runs(marked, 1)


def _ticks(steps: Sequence[Step], zone: ZoneInfo) -> list[str]:
    chosen = [steps[place] for place in np.linspace(0, len(steps) - 1, min(_TICKS, len(steps))).round().astype(int)]
    times = [step.time for step in chosen if step.time is not None]
    if len(times) < len(chosen):
        return [f"row {step.row:,}" for step in chosen]
    span = times[-1] - times[0]
    layout = "%d %b %Y" if span > 20 * DAY else "%d %b %H:%M" if span > 10 * MINUTE else "%H:%M:%S"
    return [to_datetime(time).astimezone(zone).strftime(layout).removeprefix("0" * ("%d" in layout)) for time in times]


def moment(time: str | datetime | None, row: int, timezone: str) -> str:
    """A place in the stream as a reader would name it."""
    if time is None:
        return f"row {row:,}"
    local = (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(ZoneInfo(timezone))
    return f"{local.day} {local:%b %Y %H:%M}{f':{local:%S}' if local.second else ''} {local:%Z}"


def point(place: Point | str, timezone: str) -> str:
    """An end of a period, which is a time or a row."""
    return moment(None, place, timezone) if isinstance(place, int) else moment(place, 0, timezone)


def tick(micros: int | None, row: int, timezone: str) -> str:
    if micros is None:
        return f"row {row:,}"
    local = to_datetime(micros).astimezone(ZoneInfo(timezone))
    return f"{local.day} {local:%b %H:%M %Z}"
