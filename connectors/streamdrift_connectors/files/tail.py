"""One followed file, known by its content and not by its name."""

import contextlib
import os
import time
from typing import Any

from streamdrift.core.errors import InputError, LimitError
from streamdrift.core.ports import Notice
from streamdrift.settings.values import MEBIBYTE, ReadSettings
from streamdrift_connectors.codecs.base import Decoded
from streamdrift_connectors.files.formats import FORMATS
from streamdrift_connectors.files.listing import Part, format_by_name
from streamdrift_connectors.files.logfile import LogFile
from streamdrift_connectors.files.stream import Fingerprint, Rewritten, Stream
from streamdrift_connectors.files.text import line_end

# A file that cannot be read and has changed this recently is taken to be on its way.
_WRITING_SECONDS = 2.0
_ALL_ROWS = 2**62
_FIRST_BYTES = 2**16


class Tail:
    """`origin` is the name under which the file is or was written, and `path` is where it is now."""

    def __init__(self, origin: str, path: str, root: str | None, settings: ReadSettings) -> None:
        self.origin, self.path, self._root, self._settings = origin, path, root, settings
        self.fingerprint = Fingerprint(0, "", "")
        self.mark: dict[str, Any] = {}
        self.inode = self.size = self.modified_ns = 0
        # Set when the file has left its folder and only the open descriptor still reaches it.
        self.detached = False
        # Whether everything was read that the file held when it was last seen.
        self.drained = False
        self._file: LogFile | None = None
        self._dry_at: tuple[int, int, bool] | None = None

    def state(self) -> dict[str, Any]:
        names = {"origin": self.origin, "path": self.path, "root": self._root, "inode": self.inode}
        sizes = {"size": self.size, "modified_ns": self.modified_ns, "drained": self.drained}
        fingerprint = [self.fingerprint.size, self.fingerprint.head, self.fingerprint.tail]
        return names | sizes | {"fingerprint": fingerprint, "mark": self.mark}

    @classmethod
    def from_state(cls, state: dict[str, Any], settings: ReadSettings) -> "Tail":
        tail = cls(state["origin"], state["path"], state["root"], settings)
        tail.inode, tail.size, tail.modified_ns = state["inode"], state["size"], state["modified_ns"]
        tail.fingerprint, tail.mark = Fingerprint(*state["fingerprint"]), state["mark"]
        tail.drained = state["drained"]
        return tail

    @property
    def unread_bytes(self) -> int:
        return 0 if self.drained else max(0, self.size - self.mark.get("byte", 0))

    def still_open(self) -> bool:
        """Whether the file is open and holds what was read from it."""
        stream = self._file and self._file.stream
        return bool(stream and (not stream.seekable or stream.intact()))

    def is_at(self, path: str, status: os.stat_result) -> bool:
        if status.st_ino == self.inode:
            unchanged = (status.st_size, status.st_mtime_ns) == (self.size, self.modified_ns)
            if (unchanged and (self._dry_at is not None or not self.mark)) or (
                self.mark and self._file and self._file.by_lines and self.still_open()
            ):
                return True
        return bool(self.mark) and self.fingerprint.starts(path, self._settings.limits)

    def move(self, path: str, status: os.stat_result) -> None:
        if status.st_ino != self.inode:
            self.close()
        self.drained &= (status.st_size, status.st_mtime_ns) == (self.size, self.modified_ns)
        self.path, self.inode, self.detached = path, status.st_ino, False
        self.size, self.modified_ns = status.st_size, status.st_mtime_ns

    def meet(self, status: os.stat_result) -> None:
        """Note how a new file starts, since it may be truncated and filled again before its turn comes."""
        self.move(self.path, status)
        self.drained = not self.size
        with contextlib.suppress(OSError, InputError):
            self.fingerprint = Fingerprint.of(self.path, min(self.size, _FIRST_BYTES), self._settings.limits)

    def quiet_seconds(self) -> float:
        return time.time() - self.modified_ns / 1e9

    def read(self, final: bool, before: dict[str, Any] | None = None) -> Decoded | None:
        """The next records, or None if there are none for now. Raises Rewritten if the file is not what it was."""
        now = (self.size, self.modified_ns, final)
        if (self._dry_at == now or not self.size) and not self.detached:
            return None
        images = format_by_name(self.path) == "images"
        if images and self.quiet_seconds() < _WRITING_SECONDS:
            return None
        file = self._file or self._open(images, before)
        try:
            decoded = file.read(final)
            decoded = file.read(True) if decoded is None and file.by_rows else decoded
        except InputError as error:
            if isinstance(error, LimitError) or (file.stream is not None and file.stream.seekable and not file.by_rows):
                raise
            self.close()
            if self.quiet_seconds() < _WRITING_SECONDS:
                return None
            self._dry_at, self.drained = now, True
            return Decoded.nothing(notices=[Notice("skipped_file", f"{error} It is read again if it changes.")])
        self._note(file)
        self._dry_at = now if decoded is None else None
        self.drained = decoded is None
        if decoded is None and not (file.by_lines and file.stream and file.stream.seekable):
            self.close()
        return decoded

    def skip_to_end(self) -> None:
        """Pass over the records that the file holds now."""
        while self.read(False) is not None:
            file, mark = self._file, self.mark
            if file is not None and file.by_rows:
                self.mark = mark | {"rows": _ALL_ROWS}
            elif mark and file and file.stream and file.stream.seekable and FORMATS[mark["format"]].lines:
                start = max(mark["byte"], self.size - MEBIBYTE)
                end = line_end(os.pread(file.stream.descriptor, max(0, self.size - start), start))
                if mark["encoding"] != "utf-8" or not end:
                    continue
                self.mark = mark | {"byte": start + end}
                file.stream.skip(start + end)
                self._note_bytes(file.stream)
            else:
                continue
            self.close()
            return

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _open(self, images: bool, before: dict[str, Any] | None) -> LogFile:
        part = Part(self.path, self._root, (self.path,) if images else ())
        try:
            file = LogFile(part, self._settings, self.mark, before=before, guarded=True)
        except InputError:
            if os.path.exists(self.path):
                raise
            raise Rewritten from None
        moved = file.stream is not None and os.fstat(file.stream.descriptor).st_ino != self.inode
        if moved or (self.fingerprint.size and not self.fingerprint.starts(self.path, self._settings.limits)):
            file.close()
            raise Rewritten
        self._file = file
        return file

    def _note(self, file: LogFile) -> None:
        self.mark = file.mark()
        if file.by_lines and file.stream is not None:
            self._note_bytes(file.stream)
        elif file.by_rows and self.fingerprint.size <= _FIRST_BYTES < self.size:
            self.fingerprint = Fingerprint.of(self.path, self.size, self._settings.limits)

    def _note_bytes(self, stream: Stream) -> None:
        if stream.offset > self.fingerprint.size:
            self.fingerprint = stream.fingerprint()
