"""The kernel's tree of JSON values as the table that `rows_to_table` makes of the same records."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamdrift.kernels.objects import BOOLEAN, FLOAT, INTEGER, LIST, NOTHING, OBJECT, RAW, STRING, TYPES, Node, Tree
from streamdrift.settings.values import Limits
from streamdrift.tables.arrays import flags
from streamdrift.tables.flat import flatten, from_columns
from streamdrift.tables.rows import columns_of


class _Mixed(Exception):
    """No one Arrow type holds the values."""


def table_of(tree: Tree, root: Node, limits: Limits, loads: Callable[[bytes], Any]) -> pa.Table:
    """Only a column of mixed types is made of Python values, for which `loads` reads what the kernel kept as JSON."""

    def columns(prefix: str, parent: Node) -> Iterator[tuple[str, pa.Array]]:
        for key, node in parent.members.items():
            yield from columns(f"{prefix}{key}.", node)
            if (kinds := node.kinds & ~NOTHING) == OBJECT:
                continue
            try:
                yield prefix + key, _array(tree, node, kinds & ~OBJECT)
            except _Mixed:
                yield from columns_of(prefix + key, _python_values(tree, node, loads), limits)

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
