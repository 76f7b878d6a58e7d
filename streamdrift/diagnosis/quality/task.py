"""What the model predicts, and how its outputs and the true labels are read from records."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.schema import Column, Field, Frame
from streamdrift.schema.spelling import MISSING_WORDS, canonical

# The code of a label that names none of the model's classes. The model is wrong on such a record.
OTHER = -1.0
_MOST_NUMBERED_CLASSES = 100
_BOOLEANS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_DECIMAL = re.compile(r"[+-]?\d{1,15}(\.0*)?")


def class_key(spelling: str) -> str:
    """One spelling for a class, whichever file or topic it came from.

    Examples
    --------
    >>> [class_key(each) for each in ("True", "1.0", " cat")]
    ['1', '1', 'cat']
    """
    text = spelling.strip()
    return str(int(float(text))) if _DECIMAL.fullmatch(text) else _BOOLEANS.get(text.lower(), text)


@dataclass(frozen=True)
class Task:
    """A classifier with these `classes`, or a regression model if there are none.

    `scores` are the fields with a probability or logit for each class, or one score for the second of two classes,
    which is predicted from `threshold` up. `prediction` holds the class or the regression output. Predictions and
    labels come back as floats: class numbers or values, NaN where there is none.
    """

    classes: tuple[str, ...]
    scores: tuple[Field, ...] = ()
    prediction: Field | None = None
    label: Field | None = None
    threshold: float = 0.5
    logits: bool = False

    @classmethod
    def infer(cls, fields: Sequence[Field], sample: Frame, threshold: float | None) -> "Task | None":
        """None if the model's outputs are not logged, or are private."""
        scores = tuple(field for field in fields if field.role == "probability")
        scores = () if any(field.private for field in scores) else scores
        prediction = next((field for field in fields if field.role == "prediction" and not field.private), None)
        label = next((field for field in fields if field.role == "label"), None)
        labels = _class_keys(label, sample)
        if prediction is not None and (prediction.type == "vector" or _class_keys(prediction, sample) is None):
            is_score = prediction.type == "vector" or threshold is not None or len(labels or ()) == 2
            if not scores and not is_score:
                return cls((), (), prediction, label) if prediction.type == "number" else None
            scores, prediction = scores or (prediction,), None
        predictions = _class_keys(prediction, sample) or []
        if not scores:
            if label is not None and label.type == "number" and labels is None and _present(label, sample):
                return cls((), (), prediction, label) if prediction and prediction.type == "number" else None
            return cls(tuple(sorted({*predictions, *(labels or ())})), (), prediction, label) if prediction else None
        raw = _stack(scores, sample)
        logits = bool(np.mean((raw < -1e-3) | (raw > 1 + 1e-3)) > 0.01)
        threshold = threshold if threshold is not None else 0.0 if logits else 0.5
        task = cls(tuple(labels or predictions), scores, prediction, label, threshold, logits)
        known = task.truth(sample) if labels else task.predicted(sample) if predictions else np.empty(0)
        return replace(task, classes=_name_classes(scores, task.probabilities(sample), task.classes, known))

    def probabilities(self, frame: Frame) -> Floats:
        """(rows, classes) as the model gave them, NaN where any is missing."""
        raw = _stack(self.scores, frame)
        if self.logits:
            raw = np.hstack([np.zeros_like(raw), raw]) if raw.shape[1] == 1 else raw
            raw = np.exp(raw - raw.max(axis=1, keepdims=True))
        else:
            raw = raw.clip(0, 1)
            raw = np.hstack([1 - raw, raw]) if raw.shape[1] == 1 else raw
        with np.errstate(invalid="ignore"):
            return np.asarray(raw / np.einsum("rc->r", raw)[:, None])

    def predicted(self, frame: Frame) -> Floats:
        if self.prediction is not None:
            return self._read(self.prediction, frame.columns[self.prediction.name])
        scores = _stack(self.scores, frame)
        # In single precision, or a logged 0.7 could fall below a threshold of 0.7.
        if scores.shape[1] == 1 or (scores.shape[1] == 2 and not self.logits):
            chosen = scores[:, -1].clip(-1e38, 1e38).astype(np.float32) >= np.float32(self.threshold)
        else:
            chosen = scores.argmax(axis=1)
        return np.where(np.isnan(scores).any(axis=1), np.nan, chosen)

    def truth(self, frame: Frame) -> Floats:
        # The levels of a private column are hashed, and name no class.
        if self.label is None or (self.label.private and self.label.type != "number"):
            return np.full(len(frame), np.nan)
        return self._read(self.label, frame.columns[self.label.name])

    def parse(self, labels: pa.Array) -> Floats:
        """Labels in any spelling or type. Those that a regression cannot read are NaN."""
        if not self.classes and (pa.types.is_floating(labels.type) or pa.types.is_integer(labels.type)):
            return _finite(labels.to_numpy(zero_copy_only=False))
        encoded = pc.dictionary_encode(canonical(labels))
        codes = np.array([*self._codes(encoded.dictionary.to_pylist()), np.nan])
        return np.asarray(codes[encoded.indices.fill_null(-1).to_numpy()])

    def spell(self, value: float) -> str | float | None:
        if np.isnan(value) or (self.classes and value == OTHER):
            return None
        if self.label is not None and self.label.type == "boolean" and self.classes == ("0", "1"):
            return self.label.levels[int(value)]
        return self.classes[int(value)] if self.classes else float(value)

    def _read(self, field: Field, column: Column) -> Floats:
        if field.type == "number":
            values = _finite(column.values)
            return self.parse(pa.array(values, from_pandas=True)) if self.classes else values
        if field.type == "text":
            return self.parse(column.text) if column.text is not None else np.full(len(column.values), np.nan)
        # UNSEEN is -1 and ABSENT -2, so they index the two codes at the end.
        codes: Floats = np.array([*self._codes(field.levels), np.nan, OTHER if self.classes else np.nan])[column.values]
        if column.text is not None:
            unlisted = (column.values < 0) & (True if column.missing is None else ~column.missing)
            codes[unlisted] = self.parse(column.text.filter(pa.array(unlisted)))
        return codes

    def _codes(self, spellings: Sequence[str]) -> list[float]:
        if not self.classes:
            return [_number(each) for each in spellings]
        codes = {name: float(index) for index, name in enumerate(self.classes)}
        return [codes.get(key, np.nan if key in MISSING_WORDS else OTHER) for key in map(class_key, spellings)]

    def state(self) -> State:
        return {
            "classes": self.classes,
            "scores": [field.name for field in self.scores],
            "prediction": self.prediction and self.prediction.name,
            "label": self.label and self.label.name,
            "threshold": self.threshold,
            "logits": self.logits,
        }

    @classmethod
    def from_state(cls, state: State, fields: Sequence[Field]) -> "Task":
        named = {field.name: field for field in fields}
        scores = tuple(named[name] for name in state["scores"])
        prediction, label = named.get(state["prediction"]), named.get(state["label"])
        return cls(tuple(state["classes"]), scores, prediction, label, state["threshold"], state["logits"])


def _number(text: str) -> float:
    try:
        return float(_finite(np.array(float(text))))
    except ValueError:
        return np.nan


def _finite(values: NDArray[Any]) -> Floats:
    return np.where(np.isfinite(values), values, np.nan).astype(np.float64)


def _stack(fields: Sequence[Field], frame: Frame) -> Floats:
    parts = []
    for field in fields:
        column = frame.columns[field.name]
        values = _finite(column.values).reshape(len(frame), field.shape[0] if field.shape else 1)
        if column.absent is not None:
            values[column.absent] = np.nan
        parts.append(values)
    return np.hstack(parts)


def _present(field: Field, sample: Frame) -> bool:
    absent = sample.columns[field.name].absent
    return absent is None or not absent.all()


def _class_keys(field: Field | None, sample: Frame) -> list[str] | None:
    """The classes in a column, or None if it does not hold classes."""
    if field is None or field.private or not _present(field, sample):
        return None
    values = sample.columns[field.name].values
    if field.type in ("category", "boolean"):
        seen = np.unique(values[values >= 0])
        return sorted({class_key(field.levels[code]) for code in seen})
    if field.type != "number":
        return None
    distinct = np.unique(values[np.isfinite(values)])
    whole = len(distinct) <= _MOST_NUMBERED_CLASSES and (distinct == distinct.round()).all()
    return [str(int(each)) for each in distinct] if whole else None


def _name_classes(scores: Sequence[Field], given: Floats, seen: tuple[str, ...], known: Floats) -> tuple[str, ...]:
    """The class behind each probability: by the columns' names, by position, or else by what the reference shows."""
    width = given.shape[1]
    numbered = tuple(map(str, range(width)))
    if len(scores) > 1:
        names = [field.name for field in scores]
        shared = next(size for size in range(len(names[0]) + 2) if len({name[: size + 1] for name in names}) > 1)
        prefix = re.sub(r"[^\W_]+$", "", names[0][:shared])
        for cut in (len(prefix), shared):
            suffixes = tuple(class_key(name[cut:]) for name in names)
            if len(set(suffixes)) == width and (set(seen) <= set(suffixes) if seen else set(suffixes) == set(numbered)):
                return suffixes
        if not seen and len(set(suffixes)) == width:
            return tuple(class_key(name[len(prefix) :]) for name in names)
    if set(seen) <= set(numbered):
        return numbered
    from scipy.optimize import linear_sum_assignment

    usable = ~np.isnan(given[:, 0])
    means = [given[usable & (known == code)].sum(axis=0) / max(1, np.sum(known == code)) for code in range(len(seen))]
    rows, columns = linear_sum_assignment(np.array(means), maximize=True)
    assigned = {int(column): seen[row] for row, column in zip(rows, columns, strict=True)}
    return tuple(assigned.get(column, f"class {column}") for column in range(width))
