"""Messages as a batch of records."""

import numpy as np
import pyarrow as pa

from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import RECORD_TIME, Batch, Notice, Rejection
from streamdrift.settings.values import ReadSettings
from streamdrift_connectors.codecs.base import Decoded, Decoder
from streamdrift_connectors.codecs.json import JsonDecoder
from streamdrift_connectors.kafka.client import Messages

_JSON = ("json", "jsonl", "ndjson")
_LATEST_MS = 253_402_000_000_000
_WIRE_FORMAT = Notice("format", "Some messages look like Confluent's wire format. Give --schema-registry to read them.")


class MessageDecoder:
    """Each message's value is one record. Its timestamp is added as a column, unless the value has one of that name."""

    def __init__(self, settings: ReadSettings) -> None:
        self._decoder = _decoder(settings)

    def decode(self, messages: Messages) -> Batch:
        """Raises ServiceError while a schema registry cannot be reached."""
        rejected: list[Rejection] = []
        if not all(messages.values):
            present = np.array([value is not None for value in messages.values])
            gone = messages.where(~present)
            places = zip(gone.partitions.tolist(), gone.offsets.tolist(), strict=True)
            rejected = [Rejection("tombstone", *place, "the message has no value") for place in places]
            messages = messages.where(present)
        values: list[bytes] = messages.values  # type: ignore[assignment]
        decoded = self._decoder.decode(values) if values else Decoded.nothing()
        for place, reason, detail, payload in decoded.failures:
            rejected.append(
                Rejection(reason, int(messages.partitions[place]), int(messages.offsets[place]), detail, payload)
            )
        notices = list(decoded.notices)
        if isinstance(self._decoder, JsonDecoder) and any((each.payload or b"")[:2] == b"\0\0" for each in rejected):
            notices.append(_WIRE_FORMAT)
        table, kept = decoded.table, decoded.kept
        if RECORD_TIME not in table.column_names:
            stamps = messages.timestamps_ms[kept]
            times = pa.array(stamps, pa.timestamp("ms", "UTC"), mask=(stamps < 0) | (stamps > _LATEST_MS))
            table = table.append_column(RECORD_TIME, times) if table.num_columns else pa.table({RECORD_TIME: times})
        return Batch(table, messages.partitions[kept], messages.offsets[kept], rejected, notices)


def _decoder(settings: ReadSettings) -> Decoder:
    chosen, described = (settings.format or "").lower(), settings.avro_schema or settings.schema_registry
    if chosen not in ("", "avro", *_JSON):
        raise SettingsError(f'"{settings.format}" is not a format of Kafka messages. Choose from: json, avro.')
    if chosen == "avro" and not described:
        raise SettingsError("Avro messages need their schema. Give --avro-schema FILE or --schema-registry URL.")
    if chosen in _JSON and settings.avro_schema:
        raise SettingsError(f"--avro-schema does not go with --format {chosen}. Leave one of them out.")
    if not described:
        return JsonDecoder(settings.limits)
    from streamdrift_connectors.codecs.avro import AvroDecoder, read_schema
    from streamdrift_connectors.codecs.registry import Registry

    schema = read_schema(settings.avro_schema) if settings.avro_schema else None
    return AvroDecoder(
        schema, Registry(settings.schema_registry) if settings.schema_registry else None, settings.limits
    )
