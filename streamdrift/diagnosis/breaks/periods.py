"""The two periods of a break's sentence: from its onset to the look, and the 24 ticks before."""

from dataclasses import replace

import numpy as np

from streamdrift.core.display import counted
from streamdrift.core.spans import DAY, HOUR, MINUTE, SECOND, to_datetime
from streamdrift.diagnosis.breaks.scene import Scene, unfolded
from streamdrift.diagnosis.sentences import Clustered, Contrast, Period
from streamdrift.diagnosis.wording import period

_UNITS = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}


def contrast_of(scene: Scene, since: int | None = None) -> Contrast:
    """With `since`, a time after the onset, both periods move to meet at its minute."""
    tick, (first, onset) = scene.design.ticker.span, scene.earlier
    start, before = (scene.onset.time, scene.onset.row), length_of(scene, onset - first)
    adjacent = onset == scene.evidence.onset
    if since is not None and tick.timed and adjacent:
        said = MINUTE if tick.size >= 10 * MINUTE else SECOND
        meet = max(since // said * said, onset * tick.size)
        start = to_datetime(meet), scene.onset.row
        usual = _part(scene, meet - (onset - first) * tick.size, meet)
        now = _part(scene, meet, (scene.tick + 1) * tick.size)
    else:
        usual, now = _whole(scene, scene.earlier), _whole(scene, scene.ticks)
    name = period(start, (scene.end.time, scene.end.row), scene.timezone)
    usual = replace(usual, name=f"in the {before} before" + " the expected period" * (not adjacent))
    if first == onset and not adjacent:
        # The ticks before a long expected period are no longer held.
        usual = Period("in the reference", scene.reference, None)
    return Contrast(replace(now, name=name), usual, variation=Clustered(usual.sample))


def _whole(scene: Scene, ticks: tuple[int, int]) -> Period:
    sketch = scene.scorer.recent.sketch(*ticks)
    # A busy tick has no more records in the sketch than a quiet one. Keys are uniform, so those below the largest of
    # the busiest tick are an even sample.
    _, starts, sizes = np.unique(sketch.ticks, return_index=True, return_counts=True)
    rows, full = scene.records(ticks), sizes == scene.design.ticker.most
    if full.any() and sketch.copies.sum() != rows:
        sketch = sketch.take(np.flatnonzero(sketch.keys <= sketch.keys[(starts + sizes - 1)[full]].min()))
    frame = unfolded(sketch)
    return Period("", frame, rows if len(frame) == sketch.copies.sum() == rows else None)


def _part(scene: Scene, start: int, end: int) -> Period:
    """Between two times, which need not be those of ticks."""
    ticker = scene.design.ticker
    ticks = start // ticker.span.size, -(-end // ticker.span.size)
    whole = _whole(scene, ticks)
    assert whole.sample.times is not None
    frame = whole.sample.take(slice(*np.searchsorted(whole.sample.times, [start, end]).tolist()))
    # The copies of a record all bear the time of the first.
    timely = ticker.keyed_by_time or len(scene.scorer.recent.sketch(*ticks)) == whole.rows
    return Period("", frame, len(frame) if whole.whole and timely else None)


def length_of(scene: Scene, ticks: int) -> str:
    """Such as "24 hours" or "12,000 records"."""
    size = ticks * scene.design.ticker.span.size
    if not scene.design.ticker.span.timed:
        return counted(size, "record")
    unit = next((name for name, each in _UNITS.items() if size % each == 0 and size >= 2 * each), None)
    return counted(size // _UNITS[unit], unit) if unit else f"{size / SECOND:g} seconds"
