"""The bytes of a file or a pipe, decompressed within the limit on growth."""

import bz2
import contextlib
import gzip
import hashlib
import io
import lzma
import os
import select
import stat
import sys
import zlib
from typing import IO, Any, NamedTuple

import pyarrow as pa

from streamdrift.core.errors import InputError, LimitError
from streamdrift.settings.values import MEBIBYTE, Limits

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")

_HEAD, _TAIL = 1024, 256
# A block of fewer lines than this is not worth ending on one.
_LINES_A_BLOCK = 64
# Small inputs may grow by any ratio: a megabyte of one repeated line is harmless.
FREE_GROWTH = 64 * MEBIBYTE
# More than a decompressor reads ahead, so that the bytes it has taken by then show how much the file grows.
_TRIAL_BYTES = MEBIBYTE // 2


class Rewritten(Exception):
    """The file no longer holds what was read from it."""


class Fingerprint(NamedTuple):
    """Recognises a file under any name, also compressed, by digests of the start and the end of its first bytes."""

    size: int
    head: str
    tail: str

    @staticmethod
    def of(path: str, size: int, limits: Limits) -> "Fingerprint":
        with contextlib.closing(Stream(path, limits)) as stream:
            stream.skip(size)
            return stream.fingerprint()

    def starts(self, path: str, limits: Limits) -> bool:
        """Whether the file at `path` begins with the bytes that this was taken from."""
        try:
            return self.of(path, self.size, limits) == self
        except (OSError, InputError):
            return False


class _Raw(io.RawIOBase):
    """Counts the bytes that a decompressor takes, and hands it first those that showed which one is needed."""

    def __init__(self, descriptor: int, first: bytes) -> None:
        self._descriptor, self._first = descriptor, first
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._first[: len(buffer)] or os.read(self._descriptor, len(buffer))
        self._first = self._first[len(data) :]
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)


class Stream:
    """`read` gives no bytes when there are none for now. Only a pipe or a compressed file is ever `ended`.

    A `copy` is read in place of the path, from its start.
    """

    def __init__(self, path: str, limits: Limits, *, guarded: bool = False, copy: IO[bytes] | None = None) -> None:
        if copy is not None:
            self.descriptor = os.dup(copy.fileno())
            os.lseek(self.descriptor, 0, os.SEEK_SET)
        else:
            self.descriptor = os.dup(sys.stdin.fileno()) if path == "-" else os.open(path, os.O_RDONLY)
        self.regular = path != "-" and stat.S_ISREG(os.fstat(self.descriptor).st_mode)
        self.offset = 0
        self.ended = False
        self._path, self._limits, self._guarded, self._copy = path, limits, guarded, copy
        self._head = self._tail = self._ahead = b""
        self._raw: _Raw | None = None
        self._inflater: Any = None

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    @property
    def seekable(self) -> bool:
        """Whether the bytes are those of the file on disk. Known once something was peeked or read."""
        return self.regular and self._inflater is None

    def peek(self, size: int, timeout_seconds: float | None = None) -> bytes:
        while len(self._ahead) < size and (more := self._fetch(size - len(self._ahead), timeout_seconds)):
            self._ahead += more
        return self._ahead[:size]

    def read(self, size: int, timeout_seconds: float | None = None) -> bytes:
        """Up to `size` bytes. A pipe is waited for, at most `timeout_seconds`. If `guarded`, may raise Rewritten."""
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        data = data or self._fetch(size, timeout_seconds)
        # Checked after reading, or the file could be rewritten between the check and the read.
        if self._guarded and self.seekable and not self.intact():
            raise Rewritten
        self.offset += len(data)
        self._head += data[: _HEAD - len(self._head)]
        self._tail = (self._tail + data[-_TAIL:])[-_TAIL:]
        return data

    def with_rest_of_line(self, size: int) -> int:
        """A size to read that is at most a little larger, and ends with a line break if the file has one there."""
        if not self.seekable:
            return size
        return size + os.pread(self.descriptor, size // _LINES_A_BLOCK, self.offset + size).find(b"\n") + 1

    def skip(self, offset: int) -> None:
        """Go forward to `offset`, or to the end if that comes first."""
        self._read_to(min(offset, _HEAD))
        if self.seekable and (target := min(offset, os.fstat(self.descriptor).st_size) - _TAIL) > self.offset:
            self.offset, self._ahead, self._tail = os.lseek(self.descriptor, target, os.SEEK_SET), b"", b""
        self._read_to(offset)

    def _read_to(self, offset: int) -> None:
        while self.offset < offset and self.read(min(offset - self.offset, MEBIBYTE)):
            pass

    def check_growth_ahead(self) -> None:
        """Refuse a file that grows too much from its start on, before the far larger cost of parsing what it holds."""
        ratio = self._limits.decompression_ratio
        if not self.regular or self._inflater is None or ratio is None:
            return
        reached = os.lseek(self.descriptor, 0, os.SEEK_CUR)
        with contextlib.closing(Stream(self._path, self._limits, copy=self._copy)) as trial:
            try:
                while trial.read(MEBIBYTE) and trial._raw is not None:
                    if trial._raw.count > max(_TRIAL_BYTES, 2 * trial.offset / ratio):
                        return
            except LimitError:
                raise
            except InputError:
                # Damage is reported once the records before it have been read.
                return
            finally:
                # The two streams of a copy share one offset.
                os.lseek(self.descriptor, reached, os.SEEK_SET)

    def intact(self) -> bool:
        tail = os.pread(self.descriptor, len(self._tail), self.offset - len(self._tail))
        return tail == self._tail and os.pread(self.descriptor, len(self._head), 0) == self._head

    def fingerprint(self) -> Fingerprint:
        head, tail = (hashlib.blake2b(data, digest_size=8).hexdigest() for data in (self._head, self._tail))
        return Fingerprint(self.offset, head, tail)

    def _fetch(self, size: int, timeout_seconds: float | None) -> bytes:
        if self.ended:
            return b""
        if self._inflater is not None:
            return self._inflate(size)
        if not self.regular and not select.select([self.descriptor], [], [], timeout_seconds)[0]:
            return b""
        data = os.read(self.descriptor, size)
        self.ended = not data and not self.regular
        if data and self._raw is None:
            self._raw = _Raw(self.descriptor, data)
            self._inflater = _inflater(data, self._raw)
            if self._inflater is not None:
                return self._inflate(size)
        return data

    def _inflate(self, size: int) -> bytes:
        try:
            data: bytes = self._inflater.read1(min(size, MEBIBYTE))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"its compressed data is damaged or cut short ({error}). Copy the file again") from error
        self.ended = not data
        grown, ratio = self.offset + len(self._ahead) + len(data), self._limits.decompression_ratio
        if ratio is not None and self._raw is not None and grown > max(FREE_GROWTH, ratio * self._raw.count):
            raise growth_error(ratio)
        return data


def growth_error(ratio: int) -> LimitError:
    return LimitError(
        f"it grows more than {ratio:,} times when decompressed. If that is expected, use --limit decompression_ratio=N"
    )


def _inflater(first: bytes, raw: _Raw) -> Any:
    if first.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=io.BufferedReader(raw))
    if first.startswith(b"\x28\xb5\x2f\xfd") or first[1:4] == b"\x2a\x4d\x18":
        return pa.CompressedInputStream(raw, "zstd")
    if first.startswith(b"BZh") and first[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.BZ2File(io.BufferedReader(raw))
    return lzma.LZMAFile(io.BufferedReader(raw)) if first.startswith(b"\xfd7zXZ\0") else None
