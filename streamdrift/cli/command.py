"""A command's flags, made from the table of options, and how they combine with a configuration file."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
    """What was typed: parsed flags, the command's own arguments, and the path of a configuration file."""

    flags: Mapping[str, Any]
    arguments: tuple[str, ...]
    config_path: str | None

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
    """`run` returns the exit status, and its docstring is the help. `sections` name the options by heading."""

    def __init__(
        self,
        name: str,
        run: Callable[[Request], int],
        arguments: str,
        sections: Mapping[str, Sequence[str]],
        *,
        configurable: bool = True,
    ) -> None:
        self.arguments = arguments
        self.sections = sections
        self._run = run
        params: list[click.Parameter] = [click.Argument(["arguments"], nargs=-1, metavar=arguments)]
        params += [_flag(OPTIONS[option]) for options in sections.values() for option in options]
        if configurable:
            text = "Take options from this YAML file, under the same names. A flag beats the file."
            params.append(click.Option(["--config"], metavar="FILE", help=text))
        super().__init__(name, params=params, help=run.__doc__)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [self.arguments, "[OPTIONS]"]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {param.name: record for param in self.get_params(ctx) if (record := param.get_help_record(ctx))}
        sections = {title: [records.pop(name) for name in names] for title, names in self.sections.items()}
        for title, rows in {**sections, "General": list(records.values())}.items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> int:
        typed = {
            name: value
            for name, value in ctx.params.items()
            if name in OPTIONS and ctx.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        }
        return self._run(Request(parse_all(typed, _parse), tuple(ctx.params["arguments"]), ctx.params.get("config")))


def _flag(option: Option) -> click.Option:
    if option.metavar is None:
        return click.Option([f"{option.flag}/--no-{option.flag[2:]}"], help=option.help)
    declarations = ["-o", option.flag] if option.name == "output" else [option.flag]
    text = f"{option.help} Repeatable." if option.repeat else option.help
    return click.Option(declarations, metavar=option.metavar, multiple=option.repeat is not None, help=text)


def _parse(name: str, value: Any) -> Any:
    option = OPTIONS[name]
    if option.secret:
        # Filled in here rather than by the shell, a secret stays out of the list of processes.
        fill = partial(expand_variables, environment=os.environ)
        value = list(map(fill, value)) if option.repeat else fill(value)
    return option.parse(",".join(value) if option.repeat == "commas" else value, option.flag)
