"""The running sums of every probe over a reference's panes, a block of probes at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.shelf import Shelf
from streamdrift.core.spans import Span
from streamdrift.detection.drift.deviations import running_sums
from streamdrift.detection.drift.probes import Probes
from streamdrift.detection.drift.seasons import Seasons, fit_seasons

Ratios = tuple[NDArray[np.float64], NDArray[np.float64]]

# Panes times probes. Calibration has a dozen arrays of that size at once.
_BLOCK_VALUES = 2**18


class Running:
    """The sums above, below and expected above, over the first 0, 1, 2... `panes`, and the `seasons` that expect them.

    `ratios` are the sums above and below (panes, probes), for one stretch of the panes after the other.
    """

    def __init__(
        self, probes: Probes, panes: NDArray[np.int64], ratios: Iterable[Ratios], hop: Span, timezone: str
    ) -> None:
        self.blocks = [(part, _some(probes, part)) for part in _parts(probes, len(panes))]
        self._sums, tiles = Shelf[int, NDArray[np.float64]](), Shelf[tuple[int, int], NDArray[np.float64]]()
        for stretch, (above, below) in enumerate(ratios):
            for block, (part, _) in enumerate(self.blocks):
                tiles[block, stretch] = np.stack([above[:, part], below[:, part]])
        stretches, tables = len(tiles) // len(self.blocks), dict[str, NDArray[np.float32]]()
        for block, (part, own) in enumerate(self.blocks):
            above, below = np.concatenate([tiles.pop((block, stretch)) for stretch in range(stretches)], axis=1)
            seasons, held_out = fit_seasons(own, panes, above, below, hop, timezone)
            self._sums[block] = running_sums(np.stack([above, below, held_out * below], axis=1))
            tables = tables or {
                name: np.empty((len(table), len(probes)), table.dtype) for name, table in seasons.tables.items()
            }
            for name, table in seasons.tables.items():
                tables[name][:, part] = table
        self.seasons = Seasons(hop, timezone, tables)

    def __iter__(self) -> Iterator[tuple[Probes, NDArray[np.float64]]]:
        """The probes of each block, and their sums (panes + 1, 3, probes)."""
        return ((own, self._sums[block]) for block, (_, own) in enumerate(self.blocks))

    def at(self, places: NDArray[np.integer[Any]]) -> NDArray[np.float64]:
        """(places, 3, probes)."""
        return np.concatenate([sums[places] for _, sums in self], axis=-1)

    def of(self, probe: int) -> NDArray[np.float64]:
        """(panes + 1, 3)."""
        block, part = next((block, part) for block, (part, _) in enumerate(self.blocks) if probe < part.stop)
        return self._sums[block][:, :, probe - part.start].copy()


def _parts(probes: Probes, panes: int) -> list[slice]:
    """Of about one size. A pool stays with its members."""
    blocks = min(-(-len(probes) * panes // _BLOCK_VALUES), len(probes))
    edges = np.arange(blocks + 1) * len(probes) // blocks
    for pool in probes.pools.tolist():
        first = pool - probes.members[pool]
        edges[(edges > first) & (edges <= pool)] = first
    return [slice(start, end) for start, end in pairwise(np.unique(edges).tolist())]


def _some(probes: Probes, part: slice) -> Probes:
    values = ((field.name, getattr(probes, field.name)) for field in fields(probes))
    arrays: dict[str, Any] = {name: value[part] for name, value in values if isinstance(value, np.ndarray)}
    return replace(probes, **arrays)
