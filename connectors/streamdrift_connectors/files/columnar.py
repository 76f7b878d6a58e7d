"""Formats that are read by rows and not by lines: Parquet, Arrow, NumPy and image files.

Each is a generator of tables that starts `skip` rows in.
"""

import contextlib
import math
import os
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.errors import InputError, LimitError
from streamdrift.core.ports import Notice
from streamdrift.settings.values import MEBIBYTE, Limits
from streamdrift.tables import check_columns, flatten, fold, to_table
from streamdrift_connectors.codecs.base import Decoded, too_large
from streamdrift_connectors.files.interface import Reading
from streamdrift_connectors.files.stream import FREE_GROWTH, growth_error
from streamdrift_connectors.files.wide import Blocks

BATCH_ROWS, BATCH_BYTES = 65_536, 16 * MEBIBYTE
_COLUMN_BYTES = 2**17
_IMAGES_A_BATCH = 256
# Text that Parquet writes out in full takes this much for its length alone.
_LENGTH_BYTES = 4


def check_loaded(size: int, what: str, limits: Limits) -> None:
    if limits.loaded_bytes is not None and size > limits.loaded_bytes:
        raise LimitError(
            f"{what} would take more than {limits.loaded_bytes:,} bytes of memory. "
            "Split it, or raise the limit with --limit loaded_bytes=SIZE"
        )


def _batch_bytes(columns: int) -> int:
    """Each column of a batch has a fixed cost, so a wide table in batches of one size would take quadratic time."""
    return min(max(BATCH_BYTES, columns * _COLUMN_BYTES), 4 * BATCH_BYTES)


def _batch_rows(row_bytes: float, limits: Limits, columns: int = 1) -> int:
    if limits.record_bytes is not None and row_bytes > limits.record_bytes:
        raise LimitError(
            f"its records hold {row_bytes:,.0f} bytes each. Raise the limit with --limit record_bytes=SIZE"
        )
    return max(1, min(BATCH_ROWS, int(_batch_bytes(columns) / max(row_bytes, 1))))


def parquet(file: IO[bytes], skip: int, reading: Reading) -> Iterator[Decoded]:
    settings = reading.settings
    tables = parquet_tables(file, skip, settings.limits, reading.only, settings.coded, settings.unused, settings.frugal)
    return (Decoded.of(flatten(table, settings.limits)) for table in tables)


def parquet_tables(
    file: IO[bytes],
    skip: int,
    limits: Limits,
    only: Callable[[str], bool] | None,
    coded: Collection[str] = (),
    unused: Collection[str] = (),
    frugal: bool = False,
) -> Iterator[pa.Table]:
    """As they are stored, with their nested columns. `coded`, `unused` and `frugal` are those of `ReadSettings`."""
    import pyarrow.parquet

    # Given a path, pyarrow reads without copying through Python. A temporary file has none.
    source = file.name if isinstance(file.name, str) else file
    # With pre_buffer, pyarrow keeps everything that it has read. With buffer_size, it holds a page and not a group.
    # A small buffer lets large pages go past it, which saves copying them.
    # Spark's and Hive's INT96 times would be read as nanoseconds, which wrap around outside the years 1678 to 2262.
    options = {"pre_buffer": False, "buffer_size": 2**15, "coerce_int96_timestamp_unit": "us"}
    with contextlib.ExitStack() as readers:
        reader = readers.enter_context(pyarrow.parquet.ParquetFile(source, **options))
        layout, about = reader.schema_arrow, reader.metadata
        check_columns(about.num_columns, limits)
        # pandas stores an index that only numbers the rows under such a name.
        names = [f.name for f in layout if not (f.name.startswith("__index_level_") and pa.types.is_integer(f.type))]
        names = [name for name in names if only is None or only(name)]
        unread = _unread(layout, names, unused)
        read = [name for name in names if name not in unread]
        columns = None if len(read) == len(layout) else read
        groups, row_bytes = dict[int, int](), 8.0 * about.num_columns
        for place in range(about.num_row_groups):
            group = about.row_group(place)
            if not groups and skip >= group.num_rows:
                skip -= group.num_rows
            elif group.num_rows:
                groups[place] = group.num_rows
                row_bytes = max(row_bytes, group.total_byte_size / group.num_rows)
        if not groups:
            return
        # Dictionaries and runs make rows look small on disk, so a few are read to see their size in memory.
        _batch_rows(row_bytes, limits)
        if blocks := frugal and Blocks.of(reader, max(groups, key=groups.__getitem__), read):
            size, batches = blocks.row_bytes, blocks.batches
        else:
            first = next(reader.iter_batches(8, list(groups)[:1], columns, use_threads=False))
            size, batches = first.get_total_buffer_size() / max(first.num_rows, 1), partial(_batches, columns)
        rows = _batch_rows(max(row_bytes, size), limits, len(names))
        reads = [(rows, list(groups))]
        # Each group has dictionaries of its own and so ends a batch, which small groups would make too small to pay.
        if 4 * sum(groups.values()) >= rows * len(groups) and (kept := _dictionaries(about, groups, coded)):
            reader = pyarrow.parquet.ParquetFile(source, metadata=about, read_dictionary=kept, **options)
            readers.enter_context(reader)
            reads = [(_even_share(size, rows), [place]) for place, size in groups.items()]
        for batch in chain.from_iterable(batches(reader, *each) for each in reads):
            if skip < batch.num_rows:
                table = pa.Table.from_batches([batch])
                for name, place in unread.items():
                    table = table.add_column(place, name, pa.nulls(len(table)))
                yield table.slice(skip)
            skip = max(0, skip - batch.num_rows)


def _batches(columns: list[str] | None, reader: Any, rows: int, groups: Sequence[int]) -> Iterator[pa.RecordBatch]:
    yield from reader.iter_batches(rows, groups, columns, use_threads=False)


def _even_share(size: int, rows: int) -> int:
    """The length, near `rows`, of equal batches that hold `size` records."""
    return math.ceil(size / max(round(size / rows), math.ceil(size / BATCH_ROWS)))


def _unread(layout: pa.Schema, names: Sequence[str], unused: Collection[str]) -> dict[str, int]:
    """The columns to leave unread, with their places. A struct or a map may have gained members, which are news."""
    if len(set(layout.names)) < len(layout):
        return {}
    flat = {f.name for f in layout if f.name in unused and not (pa.types.is_struct(f.type) or pa.types.is_map(f.type))}
    return {} if flat.issuperset(names) else {name: place for place, name in enumerate(names) if name in flat}


def _dictionaries(about: Any, groups: Collection[int], coded: Collection[str]) -> list[str]:
    """The paths of those `coded` columns whose text the file holds as codes."""
    wanted, found = set(map(fold, coded)), []
    for place in range(about.num_columns) if wanted else ():
        column = about.schema.column(place)
        if fold(column.path) in wanted and column.logical_type.type == "STRING" and not column.max_repetition_level:
            chunks = [about.row_group(group).column(place) for group in groups]
            size, values = sum(c.total_uncompressed_size for c in chunks), sum(c.num_values for c in chunks)
            # pyarrow cannot put the delta encodings in a dictionary.
            if size < _LENGTH_BYTES * values and not any("DELTA" in each for c in chunks for each in c.encodings):
                found.append(column.path)
    return found


def arrow(file: IO[bytes], skip: int, reading: Reading) -> Iterator[Decoded]:
    limits, indexed = reading.settings.limits, file.read(6) == b"ARROW1"
    file.seek(0)
    try:
        reader = pa.ipc.open_file(file) if indexed else pa.ipc.open_stream(file)
    except TypeError as error:
        # Once it has registered its types with Arrow, pandas fails on the column that it wrote for `pandas.cut`.
        raise InputError("it has a column of an extension type that cannot be read. Save that as text") from error
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if indexed else reader:
        check_loaded(size := batch.get_total_buffer_size(), "one of its batches", limits)
        batch.validate(full=True)
        rows = _batch_rows(size / max(batch.num_rows, 1), limits, batch.num_columns)
        for start in range(skip, batch.num_rows, rows):
            yield Decoded.of(flatten(pa.Table.from_batches([batch.slice(start, rows)]), limits))
        skip = max(0, skip - batch.num_rows)


class _Array:
    """An array in NumPy's format, read a few rows at a time. Objects are refused, since reading them runs code."""

    def __init__(self, file: IO[bytes], limits: Limits) -> None:
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        self.shape, self._fortran, self.dtype = header(file)
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file, self._limits = file, limits
        self._whole: NDArray[Any] | None = None
        self._start = file.tell()

    def rows(self, start: int, count: int) -> NDArray[Any]:
        count = min(count, self.shape[0] - start)
        if not self._fortran:
            self._file.seek(self._start + start * self.row_bytes)
            return self._values(count).reshape(count, *self.shape[1:])
        if self._whole is None:
            check_loaded(self.shape[0] * self.row_bytes, "an array in Fortran order", self._limits)
            self._whole = self._values(self.shape[0]).reshape(self.shape, order="F")
        return self._whole[start : start + count]

    def _values(self, rows: int) -> NDArray[Any]:
        if self.dtype.hasobject:
            raise InputError("it holds pickled Python objects, which are never loaded. Save numbers or strings")
        if len(data := self._file.read(rows * self.row_bytes)) < rows * self.row_bytes:
            raise InputError("it is cut short. Copy the file again")
        return np.frombuffer(data, self.dtype)


def npy(file: IO[bytes], skip: int, reading: Reading) -> Iterator[Decoded]:
    limits = reading.settings.limits
    array = _Array(file, limits)
    if not array.shape:
        raise InputError("it holds one value and no rows. Save an array with a row for each record")
    rows = _batch_rows(array.row_bytes, limits)
    for start in range(skip, array.shape[0], rows):
        yield Decoded.of(to_table(array.rows(start, rows), limits))


def npz(file: IO[bytes], skip: int, reading: Reading) -> Iterator[Decoded]:
    """Each array is a column, and a matrix is a vector column. An archive of one unnamed array is read as that."""
    limits = reading.settings.limits
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise InputError("it is a zip archive without NumPy arrays. Unpack it, or save a workbook's sheet as CSV")
        check_columns(len(members), limits)
        size, ratio = sum(member.file_size for member in members), limits.decompression_ratio
        if ratio is not None and size > max(FREE_GROWTH, ratio * sum(member.compress_size for member in members)):
            raise growth_error(ratio)
        if [member.filename for member in members] == ["arr_0.npy"]:
            yield from npy(archive.open(members[0]), skip, reading)
            return
        arrays = {member.filename[:-4]: _Array(archive.open(member), limits) for member in members}
        largest = max(arrays.values(), key=lambda array: bool(array.shape) * math.prod(array.shape))
        total = largest.shape[0] if largest.shape else 0
        kept = {
            name: array
            for name, array in arrays.items()
            if array.shape[:1] == (total,) and (array is largest or not array.dtype.hasobject)
        }
        notices = [
            Notice("skipped_rows", f'The array "{name}" was skipped: it is not {total:,} rows of numbers or strings.')
            for name in arrays
            if name not in kept
        ]
        rows = _batch_rows(sum(array.row_bytes for array in kept.values()), limits)
        for start in range(skip, total, rows):
            table = to_table({name: array.rows(start, rows) for name, array in kept.items()}, limits)
            yield Decoded.of(table, notices if start == skip else ())


def images(
    paths: Sequence[str], root: str, limits: Limits, skip: int, copy: IO[bytes] | None = None
) -> Iterator[Decoded]:
    """A record for each file: its bytes as "image", and its place in the folder as "path". See `Part` for `copy`."""
    while skip < len(paths):
        contents, names, failures, held = list[bytes](), [], [], 0
        for place, path in enumerate(paths[skip : skip + _IMAGES_A_BATCH]):
            name = os.fsencode(os.path.relpath(path, root)).decode(errors="replace")
            if (
                limits.record_bytes is not None
                and os.stat(copy.fileno() if copy else path).st_size > limits.record_bytes
            ):
                failures.append(too_large(place, limits.record_bytes, name.encode()))
                continue
            with copy or open(path, "rb") as file:
                contents.append(file.read())
            names.append(name)
            if (held := held + len(contents[-1])) > BATCH_BYTES:
                break
        skip += len(names) + len(failures)
        table = pa.table({"image": pa.array(contents, pa.large_binary()), "path": pa.array(names, pa.string())})
        yield Decoded(table, failures)
