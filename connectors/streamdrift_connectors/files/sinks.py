"""Events and rejected records as JSON lines, in a file or on standard output."""

import base64
import contextlib
import json
import os
import stat
import sys
from typing import Any

from streamdrift.core.errors import ServiceError
from streamdrift.core.ports import Rejection
from streamdrift.core.results import Event


class _Lines:
    """Each line goes out at once, so that `tail -f` shows it. What a full disk refused is tried again with the next."""

    _mode = 0o666

    def __init__(self, path: str, *, append: bool = False) -> None:
        self._path = path
        self._unwritten = b""
        self._unsynced = False
        self._descriptor: int | None = None
        if path != "-":
            try:
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                self._open(0 if append else os.O_TRUNC)
            except OSError as error:
                raise self._failure(error) from error

    def _open(self, flags: int) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | flags, self._mode)
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor, status = descriptor, os.fstat(descriptor)
        self._regular, self._inode = stat.S_ISREG(status.st_mode), status.st_ino
        if self._regular and status.st_size:
            with open(self._path, "rb") as file:
                file.seek(-1, os.SEEK_END)
                # A crash can leave half a line, which must not swallow the next.
                self._unwritten = b"" if file.read(1) == b"\n" else b"\n"

    def _failure(self, error: OSError) -> ServiceError:
        place = "standard output" if self._path == "-" else self._path
        return ServiceError(f"Cannot write to {place}: {error.strerror}. Make room there, or name another place.")

    def put(self, fields: dict[str, Any]) -> None:
        line = json.dumps(fields, allow_nan=False) + "\n"
        if self._path == "-":
            try:
                sys.stdout.write(line)
                sys.stdout.flush()
            except BrokenPipeError:
                raise
            except OSError as error:
                raise self._failure(error) from error
        else:
            self._unwritten += line.encode()
            self._drain()

    def _drain(self) -> None:
        try:
            while self._unwritten and self._descriptor is not None:
                self._unwritten = self._unwritten[os.write(self._descriptor, self._unwritten) :]
                self._unsynced = True
        except OSError as error:
            raise self._failure(error) from error

    def flush(self) -> None:
        self._drain()
        if self._descriptor is None or not self._regular:
            return
        try:
            if self._unsynced:
                os.fsync(self._descriptor)
                self._unsynced = False
            if not os.path.exists(self._path) or os.stat(self._path).st_ino != self._inode:
                # The file was rotated. Later lines go to a new one under the same name.
                self._open(0)
        except OSError as error:
            raise self._failure(error) from error

    def close(self) -> None:
        try:
            self.flush()
        finally:
            if self._descriptor is not None:
                with contextlib.suppress(OSError):
                    os.close(self._descriptor)
                self._descriptor = None


class FileSink(_Lines):
    def write(self, event: Event) -> None:
        self.put(event.to_dict())


class FileDeadLetters(_Lines):
    """The file holds whole records, private columns included, so only its owner and group may read a new one."""

    _mode = 0o640

    def write(self, rejection: Rejection) -> None:
        self.put(dead_letter(rejection))


def dead_letter(rejection: Rejection) -> dict[str, Any]:
    """The record is in `payload` as text, or in `payload_base64` if it is not UTF-8."""
    fields = {key: getattr(rejection, key) for key in ("reason", "detail", "partition", "offset")}
    try:
        return fields | {"payload": None if rejection.payload is None else rejection.payload.decode()}
    except UnicodeDecodeError:
        return fields | {"payload": None, "payload_base64": base64.b64encode(rejection.payload or b"").decode()}
