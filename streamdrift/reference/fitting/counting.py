"""The third pass over a reference: every record is counted in its pane and its tick."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.errors import LimitError
from streamdrift.core.spans import Span
from streamdrift.encoders import Encoded, Encoder
from streamdrift.panes.plan import PANE_VALUES
from streamdrift.panes.sampling import keys
from streamdrift.panes.summariser import Summariser
from streamdrift.reference.calibration.pages import Pages
from streamdrift.reference.calibration.segment_losses import SegmentLosses
from streamdrift.reference.fitting.census import Census
from streamdrift.reference.fitting.exclusions import Stretch
from streamdrift.reference.fitting.log import Log
from streamdrift.reference.fitting.past import LatestTicks
from streamdrift.schema import UNSEEN, Frame

# Bounds the temporary files, and the time that calibration takes.
_MOST_VALUES = 16 * PANE_VALUES


def count(
    log: Log,
    without: Sequence[Stretch],
    summariser: Summariser,
    census: Census,
    hop: Span,
    latest: LatestTicks,
    losses: SegmentLosses | None,
) -> tuple[Pages, tuple[int, int] | None]:
    """Every pane of the reference, and its first and last time. Its ticks go to `latest`, and records to `losses`."""
    passing = {name: np.r_[levels, False, False] for name, levels in census.passing_levels().items() if levels.any()}
    pages, times = Pages(summariser.nothing().panes), list[int]()
    both = replace(summariser, ticker=latest.design.ticker)
    ticking = replace(both, tally=None)
    for whole, numbers in log.frames("Counting", without):
        ordered = _in_order(whole, pages.per_page * hop.size) if hop.timed else whole
        for part in ticking.parts(ordered, hop.size, timed=hop.timed):
            rows, numbers = numbers[: len(part)], numbers[len(part) :]
            frame, encoded, rejected = summariser.encode(part)
            if rejected:
                rows = rows[np.isin(keys(part.partitions, part.offsets), keys(frame.partitions, frame.offsets))]
            if frame.times is not None and len(frame):
                times = [min([int(frame.times.min()), *times]), max([int(frame.times.max()), *times])]
            trained = census.trains(frame)
            index = (frame.times if hop.timed and frame.times is not None else rows) // hop.size
            if losses:
                losses.add(frame, index)
            views = [
                _blanked(view, trained, encoder) for view, encoder in zip(encoded, summariser.encoders, strict=True)
            ]
            for_panes = _with_unseen(frame, passing)
            # A pane of several ticks would be rounded in another way as their sum.
            if for_panes is frame and latest.design.ticker.per_pane == 1:
                panes, ticks = (summary := both.summarise(frame, views, index)).panes, summary.ticks
            else:
                panes = summariser.summarise(for_panes, views, index).panes
                ticks = ticking.summarise(frame, views, index).ticks
            pages.add(panes)
            latest.add(ticks)
            if pages.count * summariser.layout.width > _MOST_VALUES:
                raise LimitError(f"The reference has over {pages.count:,} hops of {hop}. Give a longer --hop.")
    return pages, (times[0], times[1]) if times else None


def _in_order(frame: Frame, page_micros: int) -> Frame:
    """Sorted, if it goes back by more than a page. Each of its parts would otherwise touch every page."""
    if frame.times is None or (np.maximum.accumulate(frame.times) - frame.times).max() <= page_micros:
        return frame
    return frame.take(np.argsort(frame.times, kind="stable"))


def _with_unseen(frame: Frame, passing: Mapping[str, NDArray[np.bool_]]) -> Frame:
    """As if the `passing` levels of each column were new. The frame itself, if it has none of them."""
    changed = {
        name: replace(column, values=np.where(found, UNSEEN, column.values))
        for name, levels in passing.items()
        if (found := levels[(column := frame.columns[name]).values]).any()
    }
    return replace(frame, columns={**frame.columns, **changed}) if changed else frame


def _blanked(view: Encoded, trained: NDArray[np.bool_], encoder: Encoder) -> Encoded:
    """An encoding as if the records that the encoder was trained on had lacked its input."""
    if encoder.signal.encoder == "threshold" or not trained.any():
        return view
    parts: dict[str, Any] = {
        name: part.copy(order="K") for name, part in vars(view).items() if isinstance(part, np.ndarray)
    }
    for name, part in parts.items():
        part[trained] = {"classes": -1, "failed": False, "words": False}.get(name, np.nan)
    return replace(view, **parts)
