"""Which topics a query reads, by their ids. Spark's checkpoint has only their names and offsets."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from streamdrift.core.errors import require
from streamdrift.integrations.spark.plans import Options, between, kafka_options

logger = logging.getLogger(__name__)

_TIMEOUT_MS = "8000"


class Topics:
    """Asks through Java's client on the driver, which takes the query's own login and trust stores."""

    def __init__(self, stream: Any) -> None:
        self._session, self._sources, self._warned = stream.sparkSession, kafka_options(stream), False
        self._admins: dict[int, Any] = {}

    def ids(self) -> dict[str, str]:
        """CLUSTER/TOPIC by name, or nothing if the broker does not tell. Before Kafka 2.8, all topics have one id."""
        try:
            return {name: found for at in range(len(self._sources)) for name, found in self._ids(at).items()}
        # py4j raises TypeError for a class that is not there, as where a vendor has renamed Kafka's.
        except (require("py4j.protocol", "spark").Py4JError, TypeError) as error:
            if not self._warned:
                self._warned = True
                cause = getattr(error, "java_exception", None)
                logger.warning(
                    f"Kafka did not describe the query's topics ({cause.toString() if cause else error}). "
                    "Until it does, a topic that is made anew goes unnoticed."
                )
            return {}

    def in_order(self, found: Iterable[str] = ()) -> tuple[str, ...]:
        """As they are named, then those that a pattern has `found` before, and then those that it finds now."""
        now = self.ids() if any("subscribepattern" in each for each in self._sources) else ()
        return tuple(dict.fromkeys([*(name for each in self._sources for name in _named(each)), *found, *now]))

    def again(self, offsets: Mapping[str, Mapping[int, tuple[int, int]]]) -> Iterator[Any]:
        """DataFrames with the messages from the first to the last offset of these partitions, if Kafka has them."""
        left = dict(offsets)
        for options in self._sources:
            if own := {name: left.pop(name) for name in _names(self._session._jvm, options, list(left))}:
                yield self._session.read.format("kafka").options(**between(options, own)).load()

    def close(self) -> None:
        for admin in self._admins.values():
            admin.close()

    def _ids(self, at: int) -> dict[str, str]:
        jvm, options = self._session._jvm, self._sources[at]
        if at not in self._admins:
            given = {name.removeprefix("kafka."): value for name, value in options.items() if name.startswith("kafka.")}
            limits = dict.fromkeys(("request.timeout.ms", "default.api.timeout.ms"), _TIMEOUT_MS)
            self._admins[at] = jvm.org.apache.kafka.clients.admin.AdminClient.create(given | limits)
        admin = self._admins[at]
        cluster, listed = admin.describeCluster().clusterId(), admin.listTopics().namesToListings().get()
        names = _names(jvm, options, listed)
        return {name: f"{cluster.get()}/{listed[name].topicId().toString()}" for name in names}


def replaced(saved: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The saved topics that are gone or are others now."""
    return sorted(name for name in saved if now and saved[name] != now.get(name))


def _names(jvm: Any, options: Options, listed: Any) -> list[str]:
    """Those of the `listed` topics that a source reads."""
    if "subscribepattern" in options:
        pattern = jvm.java.util.regex.Pattern.compile(options["subscribepattern"])
        names = jvm.java.util.ArrayList(listed) if isinstance(listed, list) else listed.keySet()
        return sorted(names.stream().filter(pattern.asMatchPredicate()).toArray())
    return [name for name in _named(options) if name in listed]


def _named(options: Options) -> list[str]:
    names = json.loads(options["assign"]) if "assign" in options else options.get("subscribe", "").split(",")
    return list(filter(None, map(str.strip, names)))
