"""Replacing a file whole or not at all."""

import contextlib
import os
from pathlib import Path

from streamdrift.core.errors import ServiceError


def replace_file(path: str | os.PathLike[str], content: bytes, *, durable: bool) -> None:
    """If `durable`, the content is on the disk before it takes the name. A pipe or device is written in place."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(content)
            return
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise ServiceError(
            f"Cannot write {path}: {error.strerror}. Free some space, or choose another path."
        ) from error
