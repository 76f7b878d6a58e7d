"""The level or pair of levels that best explains a change.

As in DIFF (Abuzaid et al., VLDB 2018), a slice is a conjunction that covers the affected records and few others, and a
pair must add to both its parts. As in SliceLine (Sagadeeva and Boehm, SIGMOD 2021), all the slices of a column are
scored at once from their counts.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamdrift.diagnosis.sentences.chance import ALPHA
from streamdrift.diagnosis.slices.levels import Levels

# The best so many levels are paired with every other, which bounds the work.
_BEAM = 8
# A slice is rare if it has fewer records of each kind. This changes only the work.
_FEW = 8
# A slice holds at least this part of the affected records.
MOST = 0.8
# One-sided, the chance that a log likelihood ratio passes x is under exp(-x) / 2 (Chernoff's bound).
SURE = float(-np.log(2 * ALPHA))


class Question(Protocol):
    """What is asked of each slice. Every record is of one of four `kinds`, and a slice is known by their counts."""

    @property
    def kinds(self) -> NDArray[np.intp]:
        """0 and 1 for the unmarked and marked records of the usual period, and 2 and 3 for those of the fault's."""

    def promise(self, counts: NDArray[np.float64]) -> NDArray[np.float64]:
        """How well each slice (4, slices) would explain the change, as a log likelihood ratio. It only ranks them."""

    def evidence(self, inside: NDArray[np.bool_], outside: NDArray[np.bool_]) -> float:
        """The log likelihood ratio that the change is greater in these records than in those."""

    def share(self, inside: NDArray[np.bool_]) -> float:
        """The part of the affected records that are among these."""


class Slice(NamedTuple):
    """The records `inside` have these `levels`, by column, and are this part of the `affected` ones."""

    levels: dict[str, str]
    inside: NDArray[np.bool_]
    affected: float


class _Candidate(NamedTuple):
    """`cost` is the logarithm of the number of slices like it, and has been taken off the `score`."""

    score: float
    cost: float
    parts: tuple[tuple[Levels, int], ...]

    @property
    def inside(self) -> NDArray[np.bool_]:
        return np.asarray(reduce(np.logical_and, (column.codes == level for column, level in self.parts)))


def search(columns: Sequence[Levels], question: Question) -> Slice | None:
    """None unless a slice holds most of the change, and more than chance allows the best of so many.

    That is a weighted Bonferroni correction, in which each column has the same weight.
    """
    held = [np.bincount(each.codes, minlength=len(each.names) + 1) for each in columns]
    varied = [
        (each, np.count_nonzero(sizes[:-1]))
        for each, sizes in zip(columns, held, strict=True)
        if np.count_nonzero(sizes) > 1
    ]
    if not (priced := [(each, float(np.log(len(varied) * count))) for each, count in varied]):
        return None
    table = _Table(priced, question)
    if not (singles := table.best([_Candidate(0, 0, ())], _BEAM)):
        return None
    best, pair = singles[0], (table.best(singles, 1) or singles)[0]
    if pair.score > best.score and len(needed := _needed(pair, question)) == 2:
        best = pair
    elif pair.score > best.score and needed:
        best = _Candidate(0, next(cost for each, cost in priced if each is needed[0][0]), needed)
    inside = best.inside
    if (share := question.share(inside)) < MOST or question.evidence(inside, ~inside) < best.cost + SURE:
        return None
    return Slice({column.column: column.names[level] for column, level in best.parts}, inside, share)


class _Table:
    """The levels of all the columns end to end, each with its column's cost. A last one of each column is for none."""

    def __init__(self, priced: Sequence[tuple[Levels, float]], question: Question) -> None:
        self._columns, self._question = [column for column, _ in priced], question
        sizes = [len(column.names) + 1 for column in self._columns]
        self._of, self._starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes])
        self._costs = np.array([cost for _, cost in priced])[self._of]
        # (records, columns): where each record is counted, by its kind and its level.
        self._places = np.stack([column.codes for column in self._columns], axis=1) + self._starts[:-1]
        self._places += len(self._of) * question.kinds[:, None]

    def _within(self, parent: _Candidate) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The levels of other columns that the parent's records have, and their counts (4, levels)."""
        places = self._places.compress(parent.inside, axis=0) if parent.parts else self._places
        counts = np.bincount(places.ravel(), minlength=4 * len(self._of)).reshape(4, -1)
        taken = [column.column for column, _ in parent.parts]
        held = counts.any(axis=0) & np.array([column.column not in taken for column in self._columns])[self._of]
        held[self._starts[1:] - 1] = False
        levels = np.flatnonzero(held)
        return levels, counts.take(levels, axis=1)

    def best(self, parents: Sequence[_Candidate], most: int) -> list[_Candidate]:
        """Of the slices that add one level to one of the `parents`."""
        found, counts = zip(*map(self._within, parents), strict=True)
        levels, whose = np.concatenate(found), np.repeat(np.arange(len(parents)), [*map(len, found)])
        promise = _promise(self._question, np.hstack(counts))
        costs = np.array([parent.cost for parent in parents])[whose] + self._costs[levels]
        # Rounded, so that the last bits of a logarithm do not choose between equals.
        scores, best = np.where(promise > 0, promise - costs, -np.inf).round(6), list[_Candidate]()
        for _ in range(min(most, int(np.count_nonzero(promise > 0)))):
            column = self._of[levels[at := scores.argmax()]]
            part = self._columns[column], int(levels[at] - self._starts[column])
            best.append(_Candidate(float(scores[at]), costs[at], (*parents[whose[at]].parts, part)))
            scores[at] = -np.inf
        return best


def _promise(question: Question, counts: NDArray[np.intp]) -> NDArray[np.float64]:
    """Most levels are rare and have the same few counts, each of which is asked about once."""
    few = (counts < _FEW).all(axis=0)
    keys = np.where(few, _FEW ** np.arange(4) @ counts, _FEW**4 + np.cumsum(~few))
    stand_ins = np.full(keys.max(initial=0) + 1, -1)
    stand_ins[keys] = np.arange(len(keys))
    asked, promise = np.flatnonzero(stand_ins >= 0), np.empty(len(stand_ins))
    promise[asked] = question.promise(counts.take(stand_ins[asked], axis=1).astype(np.float64))
    return promise[keys]


def _needed(pair: _Candidate, question: Question) -> tuple[tuple[Levels, int], ...]:
    """Its levels that leave out records of the other one in which the change is surely less."""
    inside = pair.inside
    return tuple(
        part
        for part, (column, level) in zip(pair.parts, reversed(pair.parts), strict=True)
        if question.evidence(inside, (column.codes == level) & ~inside) >= SURE
    )
