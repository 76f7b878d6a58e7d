"""A thread that does the waiting for a Kafka source: it probes the broker, commits offsets and reconnects."""

import logging
import random
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

from streamdrift.core.errors import StreamdriftError
from streamdrift_connectors.kafka.client import EARLIEST, LATEST, Consumer
from streamdrift_connectors.kafka.topic import Topic

logger = logging.getLogger(__name__)

_PROBE_EVERY_SECONDS = 1.0
_LONGEST_BACKOFF_SECONDS = 10.0
_CLOSE_SECONDS = 1.5


@dataclass(frozen=True)
class Extent:
    """The first offset of each partition, and the one after its last committed record."""

    first: Mapping[int, int]
    end: Mapping[int, int]

    @classmethod
    def of(cls, consumer: Consumer, timeout_seconds: float) -> "Extent":
        partitions = consumer.partitions(timeout_seconds)
        return cls(*(consumer.offsets(partitions, at, timeout_seconds) for at in (EARLIEST, LATEST)))


class Scout:
    """A consumer that only polls cannot tell an outage from a quiet topic, so this asks on a connection of its own.

    The source reads `extent` and `failure`, which is None while the broker answers. None of the methods blocks, apart
    from `close`.
    """

    def __init__(self, topic: Topic, group: str | None, extent: Extent) -> None:
        self.extent = extent
        self.failure: Exception | None = None
        self._topic = topic
        self._group = group
        self._consumer: Consumer | None = None
        self._reader: Consumer | None = None
        self._to_commit: Mapping[int, int] = {}
        self._committed: Mapping[int, int] = {}
        self._commit_refused = False
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"scout-{topic.name}", daemon=True)
        self._thread.start()

    def commit(self, offsets: Mapping[int, int]) -> None:
        self._to_commit = offsets

    def report(self, failure: Exception) -> None:
        """The topic cannot be read. A fresh reader is made once the broker answers."""
        with self._lock:
            known, self.failure = self.failure, failure
        if known is None:
            logger.warning(f"{failure} Trying again until it works.")

    def take_reader(self) -> Consumer | None:
        """The consumer that was made after an outage, once."""
        with self._lock:
            reader, self._reader = self._reader, None
        return reader

    def close(self) -> None:
        """Waits briefly for the last commit. The state holds the position, so nothing depends on it."""
        self._closing.set()
        self._thread.join(_CLOSE_SECONDS if self.failure is None else 0)

    def _run(self) -> None:
        pause = _PROBE_EVERY_SECONDS
        while not self._closing.wait(pause):
            try:
                self._probe()
                pause = _PROBE_EVERY_SECONDS
            except Exception as error:
                self.report(error if isinstance(error, StreamdriftError) else self._topic.failure(repr(error)))
                self._disconnect()
                pause = min(pause * random.uniform(1.2, 2), _LONGEST_BACKOFF_SECONDS)
            else:
                self._send_commit()
        if self.failure is None:
            self._send_commit()
        self._disconnect()
        if reader := self.take_reader():
            reader.close()

    def _probe(self) -> None:
        self.extent = Extent.of(self._connected(), self._topic.connect_seconds)
        if self.failure is None:
            return
        # A new client starts from the bootstrap addresses, and so finds brokers that came back elsewhere.
        reader = self._topic.consumer()
        with self._lock:
            unclaimed, self._reader, self.failure = self._reader, reader, None
        if unclaimed:
            unclaimed.close()
        logger.info(f"{self._topic} can be read again.")

    def _send_commit(self) -> None:
        offsets = self._to_commit
        if self._group is None or offsets == self._committed:
            return
        started = time.monotonic()
        try:
            self._connected().commit(offsets, self._topic.connect_seconds)
        except StreamdriftError as error:
            if not self._commit_refused and time.monotonic() - started < self._topic.connect_seconds:
                self._commit_refused = True
                logger.warning(f'Offsets were not committed to group "{self._group}", which only shows lag. {error}')
        else:
            self._committed = offsets

    def _connected(self) -> Consumer:
        self._consumer = self._consumer or self._topic.consumer(self._group)
        return self._consumer

    def _disconnect(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            consumer.close()
