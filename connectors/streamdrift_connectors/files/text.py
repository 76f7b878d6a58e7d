"""Text files, read in blocks of whole records."""

import codecs
import time
from typing import Any

from streamdrift.core.errors import LimitError
from streamdrift.settings.values import MEBIBYTE
from streamdrift_connectors.codecs.base import KEPT_BYTES, Decoded, TooManyCells, too_large
from streamdrift_connectors.codecs.filling import BATCH_BYTES, BATCH_RECORDS
from streamdrift_connectors.files.interface import Reading, Syntax
from streamdrift_connectors.files.stream import Stream

BLOCK_BYTES = 4 * MEBIBYTE
_MOST_BLOCKS = BATCH_BYTES // BLOCK_BYTES


def mark_length(data: bytes) -> int:
    """A byte-order mark is no part of the first record."""
    return len(data) - len(data.removeprefix(codecs.BOM_UTF8))


def line_end(data: bytes) -> int:
    """The place just after the last line break, or 0."""
    feed = data.rfind(b"\n")
    return max(feed, data.rfind(b"\r", feed + 1)) + 1


class TextReader:
    """Its mark counts the bytes of whole records, so half a line is read again after a restart.

    With the encoding "utf-8" the syntax gets the file's own bytes. Any other is made UTF-8 first, and counted as that.
    """

    def __init__(
        self, stream: Stream, syntax: Syntax, encoding: str, reading: Reading, byte: int | None = None
    ) -> None:
        self._stream, self._syntax, self._encoding = stream, syntax, encoding
        self._reading, self._limit = reading, reading.settings.limits.record_bytes
        self._transcoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)("replace")
        self._begun = byte is not None
        self._byte = byte or 0
        self._data = b""
        # The start of a record that is too large, and how much of it has been passed over.
        self._oversized: bytes | None = None
        self._passed = 0
        # If not 0, the most bytes to parse at once.
        self._most = 0
        self._blocks = 1
        self._to_skip = self._byte
        if self._transcoder is None:
            stream.skip(self._byte)
            self._to_skip = 0

    def mark(self) -> dict[str, Any]:
        return {"byte": self._byte, "encoding": self._encoding, "syntax": self._syntax.state()} if self._begun else {}

    def read(self, final: bool, timeout_seconds: float | None = None) -> Decoded | None:
        """The next records, or None if there are none for now. `final` says that the file will not grow."""
        wanted = BLOCK_BYTES * self._blocks
        while True:
            dry = self._fill(wanted, timeout_seconds)
            last = dry and (self._stream.ended or (final and self._stream.regular))
            if self._oversized is not None:
                if (found := self._pass_over(last)) is not None or dry:
                    return found
                continue
            if not self._begun and (skipped := self._syntax.begin(self._data, last)) is not None:
                self._begun = True
                self._consume(skipped)
            if self._begun and self._data and (decoded := self._parse(last)) is not None:
                return decoded
            if self._limit is not None and len(self._data) > max(self._limit, 0 if self._begun else BLOCK_BYTES):
                if not self._begun:
                    raise LimitError(
                        f"its first line is longer than {self._limit:,} bytes. "
                        "Check --format, or raise the limit with --limit record_bytes=SIZE"
                    )
                self._oversized = self._data[:KEPT_BYTES]
                if not last and not line_end(self._data):
                    # It is rejected once it ends, which may be never.
                    note = (
                        f"a line has no end after {self._limit:,} bytes, and all is dropped up to the next line break"
                    )
                    return Decoded.nothing(notices=self._reading.notices("skipped_rows", [note]))
            elif dry:
                return None
            else:
                wanted = 2 * len(self._data) + 1

    def _parse(self, last: bool) -> Decoded | None:
        end = self._syntax.cut(self._data[: self._most], False) if self._most and self._most < len(self._data) else 0
        end = end or self._syntax.cut(self._data, last)
        while end:
            try:
                decoded = self._syntax.parse(self._data[:end], last and end == len(self._data))
            except TooManyCells:
                size = end // 2
                # The first record may fill more than half.
                while not (shorter := self._syntax.cut(self._data[:size], False)):
                    size = (size + end + 1) // 2
                end = self._most = shorter
            else:
                self._most += self._most // 16
                self._blocks = self._blocks_after(decoded, end)
                self._consume(end)
                return decoded
        return None

    def _blocks_after(self, decoded: Decoded, size: int) -> int:
        """Each column of a batch has a fixed cost, so long records are read several blocks at a time."""
        if self._reading.settings.messages:
            # A message takes several times the bytes of its record.
            return 2
        wanted = BATCH_RECORDS * size // max(1, decoded.records) if len(decoded.table) else 0
        return max(1, min(_MOST_BLOCKS, round(wanted / BLOCK_BYTES)))

    def _fill(self, size: int, timeout_seconds: float | None) -> bool:
        """Read until `size` bytes are held. Returns whether the stream ran dry first."""
        # A block that is read in one piece and ends with a record is never copied, neither to join it nor to cut it.
        parts, held = [self._data] if self._data else [], len(self._data)
        deadline = None if timeout_seconds is None else time.monotonic() + timeout_seconds
        while held < size:
            wait = None if deadline is None else max(0.0, deadline - time.monotonic())
            if not (data := self._stream.read(self._stream.with_rest_of_line(size - held), wait)):
                break
            if self._transcoder is not None:
                data = self._transcoder.decode(data).encode(errors="replace")
                data, self._to_skip = data[self._to_skip :], max(0, self._to_skip - len(data))
            parts.append(data)
            held += len(data)
        self._data = b"".join(parts)
        return held < size

    def _consume(self, size: int) -> None:
        self._data = self._data[size:]
        self._byte += size

    def _pass_over(self, last: bool) -> Decoded | None:
        """Drop the rest of a line that is too long, without holding it."""
        breaks = [place for place in (self._data.find(b"\n"), self._data.find(b"\r")) if place >= 0]
        if not breaks and not last:
            self._passed, self._data = self._passed + len(self._data), b""
            return None
        failure = too_large(0, self._limit or 0, self._oversized or b"")
        self._consume(min(breaks) + 1 if breaks else len(self._data))
        self._byte, self._passed, self._oversized = self._byte + self._passed, 0, None
        return Decoded.nothing([failure])
