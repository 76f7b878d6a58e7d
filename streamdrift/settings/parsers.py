"""Loose values, from a flag, a configuration file or Python, as the types that settings hold.

Each parser takes the value and the option's name as the user wrote it, and raises SettingsError.
"""

import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any, TypeAlias

from streamdrift.core.errors import SettingsError
from streamdrift.core.holidays import NONE, country_code
from streamdrift.core.spans import Span
from streamdrift.settings.values import ERRORS, SHARES, Harm, Limits

Parser: TypeAlias = Callable[[Any, str], Any]

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_TOKEN_CHARACTERS = 16
_SIZE = re.compile(r"(\d[\d_]*)\s*(?:([kmg])(i?)b?)?")


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f' (did you mean "{close[0]}"?)' if close else ""


def anything(value: Any, option: str) -> Any:
    return value


def text(value: Any, option: str) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not isinstance(value, str | int | float):
        raise SettingsError(f"{option} takes one value, not a {type(value).__name__}.")
    if value == "":
        raise SettingsError(f"{option} is empty. Give it a value or leave it out.")
    return str(value)


def switch(value: Any, option: str) -> bool:
    word = text(value, option).lower()
    if word not in _TRUTH:
        raise SettingsError(f'"{value}" is not valid for {option}. Write true or false.')
    return _TRUTH[word]


def whole(value: Any, option: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(value)):
        raise SettingsError(f'"{value}" is not valid for {option}. Write a whole number, 0 or more.')
    return int(value)


def fraction(*, zero: bool, example: float) -> Parser:
    def parse(value: Any, option: str) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not (0 < number < 1 or (zero and number == 0)):
            raise SettingsError(
                f'"{value}" is not valid for {option}. Write a number between 0 and 1, such as {example}.'
            )
        return number

    return parse


def span(value: Any, option: str) -> Span:
    return Span.parse(value, option)


def duration(value: Any, option: str) -> Span:
    length = Span.parse(value, option)
    if not length.timed:
        raise SettingsError(f'"{value}" is not valid for {option}. Write a length of time, such as 30s or 5m.')
    return length


def choice(*known: str) -> Parser:
    def parse(value: Any, option: str) -> str:
        word = text(value, option)
        if word not in known:
            raise SettingsError(
                f'"{word}" is not valid for {option}{suggestion(word, known)}. Choose from: {", ".join(known)}.'
            )
        return word

    return parse


def matching(pattern: str, advice: str) -> Parser:
    def parse(value: Any, option: str) -> str:
        word = text(value, option)
        if not re.fullmatch(pattern, word, re.DOTALL):
            raise SettingsError(f'"{word}" is not valid for {option}. {advice}')
        return word

    return parse


def timezone(value: Any, option: str) -> str:
    import zoneinfo

    name = value.key if isinstance(value, zoneinfo.ZoneInfo) else text(value, option)
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggestion(name, zoneinfo.available_timezones())
        raise SettingsError(
            f'"{name}" is not valid for {option}{hint}. Write an IANA name such as Europe/Berlin.'
        ) from None
    return name


def country(value: Any, option: str) -> str:
    written = text(value, option)
    return NONE if written.lower() == NONE else country_code(written, option)


def address(value: Any, option: str) -> str:
    word = text(value, option)
    match = re.fullmatch(r"(\[[^\]]+\]|[^:/\s\[\]]*):([0-9]{1,5})", word)
    if not match or int(match[2]) > 65535:
        raise SettingsError(f'"{word}" is not valid for {option}. Write HOST:PORT, such as 127.0.0.1:9464.')
    return word


def web_address(value: Any, option: str) -> str:
    """Without a slash at its end. It goes into metrics and notifications, so it can hold no password."""
    word = text(value, option)
    host, path = r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?", r"(/[\w.~%:+=,-]*)*"
    match = re.fullmatch(f"https?://{host}{path}", word, re.ASCII)
    if not match or int(match["port"] or 0) > 65535:
        raise SettingsError(
            f"{option} takes an address such as https://drift.example.com or http://host:8080/drift, with no password, "
            "query or fragment. Percent-encode any other characters of its path."
        )
    return word.rstrip("/")


def token(value: Any, option: str) -> str:
    """No message repeats it. A secret that was made from a file often ends in a line break, which is no part of it."""
    word = value.strip() if isinstance(value, str) else ""
    if len(word) < _TOKEN_CHARACTERS or not re.fullmatch(r"[!-~]+", word):
        raise SettingsError(
            f"{option} needs at least {_TOKEN_CHARACTERS} printable ASCII characters, and no space. "
            "Make one with: openssl rand -hex 32"
        )
    if "${" in word:
        raise SettingsError(f"{option} holds ${{...}}, which was not filled in. Give the secret itself.")
    return word


def several(item: Parser, *, commas: bool = False) -> Parser:
    """One value or a list of them. With `commas`, a lone string is split; the items of a list never are."""

    def parse(value: Any, option: str) -> tuple[Any, ...]:
        if isinstance(value, Mapping):
            raise SettingsError(f"{option} takes a list, not a mapping.")
        if commas and isinstance(value, str):
            value = [part.strip() for part in value.split(",") if part.strip()]
        return tuple(item(each, option) for each in _items(value))

    return parse


def pairs(form: str, item: Parser, *, split_at_last: bool = False) -> Parser:
    """A mapping, or KEY=VALUE strings. A malformed string is not repeated in the message: it may hold a secret."""

    def parse(value: Any, option: str) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            split = str.rpartition if split_at_last else str.partition
            parts = [split(text(each, option), "=") for each in _items(value)]
            if not all(key and equals for key, equals, _ in parts):
                raise SettingsError(f"{option} has an entry that is not of the form {form}.")
            value = {key: rest for key, _, rest in parts}
        return {str(key): item(each, f"{option} {key}") for key, each in value.items()}

    return parse


def conditions(value: Any, option: str) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        value = [f"{column}={text(wanted, option)}" for column, wanted in value.items()]
    found: tuple[str, ...] = several(matching(r"[^=]+=.*", "Write COLUMN=VALUE."))(value, option)
    return found


def harms(value: Any, option: str) -> tuple[Harm, ...]:
    """METRIC or METRIC=LOSS, several of them, or a mapping."""
    if isinstance(value, Mapping):
        value = [name if loss is None else f"{name}={loss}" for name, loss in value.items()]
    found: tuple[Harm, ...] = several(_harm, commas=True)(value, option)
    return found


def _harm(value: Any, option: str) -> Harm:
    written = str(value) if isinstance(value, Harm) else text(value, option)
    name, equals, size = (part.strip() for part in written.partition("="))
    metric, percent = choice(*SHARES, *ERRORS)(name.lower(), option), size.endswith("%")
    if not equals:
        return Harm(metric)
    try:
        loss = float(size.removesuffix("%")) / (100 if percent else 1)
    except ValueError:
        loss = math.nan
    if not 0 < loss < (1 if metric in SHARES else math.inf):
        example = (
            "0.05 or 5% for five points" if metric in SHARES else "2.5 in its own units, or 10% of the reference's"
        )
        raise SettingsError(f'"{written}" is not valid for {option}. Write the loss that matters, such as {example}.')
    return Harm(metric, loss, percent)


def limits(value: Any, option: str) -> dict[str, int | None]:
    if isinstance(value, Limits):
        return dataclasses.asdict(value)
    found: dict[str, int | None] = {
        name.replace("-", "_"): size for name, size in pairs("NAME=VALUE", _size)(value, option).items()
    }
    for name in found:
        choice(*(field.name for field in dataclasses.fields(Limits)))(name, option)
    return found


def _size(value: Any, option: str) -> int | None:
    word = str(value).strip().lower()
    if word == "none":
        return None
    match = _SIZE.fullmatch(word)
    if not match or not (count := int(match[1].replace("_", ""))):
        raise SettingsError(f'"{value}" is not valid for {option}. Write a positive number like 500 or 64MiB, or none.')
    unit: int = (1024 if match[3] else 1000) ** " kmg".index(match[2] or " ")
    return count * unit


def _items(value: Any) -> list[Any]:
    # NumPy arrays and pandas indexes have `tolist`. Other iterables, such as a torch Sequential, are one value.
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
