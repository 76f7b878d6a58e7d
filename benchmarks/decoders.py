"""JSON decoders beside streamdrift's, on one thread and all the way to a flat Arrow table.

Run as `python -m benchmarks.decoders`, after `pip install duckdb polars pysimdjson`.
"""

import argparse
import importlib.util
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ["POLARS_MAX_THREADS"] = "1"

import duckdb
import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.json
import simdjson
from streamdrift_connectors.codecs.json import JsonDecoder

from benchmarks import topics

MESSAGES, TURNS = 8192, 5
_PYTHON_TYPES = {pa.float64(): float, pa.int64(): int, pa.string(): str, pa.bool_(): bool}
_SQL_TYPES = {pa.float64(): "DOUBLE", pa.int64(): "BIGINT", pa.string(): "VARCHAR", pa.bool_(): "BOOLEAN"}


def flat(table):
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def each(decode, messages):
    for message in messages:
        try:
            yield decode(message)
        except ValueError:
            yield None


def by_streamdrift(layout):
    decoder = JsonDecoder()
    return lambda messages: decoder.decode(messages).table


def by_pyarrow(layout):
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=2**30)
    parsing = pyarrow.json.ParseOptions(explicit_schema=layout)
    return lambda messages: flat(pyarrow.json.read_json(pa.BufferReader(b"\n".join(messages)), reading, parsing))


def by_polars(layout):
    schema = pl.from_arrow(layout.empty_table()).schema

    def read(messages):
        return flat(pl.read_ndjson(io.BytesIO(b"\n".join(messages)), schema=schema, ignore_errors=True).to_arrow())

    return read


def sql_type(kind):
    return _SQL_TYPES.get(kind) or "STRUCT(" + ", ".join(f'"{key.name}" {sql_type(key.type)}' for key in kind) + ")"


def by_duckdb_file(layout):
    connection, columns = duckdb.connect(config={"threads": 1}), {key.name: sql_type(key.type) for key in layout}
    query = f"from read_ndjson('FILE', columns = {columns}, ignore_errors = true)"

    def read(messages):
        with tempfile.NamedTemporaryFile() as file:
            file.write(b"\n".join(messages))
            file.flush()
            return flat(connection.sql(query.replace("FILE", file.name)).to_arrow_table())

    return read


def by_duckdb_column(layout):
    connection, structure = duckdb.connect(config={"threads": 1}), json.dumps(sql_type(pa.struct(layout)))
    query = f"select unnest(from_json(case when json_valid(text) then text end, '{structure}')) from messages"

    def read(messages):
        connection.register("messages", pa.table({"text": pa.array(messages, pa.string())}))
        return flat(connection.sql(query).to_arrow_table())

    return read


def by_simdjson(layout):
    parser, kind = simdjson.Parser(), pa.struct(layout)

    def read(messages):
        rows = list(each(lambda message: parser.parse(message, True), messages))
        return flat(pa.Table.from_struct_array(pa.array(rows, kind)))

    return read


def struct_of(kind) -> Any:
    keys = {f"key{place}": key for place, key in enumerate(kind)}
    fields = [(name, (_PYTHON_TYPES.get(key.type) or struct_of(key.type)) | None, None) for name, key in keys.items()]
    return msgspec.defstruct("Record", fields, rename={name: key.name for name, key in keys.items()}, gc=False)


def struct_columns(records, kind, prefix=""):
    blank = (None,) * len(kind)
    rows = [blank if record is None else msgspec.structs.astuple(record) for record in records]
    for key, values in zip(kind, zip(*rows, strict=True), strict=True):
        if pa.types.is_struct(key.type):
            yield from struct_columns(values, key.type, f"{prefix}{key.name}.")
        else:
            yield prefix + key.name, pa.array(values, key.type)


def by_msgspec(layout):
    decode = msgspec.json.Decoder(struct_of(layout)).decode

    def read(messages):
        # Few enough at a time to stay in the processor's cache.
        chunks = (messages[start : start + 512] for start in range(0, len(messages), 512))
        return pa.concat_tables(pa.table(dict(struct_columns(each(decode, chunk), layout))) for chunk in chunks)

    return read


# Each with the modules that it would add to an install.
DECODERS = {
    "streamdrift": (by_streamdrift, ()),
    "pyarrow, `read_json`": (by_pyarrow, ()),
    "msgspec Structs": (by_msgspec, ()),
    "pysimdjson": (by_simdjson, ("simdjson", "csimdjson")),
    "Polars, `read_ndjson`": (by_polars, ("polars", "_polars_runtime_32")),
    "DuckDB, `read_ndjson`": (by_duckdb_file, ("duckdb", "_duckdb")),
    "DuckDB, `from_json`": (by_duckdb_column, ("duckdb", "_duckdb")),
}


def microseconds(make, messages):
    read, times = make(pa.schema(pa.infer_type([json.loads(message) for message in messages[:100]]))), []
    for _ in range(TURNS):
        start = time.process_time()
        try:
            read(messages)
        except Exception:
            return "Fails"
        times.append(time.process_time() - start)
    return f"{1e6 * min(times) / len(messages):.2f}"


def fate(make):
    """Of a message that is cut short, an empty one and one of two lines, each between two sound ones."""
    found = []
    for bad in (b'{"n": ', b"", b'{"n": 7}\n{"n": 8}'):
        try:
            values = make(pa.schema({"n": pa.int64()}))([b'{"n": 1}', bad, b'{"n": 2}'] * 20)["n"].to_pylist()
        except Exception:
            found.append("batch fails")
        else:
            named = make is by_streamdrift and values == [1, 2] * 20
            found.append("named" if named else "null row" if values == [1, None, 2] * 20 else "rows shift")
    return ", ".join(found)


def weight(modules):
    if not modules:
        return "", ""
    specs = map(importlib.util.find_spec, modules)
    paths = [Path((spec.submodule_search_locations or [spec.origin])[0]) for spec in specs]
    size = sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.suffix != ".pyc")
    code = f"import time; start = time.process_time(); import {modules[0]}; print(time.process_time() - start)"
    seconds = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(2))
    return f"{size / 1e6:.0f} MB", f"{seconds:.2f} s"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    batches = [topics.messages(topics.orders(0, MESSAGES), form) for form in topics.FORMS]
    print("| Decoder |", " | ".join(topics.FORMS), "| Cut short, empty, two lines | Install | Import |")
    for name, (make, modules) in DECODERS.items():
        cells = (name, *(microseconds(make, messages) for messages in batches), fate(make), *weight(modules))
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
