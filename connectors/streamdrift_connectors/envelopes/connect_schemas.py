"""What the schema beside a message of Kafka Connect says about its values, Debezium's logical types included."""

import binascii
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from streamdrift.tables.arrays import is_text
from streamdrift_connectors.codecs.messages import Message, decoded
from streamdrift_connectors.envelopes.interface import Malformed

# Turns a value that is not null into what it means. A dict is changed in place.
Reader: TypeAlias = Callable[[Any], Any]

# How the converter begins a message, and ends its schema.
_BEFORE_SCHEMA, _BEFORE_PAYLOAD = b'{"schema":', b'"payload":'
_NESTED = dict, list
_NAIVE_EPOCH = datetime(1970, 1, 1)
_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)
# No float is beyond ten to this power, and a far larger scale would take minutes to raise ten to.
_MAX_SCALE = 400
# One to nine bytes, which hold 21 digits.
_SHORT_BASE64 = r"^([A-Za-z0-9+/]{4}){0,2}([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=|[A-Za-z0-9+/]{4})$"


class _Schema(msgspec.Struct):
    type: str
    name: str | None = None
    field: str | None = None
    default: Any = None
    parameters: dict[str, Any] | None = None
    fields: "list[_Schema] | None" = None
    items: "_Schema | None" = None
    keys: "_Schema | None" = None
    values: "_Schema | None" = None


class Readers(NamedTuple):
    """For a whole payload, and for its field `after`. None where the values need nothing done to them."""

    payload: Reader | None
    after: Reader | None
    has_fields: bool


_ANYTHING: msgspec.json.Decoder[Any] = msgspec.json.Decoder()
_SCHEMA = msgspec.json.Decoder(_Schema)


def opened(message: Message) -> tuple[Any, Readers | None]:
    """The payload as it is written, and how to read it if a schema came with it."""
    value = message.value
    if not isinstance(value, bytes):
        # Rows are changed in place, and these may be a caller's, which `fit` reads more than once.
        own = {name: each if name == "schema" else _copied(each) for name, each in value.items()}
        # A table does not tell a null from an absent field, so its gaps get no defaults.
        return separated(own, defaults=False)
    try:
        # The schema is most of a message and seldom changes, so it is not parsed again.
        if value.startswith(_BEFORE_SCHEMA) and value.endswith(b"}") and (end := value.rfind(_BEFORE_PAYLOAD)) > 0:
            payload = _ANYTHING.decode(value[end + len(_BEFORE_PAYLOAD) : -1])
            return payload, _readers_of_head(value[:end])
        whole = _ANYTHING.decode(value)
    except ValueError:
        whole = parsed(value) if value else None
    return separated(whole)


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _copied(each) if isinstance(each, _NESTED) else each for name, each in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value


def separated(value: Any, defaults: bool = True) -> tuple[Any, Readers | None]:
    """`opened`, for a value that has been decoded."""
    if not isinstance(value, dict) or not 0 < len(value) <= 2 or not value.keys() <= {"schema", "payload"}:
        return value, None
    schema, payload = value.get("schema"), value.get("payload")
    if isinstance(schema, str) and schema.startswith("{"):
        return from_json_text(payload), _readers(schema.encode(), defaults)
    if isinstance(schema, dict):
        return payload, _readers(msgspec.json.encode(schema), defaults)
    return payload if schema is None else value, None


def parsed(text: bytes | str) -> Any:
    try:
        return decoded(text, _ANYTHING)
    except ValueError:
        raise Malformed("the message is not valid JSON, or holds JSON text that is not") from None


def from_json_text(value: Any) -> Any:
    """What the value spells if it is JSON text, and otherwise the value."""
    try:
        return _ANYTHING.decode(value) if isinstance(value, str) else value
    except ValueError:
        return value


def read(reader: Reader | None, value: Any) -> Any:
    try:
        return value if reader is None or value is None else reader(value)
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
        raise Malformed("a value is not of the type that its message declares") from None


def without_schema(row: dict[str, Any]) -> dict[str, Any]:
    """A VariableScaleDecimal has its scale with it, so it alone can be read."""
    for name, value in row.items():
        if type(value) is dict and value.keys() == {"scale", "value"} and isinstance(value["value"], str | bytes):
            try:
                row[name] = _variable_decimal(value)
            except (TypeError, ValueError, ArithmeticError):
                continue
    return row


def unread_decimals(table: pa.Table, remedy: str) -> Iterator[str]:
    """A sentence on the columns that hold nothing but a few bytes in base64, some of them padded."""

    def suspect(column: pa.ChunkedArray) -> bool:
        short = is_text(column.type) and pc.all(pc.match_substring_regex(column, _SHORT_BASE64)).as_py()
        return bool(short and pc.any(pc.ends_with(column, "=")).as_py())

    if names := [name for name, column in zip(table.column_names, table.columns, strict=True) if suspect(column)]:
        yield (
            f"{', '.join(names)}: the values look like decimals in base64, which cannot be read as numbers without "
            f"a schema. Set {remedy}, or value.converter.schemas.enable=true."
        )


@lru_cache(maxsize=256)
def _readers_of_head(head: bytes) -> Readers:
    """From all that a message has before its payload's key."""
    if not (text := head.removeprefix(_BEFORE_SCHEMA).rstrip()).endswith(b","):
        raise ValueError
    return _readers(text[:-1], True)


@lru_cache(maxsize=256)
def _readers(text: bytes, defaults: bool) -> Readers:
    try:
        schema = _SCHEMA.decode(text)
        # MongoDB's `after` has no fields. It is text in a dialect of its own.
        after = next((field for field in schema.fields or () if field.field == "after" and field.fields), None)
        return Readers(_reader(schema, defaults), _reader(after, defaults), schema.type == "struct")
    except (ValueError, TypeError, LookupError):
        raise Malformed("the schema is not one of Kafka Connect") from None


def _reader(schema: _Schema | None, defaults: bool) -> Reader | None:
    if schema is None:
        return None
    if schema.name == "org.apache.kafka.connect.data.Decimal":
        return partial(_decimal, int((schema.parameters or {})["scale"]))
    if schema.name in _LOGICAL:
        return _LOGICAL[schema.name]
    if schema.type == "struct":
        fields = schema.fields or []
        readers = [(field.field, reader) for field in fields if (reader := _reader(field, defaults))]
        absent = {field.field: field.default for field in fields if defaults and field.default is not None}
        return partial(_struct, readers, absent) if readers or absent else None
    if schema.type == "array" and (items := _reader(schema.items, defaults)):
        return partial(_array, items)
    if schema.type == "map":
        return partial(_map, _reader(schema.keys, defaults), _reader(schema.values, defaults))
    return None


def _struct(readers: list[tuple[Any, Reader]], defaults: dict[Any, Any], row: dict[str, Any]) -> dict[str, Any]:
    # The converter writes a default in place of a null unless it is told not to, so a null that is there is meant.
    for name in defaults.keys() - row.keys() if defaults else ():
        row[name] = _ANYTHING.decode(msgspec.json.encode(defaults[name]))
    for name, reader in readers:
        if (value := row.get(name)) is not None:
            row[name] = reader(value)
    return row


def _array(reader: Reader, items: list[Any]) -> list[Any]:
    return [read(reader, item) for item in from_json_text(items)]


def _map(keys: Reader | None, values: Reader | None, entries: Any) -> dict[str, Any]:
    # Keys that are not strings are written as a list of pairs.
    pairs = entries.items() if isinstance(entries, dict) else from_json_text(entries)
    return {str(read(keys, key)): read(values, value) for key, value in pairs}


def _decimal(scale: int, value: Any) -> Any:
    """The unscaled number is in two's complement, with its highest byte first."""
    if isinstance(value, str):
        # A CSV file makes text of a decimal that was written as a number.
        if "." in value:
            return float(value)
        value = binascii.a2b_base64(value, strict_mode=True)
    if not isinstance(value, bytes):
        return value + 0
    if abs(scale) > _MAX_SCALE or not value:
        raise ValueError
    unscaled = int.from_bytes(value, signed=True)
    # Dividing whole numbers rounds once, and so gives the float that the decimal's digits would.
    return unscaled / 10**scale if scale > 0 else unscaled * 10**-scale


def _variable_decimal(value: dict[str, Any]) -> Any:
    return _decimal(int(value["scale"]), value["value"])


def instant(epoch: datetime, per_second: int, value: Any) -> datetime | None:
    try:
        return epoch + timedelta(0, 0, int(value) * 1_000_000 // per_second)
    except OverflowError:
        # As PostgreSQL's `infinity` is.
        return None


def _date(days: Any) -> date | None:
    moment = instant(_NAIVE_EPOCH, 1, int(days) * 86_400)
    return moment.date() if moment else None


def _time(per_second: int, value: Any) -> time | None:
    moment = instant(_NAIVE_EPOCH, per_second, value)
    return moment.time() if moment else None


_LOGICAL: dict[str | None, Reader] = {
    "org.apache.kafka.connect.data.Date": _date,
    "org.apache.kafka.connect.data.Time": partial(_time, 10**3),
    "org.apache.kafka.connect.data.Timestamp": partial(instant, _EPOCH, 10**3),
    "io.debezium.time.Date": _date,
    "io.debezium.time.Time": partial(_time, 10**3),
    "io.debezium.time.MicroTime": partial(_time, 10**6),
    "io.debezium.time.NanoTime": partial(_time, 10**9),
    # These are columns without a zone, counted as if they were in UTC. So --timezone applies to them.
    "io.debezium.time.Timestamp": partial(instant, _NAIVE_EPOCH, 10**3),
    "io.debezium.time.MicroTimestamp": partial(instant, _NAIVE_EPOCH, 10**6),
    "io.debezium.time.NanoTimestamp": partial(instant, _NAIVE_EPOCH, 10**9),
    "io.debezium.time.MicroDuration": lambda value: float(value) / 10**6,
    "io.debezium.time.NanoDuration": lambda value: float(value) / 10**9,
    "io.debezium.data.VariableScaleDecimal": _variable_decimal,
    "io.debezium.data.Json": from_json_text,
}
