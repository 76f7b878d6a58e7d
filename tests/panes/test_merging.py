import numpy as np
import pytest

from streamdrift.panes.panes import Panes
from streamdrift.panes.sampling import Pool, Sample
from streamdrift.panes.ticks import Sketch
from streamdrift.schema import Frame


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


@pytest.mark.parametrize(
    "spans", [[(0, 3), (3, 6)], [(0, 4), (3, 9)], [(5, 9), (0, 3)], [(0, 2), (2, 7), (3, 4), (9, 9), (8, 12), (11, 15)]]
)
def test_merged_sketches_hold_the_smallest_keys_of_each_tick_with_all_their_copies(spans):
    rng, most = np.random.default_rng(0), 5
    ticks = [np.repeat(np.arange(*span), 12) for span in spans]
    ends, ticks = np.cumsum([len(each) for each in ticks]), np.concatenate(ticks)
    keys, rows = rng.integers(20, size=len(ticks), dtype=np.uint64), np.arange(len(ticks))
    whole = Sketch(Frame({}, np.zeros(len(rows), np.int32), rows), ticks, keys, np.ones(len(rows), np.int64))
    merged = Sketch.merge([whole.thinned(most, among) for among in np.split(rows, ends[:-1])], most)
    expected = [
        (tick, key, same[0], len(same))
        for tick in np.unique(ticks)
        for key in np.unique(keys[ticks == tick])[:most]
        for same in [rows[(ticks == tick) & (keys == key)]]
    ]
    assert list(zip(merged.ticks, merged.keys, merged.frame.offsets, merged.copies, strict=True)) == expected


@pytest.mark.parametrize("distinct", [900, 7, 1])
def test_a_pool_chooses_the_smallest_hashes_that_each_pane_is_allowed_even_if_offsets_repeat(distinct):
    rng = np.random.default_rng(0)
    panes, offsets = rng.integers(-5, 35, 900), rng.permutation(900) % distinct
    parts = [Sample(Frame({}, np.zeros(300, np.int32), offsets[at]), panes[at]) for at in np.split(np.arange(900), 3)]
    pool, allowed = Pool(parts), np.maximum(panes, 0)
    order = np.argsort(np.argsort(pool.hashes, kind="stable"))
    ranks = np.array([((panes == pane) & (order < own)).sum() for pane, own in zip(panes, order, strict=True)])
    assert np.array_equal(pool.first_of_panes(allowed), ranks < allowed)
    assert np.array_equal(pool.first_of_panes(20), ranks < 20)
    assert not len(Pool(parts, 50, 60).first_of_panes(20))
