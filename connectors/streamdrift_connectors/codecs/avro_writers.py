"""The schemas that the ids in Confluent's wire format stand for."""

import json
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import fastavro

from streamdrift_connectors.codecs.avro_defaults import Named, boxed, complete
from streamdrift_connectors.codecs.registry import Registry

JSON = "JSON"

_MOST_SCHEMAS = 1000
# A replica of the registry may lack a schema that has just been registered, so it is waited for. Bytes that only look
# like the wire format name schemas that never come, so the wait is short and seldom.
_WAIT_SECONDS, _WAIT_EVERY_SECONDS, _ASK_EVERY_SECONDS = 3.0, 60.0, 0.25


@dataclass
class Unusable(Exception):
    """`problem` completes "its schema ...". One that is `absent` may yet come, and is asked for at each batch."""

    problem: str
    absent: bool = False


class Writers:
    """Each writer's schema, with the defaults of `reader`, or without one, of the latest version of its subject."""

    def __init__(self, registry: Registry, reader: Any = None) -> None:
        self._registry = registry
        self._reader: Named | None = None
        if reader is not None:
            self._reader = {}
            fastavro.parse_schema(reader, self._reader)
        self._known: dict[int, Any] = {}
        self._latest_ids: set[int] = set()
        self._next_wait = 0.0

    def of(self, numbers: Collection[int]) -> dict[int, Any]:
        """For each id a `boxed` schema, JSON or an Unusable. Raises ServiceError if the registry cannot say."""
        versions, new = len(self._latest_ids), [number for number in numbers if number not in self._known]
        found = {number: self._writer(number) for number in numbers}
        if (now := time.monotonic()) >= self._next_wait and any(_absent(found[number]) for number in new):
            self._next_wait = now + _WAIT_EVERY_SECONDS
            while time.monotonic() < now + _WAIT_SECONDS and any(_absent(found[number]) for number in new):
                time.sleep(_ASK_EVERY_SECONDS)
                found = {number: self._writer(number) for number in numbers}
        if len(self._latest_ids) > versions:
            # The writers that were known have the defaults of an earlier version.
            self._known = {number: each for number, each in found.items() if number in new or _absent(each)}
            found |= {number: self._writer(number) for number in numbers if number not in self._known}
        return found

    def _writer(self, number: int) -> Any:
        known = self._known.get(number)
        if known is None or _absent(known):
            try:
                known = self._fetch(number)
            except Unusable as error:
                known = error.with_traceback(None)
            self._known[number] = known
            if len(self._known) > _MOST_SCHEMAS:
                del self._known[next(iter(self._known))]
        return known

    def _fetch(self, number: int) -> Any:
        named: Named = {}
        schema = self._parsed(self._registry.schema(number), named, set())
        if schema is not JSON:
            complete(named, self._latest(number) if self._reader is None else self._reader)
        return schema

    def _latest(self, number: int) -> Named:
        if (entry := self._registry.latest(number)) is None:
            return {}
        self._latest_ids.add(entry.get("id", number))
        named: Named = {}
        try:
            self._parsed(entry, named, set())
        except Unusable:
            return {}
        return named

    def _parsed(self, entry: dict[str, Any] | None, named: Named, seen: set[object]) -> Any:
        """`named` collects the types that the entry and its references define."""
        if entry is None:
            raise Unusable("is not in the registry", absent=True)
        kind = entry.get("schemaType", "AVRO")
        if kind == JSON:
            return JSON
        if kind != "AVRO":
            raise Unusable(f"is {kind}, and only Avro and JSON can be read")
        for reference in entry.get("references") or ():
            if (version := (reference["subject"], reference["version"])) not in seen:
                seen.add(version)
                self._parsed(self._registry.version(*version), named, seen)
        try:
            return boxed(json.loads(entry["schema"]), named)
        except Exception:
            raise Unusable("is not valid Avro") from None


def _absent(writer: Any) -> bool:
    return isinstance(writer, Unusable) and writer.absent
