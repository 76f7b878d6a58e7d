"""What one column of the reference holds, gathered in bounded memory."""

from collections import Counter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.schema.categories import distinct
from streamdrift.schema.counts import Counts, Store
from streamdrift.schema.images import BASE64_IMAGE, SIGNATURES
from streamdrift.schema.numbers import parse_numbers
from streamdrift.schema.spelling import canonical, matches, without_missing
from streamdrift.schema.vectors import BRACKETED, as_lists, lengths
from streamdrift.tables.arrays import is_bytes, is_list, is_tensor, is_text, join, plain

# Values are looked at in chunks of one size, so that the result does not depend on how they were cut into batches.
CHUNK = 8192
_EXAMPLES = 100
_EXAMPLE_BYTES = 32 * 2**20
# Among numbers, true and false are 1 and 0.
_NUMBERS = r"[\[({\s]+(?:(?:true|false), )*[-+\d.eE]+(?:[,;\s](?:[-+\d.eE,;\s\[\](){}naNif]|true|false)*)"


class Profile:
    """Counts of a column's values in canonical spelling, and its first values in their order.

    The `values` and `counts` are those of `finish`. Counting stops once a column is plainly a measurement, unless
    `count_all` is set. Lists and images are not counted: `examples` has the first of them. With `count_all`, `zeros`
    has the spellings such as 5.0 that the canonical one drops.
    """

    def __init__(self, count_all: bool, store: Store | None = None) -> None:
        self.types: set[pa.DataType] = set()
        self.head: pa.Array = pa.nulls(0)
        self.zeros: pa.Array = pa.array([], pa.string())
        self.measurement = self.durations = False
        self.examples: list[pa.Array] = []
        self.sizes: Counter[int] = Counter()
        self.compound = self.scalars = 0
        self._count_all = count_all
        self._waiting: list[pa.Array] = []
        self._waiting_rows = 0
        self._counts = Counts({} if store is None else store)

    @property
    def values(self) -> pa.Array:
        return self._counts.finished[0]

    @property
    def counts(self) -> NDArray[np.int64]:
        return self._counts.finished[1]

    @property
    def variety(self) -> float | None:
        return self._counts.variety

    def add(self, column: pa.Array) -> None:
        if column.null_count == len(column):
            return
        array = plain(column).drop_null()
        self.types.add(array.type)
        self.durations |= pa.types.is_duration(column.type)
        if self.measurement or not len(array):
            return
        if _is_compound(array):
            self._add_compound(array)
            return
        self.scalars += len(array)
        if pa.types.is_temporal(array.type) and not self._count_all:
            return
        self._waiting.append(array)
        self._waiting_rows += len(array)
        if self._waiting_rows >= CHUNK:
            waiting = join(self._waiting)
            while len(waiting) >= CHUNK and not self.measurement:
                self._count(waiting.slice(0, CHUNK))
                waiting = waiting.slice(CHUNK)
            self._waiting, self._waiting_rows = ([], 0) if self.measurement else ([waiting], len(waiting))

    def finish(self) -> None:
        if self._waiting_rows:
            self._count(join(self._waiting))
        self._waiting, self._waiting_rows = [], 0
        self._counts.finish()

    def _add_compound(self, array: pa.Array) -> None:
        array = without_missing(array).drop_null() if is_text(array.type) else array
        self.compound += len(array)
        room = _EXAMPLES - sum(map(len, self.examples))
        if room > 0 and sum(example.nbytes for example in self.examples) < _EXAMPLE_BYTES:
            # `take` copies, where a slice would keep the whole batch alive.
            self.examples.append(array.take(np.arange(min(room, len(array)))))
        if not is_bytes(array.type) and (room := CHUNK - self.sizes.total()) > 0:
            self.sizes.update(lengths(as_lists(array.slice(0, room))[0]).tolist())

    def _count(self, chunk: pa.Array) -> None:
        values, places = distinct(chunk)
        if not len(self.head):
            self.head = chunk.take(np.arange(len(chunk)))
            if not self._count_all and len(values) > 1000 and _has_fractions(values):
                self.measurement = True
                return
        if self._count_all and is_text(values.type) and len(self.zeros) < CHUNK:
            written = canonical(values, keep_zeros=True)
            self.zeros = pa.concat_arrays([self.zeros, written.filter(matches(written, r"\d+\.0+"))]).unique()
        self._counts.add(values, np.bincount(places, minlength=len(values)))


def _has_fractions(values: pa.Array) -> bool:
    numbers = parse_numbers(values).values
    return bool((np.floor(numbers) < numbers).mean() > 0.5)


def _is_compound(array: pa.Array) -> bool:
    if is_bytes(array.type):
        return any(value.as_py().startswith(SIGNATURES) for value in array.slice(0, 20))
    if is_text(array.type):
        first = without_missing(array.slice(0, 50)).drop_null()
        lists = matches(first, BRACKETED) & matches(first, _NUMBERS)
        return bool(len(first) and (lists | matches(first, BASE64_IMAGE)).mean() > 0.5)
    return is_list(array.type) or is_tensor(array.type)
