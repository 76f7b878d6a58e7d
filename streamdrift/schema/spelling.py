"""One spelling for each value, so that it means the same in every format."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.tables.arrays import blank, flags, is_number, plain, to_text, utf8

# In lower case. None of these can be a number, a time or a truth value.
MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)", "<null>", "\\n"),
    *("none", "nil", "undefined", "missing", "(blank)", "?", "-", "--", "---", ".", "\N{EN DASH}", "\N{EM DASH}"),
)

# Among words, fewer spellings are safe: "none" and "missing" are answers, "Na" is sodium and "Nat" is a name.
MISSING_WORDS = (
    *("", "NA", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "Null"),
    *("(null)", "<null>", "\\N", "None", "(blank)", "?", "-", "--", "---"),
)

TRUE = ("true", "t", "yes", "y", "on", "1", "wahr", "vrai")
FALSE = ("false", "f", "no", "n", "off", "0", "falsch", "faux")

# What editors and spreadsheets put in the place of what was typed.
_TYPOGRAPHY = (
    (r"[\x{2018}\x{2019}]", "'"),
    (r"[\x{201c}\x{201d}]", '"'),
    (r"[\x{2010}\x{2011}\x{2013}\x{2014}]", "-"),
    (r"[\x{a0}\x{202f}]", " "),
    (r"[\x{ad}\x{200b}\x{200e}\x{200f}\x{feff}]", ""),
)
_TRUTHS = ("True", "TRUE", "False", "FALSE")
_LAST_ASCII = 0x7F


def canonical(column: pa.Array | pa.ChunkedArray, *, keep_zeros: bool = False) -> pa.Array:
    """Text without padding, in which 3, 3.0 and "3" agree, as do True and "TRUE". Leading zeros stay.

    With `keep_zeros`, the text "3.0" stays too.

    Examples
    --------
    >>> canonical(pa.array([" 3.0", "007", "TRUE", "3.10"])).to_pylist()
    ['3', '007', 'true', '3.10']
    """
    array = plain(column)
    text = to_text(array)
    if is_number(array.type):
        return text
    # Ids come through here for every record. A look at all their bytes at once shows which steps could change any.
    content = utf8(text)[1]
    if foreign := content.max(initial=0) > _LAST_ASCII:
        text = pc.utf8_normalize(text, "NFC")
        for pattern, typed in _TYPOGRAPHY:
            text = pc.replace_substring_regex(text, pattern, typed)
    if foreign or content.min(initial=_LAST_ASCII) <= ord(" "):
        text = pc.utf8_trim(pc.utf8_trim_whitespace(text), "\0 ")
    if not keep_zeros and (content == ord(".")).any() and pc.ends_with(text, "0").true_count:
        text = pc.replace_substring_regex(text, r"^(-?(?:0|[1-9]\d*))\.0+$", r"\1")
    truths = _among(text, _TRUTHS)
    return pc.if_else(pa.array(truths), pc.ascii_lower(text), text) if truths.any() else text


def _among(text: pa.Array, words: Sequence[str]) -> NDArray[np.bool_]:
    """Which values are one of these ASCII words."""
    edges = utf8(text)[0]
    if not ((edges[1:] - edges[:-1]) <= max(map(len, words), default=-1)).any():
        return np.zeros(len(text), np.bool_)
    return flags(pc.is_in(text, pa.array(words, pa.string())))


def without_missing(text: pa.Array) -> pa.Array:
    """Trimmed text of numbers, times or truth values, null where it spells a gap."""
    text = pc.utf8_trim_whitespace(text)
    return blank(text, flags(pc.is_in(pc.ascii_lower(text), pa.array(MISSING))))


def without_missing_words(text: pa.Array, words: tuple[str, ...] = ()) -> pa.Array:
    """Canonical text, null where it spells a gap other than one of `words`."""
    return blank(text, _among(text, [word for word in MISSING_WORDS if word not in words]))


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Which values match the whole of an RE2 pattern."""
    return flags(pc.match_substring_regex(text, f"^(?:{pattern})$"))
