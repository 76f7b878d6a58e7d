"""What the server sends back."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from types import MappingProxyType
from typing import Any, NamedTuple

TEXT = "text/plain; charset=utf-8"
HTML = "text/html; charset=utf-8"
JSON = "application/json"


class Reply(NamedTuple):
    status: HTTPStatus
    body: str | bytes
    content_type: str = TEXT
    headers: Mapping[str, str] = MappingProxyType({})

    @property
    def content(self) -> bytes:
        return self.body.encode(errors="replace") if isinstance(self.body, str) else self.body


def as_json(fields: Mapping[str, Any]) -> Reply:
    return Reply(HTTPStatus.OK, json.dumps(fields, allow_nan=False) + "\n", JSON)


def refusal(status: HTTPStatus, message: str, headers: Mapping[str, str] | None = None) -> Reply:
    return as_json({"error": message})._replace(status=status, headers=headers or {})
