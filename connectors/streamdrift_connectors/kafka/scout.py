"""A thread that does the waiting for a Kafka source: it probes the broker and commits offsets."""

import logging
import random
import threading
import time
from collections.abc import Mapping

from streamdrift.core.errors import StreamdriftError
from streamdrift_connectors.kafka.client import Consumer, Extent
from streamdrift_connectors.kafka.topic import Topic

logger = logging.getLogger(__name__)

_PROBE_EVERY_SECONDS = 1.0
_LONGEST_BACKOFF_SECONDS = 10.0
_CLOSE_SECONDS = 1.5


class Scout:
    """A consumer that only polls cannot tell an outage from a quiet topic, so this asks on a connection of its own.

    The source reads `extent`; `failure`, which is None while the broker answers; and `recoveries`, the outages that
    have ended. None of the methods blocks, apart from `close`.
    """

    def __init__(self, topic: Topic, group: str | None, extent: Extent) -> None:
        self.extent = extent
        self.failure: Exception | None = None
        self.recoveries = 0
        self._topic = topic
        self._group = group
        self._consumer: Consumer | None = None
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
        """The topic cannot be read, until the broker next answers."""
        with self._lock:
            known, self.failure = self.failure, failure
        if known is None:
            logger.warning(f"{failure} Trying again until it works.")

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

    def _probe(self) -> None:
        self.extent = Extent.of(self._connected(), self._topic.connect_seconds)
        with self._lock:
            if self.failure is None:
                return
            self.recoveries += 1
            self.failure = None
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
