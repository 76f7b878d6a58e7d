"""The references of commands and settings say what the code does."""

import dataclasses
import re
from pathlib import Path

import pytest

from streamdrift.cli import group
from streamdrift.settings.config import read_config
from streamdrift.settings.options import RunSettings
from streamdrift.settings.table import OPTIONS
from streamdrift.settings.values import Decision, FitSettings, ReadSettings, Runtime

DOCS = Path(__file__).parents[2] / "docs"


def flags_of(command):
    return {flag for param in command.params for flag in param.opts if flag.startswith("--")}


def test_the_commands_page_has_each_command_with_its_usage_and_flags():
    sections = dict(
        re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", (DOCS / "reference/commands.md").read_text(), re.M | re.S)
    )
    assert list(sections) == list(group.commands)
    for name, command in group.commands.items():
        assert f"streamdrift {name} {command.arguments}\n" in sections[name]
        table = "".join(line for line in sections[name].splitlines() if line.startswith("|"))
        assert set(re.findall(r"`(--[a-z-]+)`", table)) == flags_of(command), name


def test_the_settings_page_has_each_key_as_the_help_describes_it():
    rows = re.findall(
        r"^\| `(\w+)` \| (.*?)(?:, repeatable)? \| (.*) \|$", (DOCS / "reference/settings.md").read_text(), re.M
    )
    assert rows == [(each.name, each.metavar or "true or false", each.help) for each in OPTIONS.values()]


def test_every_option_is_a_flag_of_some_command_and_reaches_the_settings():
    flags = set().union(*map(flags_of, group.commands.values()))
    assert {name for name, option in OPTIONS.items() if option.flag not in flags} == {"data", "source"}
    groups = (ReadSettings, FitSettings, Decision, Runtime, RunSettings)
    # All but the limits are worked out for the source, from options or from the reference.
    unpaired = {"coded", "unused", "frugal", "limit", "limits", "messages", "named"}
    assert set(OPTIONS) ^ {field.name for each in groups for field in dataclasses.fields(each)} == unpaired


@pytest.mark.parametrize("page", ["kafka.md", "reference/settings.md"])
def test_the_configuration_on_a_page_loads(page, tmp_path):
    texts = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.S)
    assert texts
    for text in texts:
        (tmp_path / "drift.yaml").write_text(text)
        config = read_config(str(tmp_path / "drift.yaml"), {"KAFKA_PASSWORD": "secret"})
        assert config.problems == ()
        assert all("source" in monitor.values for monitor in config.monitors.values())


def test_the_commands_in_the_docs_use_only_flags_that_exist():
    for page in DOCS.rglob("*.md"):
        for name, rest in re.findall(r"^streamdrift (\w+) (.*)", page.read_text().replace("\\\n", ""), re.M):
            if name in group.commands:
                used = set(re.findall(r"(?<!\S)--[a-z-]+", rest.partition("|")[0]))
                assert used <= flags_of(group.commands[name]) | {"--help"}, (page.name, name)
