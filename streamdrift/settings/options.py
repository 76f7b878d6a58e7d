"""Options by name, as flags, configuration keys or Python keywords, become the settings that the engine takes."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from streamdrift.core.errors import SettingsError
from streamdrift.core.spans import SECOND, Span
from streamdrift.settings.parsers import suggestion
from streamdrift.settings.table import OPTIONS
from streamdrift.settings.values import Decision, FitSettings, Limits, ReadSettings, Runtime

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
# Two rules for one decision, of which either replaces the other.
RULES = {"alpha", "false_alarm_every"}

_Group = TypeVar("_Group", ReadSettings, FitSettings, Decision, Runtime, "RunSettings")


@dataclass(frozen=True)
class RunSettings:
    """What a command reads and writes, and how it runs."""

    data: tuple[str, ...] = ()
    source: str | None = None
    output: str | None = None
    reference: str | None = None
    name: str = "default"
    events: str | None = None
    dead_letters: str | None = None
    labels: str | None = None
    answers: str | None = None
    explain_every: Span | None = None
    report: str | None = None
    fail_on_drift: bool = False
    fail_on_break: bool = False
    sort: bool = False
    inject: tuple[str, ...] = ()
    listen: str = "127.0.0.1:9464"
    external_url: str | None = None
    token: str | None = field(default=None, repr=False)
    state: str | None = None
    start: str | None = None
    learn: Span | None = None
    idle_after: Span = Span(30 * SECOND, timed=True)  # noqa: RUF009 (a Span is frozen)
    show_records: bool = False
    correction: str = "bonferroni"
    json: bool = False
    export: str | None = None
    labelled: str | None = None


@dataclass(frozen=True)
class Settings:
    """All that was chosen for one monitor. `given` names the options that were set, as opposed to left at a default."""

    read: ReadSettings
    fit: FitSettings
    decision: Decision
    runtime: Runtime
    run: RunSettings
    given: frozenset[str]

    @classmethod
    def of(cls, parsed: Mapping[str, Any]) -> "Settings":
        """From values that their options have already parsed."""
        values = {**parsed, "limits": Limits(**parsed.get("limit", {}))}

        def build(group: type[_Group]) -> _Group:
            return group(**{each.name: values[each.name] for each in fields(group) if each.name in values})

        return cls(
            build(ReadSettings),
            build(FitSettings),
            build(Decision),
            build(Runtime),
            build(RunSettings),
            frozenset(parsed),
        )


def to_settings(options: Mapping[str, Any], allowed: Collection[str] = tuple(OPTIONS)) -> Settings:
    """Turn loose Python values into settings. None leaves an option at its default.

    Raises one SettingsError that lists every unknown name and wrong value.

    Examples
    --------
    >>> settings = to_settings({"ignore": "a, b", "window": ["1h", "6h"], "alpha": "0.01"})
    >>> settings.fit.ignore, str(settings.fit.window[1]), settings.decision.alpha
    (('a', 'b'), '6h', 0.01)
    """

    def parse(name: str, value: Any) -> Any:
        if name not in allowed:
            raise SettingsError(f'Unknown option "{name}"{suggestion(name, allowed)}.')
        return OPTIONS[name].parse(value, name)

    return Settings.of(parse_all({k: v for k, v in options.items() if v is not None or k not in allowed}, parse))


def parse_all(values: Mapping[str, Any], parse: Callable[[str, Any], Any]) -> dict[str, Any]:
    """Raises one SettingsError with all that `parse` has against the names and values."""
    parsed, problems = {}, []
    for name, value in values.items():
        try:
            parsed[name] = parse(name, value)
        except SettingsError as error:
            problems.append(str(error))
    if problems:
        raise SettingsError("\n".join(problems))
    return parsed


def merge(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Parsed options, of which `upper` win. Mappings merge key by key, and either decision rule replaces the other.

    Examples
    --------
    >>> merge({"alpha": 0.01, "type": {"zip": "category"}}, {"false_alarm_every": "30d", "type": {"age": "number"}})
    {'type': {'zip': 'category', 'age': 'number'}, 'false_alarm_every': '30d'}
    """
    merged = {name: value for name, value in lower.items() if name not in RULES or RULES.isdisjoint(upper)}
    for name, value in upper.items():
        merged[name] = merged.get(name, {}) | value if isinstance(value, dict) else value
    return merged


def expand_variables(text: str, environment: Mapping[str, str]) -> str:
    """Fill in `${NAME}` and `${NAME:-default}`. `$${NAME}` stands for itself, less one dollar sign."""

    def value(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if name not in environment and default is None:
            raise SettingsError(f"the environment variable {name} is not set. Set it, or write ${{{name}:-default}}.")
        return environment.get(name) or default or ""

    return _VARIABLE.sub(value, text)
