"""Answers as JSON lines: written by hand, or among the events of a run."""

import json
from collections.abc import Mapping
from typing import Any

from streamdrift.core.errors import SettingsError
from streamdrift.core.results import opaque_id

_EVENT = b'{"event": "'
_ADVICE = 'Write one JSON object a line, such as {"action": "accept", "time": "2024-03-11T12:00:00Z"}.'


def answer_in(line: bytes) -> dict[str, Any] | None:
    """None for an empty line, an event of another kind, or an event that a crash has cut short."""
    if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
        return None
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        if line.startswith(_EVENT) or _EVENT.startswith(line):
            return None
        raise SettingsError(f"This is not JSON. {_ADVICE}") from None
    if not isinstance(fields, dict):
        raise SettingsError(f"This is not a JSON object. {_ADVICE}")
    return answer_of(fields)


def answer_of(fields: Mapping[str, Any]) -> dict[str, Any] | None:
    """None for an event of another kind. One with no id gets one from its content, the same on every run."""
    if fields.get("event", "answer") != "answer":
        return None
    if fields.get("id") is None:
        return {**fields, "id": opaque_id(json.dumps(fields, sort_keys=True, default=str))}
    return dict(fields)


def is_for(monitor: str, fields: Mapping[str, Any]) -> bool:
    """One that names no monitor is for all."""
    return fields.get("monitor") in (None, monitor)
