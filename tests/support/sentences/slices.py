"""Whether a slice holds as many of the affected records as it is said to. It shares no code with streamdrift.

A sentence does not say which records are affected, so each plain reading is tried: those that are too many in some
range of a column, those that repeat, and those that are lost or extra.
"""

import numpy as np

from tests.support.sentences.columns import numbers, spelt, words
from tests.support.sentences.figures import Untrue

# The share is an estimate from few records.
TOLERANCE = 0.15


def having(rows, levels):
    named = (each.split("=", 1) for each in levels.split(" and "))
    return np.all([spelt(words(rows[column]), level) | _number(rows[column], level) for column, level in named], axis=0)


def _number(column, level):
    """A whole number is spelt without its point."""
    return numbers(column) == (int(level) if level.isdecimal() and column.dtype.kind == "f" else np.nan)


def check_affected(percent, levels, columns, now, usual, gaps=None):
    """Returns how far the figure lies from the nearest reading. `gaps` is the column that is said to be missing."""
    inside, was = having(now, levels), having(usual, levels)
    shares = [_share(_marks(now[column], usual[column]), inside, was) for column in columns]
    if gaps:
        shares.append(_share([[each[gaps].isna().to_numpy() for each in (now, usual)]], inside, was))
    shares.append(_share([(now.duplicated().to_numpy(), usual.duplicated().to_numpy())], inside, was))
    # Were the rest as busy as usual, the slice would have to be far from it.
    odds = (inside.sum() + 0.5) / ((~inside).sum() + 0.5) * ((~was).sum() + 0.5) / (was.sum() + 0.5)
    shares += [1.0] * (not 0.5 < odds < 2)
    if (error := min(abs(share - int(percent) / 100) for share in shares)) > TOLERANCE:
        raise Untrue(f"the slice holds {max(shares):.0%} of the affected records at most")
    return error


def _marks(now, usual):
    sides = now, usual
    yield [each.isna().to_numpy() for each in sides]
    yield [each.notna().to_numpy() for each in sides]
    levels, values = [words(each) for each in sides], [numbers(each) for each in sides]
    for level in levels[0].value_counts().index[:20]:
        yield [(each == level).fillna(False).to_numpy(bool) for each in levels]
    if np.isnan(values[1]).all():
        yield [~levels[0].isin(set(levels[1])).to_numpy(bool), np.zeros(len(usual), bool)]
        return
    yield [np.isnan(each) for each in values]
    yield [each % 10 == 0 for each in values]
    for cut in np.nanquantile(values[1], [0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1]):
        yield [each < cut for each in values]
        yield [each > cut for each in values]


def _share(marks, inside, was):
    """By the mark whose excess over all records is surest."""

    def surplus(new, old):
        return (new.mean() - old.mean()) / np.sqrt(np.r_[new, old].var() + 1e-12)

    new, old = max(marks, key=lambda each: surplus(*each))
    own, others = (
        max(new[part].sum() - part.sum() * (old[past] if past.any() else old).mean(), 0)
        for part, past in ((inside, was), (~inside, ~was))
    )
    return own / max(own + others, 1e-12)
