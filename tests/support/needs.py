"""What a test does when a program or an extra that it needs is not installed."""

import importlib
import os
import shutil

import pytest

REQUIRE_ALL = "STREAMDRIFT_REQUIRE_ALL"


def absent(remedy):
    """Skip the test, or fail it where everything is meant to be installed. `remedy` says what to install."""
    __tracebackhide__ = True
    if os.environ.get(REQUIRE_ALL) == "1":
        pytest.fail(f"{REQUIRE_ALL}=1, but this is not installed: {remedy}", pytrace=False)
    pytest.skip(f"not installed: {remedy}", allow_module_level=True)


def program(*names, remedy):
    """The path of the first of these programs on PATH."""
    __tracebackhide__ = True
    return next(filter(None, map(shutil.which, names)), None) or absent(remedy)


def module(name, extra):
    """An optional dependency, imported."""
    __tracebackhide__ = True
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        absent(f'{name} (pip install ".[{extra}]")')
