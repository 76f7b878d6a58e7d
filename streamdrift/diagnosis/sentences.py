"""One plain sentence for each signal."""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.core.results import Signal
from streamdrift.diagnosis.season import Season
from streamdrift.diagnosis.wording import apart, number, percent, spelled, subject_of
from streamdrift.panes.conditions import CONDITIONS
from streamdrift.schema import ABSENT, UNSEEN, Column, Field, Frame, Schema

_REFERENCE_ROWS = 5000
_MEASURED_ROWS = 300
# A share that moved by less than this angle is not worth quoting.
_VISIBLE = 0.02
_PLAIN = {
    "distribution": "its distribution changed",
    "unseen": "new levels",
    "invalid": "values that cannot be read",
    "stuck": "the same value repeats",
    "joint": "unlike the reference",
    "model": "the model's outputs changed",
}


def describe_signal(
    schema: Schema, signal: Signal, reference: Frame, current: Frame, since: str = "", season: Season | None = None
) -> str:
    """Such as "distance: median 872 to 1,403 since about 09:00". `since` is a time or a row, as users read it.

    With a `season`, the figures of the reference are those of the same hours. A private column gets no figures.
    """
    since = since and f"since about {since}"
    change = change_of(schema, signal, reference, current, season)
    if change is None and signal.kind == "joint" and signal.column is None:
        change = "columns changed together"
    plain = _PLAIN.get(
        signal.kind, f"the share of {signal.kind} values changed" if signal.kind in CONDITIONS else "changed"
    )
    return f"{subject_of(signal)}: {change or plain} {since}".rstrip()


def change_of(
    schema: Schema, signal: Signal, reference: Frame, current: Frame, season: Season | None = None
) -> str | None:
    """What differs between two samples, if that can be said in figures."""
    field = next((field for field in schema.fields if field.name == signal.column), None)
    change = None
    if field is not None and not field.private and len(reference) and len(current):
        before = reference.columns[field.name]
        if season is not None and season.cycle != "none" and not field.shape:
            before = before.take(_same_hours(season, reference, current, 4))
        with np.errstate(invalid="ignore", over="ignore"):
            now = current.columns[field.name]
            if signal.kind in _BY_KIND:
                change = _BY_KIND[signal.kind](field, before, now)
            elif condition := CONDITIONS.get(signal.kind):
                old, new = (percent(_share(condition.holds(column))) for column in (before, now))
                change = f"{condition.said_of(field)} in {new} of records, against {old} before"
    if signal.kind == "model" and signal.column is None and len(reference) and len(current):
        change = _predicted(schema, reference, current)
    if change is None and signal.kind == "joint" and signal.column is None:
        if season is not None and season.cycle != "none" and len(reference) and len(current):
            reference = reference.take(_same_hours(season, reference, current, 1))
        change = _correlation(schema, reference, current)
    return change


def _same_hours(season: Season, reference: Frame, current: Frame, copies: int) -> NDArray[np.intp]:
    """Rows of the reference, each about `copies` times as often as its weight says, by systematic resampling."""
    match = season.match(reference, current, _REFERENCE_ROWS, np.random.default_rng(0))
    return match.rows[np.searchsorted(np.cumsum(match.weights), np.arange(0.5, copies * len(match.rows)) / copies)]


def _from_to(old: float, new: float) -> str:
    first, second = (f"{old:.1%}", f"{new:.1%}") if percent(old) == percent(new) else (percent(old), percent(new))
    return f"from {first} to {second}"


def _distribution(field: Field, before: Column, now: Column) -> str | None:
    if field.type in ("category", "boolean"):
        return _levels(field, before, now)
    if field.type not in ("number", "text"):
        return None
    old, new = (np.sort(column.values[~np.isnan(column.values)].astype(np.float64)) for column in (before, now))
    change = _numbers(old, new) if len(old) and len(new) else None
    return change and ("length in characters, " if field.type == "text" else "") + change


def _numbers(old: NDArray[np.float64], new: NDArray[np.float64]) -> str | None:
    def quantile(values: NDArray[np.float64], share: float) -> float:
        return float(values[min(int(share * len(values)), len(values) - 1)])

    def above(values: NDArray[np.float64], cut: float) -> float:
        return 1 - int(np.searchsorted(values, cut, "right")) / len(values)

    def below(values: NDArray[np.float64], cut: float) -> float:
        return int(np.searchsorted(values, cut, "left")) / len(values)

    def moved(first: float, second: float) -> float:
        return 2 * abs(math.asin(math.sqrt(second)) - math.asin(math.sqrt(first)))

    def from_to(share: float) -> str:
        return " to ".join(apart(quantile(old, share), quantile(new, share)))

    if new[0] == new[-1] and old[0] != old[-1]:
        return f"always {number(new[0], 6)}, where the median was {number(quantile(old, 0.5))}"
    # Each candidate is weighed by how far it moves a share of the records, and the plainer ones get a head start.
    candidates: list[tuple[float, str]] = []
    median = quantile(old, 0.5)
    if median != quantile(new, 0.5):
        shift = max(moved(side(old, median), side(new, median)) for side in (above, below))
        candidates.append((math.inf if shift > 1 else 1.5 * shift, f"median {from_to(0.5)}"))
    ranges = [(quantile(each, 0.1), quantile(each, 0.9)) for each in (old, new)]
    tails = [(below(each, ranges[0][0]), above(each, ranges[0][1])) for each in (old, new)]
    if (tails[1][0] - tails[0][0]) * (tails[1][1] - tails[0][1]) > 0:
        low, high, new_low, new_high = apart(*ranges[0], *ranges[1])
        spread = 3 * min(moved(tails[0][side], tails[1][side]) for side in (0, 1))
        candidates.append((spread, f"the middle 80% spans {new_low} to {new_high}, where it spanned {low} to {high}"))
    for share in (0.0, 0.01, 0.1, 0.25):
        for word, side, cut in (("above", above, quantile(old, 1 - share)), ("below", below, quantile(old, share))):
            first, second = side(old, cut), side(new, cut)
            text = f"the share {word} {number(cut, 4)} went {_from_to(first, second)}"
            candidates.append((moved(first, second), text))
    values, counts = np.unique(new, return_counts=True)
    mode, share = values[counts.argmax()], counts.max() / len(new)
    usual = max(0.0, 1 - above(old, mode) - below(old, mode))
    if counts.max() >= 5 and share >= 0.01:
        text = f"the share at exactly {number(mode, 6)} went {_from_to(usual, share)}"
        candidates.append((2.5 * moved(usual, share) * (share > 0.05), text))
    weight, text = max(candidates, key=lambda each: each[0])
    return text if weight > _VISIBLE else None


def _levels(field: Field, before: Column, now: Column) -> str | None:
    codes = [column.values[column.values != ABSENT] - UNSEEN for column in (before, now)]
    if not all(map(len, codes)):
        return None
    old, new = (np.bincount(each, minlength=len(field.levels) + 1) / len(each) for each in codes)
    moves = np.abs(np.arcsin(np.sqrt(new)) - np.arcsin(np.sqrt(old)))
    best = np.argsort(-moves, kind="stable")[: 1 if len(field.levels) <= 2 else 2]
    names = ("new levels", *field.levels)
    parts = [
        f"{spelled(names[each])} {_from_to(old[each], new[each])}"
        for each in best
        if moves[each] > max(moves[best[0]], _VISIBLE) / 2
    ]
    return ", ".join(parts) + " of records" if parts else None


def _invalid(field: Field, before: Column, now: Column) -> str | None:
    if now.invalid is None:
        return None
    examples = _commonest(now, now.invalid)
    such_as = f", such as {spelled(examples[0])}" if examples else ""
    return f"not a valid {field.type} in {percent(_share(now.invalid))} of records{such_as}"


def _unseen(field: Field, before: Column, now: Column) -> str | None:
    unseen = now.values == UNSEEN
    if not unseen.any():
        return None
    levels = _commonest(now, unseen)
    names = ", ".join(map(spelled, levels[:3])) + (f" and {len(levels) - 3:,} more" if len(levels) > 3 else "")
    return f"new level{'s' * (len(levels) != 1)} {names}".rstrip() + f", {percent(_share(unseen))} of records"


def _stuck(field: Field, before: Column, now: Column) -> str | None:
    if now.values.ndim > 1 or field.type == "text":
        return None
    values = now.values if now.absent is None else now.values[~now.absent]
    repeated = values[1:][values[1:] == values[:-1]]
    if not len(repeated):
        return None
    distinct, counts = np.unique(repeated, return_counts=True)
    value = distinct[counts.argmax()]
    if counts.max() < len(repeated) / 2 or (field.type != "number" and value < 0):
        return f"{percent(len(repeated) / (len(values) - 1))} of values repeat the one before"
    shown = number(float(value), 6) if field.type == "number" else spelled(field.levels[value])
    return f"stuck at {shown} in {percent(float(np.mean(values == value)))} of records"


def _whole(field: Field, before: Column, now: Column) -> str | None:
    """For an encoder of one field: the plain measure of it that moved most, if any moved clearly."""
    if field.type not in ("image", "vector"):
        return None
    sides = [_measures(field, column) for column in (before, now)]
    best, text = 0.0, None
    for name in sides[0]:
        old, new = (np.sort(side[name]) for side in sides)
        if min(len(old), len(new)) >= 10:
            gap = np.abs(np.searchsorted(old, new, "right") / len(old) - np.searchsorted(new, new, "right") / len(new))
            if gap.max() > max(best, 0.15, 2 * math.sqrt(1 / len(old) + 1 / len(new))) and (
                change := _numbers(old, new)
            ):
                best, text = gap.max(), f"{name}, {change}"
    return text


def _measures(field: Field, column: Column) -> dict[str, NDArray[np.float64]]:
    rows = np.arange(len(column.values)) if column.absent is None else np.flatnonzero(~column.absent)
    values = column.values[rows[:: 1 + len(rows) // _MEASURED_ROWS]].astype(np.float32)
    if field.type == "vector":
        return {"length": np.linalg.norm(values.astype(np.float64), axis=1)}
    grain = np.abs(np.diff(values, axis=2, prepend=values[:, :, :1]))
    return {
        "brightness": values.mean(axis=(1, 2, 3)).astype(np.float64),
        "contrast": values.std(axis=(1, 2, 3)).astype(np.float64),
        "difference between neighbouring pixels": grain.mean(axis=(1, 2, 3)).astype(np.float64),
    }


def _outputs(field: Field, before: Column, now: Column) -> str | None:
    return None if field.role == "input" else _distribution(field, before, now)


def _predicted(schema: Schema, reference: Frame, current: Frame) -> str | None:
    """For one column of probabilities a class: the top probability, and the class whose share moved most."""
    fields = [field for field in schema.fields if field.role == "probability"]
    if len(fields) < 2 or any(field.private or field.type != "number" for field in fields):
        return None
    sides = [np.column_stack([frame.columns[field.name].values for field in fields]) for frame in (reference, current)]
    sides = [side[np.isfinite(side).all(axis=1)] for side in sides]
    if not all(map(len, sides)):
        return None
    old, new = (np.bincount(side.argmax(axis=1), minlength=len(fields)) / len(side) for side in sides)
    most = int(np.abs(new - old).argmax())
    top = " to ".join(number(float(side.max(axis=1).mean())) for side in sides)
    return f"mean top output {top}; the share with {fields[most].name} on top went {_from_to(old[most], new[most])}"


def _correlation(schema: Schema, reference: Frame, current: Frame) -> str | None:
    """The pair of numbers whose rank correlation moved most, if it moved by more than sampling explains."""
    names = [each.name for each in schema.fields if each.type == "number" and each.role == "input" and not each.private]
    names, rows = names[:200], min(len(reference), len(current), 1000)
    if len(names) < 2 or rows < 30:
        return None

    def correlations(frame: Frame) -> NDArray[np.float64]:
        ranks = []
        for values in (frame.columns[name].values[:: max(1, len(frame) // 1000)] for name in names):
            ordered = np.sort(values[~np.isnan(values)])
            middle = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
            ranks.append(np.where(np.isnan(values), len(ordered), middle))
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(np.corrcoef(ranks), np.float64)

    old, new = correlations(reference), correlations(current)
    moves = np.triu(np.nan_to_num(np.abs(np.arctanh(new * 0.99) - np.arctanh(old * 0.99))), 1)
    first, second = np.unravel_index(moves.argmax(), moves.shape)
    if moves[first, second] < 4.5 * math.sqrt(2 / rows):
        return None
    pair = f"{names[first]} and {names[second]}"
    return f"the correlation of {pair} went from {old[first, second]:.2f} to {new[first, second]:.2f}"


def _share(flags: NDArray[np.bool_] | None) -> float:
    return 0.0 if flags is None else float(flags.mean())


def _commonest(column: Column, rows: NDArray[np.bool_]) -> list[str]:
    if column.text is None:
        return []
    counted = pc.value_counts(column.text.filter(pa.array(rows)).drop_null()).to_pylist()
    return [str(each["values"]) for each in sorted(counted, key=lambda each: (-each["counts"], each["values"]))]


_BY_KIND: dict[str, Callable[[Field, Column, Column], str | None]] = {
    "distribution": _distribution,
    "invalid": _invalid,
    "unseen": _unseen,
    "stuck": _stuck,
    "joint": _whole,
    "model": _outputs,
}
