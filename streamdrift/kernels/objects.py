"""JSON objects as Arrow arrays, with no Python object made for a value and no layout known beforehand."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.kernels.library import Library

# The kinds of value, as nodes.h numbers them. RAW is a long integer, or text with half a surrogate pair.
NOTHING, INTEGER, FLOAT, BOOLEAN, STRING, LIST, OBJECT, RAW = (1 << bit for bit in range(8))
TYPES = {
    INTEGER: pa.int64(),
    FLOAT: pa.float64(),
    INTEGER | FLOAT: pa.float64(),
    BOOLEAN: pa.bool_(),
    STRING: pa.string(),
}

# How far objects.c looks ahead.
_PADDING = bytes(64)
# The kernel recurses, and a thread's stack may be small.
_MOST_DEPTH = 64
_MOST_NODES = 2**16
_MOST_SLOTS = 2**31 - 1
_NO_LIMIT = 2**63 - 1
_DESCRIPTION_FIELDS = 8


@dataclass(slots=True)
class Node:
    """The values at one place in the records: those of a key, or the items of its lists. `kinds` has a bit for each."""

    place: int
    slots: int
    kinds: int
    # The address and the size of its texts.
    texts: tuple[int, int]
    members: dict[str, "Node"] = field(default_factory=dict)
    items: "Node | None" = None


class Tree:
    """Records, added one after another inside a `with` block, and then taken out a node at a time.

    A record is declined, and leaves no trace, unless it is an object in UTF-8 that has no key twice, is at most
    `most_bytes` long and `most_depth` deep, and leaves the tree within `most_nodes` and about `most_slots`.
    """

    def __init__(
        self, library: Library, most_bytes: int | None, most_depth: int | None, most_nodes: int | None, most_slots: int
    ) -> None:
        self._library, self._most_bytes = library, _at_most(most_bytes, _NO_LIMIT)
        self._depth = _at_most(most_depth, _MOST_DEPTH)
        # The root is a node too.
        self._sizes = 1 + _at_most(most_nodes, _MOST_NODES), _at_most(most_slots, _MOST_SLOTS)
        self._address = 0

    def __enter__(self) -> Self:
        made = np.zeros(1, np.int64)
        self._library.call("open_tree", *self._sizes, made)
        self._address = int(made[0])
        return self

    def __exit__(self, *_: object) -> None:
        self._call("close_tree")
        self._address = 0

    def __len__(self) -> int:
        return self._measure()[0]

    def add_messages(self, messages: Sequence[bytes]) -> Iterator[bytes]:
        """Pauses at each message that is declined, and gives it. Another may be added in its place meanwhile."""
        text, place = np.frombuffer(b"\0".join([*messages, _PADDING]), np.uint8), np.zeros(1, np.int64)
        starts = np.zeros(len(messages) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, messages), np.int64, len(messages)) + 1, out=starts[1:])
        while place[0] < len(messages):
            self._call("read_messages", text, starts, len(messages), self._most_bytes, self._depth, place)
            if place[0] < len(messages):
                yield messages[int(place[0])]
            place += 1

    def add_lines(self, block: bytes, next_line: re.Pattern[bytes]) -> Iterator[bytes]:
        """The same for lines. From one that is declined, `next_line` matches up to the end of the next record.

        Its group is that record, which is given unless it is empty.
        """
        # Only the last lines have to be copied for the kernel to look beyond them.
        last = block.rfind(b"\n", 0, max(0, len(block) - len(_PADDING))) + 1
        for text, size in ((block, last), (block[last:] + b"\n" + _PADDING, len(block) - last + 1)):
            data, place = np.frombuffer(text, np.uint8), np.zeros(1, np.int64)
            while place[0] < size:
                self._call("read_lines", data, size, self._most_bytes, self._depth, place)
                found = next_line.match(text, int(place[0]), size)
                assert found is not None, "the pattern matches anywhere"
                if found[1]:
                    yield found[1]
                place[0] = found.end()

    def add_line(self, line: bytes) -> bool:
        """Whether it was taken. It may be of any length."""
        text, place = np.frombuffer(line + b"\n" + _PADDING, np.uint8), np.zeros(1, np.int64)
        self._call("read_lines", text, len(line) + 1, _NO_LIMIT, self._depth, place)
        return bool(place[0] > len(line))

    def nodes(self) -> list[Node]:
        """The root first, which has a slot for each record. They hold until another record is added."""
        found, nodes = np.zeros((self._measure()[1], _DESCRIPTION_FIELDS), np.int64), list[Node]()
        self._call("describe_tree", found)
        for parent, is_items, slots, kinds, name, name_size, texts, texts_size in found.tolist():
            nodes.append(Node(len(nodes), slots, kinds, (texts, texts_size)))
            if not is_items:
                nodes[parent].members[ctypes.string_at(name, name_size).decode()] = nodes[-1]
            elif parent >= 0:
                nodes[parent].items = nodes[-1]
        return nodes

    def values(self, node: Node, kinds: int) -> pa.Array:
        """Those of one of the `TYPES`, and null in the other slots. For LIST | RAW it is their JSON, as text."""
        buffers = self._buffers(node, kinds)
        if kinds & (STRING | RAW):
            buffers.append(pa.py_buffer(ctypes.string_at(*node.texts)))
        return pa.Array.from_buffers(pa.string() if kinds & RAW else TYPES[kinds], node.slots, buffers)

    def lists(self, node: Node, items: pa.Array) -> pa.Array:
        return pa.Array.from_buffers(pa.list_(items.type), node.slots, self._buffers(node, LIST), children=[items])

    def objects(self, node: Node, members: dict[str, pa.Array]) -> pa.Array:
        kind, valid = pa.struct({name: array.type for name, array in members.items()}), self._buffers(node, OBJECT)[0]
        return pa.Array.from_buffers(kind, node.slots, [valid], children=list(members.values()))

    def _buffers(self, node: Node, kinds: int) -> list[pa.Buffer]:
        bitmap = (node.slots + 15) // 16 * 2
        size = 8 * node.slots if kinds & (INTEGER | FLOAT) else bitmap if kinds == BOOLEAN else 4 * (node.slots + 1)
        valid, values = pa.allocate_buffer(bitmap), pa.allocate_buffer(size)
        self._call("write_node", node.place, kinds, valid.address, values.address)
        return [valid, values]

    def _measure(self) -> list[int]:
        sizes = np.zeros(2, np.int64)
        self._call("measure_tree", sizes)
        return list(map(int, sizes))

    def _call(self, name: str, *arguments: NDArray[Any] | int) -> None:
        if not self._address:
            raise ValueError("A tree can only be used inside its `with` block.")
        self._library.call(name, self._address, *arguments)


def _at_most(limit: int | None, most: int) -> int:
    return most if limit is None else max(0, min(limit, most))
