"""A newer schema's defaults and new names, given to the messages of an older writer.

Avro's own resolution would also drop each field that the newer schema lacks, and refuse a changed type. A monitor has
to see both. And fastavro hands a default over as JSON, so that a date's would be a number.
"""

import io
from typing import Any

import fastavro

# The types that a schema defines, by full name, as `fastavro.parse_schema` collects them.
Named = dict[str, Any]

# A null takes no bytes, so a field of this type can be added to any record, and reads as the type's "constant".
_CONSTANT = "streamdrift-constant"
fastavro.read.LOGICAL_READERS[f"null-{_CONSTANT}"] = lambda _, writer, reader: writer["constant"]  # type: ignore


def boxed(schema: Any, named: Named) -> Any:
    """A record whose one field, "value", is encoded as the schema. fastavro keeps named types only with a record.

    `named` has the types that the schema refers to, and gains those that it defines.
    """
    # The box has no namespace, since types that lack one would inherit it.
    box = {"type": "record", "name": "StreamdriftBox", "fields": [{"name": "value", "type": schema}]}
    return fastavro.parse_schema(box, named)


def complete(writer: Named, reader: Named) -> None:
    """Change the writer's records in place. Records are matched by name or alias, as in Avro's specification."""
    records = [each for each in reader.values() if each["type"] == "record"]
    by_short_name = {_short(name): each for each in records for name in (*each.get("aliases", ()), each["name"])}
    for name, old in writer.items():
        new = reader.get(name) or by_short_name.get(_short(name))
        if old["type"] != "record" or new is None or new["type"] != "record":
            continue
        written = {field["name"]: field for field in old["fields"]}
        for field in new["fields"]:
            if field["name"] in written:
                continue
            if former := next((written[alias] for alias in field.get("aliases", ()) if alias in written), None):
                former["name"] = field["name"]
            elif "default" in field:
                kind = {"type": "null", "logicalType": _CONSTANT, "constant": _default(field, reader)}
                old["fields"].append({"name": field["name"], "type": kind})


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _default(field: dict[str, Any], named: Named) -> Any:
    """As if it had been written, or None if it does not fit its type, which a registry need not check."""
    stream = io.BytesIO()
    try:
        schema = boxed(field["type"], dict(named))
        fastavro.schemaless_writer(stream, schema, {"value": _with_bytes(field["default"], field["type"], named)})
        read: Any = fastavro.schemaless_reader(io.BytesIO(stream.getvalue()), schema)
    except Exception:
        return None
    return read["value"]


def _with_bytes(value: Any, schema: Any, named: Named) -> Any:
    """In a default, bytes are text with a code point for each."""
    if isinstance(schema, list):
        schema = next((branch for branch in schema if branch != "null"), "null")
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    if schema["type"] in ("bytes", "fixed") and isinstance(value, str):
        return value.encode("latin-1")
    if schema["type"] == "record" and isinstance(value, dict):
        return {
            field["name"]: _with_bytes(value.get(field["name"], field.get("default")), field["type"], named)
            for field in schema["fields"]
        }
    return value
