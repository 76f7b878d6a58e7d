"""The names that programs rely on, as the code has them now. `python -m tests.promises.surface` prints them."""

import dataclasses
import inspect
import json
from importlib import import_module

import streamdrift
from streamdrift.cli import group
from streamdrift.exporter.metrics import FAMILIES
from streamdrift.settings.table import OPTIONS

MODULES = {
    "streamdrift": streamdrift.__all__,
    "streamdrift.integrations.river": ["DriftDetector", "MultivariateDriftDetector"],
    "streamdrift.integrations.spark": ["replay", "watch", "Watch"],
    "streamdrift.packing": ["pack", "unpack"],
    "streamdrift.shifts": ["parse_shift", "paper_shift", "fgsm"],
}


def _parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def python_names():
    for module, names in MODULES.items():
        for name in names:
            found = getattr(import_module(module), name)
            yield f"{module}.{name}"
            if inspect.isfunction(found):
                yield from (f"{module}.{name}({each})" for each in _parameters(found))
                continue
            fields = [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else []
            for member in sorted({*dir(found), *fields}):
                if member == "__init__" and inspect.isfunction(found.__init__) and not fields:
                    yield from (f"{module}.{name}({each})" for each in _parameters(found.__init__))
                elif not member.startswith("_"):
                    yield f"{module}.{name}.{member}"


def surface():
    flags = [
        f"{name} {flag}"
        for name, command in group.commands.items()
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("-")
    ]
    return {
        "python": list(python_names()),
        "commands": [*group.commands, *flags],
        "settings": list(OPTIONS),
        "metrics": [f"{family.name}{{{','.join(family.labels)}}}" for family in FAMILIES],
    }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
