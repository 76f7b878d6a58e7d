"""Categories, truth values and free text."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.schema.fields import Field
from streamdrift.schema.frame import ABSENT, UNSEEN, Column, if_any
from streamdrift.schema.numbers import AMOUNT, parse_numbers
from streamdrift.schema.spelling import FALSE, TRUE, canonical, matches, without_missing, without_missing_words
from streamdrift.tables.arrays import blank, filled, flags, is_number, is_text, plain, single, to_text

MAX_LEVELS = 1000

_DECIMAL = r"[+-]?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][+-]?\d+)?"


def distinct(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.integer]]:
    """The values that occur, perhaps with a null, and each row's place among them."""
    array = single(column)
    if pa.types.is_dictionary(array.type) and not array.null_count and len(array.dictionary) <= len(array):
        return plain(array.dictionary), array.indices.to_numpy()
    array = plain(array)
    if not (is_number(array.type) or is_text(array.type)):
        array = to_text(array)
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, encoded.indices.to_numpy()


def _indexed(array: pa.Array) -> tuple[pa.Array, NDArray[np.integer]]:
    """As `distinct`, but a dictionary with gaps stays one too, though it may have values that no row has."""
    if not (pa.types.is_dictionary(array.type) and array.null_count and len(array.dictionary) <= len(array)):
        return distinct(array)
    values = plain(array.dictionary)
    return pa.concat_arrays([values, pa.nulls(1, values.type)]), filled(array.indices.cast(pa.int32()), len(values))


def digests(text: pa.Array) -> pa.Array:
    """Stand-ins for the levels of a private field."""

    def digest(value: str | None) -> str | None:
        return value and "hidden-" + hashlib.blake2b(value.encode(), digest_size=6).hexdigest()

    return pa.array([digest(value) for value in text.to_pylist()], pa.string())


def by_value(text: pa.Array) -> pa.Array:
    """A spelling that 1.50 shares with 1.5, and true with 1. It is null for words and for codes such as 007."""
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, "^true$", "1"), "^false$", "0")
    return to_text(blank(text, ~matches(text, _DECIMAL)).cast(pa.float64()))


class Levels:
    """Reads a category. The work on text is done once for each distinct value of a batch."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._levels = pa.array(field.levels, pa.string())
        self._canonical = canonical(self._levels) if field.notation == "written" else self._levels
        self._by_value = by_value(self._levels)

    def __call__(self, array: pa.Array) -> Column:
        values, places = _indexed(array)
        if is_text(values.type) and not self._field.private:
            known = pc.index_in(values, self._levels)
            if known.null_count == values.null_count:
                codes = filled(known, ABSENT).take(places)
                return Column(codes, if_any(codes == ABSENT) if known.null_count else None)
        text = without_missing_words(canonical(values), self._field.words)
        if self._field.private:
            text = digests(text)
        known = pc.index_in(text, self._canonical)
        as_written = self._field.notation in ("version", "written") and is_text(values.type)
        if known.null_count > text.null_count and self._by_value.null_count < len(self._levels) and not as_written:
            known = pc.coalesce(known, pc.index_in(self._valued(text), self._by_value, skip_nulls=True))
        lookup = np.where(flags(text.is_null()), np.int32(ABSENT), filled(known, UNSEEN))
        codes = lookup.take(places)
        if self._field.notation == "written":
            text = canonical(values, keep_zeros=True)
        spellings = blank(text, lookup != UNSEEN).take(places) if (codes == UNSEEN).any() else None
        return Column(codes, if_any(codes == ABSENT), None, spellings)

    def _valued(self, text: pa.Array) -> pa.Array:
        """`by_value`, which a level of a few prices also shares with $5.00."""
        if self._field.notation == "basic" or not (amounts := matches(text, AMOUNT)).any():
            return by_value(text)
        return pc.coalesce(by_value(text), to_text(pa.array(parse_numbers(blank(text, ~amounts)).values)))


def spelled(field: Field, column: Column) -> pa.Array:
    """A category's values as text, those of unseen levels included."""
    known = pa.array(field.levels, pa.string()).take(pa.array(column.values, mask=column.values < 0))
    return known if column.text is None else pc.coalesce(known, column.text.cast(pa.string()))


def coded(text: pa.Array, levels: pa.Array, absent: NDArray[np.bool_]) -> tuple[NDArray[np.int32], pa.Array | None]:
    """The `values` and the `text` of a category that is spelled so."""
    codes = np.where(absent, np.int32(ABSENT), pc.index_in(text, levels).fill_null(UNSEEN).to_numpy())
    return codes, blank(text, codes != UNSEEN) if (codes == UNSEEN).any() else None


def read_boolean(field: Field, array: pa.Array) -> Column:
    if pa.types.is_boolean(array.type):
        codes = flags(array).astype(np.int32)
        if not array.null_count:
            return Column(codes)
        missing = flags(array.is_null())
        return Column(np.where(missing, np.int32(ABSENT), codes), missing)
    values, places = _indexed(array)
    text = without_missing(canonical(values))
    true, false = (flags(pc.is_in(pc.ascii_lower(text), pa.array(words))) for words in (TRUE, FALSE))
    codes = np.select([true, false], [1, 0], ABSENT).astype(np.int32).take(places)
    missing = flags(text.is_null()).take(places)
    invalid = if_any((codes == ABSENT) & ~missing)
    spellings = None if invalid is None or field.private else blank(text, true | false).take(places)
    return Column(codes, if_any(missing), invalid, spellings)


def read_text(field: Field, array: pa.Array) -> Column:
    text = pc.utf8_trim_whitespace(to_text(array))
    if flags(pc.match_substring(text, "\r")).any():
        text = pc.replace_substring_regex(text, "\r\n?", "\n")
    if pc.string_is_ascii(text).false_count:
        text = pc.utf8_normalize(text, "NFC")
    return text_column(without_missing_words(text))


def text_column(text: pa.Array) -> Column:
    lengths = pc.utf8_length(text).cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    return Column(lengths, if_any(np.isnan(lengths)), None, text)
