"""The configuration file: options by name, for one monitor or several, with every problem reported by line."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from streamdrift.core.errors import SettingsError
from streamdrift.settings.options import RULES, expand_variables, merge
from streamdrift.settings.parsers import suggestion
from streamdrift.settings.table import OPTIONS

# One process has one address and one state folder, whatever the number of its monitors.
PROCESS_KEYS = ("listen", "external_url", "token", "state")

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_URL = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_KAFKA_FILES = ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_crlfile")


@dataclass(frozen=True, order=True)
class Problem:
    line: int
    message: str


@dataclass
class Section:
    """Parsed options. `lines` has every key that was written, also one whose value is wrong.

    The entries of a mapping are in it too, as in "kafka.sasl_mechanism".
    """

    line: int = 1
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    cleared: set[str] = field(default_factory=set)

    def line_of(self, options: Sequence[str], message: str) -> int:
        """The line of the first of these options that was written, or of its entry that the message names."""
        option = next((each for each in options if each in self.lines), None)
        words = set(re.findall(r"\w+", message))
        entries = (key.partition(".") for key in self.lines)
        named = (f"{name}.{entry}" for name, _, entry in entries if name == option and entry in words)
        return self.lines.get(next(named, option or ""), self.line)

    def over(self, defaults: "Section") -> "Section":
        """A key that is written with no value takes none from the defaults."""
        values = {name: value for name, value in defaults.values.items() if name not in self.cleared}
        lines = {name: line for name, line in defaults.lines.items() if name not in self.cleared}
        return Section(self.line, merge(values, self.values), lines | self.lines)


@dataclass(frozen=True)
class Config:
    """Each of `monitors` already includes the file's top-level options. A file without `monitors:` has one."""

    path: str
    monitors: Mapping[str, Section]
    problems: tuple[Problem, ...]
    named: bool = False

    def refuse(self, *more: Problem) -> None:
        """Raise one SettingsError that lists the file's problems and these, if there is any."""
        if problems := sorted({*self.problems, *more}):
            raise SettingsError("\n".join(f"{self.path}:{each.line}: {each.message}" for each in problems))


def read_config(path: str, environment: Mapping[str, str] = os.environ) -> Config:
    """Raises SettingsError only for a file that cannot be read as YAML. Other problems are in the result."""
    reader = _Reader(Path(path).parent, environment)
    root = _compose(path)
    entries = list(reader.entries(root, "the file")) if root else []
    shared = reader.section([entry for entry in entries if entry[0] != "monitors"], 1)
    monitors: dict[str, Section] = {}
    for _, line, node in (entry for entry in entries if entry[0] == "monitors"):
        monitors |= {name: section.over(shared) for name, section in reader.monitors(node)}
        if not monitors:
            reader.problem(line, '"monitors" names no monitor. Add one, such as "orders:", with its options below it.')
    only = {shared.values.get("name", "default"): shared}
    return Config(path, monitors or only, tuple(reader.problems), named=bool(monitors))


def _compose(path: str) -> yaml.Node | None:
    # Nodes keep their lines, and their values stay text: to YAML 1.1, a column named "no" would be false.
    try:
        node: yaml.Node | None = yaml.compose(Path(path).read_bytes(), yaml.SafeLoader)
    except OSError as error:
        raise SettingsError(f"Cannot read the configuration {path}: {error.strerror}. Check the path.") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SettingsError(
            f"{path}:{line}: not valid YAML: {error.problem}. Check the indentation, and quote values such as "
            '"${NAME}" and "*_id".'
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise SettingsError(f"{path}:1: not a YAML file. Write the configuration as UTF-8 text.") from None
    return node


class _Reader:
    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._folder = folder
        self._environment = environment
        self.problems: list[Problem] = []

    def problem(self, line: int, message: str) -> None:
        self.problems.append(Problem(line, message))

    def entries(self, node: yaml.Node, what: str) -> Iterator[tuple[str, int, yaml.Node]]:
        """The keys of a mapping with their lines and values, those merged in with `<<` first."""
        if not isinstance(node, yaml.MappingNode):
            if node.tag != _NULL:
                self.problem(node.start_mark.line + 1, f'{what} must hold lines of the form "key: value".')
            return
        seen: dict[str, int] = {}
        for key in (key for key, _ in node.value if key.tag != _MERGE and isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                self.problem(
                    key.start_mark.line + 1, f'"{key.value}" is already set on line {seen[key.value]}. Remove one.'
                )
            seen[key.value] = key.start_mark.line + 1
        flat = yaml.MappingNode(node.tag, list(node.value), node.start_mark, node.end_mark)
        try:
            yaml.SafeLoader("").flatten_mapping(flat)
        except (yaml.YAMLError, RecursionError):
            self.problem(node.start_mark.line + 1, '"<<" must be followed by an alias of another mapping.')
            return
        for key, value in flat.value:
            if isinstance(key, yaml.ScalarNode):
                yield key.value, key.start_mark.line + 1, value
            else:
                self.problem(key.start_mark.line + 1, 'a key must be a plain word. Quote values such as "${NAME}".')

    def monitors(self, node: yaml.Node) -> Iterator[tuple[str, Section]]:
        for name, line, options in self.entries(node, '"monitors"'):
            try:
                OPTIONS["name"].parse(name, "a monitor's name")
            except SettingsError as error:
                self.problem(line, str(error))
            section = self.section(list(self.entries(options, f'monitor "{name}"')), line)
            for key in set(PROCESS_KEYS) & set(section.lines):
                self.problem(section.lines[key], f'"{key}" applies to the whole process. Move it to the top level.')
            if section.values.setdefault("name", name) != name:
                self.problem(section.lines["name"], f'this monitor is already named "{name}". Remove "name".')
            yield name, section

    def section(self, entries: list[tuple[str, int, yaml.Node]], line: int) -> Section:
        section = Section(line)
        for key, key_line, node in entries:
            name = key.replace("-", "_")
            if name not in OPTIONS:
                self.problem(key_line, f'unknown key "{key}"{suggestion(name, [*OPTIONS, "monitors"])}')
            elif node.tag == _NULL:
                section.cleared.add(name)
                section.values.pop(name, None)
            else:
                section.lines[name] = key_line
                for entry, entry_line, _ in self.entries(node, name) if isinstance(node, yaml.MappingNode) else ():
                    section.lines[f"{name}.{re.sub('[.-]', '_', entry)}"] = entry_line
                try:
                    section.values[name] = self._value(name, node)
                except SettingsError as error:
                    self.problem(section.line_of([name], str(error)), str(error))
        if RULES.issubset(section.values):
            self.problem(
                section.lines["alpha"], "alpha and false_alarm_every are two rules for one decision. Keep one."
            )
            del section.values["alpha"]
        return section

    def _value(self, name: str, node: yaml.Node) -> Any:
        option, variables = OPTIONS[name], []

        def text(leaf: yaml.Node) -> str:
            if not isinstance(leaf, yaml.ScalarNode):
                raise SettingsError(f"{name} holds a list or mapping where a single value belongs.")
            expanded = expand_variables(leaf.value, self._environment)
            if expanded != leaf.value:
                variables.append(leaf.value)
            return expanded

        value: Any
        if isinstance(node, yaml.MappingNode):
            value = {key: text(item) for key, _, item in self.entries(node, name)}
        else:
            value = [text(item) for item in node.value] if isinstance(node, yaml.SequenceNode) else text(node)
        try:
            return self._located(name, option.parse(value, name))
        except SettingsError:
            if not variables or option.secret:
                raise
            raise SettingsError(f'{name} is not valid once "{variables[0]}" is filled in. {option.help}') from None

    def _located(self, name: str, value: Any) -> Any:
        """Paths count from the file's own folder, so that it means the same from anywhere."""
        if name == "kafka":
            return {key: self._path(item) if key in _KAFKA_FILES else item for key, item in value.items()}
        if name == "model" and isinstance(value, str) and (self._folder / value).exists():
            return self._path(value)
        if not OPTIONS[name].path:
            return value
        return tuple(map(self._path, value)) if isinstance(value, tuple) else self._path(value)

    def _path(self, value: str) -> str:
        return value if value == "-" or _URL.match(value) else str(self._folder / os.path.expanduser(value))
