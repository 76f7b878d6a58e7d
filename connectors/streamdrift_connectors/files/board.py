"""A file that several processes read and append to."""

import os
from collections.abc import Iterator

from streamdrift.core.errors import InputError, ServiceError


class FileBoard:
    """It is read whole whenever it has changed, so it may be edited. With `follow`, it need not exist yet."""

    def __init__(self, path: str, *, follow: bool) -> None:
        self._path, self._follow = path, follow
        self._version: tuple[int, int, int] | None = None

    def __str__(self) -> str:
        return self._path

    def read(self) -> Iterator[tuple[str, bytes]]:
        try:
            # On NFS, opening a file is what makes another machine's changes visible.
            with open(self._path, "rb") as file:
                status = os.fstat(file.fileno())
                if (version := (status.st_ino, status.st_size, status.st_mtime_ns)) != self._version:
                    yield from ((f"{self._path}:{number}", line) for number, line in enumerate(file, 1))
                    self._version = version
        except OSError as error:
            folder = os.path.dirname(self._path) or "."
            if not (self._follow and isinstance(error, FileNotFoundError) and os.path.isdir(folder)):
                raise InputError(f"Cannot read the answers in {self._path}: {error.strerror}. Check it.") from error

    def append(self, key: str, line: bytes) -> None:
        try:
            with open(self._path, "a+b") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                # A crash or an editor can leave a last line unended. One write keeps two writers' lines apart.
                file.write((b"" if file.read(1) in (b"", b"\n") else b"\n") + line + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise ServiceError(f"Cannot write to {self._path}: {error.strerror}. Check it, and its disk.") from error

    def close(self) -> None:
        """Nothing is held open."""
