"""The second pass over a reference: its size, its extremes, and samples of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.spans import DAY
from streamdrift.panes.sampling import frame_bytes, keys, smallest
from streamdrift.schema import Column, Frame, Schema, concat

_TRAINING_ROWS, _OTHER_ROWS = 20_000, 50_000
_SAMPLE_BYTES = 256 * 2**20
_STRETCHES, _RUNS = 64, 8
# A sample holds so many times its size before it is thinned, and is copied in so many blocks of columns.
_SLACK, _BLOCKS = 1.25, 8


class _Reservoir:
    """The records with the smallest hashes so far, in the order they came."""

    def __init__(self, rows: int, empty: Frame, seed: int) -> None:
        self._rows, self._seed, self._parts = rows, seed, [replace(empty, columns=dict(empty.columns))]
        self._limit = np.uint64(2**64 - 1)

    def add(self, frame: Frame, wanted: NDArray[np.bool_], hashes: NDArray[np.uint64]) -> None:
        self._rows = min(self._rows, max(200, _SAMPLE_BYTES * len(frame) // max(frame_bytes(frame), 1)))
        rows = np.flatnonzero(wanted & (hashes <= self._limit))
        self._parts.append(frame.take(rows[smallest(hashes[rows], self._rows)]))
        if sum(map(len, self._parts)) > _SLACK * self._rows or len(self._parts) > 256:
            self._parts = [self.take()]

    def take(self) -> Frame:
        """Leaves it empty."""
        parts, self._parts = self._parts, []
        hashes = np.concatenate([keys(part.partitions, part.offsets, self._seed) for part in parts])
        if len(hashes) <= self._rows:
            return moved(parts)
        rows = smallest(hashes, self._rows)
        self._limit = hashes[rows].max()
        return moved(parts, rows)


def moved(frames: Sequence[Frame], rows: NDArray[np.intp] | None = None) -> Frame:
    """Some `rows` of the frames, end to end. These lose each column as it is copied, so no record is held twice."""
    names, columns = list(frames[0].columns), dict[str, Column]()
    step = len(names) // _BLOCKS + 1
    for start in range(0, len(names) + 1, step):
        block = names[start : start + step]
        joined = concat(replace(frame, columns=_taken_out(frame, block)) for frame in frames)
        joined = joined if rows is None else joined.take(rows)
        columns |= joined.columns
    return replace(joined, columns=columns)


def _taken_out(frame: Frame, names: Sequence[str]) -> dict[str, Column]:
    assert isinstance(frame.columns, dict)
    return {name: frame.columns.pop(name) for name in names}


class Census:
    """Up to a third of the records are set apart to train encoders, whose output is calibrated on the others.

    They are picked in runs, because an encoder also learns the mood of the hours it was trained on, and finds those
    hours more ordinary than any later ones. A linear encoder needs few records and gets them in a few long runs. A
    `flexible` one gets many short runs, so that it sees everything.
    """

    def __init__(self, schema: Schema, expected_rows: int, seed: int, *, flexible: bool) -> None:
        self._seed, self._expected = seed, max(expected_rows, 1)
        wanted = _TRAINING_ROWS if flexible else max(expected_rows / 10, 300, 20 * len(schema.fields))
        share = min(1 / 3, min(wanted, _TRAINING_ROWS) / self._expected)
        self._run = max(1, min(expected_rows // 500, 200) if flexible else int(share * expected_rows / _RUNS))
        self._share = np.uint64(share * 2**64)
        self._training = _Reservoir(_TRAINING_ROWS, schema.empty(), seed)
        self._others = _Reservoir(_OTHER_ROWS, schema.empty(), seed)
        self.rows = 0
        self.extremes = {field.name: (np.inf, -np.inf) for field in schema.fields if field.type in ("number", "text")}
        categories = [field for field in schema.fields if field.type == "category"]
        self._visits = {field.name: np.zeros((_STRETCHES, len(field.levels)), np.bool_) for field in categories}
        self._disorder: list[int] = []

    def trains(self, frame: Frame) -> NDArray[np.bool_]:
        # Multiples of the golden ratio spread the runs evenly, and fall in step with no cycle.
        runs = (frame.offsets // self._run + frame.partitions * np.int64(1_000_003) + self._seed % 2**32).astype(
            np.uint64
        )
        return runs * np.uint64(0x9E3779B97F4A7C15) < self._share

    def add(self, frame: Frame) -> None:
        training, hashes = self.trains(frame), keys(frame.partitions, frame.offsets, self._seed)
        self._training.add(frame, training, hashes)
        self._others.add(frame, ~training, hashes)
        for name, (low, high) in self.extremes.items():
            least, most = _finite_range(frame.columns[name].values)
            self.extremes[name] = min(low, least), max(high, most)
        stretch = np.minimum(
            np.arange(self.rows, self.rows + len(frame)) * _STRETCHES // self._expected, _STRETCHES - 1
        )
        for name, visits in self._visits.items():
            codes = frame.columns[name].values
            visits[stretch[codes >= 0], codes[codes >= 0]] = True
        if frame.times is not None:
            for partition in np.unique(frame.partitions):
                times = frame.times[frame.partitions == partition]
                self._disorder.append(int(np.quantile(np.maximum.accumulate(times) - times, 0.999)))
        self.rows += len(frame)

    def samples(self) -> tuple[Frame, Frame]:
        """The training records, and a sample of the others. They are handed over, and the census is then closed."""
        return self._training.take(), self._others.take()

    def passing_levels(self) -> dict[str, NDArray[np.bool_]]:
        """For each category, the levels found in one stretch only. They show how often a level will be a new one."""
        return {name: visits.sum(axis=0) == 1 for name, visits in self._visits.items()}

    def disorder(self) -> int:
        """How far behind the newest record of its partition nearly every record stays."""
        return int(np.quantile(self._disorder, 0.75)) if self._disorder else 0


def _finite_range(values: NDArray[np.floating]) -> tuple[float, float]:
    low, high = float(np.fmin.reduce(values, initial=np.inf)), float(np.fmax.reduce(values, initial=-np.inf))
    return _finite_range(values[np.isfinite(values)]) if low == -np.inf or high == np.inf else (low, high)


def believable_times(samples: Sequence[Frame]) -> tuple[int, int] | None:
    """A range of times that leaves out only strays, such as a few records dated 1970 or 2099."""
    if samples[0].times is None:
        return None
    times = np.concatenate([sample.times for sample in samples if sample.times is not None])
    first, early, late, last = (int(time) for time in np.quantile(times, [0.01, 0.1, 0.9, 0.99], method="nearest"))
    # Strays may be more than one in a hundred, if they lie years from the bulk of the records.
    near, far = max(last - first, 1), max(10 * (late - early), 2 * 366 * DAY)
    return max(first - near, early - far), min(last + near, late + far)
