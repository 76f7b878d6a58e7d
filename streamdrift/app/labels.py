"""A log of labels, handed to a replay alongside the records that they belong to."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamdrift.errors import InputError, LimitError
from streamdrift.harm.join import Keys, hash_ids
from streamdrift.ports import Batch
from streamdrift.reference import Reference
from streamdrift.schema import names
from streamdrift.settings import Limits
from streamdrift.values import concat_tables

logger = logging.getLogger(__name__)


class LabelLog:
    """Holds the ids and labels whole, so the order of the two logs does not matter. Of two labels, the later wins."""

    def __init__(self, batches: Iterable[Batch], reference: Reference, limits: Limits) -> None:
        self._schema = reference.schema
        self._id, label = str(reference.schema.id), str(reference.settings.label)
        tables, size, rejected = [], 0, 0
        for batch in batches:
            rejected += len(batch.rejected)
            found = names.Columns(batch.table, dict.fromkeys((self._id, label)))
            if len(batch) and self._id in found and label in found:
                tables.append(pa.table({name: found.get(name, len(batch)) for name in (self._id, label)}))
                size += tables[-1].nbytes
            if limits.loaded_bytes is not None and size > limits.loaded_bytes:
                raise LimitError(
                    f"The labels take over {limits.loaded_bytes:,} bytes. Raise --limit loaded_bytes=SIZE."
                )
        if not tables:
            raise InputError(f'--labels has no records with the columns "{self._id}" and "{label}". Give it both.')
        if rejected:
            logger.warning(f"{rejected:,} records of --labels could not be read, and were set aside.")
        self._table = concat_tables(tables).combine_chunks()
        keys = self._keys(self._table)
        self._order = np.argsort(keys, kind="stable")
        self._sorted = keys[self._order]
        self.matched = 0

    def __call__(self, batch: Batch) -> Iterator[Batch]:
        keys = self._keys(batch.table)
        places = np.searchsorted(self._sorted, keys, side="right") - 1
        places = places[(keys != 0) & (self._sorted[places] == keys)]
        if len(places):
            self.matched += len(places)
            yield Batch.of(self._table.take(self._order[np.unique(places)]))

    def _keys(self, table: pa.Table) -> Keys:
        ids = names.Columns(table, {self._id: None}).get(self._id, table.num_rows)
        return hash_ids(self._schema.read_ids(ids))
