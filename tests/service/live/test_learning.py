import numpy as np
import pyarrow as pa
import pytest

from streamdrift.core.errors import InputError
from streamdrift.core.packing import pack, unpack
from streamdrift.core.ports import Batch
from streamdrift.core.spans import Span
from streamdrift.service.live.learning import Learner
from streamdrift.settings.values import FitSettings

START = 1_709_251_200
TIMED = FitSettings(time="ts")


def batch(first, end, partition=0, ts=None):
    numbers = np.arange(first, end)
    table = pa.table({"ts": START + numbers if ts is None else ts, "n": numbers})
    return Batch(table, np.full(len(numbers), partition, np.int32), numbers)


def kept(learner):
    return np.concatenate([each.table["n"].to_numpy() for each in learner.batches])


@pytest.mark.parametrize("size", [1, 37, 5000])
@pytest.mark.parametrize(("length", "rows"), [("500rows", 500), ("10m", 605)])
def test_learning_ends_within_a_few_records_at_any_batch_size(size, length, rows):
    learner, first = Learner(Span.parse(length), TIMED), 0
    while not learner.complete:
        learner.add(batch(first, first + size), {0})
        first += size
    assert rows <= learner.rows <= rows + 5
    assert [*kept(learner), *learner.rest.offsets] == list(range(first))
    assert len(learner.batches) < 12


def test_wrong_clocks_neither_end_nor_shift_learning():
    learner = Learner(Span.parse("1h"), TIMED)
    learner.add(batch(0, 1, ts=[1_000_000_000]), {0})
    learner.add(batch(1, 100), {0})
    learner.add(batch(100, 101, ts=[4_070_908_800]), {0})
    assert not learner.complete


@pytest.mark.parametrize("seconds", [30 * 86_400, 2 * 10**9, -(10**9)])
@pytest.mark.parametrize("first", [0, 100])
def test_learning_starts_its_count_again_when_a_clock_has_been_far_off(first, seconds):
    learner = Learner(Span.parse("10m"), TIMED)
    for start in range(0, 2000, 50):
        off = seconds * (first <= start < first + 100)
        learner.add(batch(start, start + 50, ts=START + off + np.arange(start, start + 50)), {0})
        if learner.complete:
            break
    assert first + 700 <= learner.rows <= first + 750


def test_every_active_partition_must_reach_the_end():
    learner = Learner(Span.parse("10m"), TIMED)
    learner.add(batch(0, 700), {0, 1})
    learner.add(batch(0, 300, partition=1), {0, 1})
    assert not learner.complete
    learner.add(batch(0, 0), {0})
    assert learner.complete


def test_a_long_stream_is_thinned_evenly_and_resumes_from_what_was_saved():
    def fresh():
        return Learner(Span.parse("2d"), TIMED, most_rows=5000)

    whole, restarted, stored = fresh(), fresh(), []
    for first in range(0, 100_000, 2500):
        for learner in (whole, restarted):
            learner.add(batch(first, first + 2500), {0})
        standing, chunks = restarted.unsaved()
        stored[standing:] = chunks
        state, restarted = unpack(pack(restarted.state())), fresh()
        restarted.restore(state, stored)
        assert len(kept(whole)) <= 5000
    assert kept(restarted).tolist() == kept(whole).tolist()
    assert (whole.rows, whole.stride) == (100_000, 32)
    tenths, expected = np.bincount(kept(whole) // 10_000), 10_000 / 32
    assert np.abs(tenths - expected).max() < 4 * expected**0.5


def test_of_counted_records_the_latest_stay_in_one_piece():
    learner = Learner(Span.parse("1000000rows"), FitSettings(), most_rows=5000)
    for first in range(0, 50_000, 100):
        learner.add(batch(first, first + 100), {0})
        assert min(first, 2500) <= len(kept(learner)) <= 5000
    assert kept(learner).tolist() == list(range(kept(learner)[0], 50_000))


def test_a_wrong_time_column_is_found_on_the_first_day():
    with pytest.raises(InputError, match='"tss" is missing'):
        Learner(Span.parse("14d"), FitSettings(time="tss")).add(batch(0, 1000), {0})
