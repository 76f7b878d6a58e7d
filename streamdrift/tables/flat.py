"""Tables whose columns are flat and have distinct names."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from streamdrift.core.errors import LimitError
from streamdrift.settings.values import Limits
from streamdrift.tables.arrays import join, single
from streamdrift.tables.layouts import with_ordinary_layouts
from streamdrift.tables.pandas_import import catch_up_for


@lru_cache(maxsize=16_384)
def fold(name: str) -> str:
    """What is left of a column's name without its case, padding and choice of word separator. In `[-1]` it is a sign.

    Examples
    --------
    >>> fold(" Order Total ") == fold("order_total")
    True
    """
    return re.sub(r"[\s_]+|(?<!\[)-", "", unicodedata.normalize("NFKC", name).casefold()) or name


def unique_names(names: Iterable[str]) -> list[str]:
    """Names without padding. An empty one becomes column_N, and a repeated one gets _2, _3 and so on."""
    wanted = [name.strip().strip("\ufeff") or f"column_{place}" for place, name in enumerate(names, 1)]
    reserved, repeats, found = set(wanted), dict[str, int](), []
    for name in wanted:
        chosen = name
        if name in repeats:
            while chosen in reserved:
                repeats[name] += 1
                chosen = f"{name}_{repeats[name]}"
            reserved.add(chosen)
        repeats.setdefault(name, 1)
        found.append(chosen)
    return found


def check_columns(count: int, limits: Limits) -> None:
    if limits.columns is not None and count > limits.columns:
        raise LimitError(
            f"The data has more than {limits.columns:,} columns. Put an embedding in one list column, "
            "or raise the limit with --limit columns=N."
        )


def check_nesting(depth: int, limits: Limits) -> None:
    if limits.nesting is not None and depth > limits.nesting:
        raise LimitError(
            f"The data is nested more than {limits.nesting} levels deep. Raise the limit with --limit nesting=N."
        )


def flatten(table: pa.Table, limits: Limits) -> pa.Table:
    """Structs, and maps with text keys, become columns with dotted names. Every table comes in through here."""
    check_columns(table.num_columns, limits)
    catch_up_for(table.schema)
    table = with_ordinary_layouts(table)
    if any(pa.types.is_struct(kind) or pa.types.is_map(kind) for kind in table.schema.types):
        leaves = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            for leaf in _leaves(name, single(column), 1, limits):
                leaves.append(leaf)
                check_columns(len(leaves), limits)
        table = from_columns(leaves, table.num_rows)
    names = unique_names(table.column_names)
    return table if names == table.column_names else table.rename_columns(names)


def _leaves(name: str, array: pa.Array, depth: int, limits: Limits) -> Iterator[tuple[str, pa.Array]]:
    check_nesting(depth, limits)
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", child, depth + 1, limits)
    elif pa.types.is_map(array.type):
        entries = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field]))).flatten()
        keys = entries.field(0).unique()
        check_columns(len(keys), limits)
        for key in keys:
            yield from _leaves(f"{name}.{key.as_py()}", pc.map_lookup(array, key, "last"), depth + 1, limits)
    else:
        yield name, array


def from_columns(columns: Iterable[tuple[str, pa.Array]], rows: int) -> pa.Table:
    """A table that knows its length even with no columns. Columns of one name fill each other's gaps."""
    merged: dict[str, pa.Array] = {}
    for name, array in columns:
        merged[name] = coalesce([merged[name], array]) if name in merged else array
    return pa.table(merged) if merged else pa.table({"": pa.nulls(rows)}).select([])


def coalesce(arrays: Sequence[pa.Array]) -> pa.Array:
    """For each row, the first value that is not null."""
    joined, rows = join(arrays), len(arrays[0])
    if pa.types.is_null(joined.type):
        return joined.slice(0, rows)
    return pc.coalesce(*(joined.slice(place * rows, rows) for place in range(len(arrays))))


def concat_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Tables end to end, whatever their columns and types. A column that one of them lacks is null there."""
    tables = [table for table in tables if table.num_rows] or tables[:1]
    if tables and tables[0].num_columns and all(table.schema.equals(tables[0].schema) for table in tables):
        return pa.concat_tables(tables)
    found = [dict(zip(table.column_names, table.columns, strict=True)) for table in tables]

    def column(name: str) -> pa.Array:
        parts = zip(found, tables, strict=True)
        return join([single(have[name]) if name in have else pa.nulls(table.num_rows) for have, table in parts])

    names = dict.fromkeys(name for have in found for name in have)
    return from_columns(((name, column(name)) for name in names), sum(table.num_rows for table in tables))
