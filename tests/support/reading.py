"""Reading a file the way a command does, down to the values that the schema gives it."""

from dataclasses import dataclass

import pyarrow as pa
from streamdrift_connectors import batches, open_source

from streamdrift.core.ports import Batch
from streamdrift.schema import Survey, concat
from streamdrift.settings.values import FitSettings, ReadSettings
from streamdrift.tables import concat_tables


@dataclass
class Read:
    batches: list

    @property
    def table(self) -> pa.Table:
        return concat_tables([batch.table for batch in self.batches])

    @property
    def rows(self):
        return self.table.to_pylist()

    @property
    def offsets(self):
        return [offset for batch in self.batches for offset in batch.offsets.tolist()]

    @property
    def rejected(self):
        return [rejection for batch in self.batches for rejection in batch.rejected]

    @property
    def notices(self):
        return " ".join(notice.message for batch in self.batches for notice in batch.notices)

    def schema(self, **options):
        survey = Survey(FitSettings(**options))
        for batch in self.batches:
            survey.add(batch)
        return survey.schema()

    def frame(self, schema):
        return concat([schema.apply(batch).frame for batch in self.batches])

    def records(self, schema=None):
        schema = schema or self.schema()
        return schema.records(self.frame(schema))


def read(location, **options) -> Read:
    found = Read(list(batches(open_source(location, ReadSettings(**options)))))
    # Every record is accepted or rejected, and none is both.
    places = sorted(found.offsets + [rejection.offset for rejection in found.rejected])
    assert places == list(range(len(places)))
    return found


def batch_of(**columns) -> Batch:
    return Batch.of(pa.table(columns))
