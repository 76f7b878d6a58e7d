"""The explanations of a change in a column whose values are only equal or not: levels, texts, vectors and images."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamdrift.detection.breaks.probes import JEFFREYS
from streamdrift.diagnosis.causes.cause import Cause, Explanation, marked
from streamdrift.diagnosis.causes.spellings import Likeness, respelling
from streamdrift.diagnosis.causes.takeover import GONE, UNREAD, commonest, takeovers
from streamdrift.diagnosis.causes.tally import tally
from streamdrift.diagnosis.causes.urn import Urn
from streamdrift.diagnosis.wording import spelled, spelled_apart
from streamdrift.schema import Column, Field, categories, fingerprints

Names = NDArray[np.object_]

# No value is read with spaces around it, so these stand for none.
_MISSING, _UNREADABLE, _ZEROS = " missing", " unreadable", " zeros"
# Priors among all faults, and that of a level which is really new and common from the start.
_RENAMED, _MERGED, _ARRIVED = 0.1, 0.002, 0.02
_SENTINELS = {
    "unknown",
    "unk",
    "other",
    "default",
    "none",
    "null",
    "undefined",
    "missing",
    "unspecified",
    "error",
    "0",
    "-1",
    _ZEROS,
}
# Bounds the work: so many new levels are traced, each to so many old ones.
_NEW, _OLD = 40, 5


def _spelling(name: str) -> float:
    """The chance of one new spelling among all that could be: a tenth for each character, as for a number's digits."""
    return 0.1 ** min(max(len(name), 4), 20)


class Levels:
    def __init__(self, field: Field, usual: Column, now: Column) -> None:
        self.field, self.now, before = field, self.read(field, now), self.read(field, usual)
        if field.levels and (late := {*self.now} - {*before[: len(before) // 2], *field.levels}):
            # An onset is placed roughly. A level that began just before it is as new as one that began after it.
            before = before[[name not in late for name in before]]
        self._usual, self._urn = before, Urn(before, len(self.now))
        names, _, counts = tally(before)
        # Known levels and gaps that the usual records lack share the chance of a new value (Good 1953). That of a new
        # spelling goes by the values that came once and are no known level.
        lacking = sorted({*field.levels, _MISSING} - {*names})
        once = names[counts == 1]
        strange = (len({*once} - {*field.levels}) + JEFFREYS / (1 + bool(field.levels) * 9)) / (len(before) + 1)
        rare = (len({*once} & {*field.levels}) + JEFFREYS) / (len(before) + 1)
        self._shares = dict(zip(names, counts / len(before) * max(1 - strange - rare, 1 / len(before)), strict=True))
        self._shares |= dict.fromkeys(lacking, rare / max(len(lacking), 1))
        self._strange = strange

    @staticmethod
    def read(field: Field, column: Column) -> Names:
        """The values of any column, as this one would have read them."""
        if field.shape:
            text = pa.array(fingerprints.of_values(field, column)).cast(pa.string())
            text = pc.if_else(column.values.reshape(len(text), -1).any(axis=1), text, _ZEROS)
        elif field.type == "number":
            text = pa.array(column.values, from_pandas=True).cast(pa.string())
        else:
            text = column.text if field.type == "text" else categories.spelled(field, column)
        if column.invalid is not None:
            spelling = _UNREADABLE if column.text is None else pc.fill_null(column.text.cast(pa.string()), _UNREADABLE)
            text = pc.if_else(column.invalid, spelling, text)
        names: Names = pc.fill_null(text, _MISSING).to_numpy(zero_copy_only=False)
        return names if column.missing is None else np.where(column.missing, _MISSING, names)

    @cached_property
    def untouched(self) -> float:
        return self.cost(self.now)

    def _chances(self, names: Iterable[str]) -> NDArray[np.float64]:
        return np.array([self._shares.get(name) or self._strange * _spelling(name) for name in names])

    def chances(self, values: Names) -> NDArray[np.float64]:
        distinct, places, _ = tally(values)
        return np.log(self._chances(distinct))[places]

    def cost(self, values: Names, merged: tuple[str, str] | None = None) -> float:
        """With `merged`, the first of two levels stands for both."""
        distinct, _, counts = tally(values)
        chances = self._chances(distinct)
        if merged:
            chances[distinct == merged[0]] += self._shares[merged[1]]
        return self._urn.cost(self._urn.likelihoods(chances[None], counts), counts)

    def explanations(self) -> Iterator[Explanation]:
        yield Explanation(self.untouched)
        for value in commonest(self.now, self.chances):
            unreadable = value == _UNREADABLE or (self.field.type == "boolean" and value not in self.field.levels)
            shown = GONE if value == _MISSING else UNREAD if unreadable else self._shown(value)
            sentinel = 1 / len(_SENTINELS) if value.casefold() in _SENTINELS else 0
            # A level that gains on all the others is what nature makes too. One text or vector that does is not.
            yield from takeovers(
                self.now,
                value,
                self.cost,
                shown,
                sentinel,
                self._usual,
                self.now == _MISSING,
                imputed=not self.field.levels,
            )
        if self.field.levels:
            yield from self.renamed()
            yield from self._merged()

    def _shown(self, value: str) -> str:
        if self.field.shape:
            return f"{'an all-zero' if value == _ZEROS else 'one'} {self.field.type}"
        return spelled(value)

    def _by_share(self) -> list[str]:
        return sorted(self._shares.keys() - {_MISSING}, key=lambda name: (-self._shares[name], name))

    def renamed(self, *, alone: bool = False) -> Iterator[Explanation]:
        """The commonest new level from any of its likely sources, and every new level from its likeliest.

        With `alone`, the old level must be spelt like it, and no other new one may be.
        """
        names, _, counts = tally(self.now)
        new = [name for name in names[np.argsort(-counts, kind="stable")] if name not in self._shares][:_NEW]
        if not new or not (known := self._by_share()):
            return
        for struck in marked(self.now == new[0], 1):
            yield Explanation(self.cost(self.now[~struck.rows]) + struck.cost - math.log(_ARRIVED * _spelling(new[0])))
        likeness, later = Likeness(known), {*self.now[np.argmax(self.now == new[0]) :]}
        gone = [name for name in known if name not in later][:_OLD]
        # Without a like spelling, one renaming is no account of a change that is mostly other new levels.
        most = 2 * np.count_nonzero(self.now == new[0]) > sum(name in new for name in self.now)
        for old in dict.fromkeys([*likeness.nearest(new[0], _OLD), *gone]) if not alone else ():
            if most or likeness.odds(new[0], old) > 1:
                yield from self._renaming({new[0]: old}, likeness)
        sources = {name: old for name in new for old in likeness.nearest(name, 1) if likeness.odds(name, old) > 1}
        if len(sources) == 1 if alone else len(sources) > 1:
            yield from self._renaming(sources, likeness)

    def _renaming(self, sources: dict[str, str], likeness: Likeness) -> Iterator[Explanation]:
        distinct, places, _ = tally(self.now)
        undone = np.array([sources.get(name, name) for name in distinct], object)[places]
        concerned = np.array([sources.get(name, name) in sources.values() for name in distinct])[places]
        new, old = next(iter(sources.items()))
        # A level is picked for renaming as often as it is used.
        cost = self.cost(undone) - math.log(_RENAMED * min(sum(self._shares[each] for each in sources.values()), 1))
        cost -= sum(math.log(_spelling(pair[0]) * likeness.odds(*pair)) for pair in sources.items())
        for struck in marked((undone != self.now)[concerned]):
            if struck.rows.sum() == np.count_nonzero(undone != self.now):
                yield Explanation(cost + struck.cost, respelling(sources), family=f"{old} to {new}")

    def _merged(self) -> Iterator[Explanation]:
        """A common level is gone, and another has gained just its share."""
        present = {*self.now}
        if len(present) < 2:
            return
        gained = [name for name in commonest(self.now, self.chances) if name in self.field.levels]
        for old in [name for name in self._by_share() if name not in present][:2]:
            for new in gained:
                cost = self.cost(self.now, (new, old)) - math.log(_MERGED * self._shares[old] * self._shares[new])
                yield Explanation(cost, Cause("merged", " may have been merged into ".join(spelled_apart(old, new))))
