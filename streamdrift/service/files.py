"""Files that a command writes: checked before the work starts, and replaced whole or not at all."""

import os
import sys
from collections.abc import Iterable, Mapping

from streamdrift.core.addresses import Address, is_store
from streamdrift.core.disk import replace_file
from streamdrift.core.errors import SettingsError

_MAKE_THEIR_FOLDERS = ("--events", "--dead-letters")
_OF_REFERENCES = ("--output", "--reference")


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str | None]) -> None:
    """Refuse outputs, given by their flags, that have no folder or would overwrite an input or each other."""
    taken = {_canonical(each): "an input" for each in inputs if each and each != "-"}
    for flag, location in outputs.items():
        if location is None or ("://" in location and not is_store(location)) or location == os.devnull:
            continue
        if flag not in _OF_REFERENCES:
            check_local(flag, location)
        path = _canonical(location)
        if path in taken:
            raise SettingsError(f"{flag} {location} would overwrite {taken[path]}. Choose another file.")
        taken[path] = f"the output of {flag}"
        if os.path.isdir(path) or (is_store(path) and (location.endswith("/") or not Address.parse(path).key)):
            raise SettingsError(f"{flag} {location} is a folder. Give the name of a file.")
        needs_folder = location != "-" and flag not in _MAKE_THEIR_FOLDERS and not is_store(path)
        if needs_folder and not os.path.isdir(os.path.dirname(path)):
            raise SettingsError(f"{flag} {location} is in a folder that does not exist. Create the folder first.")


def location_of(given: object) -> str | None:
    """None for an argument that is itself the records or the sink."""
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None


def check_local(flag: str, location: str | None) -> None:
    if location and is_store(location):
        topic = " or kafka://HOST:PORT/TOPIC" * (flag in (*_MAKE_THEIR_FOLDERS, "--answers"))
        raise SettingsError(
            f"{flag} cannot be in an object store: only data and references can. Give a local path{topic}."
        )


def _canonical(location: str) -> str:
    if is_store(location):
        return str(Address.parse(location))
    return location if location == "-" else os.path.realpath(location)


def write_whole(location: str, text: str) -> None:
    check_local("A report", location)
    content = text.encode(errors="replace")
    if location == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        return
    replace_file(location, content, durable=False)
