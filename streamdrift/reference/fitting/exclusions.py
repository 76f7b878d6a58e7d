"""Stretches of a log that `--exclude` and `--holidays` leave out of the reference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.errors import SettingsError
from streamdrift.core.holidays import NONE, holidays_between
from streamdrift.core.spans import HOUR, WEEK, iso, to_datetime
from streamdrift.schema import Frame, parse_instant
from streamdrift.settings.values import Decision, FitSettings

AUTO = "auto"


@dataclass(frozen=True)
class Stretch:
    """From `start` to below `end`, in microseconds if `timed`, and otherwise in accepted records from 0."""

    start: int
    end: int
    timed: bool

    def __str__(self) -> str:
        return "..".join(iso(to_datetime(edge)) if self.timed else str(edge) for edge in (self.start, self.end))


def parse_stretches(settings: FitSettings, *, timed: bool) -> list[Stretch]:
    stretches = []
    for text in settings.exclude:
        if text == AUTO:
            continue
        edges = [edge.strip() for edge in text.split("..", 1)]
        # Ten digits or more are an epoch time.
        in_rows = all(not edge or (edge.isdigit() and (len(edge) < 10 or not timed)) for edge in edges)
        if not in_rows and not timed:
            raise SettingsError(f"--exclude {text} is in times, but there is no --time. Give row numbers: 5000..6000.")
        start, end = (
            default
            if not edge
            else int(edge)
            if in_rows
            else parse_instant(edge, settings.timezone, option="--exclude")
            for edge, default in zip(edges, (-(2**62), 2**62), strict=True)
        )
        if start >= end:
            raise SettingsError(f"--exclude {text} ends before it begins. Write FROM..TO, where TO is not included.")
        stretches.append(Stretch(start, end, not in_rows))
    return stretches


def holidays_in(frames: Iterable[Frame], settings: FitSettings, decision: Decision, *, timed: bool) -> list[Stretch]:
    """Those on which the records fall, or that lie in a short gap between them. Without the option, none is read."""
    if decision.holidays is None or decision.holidays == NONE:
        return []
    if not timed:
        raise SettingsError("--holidays needs event time. Name it with --time.")
    hours = {hour for frame in frames if frame.times is not None for hour in np.unique(frame.times // HOUR).tolist()}
    end, found = (max(hours, default=0) + 1) * HOUR, set[tuple[int, int]]()
    for start in (hour * HOUR for hour in hours):
        found.update(holidays_between(decision.holidays, settings.timezone, start, min(start + WEEK, end)))
    return [Stretch(start, end, True) for start, end in sorted(found)]


def days_of(stretches: Sequence[Stretch], settings: FitSettings) -> list[str]:
    """The first and the last day of each."""
    zone = ZoneInfo(settings.timezone)
    days = ((to_datetime(edge).astimezone(zone).date() for edge in (each.start, each.end - 1)) for each in stretches)
    return [" to ".join(dict.fromkeys(map(str, each))) for each in days]


def outside(stretches: Sequence[Stretch], frame: Frame, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which records of a frame, numbered `rows`, lie in none of the stretches."""
    kept = np.ones(len(frame), np.bool_)
    for stretch in stretches:
        places = frame.times if stretch.timed and frame.times is not None else rows
        kept &= (places < stretch.start) | (places >= stretch.end)
    return kept
