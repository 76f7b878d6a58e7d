"""From what a column holds to what it is. Each rule gives a field, or the reason why the column is left out."""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.schema.categories import MAX_LEVELS, digests
from streamdrift.schema.dates import ANY_DATE
from streamdrift.schema.fields import Field
from streamdrift.schema.images import array_shape, channels_last, decode
from streamdrift.schema.numbers import parse_numbers
from streamdrift.schema.profile import Profile
from streamdrift.schema.spelling import matches, without_missing, without_missing_words
from streamdrift.schema.vectors import BRACKETED, as_lists, read_rows
from streamdrift.settings.values import Limits
from streamdrift.tables.arrays import EXACT_FLOATS, flags, is_bytes, is_text

EMPTY, TIME, ID, COUNTER = "has no values", "holds dates or times", "looks like an id", "looks like a counter"

_TRUTH_PAIRS = ({"yes", "no"}, {"y", "n"}, {"t", "f"}, {"wahr", "falsch"}, {"vrai", "faux"})
_ID_NAMES = {"id", "uuid", "guid", "key", "index", "idx", "seq", "sequence", "offset", "serial", "number", "no", "nr"}
_CODE_NAMES = {"id", "code", "zip", "zipcode", "postcode", "type", "class", "category", "sku", "status"}
_TIME_NAMES = {"ts", "time", "timestamp", "date", "datetime", "dt", "at", "epoch", "created", "updated", "day"}

# With fewer values, being all different says nothing.
_FEW_VALUES = 20
_FEW_CODES = 12
_LARGEST_NATIVE_SIDE, _SCALED_SIDE = 128, 64


class Evidence:
    """A profile's counts, without the spellings of missing."""

    def __init__(self, name: str, profile: Profile) -> None:
        self.profile = profile
        self.name_words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()) or [""]
        self.words = _words_that_are_levels(without_missing_words(profile.values).drop_null())
        text = without_missing_words(profile.values, self.words)
        self.values, self.counts = text.drop_null(), profile.counts[flags(text.is_valid())]
        self.total = int(self.counts.sum())
        self.variety = profile.variety or len(self.values) / max(self.total, 1)

    def share(self, where: NDArray[np.bool_]) -> float:
        return float(self.counts[where].sum()) / max(self.total, 1)

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        return parse_numbers(self.values).values

    @cached_property
    def filled(self) -> NDArray[np.bool_]:
        """The values that would not be missing among numbers or truth values."""
        return flags(without_missing(self.values).is_valid())

    @cached_property
    def head(self) -> NDArray[np.float64]:
        numbers = parse_numbers(self.profile.head).values
        return np.asarray(numbers[np.isfinite(numbers)], np.float64)

    @property
    def unique(self) -> bool:
        return self.total >= _FEW_VALUES and self.variety > 0.95


def _words_that_are_levels(others: pa.Array) -> tuple[str, ...]:
    """NA is Namibia or North America among short codes, and None is an answer among capitalised words."""
    if not len(others):
        return ()
    if matches(others, "[A-Z]{2,5}").mean() > 0.8 and matches(others, "[A-Z]{2}|EMEA|APAC|LATAM").any():
        return ("NA",)
    return ("None",) if matches(others, "Low|Mild|Minor|Some|Basic|Partial|Light|Small").any() else ()


def infer(field: Field, profile: Profile, limits: Limits, *, classes: bool = False) -> Field | str:
    """Complete a field that has its name and role. `classes` says that whole numbers in it name classes."""
    if profile.compound > profile.scalars:
        return _compound(field, profile, limits)
    if profile.types and all(pa.types.is_temporal(kind) for kind in profile.types):
        return TIME
    seen = Evidence(field.name, profile)
    if profile.measurement:
        return (field.role == "input" and _not_a_quantity(seen)) or _number(field, seen)
    if not seen.filled.any():
        return EMPTY
    spellings = set(pc.ascii_lower(seen.values.filter(pa.array(seen.filled))[:10]).to_pylist())
    truths = seen.share(matches(seen.values, "true|false")) >= 0.95 * seen.share(seen.filled)
    if truths or (spellings in _TRUTH_PAIRS and field.role == "input" and "NA" not in seen.words):
        return _boolean(field)
    numeric = ~np.isnan(seen.numbers)
    share = seen.share(numeric) / seen.share(seen.filled)
    if share >= 0.95 or (share >= 0.5 and numeric.sum() > max(_FEW_CODES, 5 * (seen.filled & ~numeric).sum())):
        return _numeric(field, seen, classes)
    if field.role != "input":
        return _category(field, seen)
    if seen.share(matches(seen.values, rf"{ANY_DATE}|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?")) > 0.8:
        return TIME
    if _is_free_text(seen):
        return replace(field, type="text")
    return ID if seen.unique else _category(field, seen)


def _numeric(field: Field, seen: Evidence, classes: bool) -> Field | str:
    if field.role == "input" and (reason := _not_a_quantity(seen)):
        return reason
    known = ~np.isnan(seen.numbers)
    numbers, counts = seen.numbers[known], seen.counts[known]
    if not (np.isfinite(numbers) & (np.floor(numbers) == numbers)).all():
        return _number(field, seen)
    if field.role != "input":
        return _category(field, seen) if classes and len(numbers) <= MAX_LEVELS else _number(field, seen)
    coded = seen.share(matches(seen.values, r"0\d+")) > 0.01 or np.median(np.abs(numbers)) > EXACT_FLOATS
    if coded or seen.name_words[-1] in _CODE_NAMES:
        return ID if seen.unique else _category(field, seen)
    # Codes are few and each is common. A count has a tail of rare values, and a constant has no order to lose.
    if 2 <= len(numbers) <= _FEW_CODES and counts.min() >= 5:
        return _category(field, seen)
    return _number(field, seen)


def _not_a_quantity(seen: Evidence) -> str | None:
    head = seen.head
    if not len(head):
        return None
    if _TIME_NAMES.intersection(seen.name_words):
        epochs = sum(((head > 6e8 * unit) & (head < 4.2e9 * unit)).mean() for unit in (1, 1e3, 1e6, 1e9))
        dates = sum(((head > 1.97e7 * unit) & (head < 2.1e7 * unit)).mean() for unit in (1, 1e4, 1e6))
        if max(epochs, dates) > 0.95:
            return TIME
    if len(head) < _FEW_VALUES or np.abs(head).max() > 1e300:
        return None
    steps, different = np.diff(head), len(np.unique(head))
    whole = bool((np.floor(head) == head).all())
    if whole and different == len(head):
        dense = np.ptp(head) < 1.5 * len(head)
        if dense or (steps > 0).all() or (steps < 0).all():
            return COUNTER
    if steps[0] and np.allclose(steps, steps[0], rtol=1e-6, atol=0):
        return COUNTER
    return ID if whole and seen.unique and seen.name_words[-1] in _ID_NAMES else None


def _is_free_text(seen: Evidence) -> bool:
    words = pc.count_substring_regex(seen.values, r"\s+|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2}").to_numpy() + 1
    if np.average(words, weights=seen.counts) >= 4:
        return seen.variety > 0.5 or len(seen.values) > 100
    return seen.total >= _FEW_VALUES and seen.variety > 0.5 and seen.share(words > 1) > 0.3


def _number(field: Field, seen: Evidence) -> Field:
    if seen.profile.types == {pa.float32()}:
        return replace(field, type="number", precision="single")
    tied = len(np.unique(seen.head)) < 0.99 * len(seen.head)
    return replace(field, type="number", precision="repeated" if tied else "double")


def _boolean(field: Field) -> Field:
    return replace(field, type="boolean", levels=("false", "true"))


def _category(field: Field, seen: Evidence) -> Field:
    table = pa.table({"count": seen.counts, "value": seen.values})
    order = pc.sort_indices(table, [("count", "descending"), ("value", "ascending")])
    levels = seen.values.take(order[:MAX_LEVELS])
    levels = digests(levels) if field.private else levels
    return replace(field, type="category", levels=tuple(levels.to_pylist()), words=seen.words)


def _compound(field: Field, profile: Profile, limits: Limits) -> Field | str:
    first = profile.examples[0]
    if is_bytes(first.type) or (is_text(first.type) and not matches(first, BRACKETED).any()):
        return _image_files(field, profile, limits)
    size, count = profile.sizes.most_common(1)[0]
    if not size or count < 0.9 * profile.sizes.total():
        return "holds lists of different lengths"
    good = [(example, read_rows(example, size, keep_bytes=True)) for example in profile.examples]
    good = [(example, rows) for example, rows in good if rows.absent is None or not rows.absent.all()]
    if not good:
        return "holds lists of other things than numbers"
    example, rows = good[0]
    shape = channels_last(array_shape(example if rows.absent is None else example.filter(pa.array(~rows.absent))))
    if shape is None or min(shape[:2]) < 4 or int(np.prod(shape)) != size:
        return replace(field, type="vector", shape=(size,), precision="single")
    if limits.image_pixels is not None and shape[0] * shape[1] > limits.image_pixels:
        return f"holds images of more than {limits.image_pixels:,} pixels; see --limit image_pixels"
    whole = not pa.types.is_floating(as_lists(example)[0].type.value_type) and rows.values.dtype == np.uint8
    return replace(field, type="image", shape=shape, precision="byte" if whole else "single")


def _image_files(field: Field, profile: Profile, limits: Limits) -> Field | str:
    images = (decode(value.as_py(), limits) for example in profile.examples for value in example)
    shapes = [image.shape for image in images if image is not None]
    if not shapes:
        return "holds images that are damaged or past --limit image_pixels"
    (height, width), count = Counter(shape[:2] for shape in shapes).most_common(1)[0]
    if count < 0.9 * len(shapes) or max(height, width) > _LARGEST_NATIVE_SIDE:
        height = width = _SCALED_SIDE
    return replace(field, type="image", shape=(height, width, max(shape[2] for shape in shapes)), precision="byte")


_ALIASES = {"numeric": "number", "float": "number", "int": "number", "categorical": "category", "bool": "boolean"}
_ALIASES |= {"embedding": "vector"}


def parse_type(written: str, column: str) -> tuple[str, tuple[int, ...]]:
    """A declared type and, for image:HxW or image:HxWxC, its shape."""
    found = re.fullmatch(r"([a-z]+)(?::([1-9]\d{0,4}x[1-9]\d{0,4}(?:x[1-4])?))?", written.strip().lower())
    kind = _ALIASES.get(found[1], found[1]) if found else ""
    if (
        not found
        or kind not in ("number", "category", "boolean", "vector", "image", "text")
        or (found[2] and kind != "image")
    ):
        raise SettingsError(
            f"--type {column}={written}: there is no such type. "
            "Choose from: number, category, boolean, text, vector, image, image:HEIGHTxWIDTH."
        )
    return kind, tuple(map(int, found[2].split("x"))) if found[2] else ()


def declare(field: Field, written: str, profile: Profile, limits: Limits) -> Field:
    """Complete a field as the type that the user named. Raises InputError if no value is of that type."""
    kind, shape = parse_type(written, field.name)
    seen = Evidence(field.name, profile)
    if kind == "text":
        return replace(field, type="text")
    if kind == "boolean":
        return _boolean(field)
    if kind == "category" and not profile.compound:
        return _category(field, seen)
    if kind == "number" and not profile.compound:
        if profile.measurement or not seen.filled.any() or not np.isnan(seen.numbers).all():
            return _number(field, seen)
    elif profile.compound and kind in ("vector", "image"):
        found = _compound(field, profile, limits)
        if kind == "vector" and (size := max(profile.sizes, key=profile.sizes.__getitem__, default=0)):
            return replace(field, type="vector", shape=(size,), precision="single")
        if kind == "image" and isinstance(found, Field) and (shape or found.type == "image"):
            size = int(np.prod(found.shape))
            channels = found.shape[2] if found.type == "image" else max(1, size // (shape[0] * shape[1]))
            shape = (*shape, channels)[:3] if shape else found.shape
            if not any(profile.sizes) or int(np.prod(shape)) == size:
                return replace(found, type="image", shape=shape)
    advice = " For flat lists of pixels, write image:HEIGHTxWIDTH." if kind == "image" else ""
    raise InputError(
        f'Column "{field.name}" is to be read as {written}, but holds no such values. '
        f"Change its --type, or leave it out with --ignore.{advice}"
    )
