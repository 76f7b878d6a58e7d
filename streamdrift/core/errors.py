"""Expected failures, by what the caller does next. A message gives the cause and the remedy."""

import importlib
from types import ModuleType


class StreamdriftError(Exception):
    """A failure that is shown to the user as one message, without a traceback."""

    exit_status = 3


class SettingsError(StreamdriftError, ValueError):
    """An option is wrong. Change it and run again."""

    exit_status = 2


class MissingExtraError(SettingsError):
    """An optional dependency is not installed."""


class InputError(StreamdriftError):
    """Data, a reference file or a state folder cannot be used as it is."""


class LimitError(InputError):
    """Input is larger than one of the adjustable `Limits`."""


class ServiceError(StreamdriftError):
    """A broker, registry, port or disk failed. The same call may work later."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'This needs {module}, which is not installed. In the streamdrift checkout, run: pip install ".[{extra}]"'
        ) from error
