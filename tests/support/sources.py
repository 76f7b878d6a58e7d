"""The suite that every source passes. Subclass `SourceSuite` as `Test...` and give it a `make_source` fixture."""

import json
import time

import pytest

from streamdrift.schema.numbers import parse_numbers
from streamdrift.tables.arrays import to_text

RECORDS = [{"n": n, "amount": n * 0.25 + 0.1, "shop": f"shop {n % 7}"} for n in range(500)]


def drain(source, count, seconds=30):
    """Batches up to the end of a bounded source, or until `count` records have come from one that follows its log."""
    found, deadline = [], time.monotonic() + seconds
    while sum(len(batch) + len(batch.rejected) for batch in found) < count and time.monotonic() < deadline:
        if (batch := source.read(0.05)) is None:
            break
        found.append(batch)
    return found


def numbers(batches, column="n"):
    return [value for batch in batches if len(batch) for value in parse_numbers(batch.table[column]).values.tolist()]


class SourceSuite:
    """`make_source(records)` stores the dicts and returns a function that gives a new, unopened source over them."""

    follows = False

    @pytest.fixture
    def opened(self, make_source):
        new, sources = make_source(RECORDS), []

        def open_at(position=None):
            sources.append(new())
            sources[-1].open(position)
            return sources[-1]

        yield open_at
        for source in sources:
            source.close()

    def test_every_record_comes_once_with_its_values(self, opened):
        batches = drain(opened(), len(RECORDS))
        shops = [shop for batch in batches if len(batch) for shop in to_text(batch.table["shop"]).to_pylist()]
        found = sorted(zip(numbers(batches), numbers(batches, "amount"), shops, strict=True))
        assert found == [tuple(record.values()) for record in RECORDS]
        assert not any(batch.rejected for batch in batches)

    def test_offsets_rise_within_a_partition(self, opened):
        last = {}
        for batch in drain(opened(), len(RECORDS)):
            assert batch.table.num_rows == len(batch.partitions) == len(batch.offsets)
            for partition, offset in zip(batch.partitions.tolist(), batch.offsets.tolist(), strict=True):
                assert offset > last.get(partition, -1)
                last[partition] = offset
        assert last

    def test_any_position_resumes_without_loss_or_repeat(self, opened):
        source, seen = opened(), []
        while True:
            position = json.loads(json.dumps(source.position()))
            rest = numbers(drain(opened(position), len(RECORDS) - len(seen)))
            assert sorted(seen + rest) == list(range(len(RECORDS)))
            if len(seen) == len(RECORDS):
                break
            seen += numbers(drain(source, 1))

    def test_nothing_follows_the_last_record(self, opened):
        source = opened()
        drain(source, len(RECORDS))
        source.commit(source.position())
        for reader in (source, opened(source.position())):
            after = [reader.read(0.05) for _ in range(5)]
            assert not any(len(batch) for batch in after if batch is not None)
            assert (after[-1] is not None) == self.follows

    def test_health_names_every_partition(self, opened):
        source = opened()
        source.hold([])
        partitions = {int(partition) for batch in drain(source, len(RECORDS)) for partition in batch.partitions}
        assert source.health().up
        assert partitions <= set(source.health().lag)
