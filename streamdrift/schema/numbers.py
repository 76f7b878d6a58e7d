"""Numbers, however they are written."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.schema.durations import NANOSECONDS, parse_durations
from streamdrift.schema.fields import Field, Notation
from streamdrift.schema.frame import Column, if_any
from streamdrift.schema.spelling import MISSING_WORDS, matches, without_missing
from streamdrift.tables.arrays import blank, filled, flags, is_number, plain, to_text

NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"
# A currency, brackets or groups of digits show that a number is no code.
AMOUNT = r".*\p{Sc}.*|\(.*\)|-?\d{1,3}(?:,\d{3})+(?:\.\d+)?"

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
_MORE_CURRENCIES = (
    r"(?i:kr\.?|rs\.?|z\x{142}|k\x{10d}|lei|rp|rm)"
    r"|AED|ARS|AUD|BRL|CAD|CLP|CNY|COP|CZK|DKK|HKD|HUF|IDR|ILS|INR|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PLN|RON|RUB|SAR|SEK|SGD"
    r"|THB|TRY|TWD|UAH|VND|ZAR"
)
_MONEY = rf"(?:{_CURRENCY}|{_MORE_CURRENCIES})"
# Accounts put the currency on either side of a sign or a bracket, and pad it to the edge of the cell.
_ACCOUNTING = (
    (r"[\x{2212}\x{2013}\x{2014}]", "-"),
    (rf"^([-+(<]?) *{_MONEY} *([-+(<]?) *", r"\1\2"),
    (rf" *{_MONEY} *([-)>]?|(?i:[cd]r\.?))$", r"\1"),
    (r"^-$", "0"),
    (r"^\((.*)\) ?%$", r"(\1%)"),
    (r"^\( *(.*?) *\)$|^<(.*)>$|^(.*\d) *(?:-|(?i:cr\.?))$|^[-\x{25b2}\x{25b3}] *(.*)$", r"-\1\2\3\4"),
    (r"(\d) *(?i:dr\.?)$", r"\1"),
)
# Zero in a spreadsheet's accounting format without a currency, where only the padding tells it from a gap.
_PADDED_DASH, _DASH = r"^ -   $", r"^\s*[-\x{2013}\x{2014}]\s*$"
# Arrow reads all of these as NaN, so they must be missing here too.
_C_NAN = r"(?i)[+-]?nan(?:\(\w*\))?"
_PROBE = 64


def parse_numbers(column: pa.Array | pa.ChunkedArray, notation: Notation = "usual", unit: str | None = None) -> Column:
    """Any column as floats, telling missing values from invalid ones. Clean floats are not copied.

    Examples
    --------
    >>> found = parse_numbers(pa.array(["1,250.5", "N/A", "12%", "oops"]))
    >>> found.values.tolist(), found.invalid.tolist()
    ([1250.5, nan, 0.12, nan], [False, False, False, True])
    """
    if unit and pa.types.is_duration(column.type):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return _clean(plain(pc.divide(pc.multiply(ticks, NANOSECONDS[column.type.unit]), NANOSECONDS[unit])))
    array = plain(column)
    if pa.types.is_integer(array.type) and not array.null_count:
        return Column(array.to_numpy().astype(np.float64))
    if is_number(array.type) or pa.types.is_boolean(array.type) or pa.types.is_null(array.type):
        return _clean(array if pa.types.is_floating(array.type) else array.cast(pa.float64(), safe=False))
    text = to_text(array)
    if (numbers := cast_floats(text)) is not None:
        return _clean(numbers)
    if notation == "accounting":
        text = pc.replace_substring_regex(text, _DASH, "0")
    if (numbers := cast_floats(blank(text, flags(pc.is_in(text, pa.array(MISSING_WORDS)))))) is not None:
        return _clean(numbers)
    if notation != "basic":
        text = pc.replace_substring_regex(text, _PADDED_DASH, "0")
    text = without_missing(text)
    usual = matches(text, NUMBER)
    values = blank(text, ~usual).cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    missing = flags(text.is_null())
    if (odd := ~usual & ~missing).any():
        distinct = text.filter(pa.array(odd)).dictionary_encode()
        values[odd] = _spelled_out(distinct.dictionary, notation, unit)[distinct.indices.to_numpy()]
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
    values = filled(array, np.nan)
    # The minimum is NaN if any value is, and takes less time than marking them.
    return Column(values, np.isnan(values) if array.null_count or (len(values) and np.isnan(values.min())) else None)


def _spelled_out(text: pa.Array, notation: Notation, unit: str | None) -> NDArray[np.float64]:
    values = parse_durations(text, unit or "s") if notation == "duration" else np.full(len(text), np.nan)
    # Each rewrite has a pattern to compile, and none makes a number of other words than these.
    hopeful = ~matches(text, "[A-Za-z_ ]*") | matches(text, "(?i).*(?:inf|true|false).*")
    for rewrites in (_REWRITES, _ACCOUNTING)[: 1 if notation == "basic" else 2]:
        if (unread := np.isnan(values) & hopeful).any():
            values[unread] = _decorated(text.filter(pa.array(unread)), rewrites)
    return values


def _decorated(text: pa.Array, rewrites: Sequence[tuple[str, str]]) -> NDArray[np.float64]:
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in rewrites:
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
    found = parse_numbers(array, field.notation, field.unit)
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
