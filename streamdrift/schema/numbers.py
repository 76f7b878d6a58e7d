"""Numbers, however they are written."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.schema.fields import Field
from streamdrift.schema.frame import Column, if_any
from streamdrift.schema.spelling import MISSING_WORDS, matches, without_missing
from streamdrift.tables.arrays import blank, flags, is_number, plain, to_text

NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY)"
_GROUP = r"[,' \x{2019}]"
_GROUPED = rf"[+-]?[1-9]\d{{0,2}}(?:(?:{_GROUP}\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:\.\d*)?"
# In this order: invisible marks, a spreadsheet's guard, typographic signs, accountants' minus signs, then currencies.
_REWRITES = (
    (r"[\x00\x{200b}\x{200e}\x{200f}\x{feff}]", ""),
    (r"""^(?:'|="(.*)"$)""", r"\1"),
    (r"^[\x{2212}\x{2013}]", "-"),
    (r"\x{221e}", "inf"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
    (rf"^([+-]?){_CURRENCY} ?| ?{_CURRENCY}$", r"\1"),
    (r"^(?i:true)$", "1"),
    (r"^(?i:false)$", "0"),
)
# Arrow reads all of these as NaN, so they must be missing here too.
_C_NAN = r"(?i)[+-]?nan(?:\(\w*\))?"
_PROBE = 64


def parse_numbers(column: pa.Array | pa.ChunkedArray) -> Column:
    """Any column as floats, telling missing values from invalid ones. Clean floats are not copied.

    Examples
    --------
    >>> found = parse_numbers(pa.array(["1,250.5", "N/A", "12%", "oops"]))
    >>> found.values.tolist(), found.invalid.tolist()
    ([1250.5, nan, 0.12, nan], [False, False, False, True])
    """
    array = plain(column)
    if is_number(array.type) or pa.types.is_boolean(array.type) or pa.types.is_null(array.type):
        return _clean(array if pa.types.is_floating(array.type) else array.cast(pa.float64(), safe=False))
    text = to_text(array)
    if (numbers := cast_floats(text)) is not None:
        return _clean(numbers)
    if (numbers := cast_floats(blank(text, flags(pc.is_in(text, pa.array(MISSING_WORDS)))))) is not None:
        return _clean(numbers)
    text = without_missing(text)
    usual = matches(text, NUMBER)
    values = blank(text, ~usual).cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    missing = flags(text.is_null())
    if (odd := ~usual & ~missing).any():
        distinct = text.filter(pa.array(odd)).dictionary_encode()
        values[odd] = _decorated(distinct.dictionary)[distinct.indices.to_numpy()]
        missing[odd] = matches(distinct.dictionary, _C_NAN)[distinct.indices.to_numpy()]
    invalid = if_any(np.isnan(values) & ~missing)
    return Column(values, if_any(missing), invalid, None if invalid is None else blank(text, ~invalid))


def cast_floats(text: pa.Array) -> pa.Array | None:
    """The values, if Arrow can read every one of them."""
    try:
        # Arrow builds an error for every bad value before it raises, so a few go ahead.
        text.slice(0, _PROBE).cast(pa.float64())
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _clean(array: pa.Array) -> Column:
    values = array.to_numpy(zero_copy_only=False)
    # The minimum is NaN if any value is, and takes less time than marking them.
    return Column(values, np.isnan(values) if len(values) and np.isnan(values.min()) else None)


def _decorated(text: pa.Array) -> NDArray[np.float64]:
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    percent = pc.ends_with(text, "%")
    text = pc.replace_substring_regex(text, " ?%$", "")
    text = pc.if_else(pa.array(matches(text, _GROUPED)), pc.replace_substring_regex(text, _GROUP, ""), text)
    # Moving the point in the text gives the same float as the fraction written out. Dividing by 100 does not.
    text = pc.if_else(percent, pc.binary_join_element_wise(text, "e-2", ""), text)
    values: NDArray[np.float64] = blank(text, ~matches(text, NUMBER)).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values


def read_number(field: Field, array: pa.Array) -> Column:
    """The column at the precision of the reference, so that equal values stay equal."""
    found = parse_numbers(array)
    values: NDArray[Any] = found.values
    if field.precision == "single":
        if values.dtype != np.float32:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32)
    elif values.dtype == np.float32:
        values = widen(values) if field.precision == "repeated" else values.astype(np.float64)
    return Column(values, found.missing, found.invalid, None if field.private else found.text)


def widen(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """The float64 that each float32 prints as: 0.1, and not 0.10000000149."""
    distinct = pa.array(values).dictionary_encode()
    wide: NDArray[np.float64] = distinct.dictionary.cast(pa.string()).cast(pa.float64()).to_numpy()
    return wide[np.asarray(distinct.indices, np.intp)]
