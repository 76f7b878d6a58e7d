"""The kernel's tree of JSON values as the table that `rows_to_table` makes of the same records."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdrift.kernels.objects import BOOLEAN, FLOAT, INTEGER, LIST, NOTHING, OBJECT, RAW, STRING, TYPES, Node, Tree
from streamdrift.settings.values import Limits
from streamdrift.tables.arrays import flags, spell, to_text
from streamdrift.tables.flat import flatten, from_columns
from streamdrift.tables.rows import columns_of

# Outside these sizes Python or Arrow writes a float with an exponent, and they do not write it alike.
_PLAIN_FROM, _PLAIN_BELOW = 1e-4, 1e10


class _Mixed(Exception):
    """No one Arrow type holds the values."""


def table_of(tree: Tree, root: Node, limits: Limits, loads: Callable[[bytes], Any]) -> pa.Table:
    """`loads` reads what the kernel kept as JSON, for a column that has such values and no one type."""

    def columns(prefix: str, parent: Node) -> Iterator[tuple[str, pa.Array]]:
        for key, node in parent.members.items():
            yield from columns(f"{prefix}{key}.", node)
            if (kinds := node.kinds & ~NOTHING) == OBJECT:
                continue
            try:
                yield prefix + key, _array(tree, node, kinds & ~OBJECT)
            except _Mixed:
                if kinds & (LIST | RAW):
                    yield from columns_of(prefix + key, _python_values(tree, node, loads), limits)
                else:
                    yield prefix + key, _as_text(tree, node)

    return flatten(from_columns(columns("", root), root.slots), limits)


def _array(tree: Tree, node: Node, kinds: int) -> pa.Array:
    if kinds in TYPES:
        return tree.values(node, kinds)
    if kinds == LIST and node.items:
        return tree.lists(node, _array(tree, node.items, node.items.kinds & ~NOTHING))
    if kinds == OBJECT:
        members = {key: _array(tree, member, member.kinds & ~NOTHING) for key, member in node.members.items()}
        return tree.objects(node, members)
    if kinds:
        raise _Mixed
    return pa.nulls(node.slots)


def _as_text(tree: Tree, node: Node) -> pa.Array:
    parts = [to_text(tree.values(node, kind)) for kind in (STRING, INTEGER, BOOLEAN) if node.kinds & kind]
    if node.kinds & FLOAT:
        floats = tree.values(node, FLOAT)
        size = pc.abs(floats)
        far = pc.or_(pc.less(size, _PLAIN_FROM), pc.greater_equal(size, _PLAIN_BELOW)).fill_null(False)
        spelt = pa.array(map(spell, floats.filter(far).to_pylist()), pa.string())
        parts.append(pc.replace_with_mask(to_text(floats), far, spelt))
    return pc.coalesce(*parts)


def _python_values(tree: Tree, node: Node, loads: Callable[[bytes], Any]) -> list[Any]:
    """None in place of an object, whose keys have columns of their own."""
    values = np.full(node.slots, None)
    for kinds in (INTEGER, FLOAT, BOOLEAN, STRING, LIST | RAW):
        if node.kinds & kinds:
            array = tree.values(node, kinds)
            found = array.drop_null().to_pylist()
            own = (loads(text.encode()) for text in found) if kinds & RAW else found
            values[flags(array.is_valid())] = np.fromiter(own, object, len(found))
    return list(values)
