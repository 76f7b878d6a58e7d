"""Every pane of a reference, a page at a time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from streamdrift.core.shelf import Shelf
from streamdrift.panes.panes import Panes, bounds_of

_PAGE_VALUES = 2**19


class Pages:
    """Adds up panes in any order, and gives them back in theirs. A page is a range of `per_page` panes."""

    def __init__(self, nothing: Panes) -> None:
        self.per_page = max(1, _PAGE_VALUES // nothing.sums.shape[1])
        self._nothing, self._shelf, self._lengths = nothing, Shelf[int, Panes](), dict[int, int]()
        self._waiting: list[Panes] = []

    @property
    def count(self) -> int:
        """Of the panes, less a page or so of the latest to come."""
        return sum(self._lengths.values())

    def add(self, panes: Panes) -> None:
        self._waiting.append(replace(panes, sums=panes.sums.astype(np.float32)))
        if sum(map(len, self._waiting)) >= self.per_page:
            self._put_away()

    def __iter__(self) -> Iterator[Panes]:
        """Pages that are mostly empty come several at once."""
        self._put_away()
        parts: list[Panes] = []
        for page in sorted(self._shelf):
            parts.append(self._shelf[page])
            if 2 * sum(map(len, parts)) >= self.per_page:
                yield Panes.merge(parts)
                parts = []
        if parts:
            yield Panes.merge(parts)

    def outline(self) -> Panes:
        """All the panes, without their sums and extremes."""
        return Panes.merge([_bare(self._nothing), *map(_bare, self)])

    def _put_away(self) -> None:
        pieces = defaultdict[int, list[Panes]](list)
        for panes in filter(len, self._waiting):
            pages = panes.index // self.per_page
            for start, end in pairwise(bounds_of(pages).tolist()):
                pieces[int(pages[start])].append(panes[start:end])
        self._waiting = []
        for page, own in pieces.items():
            self._shelf[page] = merged = Panes.merge([self._shelf.get(page, self._nothing), *own])
            self._lengths[page] = len(merged)


def _bare(panes: Panes) -> Panes:
    none = np.zeros((len(panes), 0), np.float32)
    return replace(panes, sums=none, low=none, high=none)
