"""How often each value of a column occurs."""

from collections.abc import MutableMapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.schema.categories import distinct
from streamdrift.schema.spelling import canonical

Counted = tuple[pa.Array, NDArray[np.int64]]
Store = MutableMapping[Any, list[Counted]]

_MAX_DISTINCT, _MAX_PARTS = 100_000, 100
# From so many values on, they go to the store.
_STORED_FROM = 2048


class Counts:
    """Of values in canonical spelling, in the order of their first coming. Past _MAX_DISTINCT the rarest are forgotten.

    Many values take megabytes, and are kept in a `store` that all columns may share.
    """

    def __init__(self, store: Store) -> None:
        # Distinct values for each value, before any was forgotten.
        self.variety: float | None = None
        self._store, self._keys, self._held = store, list[object](), list[Counted]()
        self._new_values = self._new_parts = 0

    def add(self, values: pa.Array, counts: NDArray[np.int64]) -> None:
        # A whole number has one spelling, and is counted faster without it.
        self._keep((values if pa.types.is_integer(values.type) else canonical(values), counts))
        self._new_values, self._new_parts = self._new_values + len(counts), self._new_parts + 1
        if self._new_values > _MAX_DISTINCT or self._new_parts > _MAX_PARTS:
            self._keep(self._merged())

    def finish(self) -> None:
        values, counts = self._merged()
        self._keep((_spelled(values), counts))

    @property
    def finished(self) -> Counted:
        """As `finish` has left them."""
        return (self._store[self._keys[0]] if self._keys else self._held or [_none()])[0]

    def _keep(self, part: Counted) -> None:
        self._held.append(part)
        if sum(len(counts) for _, counts in self._held) >= _STORED_FROM:
            self._keys.append(object())
            self._store[self._keys[-1]], self._held = self._held, []

    def _merged(self) -> Counted:
        """Takes every part out."""
        parts = [*(part for key in self._keys for part in self._store.pop(key)), *self._held] or [_none()]
        self._keys, self._held, self._new_values, self._new_parts = [], [], 0, 0
        arrays = [values for values, _ in parts]
        alike = len({values.type for values in arrays}) == 1
        values, places = distinct(pa.concat_arrays(arrays if alike else [*map(_spelled, arrays)]))
        counts = np.bincount(places, np.concatenate([counts for _, counts in parts]), len(values)).astype(np.int64)
        if len(values) <= _MAX_DISTINCT:
            return values, counts
        self.variety = self.variety or len(values) / int(counts.sum())
        kept = np.argsort(-counts, kind="stable")[: _MAX_DISTINCT // 2]
        return values.take(kept), counts[kept]


def _spelled(values: pa.Array) -> pa.Array:
    return canonical(values) if pa.types.is_integer(values.type) else values


def _none() -> Counted:
    return pa.array([], pa.string()), np.zeros(0, np.int64)
