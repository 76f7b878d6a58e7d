"""Avro messages as records: bare, with a schema from a file, or in Confluent's wire format with a registry."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fastavro

from streamdrift.core.errors import LimitError, SettingsError
from streamdrift.settings.values import Limits
from streamdrift.tables import rows_to_table
from streamdrift_connectors.codecs.base import Decoded, Failure, too_large
from streamdrift_connectors.codecs.json import loads
from streamdrift_connectors.codecs.registry import Registry

# Confluent's wire format starts with a zero byte and the schema's id in four more.
_HEADER_BYTES = 5
_MOST_SCHEMAS = 1000
_JSON = "JSON"


def read_schema(path: str) -> Any:
    """Raises SettingsError unless the file holds the schema of a record, or of a union that has one."""
    try:
        schema = fastavro.parse_schema(json.loads(Path(path).read_bytes()))
    except OSError as error:
        raise SettingsError(f"Cannot read the Avro schema {path}: {error.strerror}. Check --avro-schema.") from None
    except Exception as error:
        raise SettingsError(f"{path} is not an Avro schema ({error}). Give the .avsc file of the messages.") from None
    branches = schema if isinstance(schema, list) else [schema]
    if not any(isinstance(each, dict) and each["type"] in ("record", "map") for each in branches):
        raise SettingsError(f"{path} describes single values. Give the schema of a record, whose fields are columns.")
    return schema


class _UndecodableError(Exception):
    """The message says why, without any of the record's values."""


class AvroDecoder:
    """With a `registry`, a message in the wire format is read with its writer's schema, and any other with `schema`.

    Where there is no `schema` the other messages are JSON, as are those whose entry in the registry is a JSON Schema.
    `decode` raises ServiceError while the registry cannot be reached, since the messages are not to blame for that.
    """

    def __init__(self, schema: Any = None, registry: Registry | None = None, limits: Limits = Limits()) -> None:
        self._schema = schema
        self._registry = registry
        self._limits = limits
        self._writers: dict[int, Any] = {}

    def decode(self, payloads: Sequence[bytes]) -> Decoded:
        outcomes = [self._outcome(place, payload) for place, payload in enumerate(payloads)]
        failures = [each for each in outcomes if isinstance(each, Failure)]
        rows = {place: each for place, each in enumerate(outcomes) if not isinstance(each, Failure)}
        try:
            return Decoded(rows_to_table(list(rows.values()), self._limits), failures)
        except LimitError as error:
            failures += [Failure(place, "too_large", str(error), payloads[place]) for place in rows]
            return Decoded.nothing(sorted(failures))

    def _outcome(self, place: int, payload: bytes) -> dict[str, Any] | Failure:
        if self._limits.record_bytes is not None and len(payload) > self._limits.record_bytes:
            return too_large(place, self._limits.record_bytes, payload)
        framed = len(payload) >= _HEADER_BYTES and payload[0] == 0
        try:
            if self._registry and framed:
                writer = self._writer(self._registry, int.from_bytes(payload[1:_HEADER_BYTES]))
                return _record(payload[_HEADER_BYTES:], writer)
            return _record(payload, self._schema or _JSON)
        except _UndecodableError as error:
            hint = "; if it is in Confluent's wire format, give --schema-registry" * (framed and not self._registry)
            return Failure(place, "malformed", f"{error}{hint}", payload)

    def _writer(self, registry: Registry, number: int) -> Any:
        if number not in self._writers:
            if len(self._writers) >= _MOST_SCHEMAS:
                del self._writers[next(iter(self._writers))]
            try:
                self._writers[number] = _parsed(registry, registry.schema(number), {}, set())
            except _UndecodableError as error:
                self._writers[number] = _UndecodableError(f"its schema, number {number}, {error}")
        if isinstance(writer := self._writers[number], _UndecodableError):
            raise _UndecodableError(*writer.args)
        return writer


def _parsed(registry: Registry, entry: dict[str, Any] | None, named: dict[str, Any], seen: set[object]) -> Any:
    """`named` collects the types that the entry's references define."""
    if entry is None:
        raise _UndecodableError("is not in the registry")
    kind = entry.get("schemaType", "AVRO")
    if kind == _JSON:
        return _JSON
    if kind != "AVRO":
        raise _UndecodableError(f"is {kind}, and only Avro and JSON can be read")
    for reference in entry.get("references") or ():
        if (version := (reference["subject"], reference["version"])) not in seen:
            seen.add(version)
            _parsed(registry, registry.version(*version), named, seen)
    try:
        return fastavro.parse_schema(json.loads(entry["schema"]), named)
    except Exception:
        raise _UndecodableError("is not valid Avro") from None


def _record(payload: bytes, schema: Any) -> dict[str, Any]:
    stream = io.BytesIO(payload)
    try:
        value = loads(payload) if schema is _JSON else fastavro.schemaless_reader(stream, schema)
    except Exception:
        # Bytes of another shape make fastavro fail in a dozen ways, MemoryError among them.
        problem = (
            "is neither in Confluent's wire format nor JSON" if schema is _JSON else "does not match its Avro schema"
        )
        raise _UndecodableError(f"the record {problem}") from None
    # Avro has no framing, so bytes that are left over are the only sign of a wrong schema that happens to fit.
    if schema is not _JSON and stream.tell() != len(payload):
        raise _UndecodableError("the record is longer than its Avro schema")
    if not isinstance(value, dict):
        raise _UndecodableError("the message is not a record")
    return value
