"""Everything a source gave, for tests to look at."""

from dataclasses import dataclass, field

from tests.support.commands import until


@dataclass
class Read:
    records: list = field(default_factory=list)
    places: list = field(default_factory=list)
    rejected: list = field(default_factory=list)
    notices: list = field(default_factory=list)
    ended: bool = False

    @property
    def numbers(self):
        return sorted(record["n"] for record in self.records)


def numbered(first, end):
    return [{"n": number} for number in range(first, end)]


def read(source, count=None, done=lambda found: False):
    """To the source's end, or until it has given `count` records or `done` holds."""
    found = Read()

    def step():
        batch = source.read(0.05)
        found.ended = batch is None
        if batch is not None:
            found.records += batch.table.to_pylist()
            found.places += zip(batch.partitions.tolist(), batch.offsets.tolist(), strict=True)
            found.rejected += batch.rejected
            found.notices += batch.notices
        return found.ended or done(found) or (count is not None and len(found.records) >= count)

    until(step, explain=lambda: f"{len(found.records)} records, {source.health()}")
    return found
