"""Calling code that a user supplies: finding it, checking its output, and surviving a record it cannot take."""

import importlib
import inspect
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from streamdrift.core.errors import InputError, SettingsError, StreamdriftError
from streamdrift.encoders.stages import Array
from streamdrift.tables.pandas_import import catch_up

_MOST_FAILURES = 8


def is_import_path(spec: object) -> bool:
    return isinstance(spec, str) and re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", spec) is not None


def imported(path: str) -> Any:
    """What `package.module:name` names. A class, or a function without required arguments, is called to make it."""
    module, _, name = path.partition(":")
    if os.getcwd() not in sys.path:
        # A console script does not see the folder it was started in. Last, so that nothing there hides a library.
        sys.path.append(os.getcwd())
    try:
        catch_up()
        found: Any = importlib.import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
        return found() if inspect.isclass(found) or (inspect.isfunction(found) and _takes_nothing(found)) else found
    except (Exception, SystemExit) as error:
        raise SettingsError(
            f"Could not load {path}: {reason(error)}. It must be importable from this folder or PYTHONPATH, and name a "
            "model, encoder or envelope, or a function that returns one."
        ) from error


def _takes_nothing(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)


class Turns:
    """A model may keep state during a call, as one with a forward hook does, so threads and monitors take turns."""

    def __init__(self) -> None:
        self.lock = threading.Lock()

    def __deepcopy__(self, _copied: object) -> "Turns":
        """A copy of a reference may still call the same function."""
        return self


_TURNS = weakref.WeakValueDictionary[int, Turns]()
_FINDING_TURNS = threading.Lock()


def turns_with(model: object) -> Turns:
    """The same for all methods of one object."""
    with _FINDING_TURNS:
        return _TURNS.setdefault(id(getattr(model, "__self__", model)), Turns())


def reason(error: BaseException, *, private: bool = False) -> str:
    """An error's text may quote a record, so it is left out for one that has a `private` column."""
    if private:
        return f"{type(error).__name__}, whose text is hidden because a column is private"
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')[:300].rstrip('.')}"


def check_rows(who: str, shape: tuple[int, ...], rows: int) -> None:
    if not shape or shape[0] != rows or 0 in shape:
        raise InputError(f"{who} returned shape {shape} for {rows} records. It must return one row for each record.")


def guarded(who: str, call: Callable[[slice], Array], rows: int, width: int | None, *, private: bool) -> Array:
    """What `call` gives for `rows` records, as a matrix of `width` columns if that is known.

    Records on which it raises are found by halving, and get NaN, so that one of them cannot stop a stream. If there are
    more than a few, or no `width` yet, the fault is taken to be the code's and raised as an InputError.
    """
    failures = 0

    def attempt(start: int, stop: int) -> Array:
        nonlocal failures
        try:
            outputs = call(slice(start, stop))
        except StreamdriftError:
            raise
        except Exception as error:
            failures += stop - start == 1
            if width is None or failures > _MOST_FAILURES:
                said = f"{who} failed: {reason(error, private=private)}. Check that it takes these records."
                raise InputError(said) from (None if private else error)
            if stop - start == 1:
                return np.full((1, width), np.nan, np.float32)
            middle = (start + stop) // 2
            return np.concatenate([attempt(start, middle), attempt(middle, stop)])
        check_rows(who, outputs.shape, stop - start)
        outputs = outputs.reshape(len(outputs), -1)
        if width is not None and outputs.shape[1] != width:
            raise InputError(
                f"{who} returned {outputs.shape[1]} dimensions but the reference has {width}. Give the one that the "
                "reference was fitted with, or fit again."
            )
        return outputs

    return attempt(0, rows)
