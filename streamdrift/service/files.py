"""Files that a command writes: checked before the work starts, and replaced whole or not at all."""

import os
import sys
from collections.abc import Iterable, Mapping

from streamdrift.core.disk import replace_file
from streamdrift.core.errors import SettingsError

_MAKE_THEIR_FOLDERS = ("--events", "--dead-letters")


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str | None]) -> None:
    """Refuse outputs, given by their flags, that have no folder or would overwrite an input or each other."""
    taken = {os.path.realpath(each): "an input" for each in inputs if each and each != "-"}
    for flag, location in outputs.items():
        if location is None or "://" in location or location == os.devnull:
            continue
        path = location if location == "-" else os.path.realpath(location)
        if path in taken:
            raise SettingsError(f"{flag} {location} would overwrite {taken[path]}. Choose another file.")
        taken[path] = f"the output of {flag}"
        if os.path.isdir(path):
            raise SettingsError(f"{flag} {location} is a folder. Give the name of a file.")
        if location != "-" and flag not in _MAKE_THEIR_FOLDERS and not os.path.isdir(os.path.dirname(path)):
            raise SettingsError(f"{flag} {location} is in a folder that does not exist. Create the folder first.")


def write_whole(location: str, text: str) -> None:
    content = text.encode(errors="replace")
    if location == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        return
    replace_file(location, content, durable=False)
