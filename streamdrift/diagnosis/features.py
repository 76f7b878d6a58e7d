"""Records as a matrix for the domain classifier, without anything that gives away when they were made."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.encoders import Encoded, Encoder
from streamdrift.schema import ABSENT, Field, Frame

# Below the 255 bins of the trees, which then have nothing left to do but look values up.
_BINS = 250
_CLOCK_CORRELATION = 0.9
_ENCODED_WIDTH = 48


@dataclass(frozen=True)
class Features:
    """Reference rows above current rows. `columns` names each feature's field, or is None for several together.

    Values are bin numbers from 1, and 0 where there is none. `kernels` has random kernel features of vectors and text.
    """

    bins: NDArray[np.float64]
    columns: tuple[str | None, ...]
    kernels: Mapping[str, NDArray[np.float32]]

    def beside(self, other: "Features") -> "Features":
        return Features(np.hstack([self.bins, other.bins]), self.columns + other.columns, self.kernels)


def clock_columns(fields: Sequence[Field], reference: Frame) -> set[str]:
    """Numbers that rise or fall through the whole reference, such as a month or a counter."""
    order = np.argsort(reference.offsets if reference.times is None else reference.times, kind="stable")
    order = order[:: max(1, len(order) // 1000)]
    clocks = set()
    for field in fields:
        if field.type != "number":
            continue
        values = reference.columns[field.name].values[order]
        values = values[~np.isnan(values)]
        ranks = np.searchsorted(np.sort(values), values)
        if ranks.any() and abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > _CLOCK_CORRELATION:
            clocks.add(field.name)
    return clocks


def column_features(
    fields: Sequence[Field], encoders: Sequence[Encoder], frames: tuple[Frame, Frame], without: Collection[str]
) -> Features:
    """Scalar columns as they are, and vectors, images and text through their encoders."""
    usable = {field.name: field for field in fields if field.role != "label" and not field.private}
    usable = {name: field for name, field in usable.items() if name not in without}
    named: list[tuple[str | None, NDArray[Any]]] = []
    encoded, kernels = set(), {}
    for encoder in encoders:
        wide = [name for name in encoder.columns if name in usable and _is_wide(usable[name])]
        if wide and usable.keys() >= set(encoder.columns):
            encoded.update(wide)
            sides = [encoder.encode(frame) for frame in frames]
            named += [(wide[0], values) for values in _parts(sides, "scores", "values", "classes")]
            if usable[wide[0]].type != "image" and sides[0].features is not None and sides[1].features is not None:
                kernels[wide[0]] = np.vstack([sides[0].features, sides[1].features])
    for name, field in usable.items():
        if field.type not in ("vector", "image"):
            values = np.concatenate([frame.columns[name].values for frame in frames]).astype(np.float64)
            if field.type in ("category", "boolean"):
                values[values == ABSENT] = np.nan
            named.append((name, values))
        elif name not in encoded:
            flat = [frame.columns[name].values.reshape(len(frame), -1) for frame in frames]
            step = -(-flat[0].shape[1] // _ENCODED_WIDTH)
            named += [(name, values) for values in np.vstack([part[:, ::step] for part in flat]).T]
    return replace(_binned(named, sum(map(len, frames))), kernels=kernels)


def joint_features(
    fields: Sequence[Field], encoders: Sequence[Encoder], frames: tuple[Frame, Frame], without: Collection[str]
) -> Features:
    """How foreign each record is to the encoders of the scalar columns, which see a broken correlation at once."""
    usable = {field.name for field in fields if not field.private and not _is_wide(field)} - set(without)
    joint = [encoder for encoder in encoders if len(encoder.columns) > 1 and usable >= set(encoder.columns)]
    scores = [values for encoder in joint for values in _parts([encoder.encode(frame) for frame in frames], "scores")]
    return _binned([(None, values) for values in scores], sum(map(len, frames)))


def _is_wide(field: Field) -> bool:
    return field.type in ("vector", "image", "text")


def _parts(sides: Sequence[Encoded], *parts: str) -> list[NDArray[Any]]:
    features: list[NDArray[Any]] = []
    for part in parts:
        if getattr(sides[0], part) is not None:
            both = np.concatenate([getattr(side, part) for side in sides])
            features += list(both.reshape(len(both), -1).T[:_ENCODED_WIDTH])
    return features


def _binned(named: Sequence[tuple[str | None, NDArray[Any]]], rows: int) -> Features:
    bins = np.zeros((len(named), rows))
    for index, (_, values) in enumerate(named):
        present = ~np.isnan(values)
        ordered = np.sort(values[present])
        edges = np.unique(ordered)
        if len(edges) > _BINS:
            edges = np.unique(ordered[np.arange(_BINS) * len(ordered) // _BINS])
        bins[index, present] = np.searchsorted(edges, values[present], side="right")
    varies = np.ptp(bins, axis=1) > 0
    return Features(
        bins[varies].T.copy(), tuple(name for (name, _), kept in zip(named, varies, strict=True) if kept), {}
    )
