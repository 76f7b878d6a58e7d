"""Events and rejected records, written to a topic."""

import contextlib
import dataclasses
import json
import threading
import time
from typing import Any

from streamdrift.core.errors import ServiceError, StreamdriftError
from streamdrift.core.ports import Rejection
from streamdrift.core.results import Event
from streamdrift.settings.values import ReadSettings
from streamdrift_connectors.files.sinks import dead_letter
from streamdrift_connectors.kafka.client import Producer
from streamdrift_connectors.kafka.topic import Topic

# Under a broker's default limit of a mebibyte.
_MESSAGE_BYTES = 900_000
_PAYLOAD_BYTES = 100_000
_SEND_AT_BYTES = 2**20
_MOST_WAITING_BYTES = 128 * 2**20
_DELIVERY_MESSAGES = 10_000
_RETRY_SECONDS = 15


class _Outbox:
    """Keeps each message until the broker has acknowledged it, so delivery is at least once and in order.

    One thread may write while another flushes.
    """

    def __init__(self, url: str, settings: ReadSettings) -> None:
        self._topic = Topic.parse(url, settings)
        self._producer: Producer | None = None
        self._waiting: list[tuple[bytes, bytes]] = []
        self._bytes = 0
        self._retry_at = 0.0
        self._flushing = threading.Lock()

    def flush(self) -> None:
        """The first one connects, also with nothing to send."""
        with self._flushing:
            self._deliver()

    def _deliver(self) -> None:
        try:
            self._producer = self._producer or self._topic.producer()
            while messages := self._waiting[:_DELIVERY_MESSAGES]:
                self._producer.deliver(messages, self._topic.connect_seconds)
                del self._waiting[: len(messages)]
        except StreamdriftError:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._disconnect()
            raise
        finally:
            self._bytes = sum(len(value) for _, value in self._waiting)

    def close(self) -> None:
        try:
            if self._waiting and time.monotonic() >= self._retry_at:
                self.flush()
        finally:
            self._disconnect()

    def _post(self, key: str, value: bytes) -> None:
        if self._bytes > _MOST_WAITING_BYTES:
            raise ServiceError(
                f"Too much is waiting to be written to {self._topic}. Mend that broker and start again: "
                "with --state, nothing is lost."
            )
        self._waiting.append((key.encode(), value))
        self._bytes += len(value)
        if self._bytes >= _SEND_AT_BYTES and time.monotonic() >= self._retry_at and not self._flushing.locked():
            # The caller's own flush reports an outage.
            with contextlib.suppress(StreamdriftError):
                self.flush()

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.close()


class KafkaSink(_Outbox):
    """Events as JSON. The key is the incident, so that its events stay in order, or else the monitor's name."""

    def write(self, event: Event) -> None:
        fields = event.to_dict()
        value = _encoded(fields)
        # An event too large for a message loses the ends of its longest lists, which are its weakest entries.
        while len(value) > _MESSAGE_BYTES and (lists := [k for k, v in fields.items() if isinstance(v, list) and v]):
            longest = max(lists, key=lambda name: len(json.dumps(fields[name])))
            fields |= {longest: fields[longest][: len(fields[longest]) // 2], "truncated": True}
            value = _encoded(fields)
        self._post(event.incident or event.monitor, value)


class KafkaDeadLetters(_Outbox):
    """Rejected records as JSON, as in a dead-letter file. The key is the record's position, PARTITION:OFFSET."""

    def write(self, rejection: Rejection) -> None:
        value = _encoded(dead_letter(rejection))
        if len(value) > _MESSAGE_BYTES and rejection.payload:
            start = dataclasses.replace(rejection, payload=rejection.payload[:_PAYLOAD_BYTES])
            value = _encoded(dead_letter(start) | {"truncated": True})
        self._post(f"{rejection.partition}:{rejection.offset}", value)


def _encoded(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, allow_nan=False).encode()
