"""State as bytes, without pickle: a zip of one JSON manifest and the arrays, tables and bytes it points to."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamdrift.core.errors import InputError, LimitError
from streamdrift.core.ports import State

MANIFEST = "manifest.json"
_TAG = "@packed"


def pack(state: State, *, compress: bool = False) -> bytes:
    """The same state always gives the same bytes. Keys must be strings, and tuples come back as lists."""
    members: list[bytes | memoryview] = []
    manifest = json.dumps(_plain(state, members)).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in [(MANIFEST, manifest), *enumerate(members)]:
            method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(str(name)), content, method, compresslevel=1)
    return buffer.getvalue()


def _plain(value: Any, members: list[bytes | memoryview]) -> Any:
    """Not nested in `pack`: a closure that calls itself is a cycle, and would hold `members` until a collection."""

    def member(kind: str, content: bytes | memoryview, **fields: Any) -> dict[str, Any]:
        members.append(content)
        return {_TAG: kind, "member": len(members) - 1, **fields}

    if isinstance(value, Mapping):
        items = {key: _plain(item, members) for key, item in value.items()}
        # Keys can be users' column names, and one of those must not pass for a tag.
        return {_TAG: "mapping", "items": list(items.items())} if _TAG in items else items
    if isinstance(value, list | tuple):
        return [_plain(item, members) for item in value]
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            raise TypeError(f"an array of {value.dtype} cannot be packed")
        return member("array", value.ravel().view(np.uint8).data, dtype=value.dtype.str, shape=value.shape)
    if isinstance(value, pa.Table):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema) as writer:
            writer.write_table(value.combine_chunks())
        return member("table", memoryview(sink.getvalue()))
    if isinstance(value, bytes):
        return member("bytes", value)
    return value.item() if isinstance(value, np.generic) else value


def unpack(data: bytes, *, limit_bytes: int | None = None) -> State:
    """Raises InputError for damaged bytes, and LimitError if they would grow past `limit_bytes`."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(info.file_size for info in archive.infolist())
            if limit_bytes is not None and size > limit_bytes:
                raise LimitError(f"it holds {size:,} bytes, over the limit of {limit_bytes:,}")
            unread = set(archive.namelist())

            def read(name: str) -> bytes:
                # Once each, and no further than the declared size, or the limit above would bound nothing.
                unread.remove(name)
                with archive.open(name) as member:
                    return member.read(archive.getinfo(name).file_size + 1)

            def revive(node: dict[str, Any]) -> Any:
                if _TAG not in node:
                    return node
                return dict(node["items"]) if node[_TAG] == "mapping" else _leaf(node, read(str(node["member"])))

            state = json.loads(read(MANIFEST), object_hook=revive)
    except (zipfile.BadZipFile, zlib.error, pa.ArrowException, *_MALFORMED) as error:
        raise InputError(f"it is damaged or of another kind ({error})") from error
    if not isinstance(state, dict):
        raise InputError("it is damaged or of another kind (no manifest)")
    return state


# zipfile raises RuntimeError for an encrypted member or an unknown method, and json does for deep nesting.
_MALFORMED = (KeyError, ValueError, TypeError, EOFError, OSError, RuntimeError)


def _leaf(node: dict[str, Any], content: bytes) -> Any:
    if node[_TAG] == "array":
        dtype = np.dtype(node["dtype"])
        if dtype.kind not in "biuf" or math.prod(node["shape"]) * dtype.itemsize != len(content):
            raise ValueError("an array does not match its header")
        return np.frombuffer(content, dtype).reshape(node["shape"]).copy()
    if node[_TAG] == "table":
        table = pa.ipc.open_stream(content).read_all()
        table.validate(full=True)
        return table
    return content
