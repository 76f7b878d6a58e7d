"""Choosing a layout from a sample of the reference."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.results import SignalName
from streamdrift.encoders import Encoded
from streamdrift.encoders.stages import squared_norms
from streamdrift.panes.conditions import kinds_for
from streamdrift.panes.grid import CUTS, fit_cuts
from streamdrift.panes.layout import Cells, Dimension, Features, Layout, Unions, drawn_of, matrix
from streamdrift.panes.pairs import Pairs
from streamdrift.schema import UNSEEN, Field, Frame

_OWN_CELLS, _SHARED_CELLS = 48, 16
# Levels picked for being frequent look more frequent than they are, unless they have about this many rows.
_SOLID_ROWS = 50
_PAIR_ROWS = 20_000
# The law of two directions' product is measured on the 2 million pairs of so many records.
_DIRECTION_ROWS = 2000


def design_layout(
    fields: Sequence[Field],
    sample: Frame,
    signals: Sequence[SignalName],
    encoded: Sequence[Encoded],
    extremes: Mapping[str, tuple[float, float]],
    *,
    pairs: bool,
) -> Layout:
    """`encoded` is each encoder's view of rows it was not trained on. `extremes` are the whole reference's."""
    watched = [field for field in fields if field.role != "label"]
    numeric = [field for field in watched if field.type in ("number", "text") and field.role != "probability"]
    own = [Dimension(_signal(field), "column") for field in numeric]
    centres = np.array([_centre(sample.columns[field.name].values) for field in numeric])
    step = -(-len(sample) // _PAIR_ROWS)
    cuts, paired = [], np.full((len(own), -(-len(sample) // step)), np.nan, np.float32)
    for place, (field, centre) in enumerate(zip(numeric, centres, strict=True)):
        (values,) = matrix([own[place]], centres[place:], sample, ())
        cuts.append(fit_cuts(values, *np.subtract(extremes[field.name], centre)))
        if pairs and field.type == "number" and field.role == "input":
            paired[place] = values[::step]
    dimensions, features, unions = list(own), [], []
    cells = [_cells(field, sample) for field in watched if field.type in ("category", "boolean")]
    for number, (signal, view) in enumerate(zip(signals, encoded, strict=True)):
        for part in ("values", "scores"):
            if (columns := getattr(view, part)) is None:
                continue
            noise = _noise(columns) if signal.encoder == "pca" else 0.0
            for place, column in enumerate(columns.T):
                dimensions.append(Dimension(signal, part, number, place))
                cuts.append(fit_cuts(column, noise=noise))
        if view.cells:
            members = np.array([np.isin(np.arange(view.class_count), cell.classes) for cell in view.cells])
            unions.append(Unions(signal, number, members, np.array([cell.outer for cell in view.cells])))
        elif view.classes is not None:
            counts = np.bincount(view.classes[view.classes >= 0], minlength=view.class_count)
            of_class = _share_cells(counts)
            cells.append(Cells(signal, of_class, int(of_class.max(initial=-1)) + 2, number))
        if view.words is not None:
            size = view.words.shape[1]
            unions.append(Unions(signal, number, np.zeros((size, 0), np.bool_), np.ones(size, np.bool_)))
        if view.features is not None:
            features.append(_features(signal, number, view.features))
        if view.directions is not None:
            features.append(_directions(signal, number, view.directions))
    return Layout(
        tuple(SignalName(field.name, kind) for field in watched for kind in kinds_for(field)),
        tuple(dimensions),
        centres,
        np.array(cuts, np.float32).reshape(-1, CUTS),
        tuple(cells),
        tuple(features),
        Pairs.fit(paired),
        drawn_of(fields),
        tuple(unions),
    )


def _signal(field: Field) -> SignalName:
    if field.role == "prediction":
        return SignalName(field.name, "model")
    return SignalName(field.name, "distribution")


def _noise(columns: NDArray[np.float32]) -> float:
    """Components are sums in single precision, so each is rounded on the scale of the largest."""
    sizes = np.abs(columns[np.isfinite(columns).all(axis=1)]).max(axis=1)
    return 4e-6 * float(np.quantile(sizes, 0.99)) if len(sizes) else 0.0


def _centre(values: NDArray[np.floating]) -> float:
    """Zero, unless the column's spread is so small beside its size that float32 would blur it."""
    # Sorting is several times faster than NumPy's search for more than one quantile.
    finite = np.sort(values[np.isfinite(values)]).astype(np.float64)
    if not len(finite):
        return 0.0
    low, middle, high = np.quantile(finite, [0.05, 0.5, 0.95])
    return float(middle) if 0 < 1000 * (high - low) < abs(middle) else 0.0


def _cells(field: Field, sample: Frame) -> Cells:
    codes = sample.columns[field.name].values
    counts = np.bincount(codes[codes >= 0], minlength=len(field.levels))
    of_level = _share_cells(counts)
    unseen = int(of_level.max(initial=-1)) + 1
    if (codes == UNSEEN).any():
        # The schema kept only the most frequent levels, and the last of them got in by luck.
        of_level[counts < _SOLID_ROWS] = unseen
    return Cells(_signal(field), of_level, unseen + 1)


def _share_cells(counts: NDArray[np.intp]) -> NDArray[np.int64]:
    """A cell for each level if there are few. Otherwise frequent levels have their own, and the others share some."""
    if len(counts) <= _OWN_CELLS + _SHARED_CELLS:
        return np.arange(len(counts))
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    own = min(_OWN_CELLS, int((counts >= _SOLID_ROWS).sum()))
    return np.where(ranks < own, ranks, own + (ranks - own) % _SHARED_CELLS)


def _features(signal: SignalName, encoder: int, rows: NDArray[np.float32]) -> Features:
    present = rows[~np.isnan(rows[:, 0])].astype(np.float64)
    count, width = present.shape
    if count < 2:
        return Features(signal, encoder, np.ones(width), 1.0)
    variance = np.maximum(present.var(axis=0), 1e-12)
    scores = (present - present.mean(axis=0)) / np.sqrt(variance)
    # Sampling noise alone adds 1 / count to each squared correlation.
    squares = float(((scores.T @ scores / count) ** 2).sum()) - width * (width - 1) / count
    return Features(signal, encoder, variance, width**2 / max(squares, width))


def _directions(signal: SignalName, encoder: int, rows: NDArray[np.float32]) -> Features:
    """For Rayleigh's test (Mardia and Jupp 2000), weighted: a sum's squared length, over the sum of squared lengths.

    That ratio is 1 plus the products of all pairs, so a few very foreign records do not raise it unless they are alike.
    The mean square of those products gives the freedom.
    """
    present, width = np.flatnonzero(~np.isnan(rows[:, 0])), rows.shape[1]
    some = rows[present[:: len(present) // _DIRECTION_ROWS + 1]]
    squares = squared_norms(some)
    if len(some) < 2 or not squares.any():
        return Features(signal, encoder, np.ones(width), 1.0, 1.0)
    unit = float(squares.mean())
    centred = (some - np.outer(squares / unit, some.mean(axis=0))) / np.sqrt(unit)
    # Records that are all alike still leave room for rounding.
    total = max(float(squared_norms(centred).mean()), 1e-6)
    products = centred @ centred.T / total
    np.fill_diagonal(products, 0)
    freedom = 1 / np.clip(np.mean(products * products), 1 / width, 1)
    return Features(signal, encoder, np.full(width, total * unit / width), float(freedom), unit)
