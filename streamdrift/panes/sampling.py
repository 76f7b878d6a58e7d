"""Samples by smallest hash, which come out the same whatever order their parts are merged in."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamdrift.panes.panes import places_in_runs, ranks_of
from streamdrift.schema import Frame, concat
from streamdrift.schema.fingerprints import scrambled


def keys(partitions: NDArray[np.int32], offsets: NDArray[np.int64], seed: int = 0) -> NDArray[np.uint64]:
    """A hash of each record's place in the log."""
    mixed: NDArray[np.uint64] = offsets.astype(np.uint64) + (partitions.astype(np.uint64) << np.uint64(44))
    mixed += np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    return scrambled(mixed)


def smallest(hashes: NDArray[np.uint64], rows: int) -> NDArray[np.intp]:
    """The places of the `rows` smallest hashes, ascending."""
    if len(hashes) <= rows:
        return np.arange(len(hashes))
    return np.flatnonzero(hashes < np.partition(hashes, rows)[rows])


def frame_bytes(frame: Frame) -> int:
    columns = frame.columns.values()
    return sum(column.values.nbytes + (0 if column.text is None else column.text.nbytes) for column in columns)


@dataclass(frozen=True)
class Sample:
    """Some records, and the pane of each."""

    frame: Frame
    panes: NDArray[np.int64]

    @classmethod
    def draw(cls, frame: Frame, panes: NDArray[np.int64], bounds: NDArray[np.intp], per_pane: int) -> "Sample":
        """From records in order of their panes, which begin at `bounds`. The result shares no memory with them."""
        chosen = np.full(len(frame), per_pane > 0)
        if np.diff(bounds).max(initial=0) > per_pane > 0:
            hashes = keys(frame.partitions, frame.offsets)
            for start, end in pairwise(bounds.tolist()):
                if end - start > per_pane:
                    chosen[start:end] = hashes[start:end] < np.partition(hashes[start:end], per_pane)[per_pane]
        return cls(frame, panes).take(chosen)

    @classmethod
    def join(cls, samples: Sequence["Sample"]) -> "Sample":
        filled = [sample for sample in samples if len(sample.panes)] or samples[:1]
        if len(filled) == 1:
            return filled[0]
        return cls(concat([sample.frame for sample in filled]), np.concatenate([sample.panes for sample in filled]))

    def take(self, chosen: NDArray[np.bool_]) -> "Sample":
        rows = np.flatnonzero(chosen)
        return Sample(self.frame.take(rows), self.panes[rows])


class Pool:
    """The records of several samples that lie in some panes. They are chosen by their hashes, and only then copied."""

    def __init__(self, samples: Sequence[Sample], first_pane: int = -(2**63), last_pane: int = 2**63 - 1) -> None:
        self._parts = [
            (each, np.flatnonzero((each.panes >= first_pane) & (each.panes <= last_pane))) for each in samples
        ]
        columns = ((each.panes[at], each.frame.partitions[at], each.frame.offsets[at]) for each, at in self._parts)
        self.panes, partitions, offsets = map(np.concatenate, zip(*columns, strict=True))
        self.hashes = keys(partitions, offsets)

    def take(self, chosen: NDArray[np.bool_]) -> Sample:
        taken, done = list[Sample](), 0
        for sample, places in self._parts:
            rows = places[chosen[done : (done := done + len(places))]]
            if len(rows) or not taken:
                whole = len(rows) == len(sample.panes)
                taken.append(sample if whole else Sample(sample.frame.take(rows), sample.panes[rows]))
        return Sample.join(taken)

    def first_of_panes(self, per_pane: int | NDArray[np.int64]) -> NDArray[np.bool_]:
        """The records whose rank by hash in their pane is below `per_pane`, which each record may give for its own.

        Of equal hashes the earlier ranks first. Offsets repeat in a topic made anew, and in Spark's micro-batches.
        """
        which = ranks_of(self.panes)
        held = np.bincount(which)
        allowed = np.empty_like(held)
        allowed[which] = per_pane
        chosen, crowded = (allowed >= held)[which], (allowed > 0) & (allowed < held)
        if crowded.any():
            # One sort orders by pane and by hash. The pane takes the place of the last bits, which decide no rank.
            rows, bits = np.flatnonzero(crowded[which]), len(held).bit_length()
            words = which[rows].astype(np.uint64) << np.uint64(64 - bits) | self.hashes[rows] >> np.uint64(bits)
            sizes, limits = held[crowded], np.zeros(len(held), np.uint64)
            limits[crowded] = np.sort(words)[np.cumsum(sizes) - sizes + allowed[crowded] - 1]
            own_limits = limits[which[rows]]
            chosen[rows] = words <= own_limits
            if np.count_nonzero(chosen) > np.minimum(held, allowed).sum():
                tied = rows[words == own_limits]
                tied = tied[np.argsort(which[tied], kind="stable")]
                chosen[tied] = False
                room = allowed - np.bincount(which[chosen], minlength=len(held))
                chosen[tied] = places_in_runs(which[tied]) < room[which[tied]]
        return chosen
