"""Whether a new level is spelt like an old one, by more than the old ones are spelt like each other."""

import re
import unicodedata
from contextlib import suppress
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property

from streamdrift.diagnosis.causes.cause import Cause
from streamdrift.diagnosis.wording import spelled_apart
from streamdrift.schema.spelling import FALSE, TRUE

# A new name is like the old one in most renamings. So the odds of one that is not, and the most for one that is.
_UNLIKE, _LIKE, _SAME = 0.3, 200.0, 5000.0
# A truth value is kept under one spelling, and may have come in any.
_TRUTHS = {words[0]: [word for word in words if len(word) > 1] for words in (TRUE, FALSE)}
# Bounds on work.
_COMPARED, _CHARACTERS = 20, 60


def _bare(name: str) -> str:
    """Without case, accents, punctuation, leading zeros, or the marks of UTF-8 that was read as Windows-1252."""
    with suppress(UnicodeError):
        name = name.encode("cp1252").decode()
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold()))).lstrip("0") or name


def _similarity(first: str, second: str) -> float:
    """The mean of two shares of common letters: of the shorter, and of both. One more if it is there as words."""
    first, second = first.casefold()[:_CHARACTERS], second.casefold()[:_CHARACTERS]
    if first and second and {*first}.isdisjoint(second):
        return 0
    common = sum(block.size for block in SequenceMatcher(None, first, second, False).get_matching_blocks())
    shorter, longer = sorted((first, second), key=len)
    whole = shorter in longer and bool(re.search(rf"(?<![^\W_]){re.escape(shorter)}(?![^\W_])", longer))
    return whole + common / max(min(len(first), len(second)), 1) / 2 + common / max(len(first) + len(second), 1)


class Likeness:
    """`known` are the old levels, commonest first."""

    def __init__(self, known: list[str]) -> None:
        self._known, self._bare = known, {name: _bare(name) for name in known}

    @cached_property
    def _usual(self) -> list[float]:
        """How like its nearest other each of the commonest levels is."""
        common = self._known[:_COMPARED]
        return [max((_similarity(one, other) for other in common if other != one), default=0) for one in common]

    def nearest(self, name: str, most: int) -> list[str]:
        bare = _bare(name)
        near = [old for old, its in self._bare.items() if its in bare or bare in its][: 5 * _COMPARED]
        near = near or get_close_matches(name[:_CHARACTERS], self._known[: 5 * _COMPARED], most)
        return sorted(near, key=lambda old: (self._bare[old] != bare, -_similarity(name, old)))[:most]

    def odds(self, new: str, old: str) -> float:
        """How much likelier this spelling is for a renaming of `old` than for a level that is really new."""
        with suppress(ValueError):
            # Numbers share digits by chance.
            return _SAME if float(new) == float(old) else _UNLIKE
        if _bare(new) == self._bare[old]:
            return _SAME
        # Unrelated words share some letters by chance, but seldom most.
        if (similarity := max(_similarity(new, each) for each in _TRUTHS.get(old, [old]))) < 2 / 3:
            return _UNLIKE
        return 1 / max(sum(usual >= similarity for usual in self._usual) / len(self._usual), 1 / _LIKE)


def respelling(sources: dict[str, str]) -> Cause:
    """From the old name of each new level, commonest first."""
    new, old = next(iter(sources.items()))
    shown = spelled_apart(old, new)
    pair = " to ".join(shown)
    if len(sources) == 1:
        return Cause("renamed", " may have been renamed to ".join(shown))
    if all(old.startswith(name) and len(name) >= len(new) - 1 for name, old in sources.items()):
        return Cause("truncated", f"levels seem truncated, such as {pair}")
    how = "in another case" if all(name.casefold() == old.casefold() for name, old in sources.items()) else ""
    return Cause("renamed", f"levels seem renamed{' ' * bool(how)}{how}, such as {pair}")
