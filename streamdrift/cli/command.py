"""A command's flags, made from the table of options, and how they combine with a configuration file."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from streamdrift.core.errors import SettingsError
from streamdrift.settings.options import Settings, expand_variables, merge, parse_all
from streamdrift.settings.parsers import suggestion
from streamdrift.settings.table import OPTIONS, Option

if TYPE_CHECKING:
    from streamdrift.settings.config import Config


@dataclass(frozen=True)
class Request:
    """What was typed: parsed flags, the command's own arguments, and the path of a configuration file.

    `own` holds the flags that are no settings.
    """

    flags: Mapping[str, Any]
    arguments: tuple[str, ...]
    config_path: str | None
    own: Mapping[str, Any] = field(default_factory=dict)

    def config(self) -> "Config | None":
        """The configuration file as it is now."""
        if self.config_path is None:
            return None
        from streamdrift.settings.config import read_config

        return read_config(self.config_path)

    def monitors(self, config: "Config | None") -> dict[str, dict[str, Any]]:
        """The file's options for each monitor, or for the one that --name picks."""
        name = self.flags.get("name")
        if config is None:
            return {name or "default": {}}
        if not config.named:
            return {name or key: section.values for key, section in config.monitors.items()}
        if name is not None and name not in config.monitors:
            raise SettingsError(
                f'{config.path} has no monitor "{name}"{suggestion(name, config.monitors)}. '
                f"It has: {', '.join(config.monitors)}."
            )
        return {key: section.values for key, section in config.monitors.items() if name in (None, key)}

    def settings(self, adapt: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> Settings:
        """The settings of a command that serves one monitor. `adapt` picks among the file's options."""
        if config := self.config():
            config.refuse()
        monitors = self.monitors(config)
        if len(monitors) > 1:
            raise SettingsError(
                f"{self.config_path} has several monitors. Pick one with --name: {', '.join(monitors)}."
            )
        (values,) = monitors.values()
        return Settings.of(merge(adapt(values), self.flags))

    def process_settings(self) -> Settings:
        """The flags, and of the file only the state folder. Its secrets need not be set here."""
        config = self.config()
        first = next(iter(config.monitors.values())).values if config else {}
        if config and "state" not in first:
            config.refuse()
        return Settings.of(merge({"state": first["state"]} if "state" in first else {}, self.flags))


class Command(click.Command):
    """`run` returns the exit status, and its docstring is the help. `sections` name the options by heading.

    Those that are its `own` say something about one call, such as a note, and so have no key in a configuration file.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[Request], int],
        arguments: str,
        sections: Mapping[str, Sequence[str]],
        *,
        configurable: bool = True,
        own: Sequence[Option] = (),
    ) -> None:
        self.arguments = arguments
        self.sections = sections
        self._run = run
        self._own = {option.name: option for option in own}
        params: list[click.Parameter] = [click.Argument(["arguments"], nargs=-1, metavar=arguments)]
        params += [_flag((OPTIONS | self._own)[option]) for options in sections.values() for option in options]
        if configurable:
            text = "Take options from this YAML file, under the same names. A flag beats the file."
            params.append(click.Option(["--config"], metavar="FILE", help=text))
        super().__init__(name, params=params, help=run.__doc__)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [self.arguments, "[OPTIONS]"]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        records = {param.name: record for param in flags if (record := param.get_help_record(ctx))}
        sections = {title: [records.pop(name) for name in names] for title, names in self.sections.items()}
        for title, rows in {**sections, "General": list(records.values())}.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> int:
        typed = {
            name: value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        }
        options = OPTIONS | self._own
        given = {name: value for name, value in typed.items() if name in options}
        flags = parse_all(given, lambda name, value: _parse(options[name], value))
        own = {name: flags.pop(name) for name in self._own if name in flags}
        if ctx.obj:
            from streamdrift.tables.pandas_import import put_off

            put_off()
        return self._run(Request(flags, tuple(ctx.params["arguments"]), ctx.params.get("config"), own))


def _flag(option: Option) -> click.Option:
    if option.metavar is None:
        return click.Option([f"{option.flag}/--no-{option.flag[2:]}"], help=option.help)
    declarations = ["-o", option.flag] if option.name == "output" else [option.flag]
    text = f"{option.help} Repeatable." if option.repeat else option.help
    return click.Option(declarations, metavar=option.metavar, multiple=option.repeat is not None, help=text)


def _parse(option: Option, value: Any) -> Any:
    if option.name == "token" and not re.fullmatch(r"\$\{\w+\}", value):
        raise SettingsError(
            "--token takes the name of a variable, since every user can read a command line. "
            "Write --token '${STREAMDRIFT_TOKEN}', in single quotes."
        )
    if option.secret:
        # Filled in here rather than by the shell, a secret stays out of the list of processes.
        fill = partial(expand_variables, environment=os.environ)
        value = list(map(fill, value)) if option.repeat else fill(value)
    return option.parse(",".join(value) if option.repeat == "commas" else value, option.flag)
