import numpy as np
import pytest

from streamdrift.panes.panes import Panes


@pytest.mark.parametrize("share", [0.1, 0.6, 1.0])
def test_panes_that_overlap_in_any_way_add_up(share):
    rng, parts = np.random.default_rng(0), []
    for _ in range(5):
        index = np.flatnonzero(rng.random(40) < share)
        (rows, latest), values = rng.integers(1, 99, (2, len(index))), rng.integers(9, size=(4, len(index), 3))
        parts.append(Panes(index, rows, *values[:2].astype(np.float64), *values[2:].astype(np.float32), latest))
    whole = {name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])}
    merged = Panes.merge(parts)
    assert merged.index.tolist() == sorted(set(whole["index"].tolist()))
    ways = {"rows": np.sum, "sums": np.sum, "tallies": np.sum, "low": np.min, "high": np.max, "latest": np.max}
    for name, combine in ways.items():
        assert np.array_equal(
            vars(merged)[name], [combine(whole[name][whole["index"] == at], 0) for at in merged.index]
        )
        assert np.array_equal(whole[name], np.concatenate([vars(part)[name] for part in parts]))
