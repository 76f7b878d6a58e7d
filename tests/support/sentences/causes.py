"""Whether the raw records bear out the figures in a cause. It shares no code with streamdrift.

A cause does not say which records it struck, so these checks ask that some did, and more than is usual.
"""

import re

import numpy as np

from tests.support.sentences.columns import N, multiples, numbers, spelt, unaccounted, value_of, words
from tests.support.sentences.figures import Untrue


def check_cause(said, column, now, usual):
    """Returns the name of the form, or None if it has no figure and names no level."""
    sides = (now[column], usual[column]) if column else ()
    factor = rf"(?:1/)?{N}"
    if found := re.fullmatch(
        rf"about ({factor}(?: to {factor})?) (?:times|of) its usual size( in some records)?", said
    ):
        new, old = (np.log(np.abs(each[each != 0])) for each in map(_finite, sides))
        ends = [1 / value_of(each[2:]) if "/" in each else value_of(each) for each in found[1].split(" to ")]
        return _undone("factor", new, old, np.log(ends))
    if found := re.fullmatch("an offset may have been (added|subtracted)", said):
        new, old = (np.median(_finite(side)) for side in sides)
        if (new > old) != (found[1] == "added"):
            raise Untrue(f"the median went from {old} to {new}")
        return None
    if found := re.fullmatch(r"rounded to (.+?)(?: in some records)?", said):
        return _grew("rounded", *(multiples(_finite(side), found[1]) for side in sides))
    if found := re.fullmatch(
        r"(?:may be frozen at|seems clipped at a m..imum of) (.+)|(.+) may be a default value", said
    ):
        return _grew("constant", *(_holding(side, found[1] or found[2]) for side in sides))
    renamed = r"(.+) may have been (?:renamed to|merged into) (.+)|levels seem .+, such as (.+?) to (.+)"
    if found := re.fullmatch(renamed, said):
        old, new = filter(None, found.groups())
        _grew("renamed", *(_holding(side, old) for side in reversed(sides)))
        return _grew("renamed", *(_holding(side, new) for side in sides))
    if found := re.fullmatch("seems swapped with (.+)", said):
        pairs = ((column, found[1]), (found[1], column))
        if not all(_within(now[own], usual[other]).any() for own, other in pairs):
            raise Untrue("the two do not hold each other's values")
        return "swapped"
    if unaccounted(said.replace("levels of 255", ""), now):
        raise Untrue("nothing accounts for the figures of its cause")
    return None


def _finite(column):
    values = numbers(column)
    return values[np.isfinite(values)]


def _holding(column, shown):
    """A number is given to seven digits."""
    same = np.isclose(numbers(column), value_of(shown), 1e-6, 0) if re.fullmatch(N, shown) else False
    return same | spelt(words(column), shown)


def _within(column, other):
    if not len(usual := _finite(other)):
        return words(column).isin(set(words(other).dropna())).to_numpy(bool)
    return (numbers(column) >= usual.min()) & (numbers(column) <= usual.max())


def _grew(form, new, old):
    if not new.mean() > old.mean():
        raise Untrue(f"its cause shows in {new.mean():.1%} of records, and usually in {old.mean():.1%}")
    return form


def _undone(form, new, old, steps):
    """The values that undoing a step brings nearer to the usual must then have their median among the usual.

    `steps` has one, or both ends of a range.
    """
    middle = np.median(old)
    struck = new[np.abs(new - np.mean(steps) - middle) < np.abs(new - middle)]
    low, high = np.quantile(old, [0.05, 0.95] if len(struck) >= 10 else [0, 1])
    if not len(struck) or not low + min(steps) - 1e-9 <= np.median(struck) <= high + max(steps) + 1e-9:
        raise Untrue(f"undoing the {form} does not give usual values")
    return form
