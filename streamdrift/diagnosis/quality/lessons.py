"""Norms from the first labels of a stream, for a reference that has none."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.diagnosis.quality.baseline import FEWEST_LABELS
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.diagnosis.quality.norms import Norms
from streamdrift.diagnosis.quality.scorebook import Scorebook
from streamdrift.diagnosis.quality.sheet import RECORDS, Sheet

# So many labels measure a share to within three points.
AMPLE_LABELS = 1000
# Fewer panes leave the variance between them so unsure that no fall would pass its threshold.
FEWEST_PANES = 8

# From the numbers of some panes and their measured tallies.
Learn: TypeAlias = Callable[[NDArray[np.int64], Floats], Norms]


class Lessons:
    """The first labels show little of how losses vary, so norms are learnt again each time that the labels have
    doubled, up to `panes` of them. They need enough for each of the `metrics`.
    """

    def __init__(self, sheet: Sheet, metrics: Collection[str], panes: int, learn: Learn) -> None:
        self._sheet, self._metrics, self._panes, self._learn = sheet, metrics, panes, learn
        # None once the last lesson has been learnt.
        self._book: Scorebook | None = Scorebook.empty(sheet.width)
        self.norms: Norms | None = None

    @property
    def done(self) -> bool:
        return self._book is None

    def wanted(self, book: Scorebook) -> int | None:
        """How many of these panes would complete the next lesson, or None if they are too few."""
        if self._book is None:
            return None
        totals = self._book.total + book.tallies.cumsum(axis=0)
        enough = totals[:, RECORDS] >= max(2 * self.norms.totals[RECORDS] if self.norms else 0, AMPLE_LABELS)
        enough &= (panes := len(self._book) + np.arange(1, len(book) + 1)) >= FEWEST_PANES
        for metric in self._metrics:
            enough &= self._sheet.losses(metric, totals)[2] >= FEWEST_LABELS
        enough |= (panes >= self._panes) & (totals[:, RECORDS] >= FEWEST_LABELS)
        return int(enough.argmax()) + 1 if enough.any() else None

    def add(self, book: Scorebook) -> None:
        """Their losses are capped, or one absurd label would be the usual for good."""
        if self._book is not None:
            self._book = self._book.plus(replace(book, tallies=self._sheet.capped(book.tallies)))

    def forget(self, pane: int) -> None:
        """The panes from this one on are not usual."""
        if self._book is not None:
            self._book = self._book.before(pane)

    def learn(self) -> Norms:
        assert self._book is not None
        self.norms = self._learn(self._book.index, self._book.tallies)
        self._book = self._book if len(self._book) < self._panes else None
        return self.norms

    def state(self) -> State:
        return {"book": None if self._book is None else self._book.state(), "norms": self.norms and self.norms.state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._book = state["book"] and Scorebook.from_state(state["book"])
        self.norms = state["norms"] and Norms.from_state(state["norms"], self._sheet)
