"""Keeping a kernel's rounding from looking like drift.

In a discrete table, different records can have components that are equal but for rounding. `fit_cuts` puts no cut
among those, but a reference file may hold one, and whole levels cross it when they are rounded in another way.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.encoders import Encoded, Encoder
from streamdrift.panes.grid import count_below
from streamdrift.panes.layout import Layout
from streamdrift.schema.frame import Frame


def faithful(
    encoders: Sequence[Encoder], layout: Layout, totals: NDArray[np.float64], sample: Frame, private: Collection[str]
) -> tuple[Encoder, ...]:
    """The encoders, each without its kernel if that counts the `sample` less like the reference's `totals`."""
    chosen = list(encoders)
    for number, encoder in enumerate(encoders):
        if not encoder.runs_compiled:
            continue
        plain = replace(encoder, may_fuse=False)
        # The sample lacks a private column, and so cannot tell.
        if any(name in private for name in encoder.columns):
            chosen[number] = plain
            continue
        own = [place for place, dimension in enumerate(layout.dimensions) if dimension.encoder == number]
        by_kernel, by_numpy = (_counts(each.encode(sample), layout.cuts[own]) for each in (encoder, plain))
        known = layout.grids(totals)[own]
        expected = known / np.maximum(known[:, -1:], 1) * len(sample)
        # One record may lie that near a cut by chance.
        moved = np.abs(by_kernel - by_numpy) > 1
        if moved.any() and np.abs(by_numpy - expected)[moved].sum() <= np.abs(by_kernel - expected)[moved].sum():
            chosen[number] = plain
    return tuple(chosen)


def _counts(encoded: Encoded, cuts: NDArray[np.float32]) -> NDArray[np.int64]:
    values = np.vstack([part.T for part in (encoded.values, encoded.scores) if part is not None])
    counts: NDArray[np.int64] = count_below(values, cuts, np.array([0, values.shape[1]]))[0][0]
    return counts
