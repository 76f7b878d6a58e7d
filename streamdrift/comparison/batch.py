"""A batch, read once through a reference's schema and encoders, as sums and a bounded sample."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from streamdrift.comparison.samples import has_time, with_own_clock
from streamdrift.core.display import counted
from streamdrift.core.errors import InputError
from streamdrift.core.ports import Batch, Progress
from streamdrift.core.spans import DAY
from streamdrift.panes.local_time import utc_offsets
from streamdrift.panes.sampling import keys, smallest
from streamdrift.panes.summariser import Summariser
from streamdrift.reference.reference import Reference
from streamdrift.schema import Frame, Schema, concat
from streamdrift.schema.dates import NO_TIME
from streamdrift.schema.times import event_times
from streamdrift.settings.values import MEBIBYTE

# As for a reference.
_FEWEST_ROWS = 30
# Records that were set aside can hide a change as large as their share.
_MOST_REJECTED = 0.1
_SAMPLE_ROWS, _MOST_NOTES = 20_000, 50
# How the batch writes its times is settled from this much of it.
_LOOK_AHEAD_BYTES = 16 * MEBIBYTE


@dataclass(frozen=True)
class Summed:
    """`totals` follow the reference's layout. `sums` are (3, probes): above each ratio, below it, and expected above.

    `index` and `pane_rows` list the panes that hold records. They are empty if records have no place in time.
    """

    rows: int
    rejected: int
    totals: NDArray[np.float64]
    sums: NDArray[np.float64]
    index: NDArray[np.int64]
    pane_rows: NDArray[np.int64]
    sample: Frame
    notes: tuple[str, ...]


def sum_batch(reference: Reference, batches: Iterable[Batch], seed: int, progress: Progress) -> Summed:
    """The records may come in any order. Raises InputError if too few are usable to speak for the batch."""
    schema, batches, notes = _settled(reference, iter(batches))
    layout, calibration = reference.layout, reference.calibration
    # Every record counts in full, so that each figure is true of the batch.
    probes = replace(calibration.probes, most_rows=np.inf)
    summariser, hop = Summariser(schema, reference.encoders, layout), reference.hop
    timed = hop.timed and schema.clock is not None
    totals, sums, pane_rows = np.zeros(layout.width), np.zeros((3, len(probes))), Counter[int]()
    bulky = any(field.shape or field.type == "text" for field in schema.fields)
    sample, kept = schema.empty(), len(reference.sample) if bulky else _SAMPLE_ROWS
    rows, rejected, first_reason = 0, 0, ""
    for batch in batches:
        whole, aside, notices = schema.apply(batch)
        aside = [*batch.rejected, *aside]
        notes |= dict.fromkeys(each.message for each in (*batch.notices, *notices) if len(notes) < _MOST_NOTES)
        if timed and whole.times is not None:
            whole = whole.take(np.argsort(whole.times, kind="stable"))
        for part in summariser.parts(whole, hop.size if timed else len(whole), timed=timed):
            frame, encoded, failed = summariser.encode(part)
            aside += failed
            if not len(frame):
                continue
            index = frame.times // hop.size if timed and frame.times is not None else np.zeros(len(frame), np.int64)
            panes = summariser.summarise(frame, encoded, index).panes
            above, below = probes.ratios(layout, panes)
            expected = calibration.seasons.expected(probes, panes.index) if timed else probes.mean
            sums += above.sum(axis=0), below.sum(axis=0), (below * expected).sum(axis=0)
            totals += panes.sums.sum(axis=0)
            if timed:
                pane_rows.update(dict(zip(panes.index.tolist(), panes.rows.tolist(), strict=True)))
            sample = _drawn(concat([sample, schema.redact(_drawn(frame, kept, seed))]), kept, seed)
            rows += len(frame)
        rejected, first_reason = rejected + len(aside), first_reason or (aside[0].detail if aside else "")
        progress("Reading the batch", rows, None)
    why = f"{counted(rejected, 'record')} of {rows + rejected:,} could not be used, the first because: {first_reason}."
    if rejected > _MOST_REJECTED * (rows + rejected):
        raise InputError(f"The batch cannot be judged: {why} Mend them, or leave them out.")
    if rows < _FEWEST_ROWS:
        raise InputError(
            f"The batch cannot be judged: it has {counted(rows, 'usable record')}, and needs {_FEWEST_ROWS} at the "
            "least. Check its path, --since, --until and --where."
        )
    index, counts = np.array(sorted(pane_rows.items()), np.int64).reshape(-1, 2).T
    if sample.times is not None:
        sample = sample.take(np.argsort(sample.times, kind="stable"))
    return Summed(rows, rejected, totals, sums, index, counts, sample, (*notes, *([why] if rejected else [])))


def _settled(reference: Reference, batches: Iterator[Batch]) -> tuple[Schema, Iterator[Batch], dict[str, None]]:
    """The schema with a clock that reads this batch, or with none. Then all of the batches, and any note."""
    schema, ahead, size, notes = reference.schema, deque[Batch](), 0, {}
    while size < _LOOK_AHEAD_BYTES and (batch := next(batches, None)) is not None:
        ahead.append(batch)
        size += batch.table.nbytes + sum(len(each.detail) + len(each.payload or b"") for each in batch.rejected)
    if schema.clock and has_time(schema.clock, ahead):
        try:
            schema = with_own_clock(schema, ahead, reference.settings.private, "batch", uses_times=True)
        except InputError as error:
            raise InputError(f"{error} The reference keeps these options, so give them to fit.") from None
        assert schema.clock is not None
        lack = _lack(reference, np.concatenate([event_times(schema.clock, batch) for batch in ahead]))
    else:
        lack = f'lacks the time column "{schema.time}"' if schema.clock and any(map(len, ahead)) else None
    if lack:
        note = f"The batch {lack}, so no allowance is made for the hour or the day."
        schema, notes = replace(schema, clock=None), {note: None}
    return schema, chain((ahead.popleft() for _ in range(len(ahead))), batches), notes


def _lack(reference: Reference, written: NDArray[np.int64]) -> str | None:
    """Why these times do not say at which hours the records came."""
    usual, zone, times = reference.sample.times, reference.settings.timezone, np.setdiff1d(written, [NO_TIME])
    if usual is None or not len(times):
        return None

    def at_midnight(times: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.asarray((times + utc_offsets(times, zone)) % DAY == 0)

    # A single midnight may be one snapshot of an hourly stream, which has a 24th of its records there.
    rare = reference.season != "none" and at_midnight(usual).mean() < (0.5 if len(times) > 1 else 1 / 100)
    if rare and at_midnight(times[:1]).all() and at_midnight(times).all():
        return "has dates without times"
    # More than a hop ever counts for, under the time of an export.
    if len(times) == 1 and reference.hop.timed and len(written) > reference.calibration.probes.most_rows:
        return "has one time for all its records"
    return None


def _drawn(frame: Frame, rows: int, seed: int) -> Frame:
    return frame.take(smallest(keys(frame.partitions, frame.offsets, seed), rows))
