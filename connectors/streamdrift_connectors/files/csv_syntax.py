"""CSV blocks as tables of text. The schema gives the cells their types, so 007 keeps its zeros."""

import contextlib
import io
from itertools import filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from streamdrift.core.ports import Notice, State
from streamdrift.tables.arrays import flags, single
from streamdrift_connectors.codecs.base import Decoded, Failure, too_large
from streamdrift_connectors.codecs.text import as_text
from streamdrift_connectors.files.csv_decimals import with_points
from streamdrift_connectors.files.csv_dialect import Dialect, carries_on, sniff
from streamdrift_connectors.files.csv_records import cells, may_hold_rows, quoted, records, regular_end
from streamdrift_connectors.files.interface import Reading

_TOTAL = (
    r"(?i)^\s*(?:(?:grand |sub-?)?totals?|sum|summe|gesamt(?:summe|ergebnis)?|totale|totaal|total général)\s*:?\s*$"
)
_TOTAL_INITIALS = pa.array([*"TtSsGg "])
_ARROW_BLOCK = 2**31 - 1
_LAST_ROWS = 10


class Csv:
    """A file without a header carries on the columns of the file before it."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._settings, self._encoding = reading, reading.settings, reading.encoding
        self._dialect = Dialect.from_state(reading.state) if reading.state else Dialect(",", [], [])
        self._header_notices: list[Notice] = []
        self._notes: list[str] = []
        self._regular = False

    def state(self) -> State:
        return self._dialect.state()

    def begin(self, data: bytes, last: bool) -> int | None:
        before = self._reading.before
        if before and carries_on(dialect := Dialect.from_state(before), data, last, self._encoding):
            self._dialect = dialect
            return 0
        if (found := sniff(data, last, self._reading)) is None:
            return None
        self._dialect, start, self._header_notices = found
        return start

    def cut(self, data: bytes, last: bool) -> int:
        delimiter, width = self._dialect.delimiter.encode(), len(self._dialect.names)
        end = regular_end(data + b"\n" if last else data, delimiter, width)
        self._regular = end is not None and (not last or end > len(data))
        if last:
            return len(data)
        return sum(len(record) for record, _ in records(data, delimiter, False, width)) if end is None else end

    def parse(self, block: bytes, last: bool) -> Decoded:
        dialect, limit = self._dialect, self._settings.limits.record_bytes
        block = block.removesuffix(b"\x1a") if last else block
        table, failures = None, list[Failure]()
        if self._regular and (limit is None or len(block) <= limit) and b"\0" not in block:
            with contextlib.suppress(pa.ArrowInvalid):
                table, doubt = self._read(block)
        if table is None:
            # Rows are set aside first, so that one cut short within a letter has no say in the encoding.
            mended, failures = self._mend(block)
            table, doubt = self._read(mended)
        table = table.select([name for name in table.column_names if dialect.names[int(name)]])
        table = table.rename_columns([name for name in dialect.names if name])
        if table.num_rows and (skipped := self._not_records(table, last)).any():
            table, gone = table.filter(pa.array(~skipped)), Decoded(table, failures).kept[skipped]
            failures = [f._replace(place=f.place - int(np.searchsorted(gone, f.place))) for f in failures]
        commas = b'"' in block if dialect.delimiter == "," else dialect.delimiter == ";" or b"," in block
        if commas or self._settings.decimal == "," or "," in dialect.decimals.values():
            table = with_points(table, dialect, self._settings.decimal)
        notices = [*self._header_notices, *self._reading.notices("skipped_rows", self._notes)]
        self._header_notices, self._notes = [], []
        return Decoded(table, failures, notices + self._reading.notices("encoding", [doubt]))

    def _read(self, block: bytes) -> tuple[pa.Table, str | None]:
        if block.isascii():
            return self._table(block), None
        if self._encoding is None and _is_utf8(block):
            self._encoding = "utf-8"
        text, doubt = as_text(block, self._encoding)
        return self._table(block if self._encoding == "utf-8" and doubt is None else text.encode()), doubt

    def _table(self, block: bytes) -> pa.Table:
        names = [str(place) for place in range(len(self._dialect.names))]
        if not block or block.isspace():
            return pa.table({name: pa.nulls(0, pa.string()) for name in names})
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=min(len(block) + 1, _ARROW_BLOCK), column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=self._dialect.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _mend(self, block: bytes) -> tuple[bytes, list[Failure]]:
        """The block with only regular rows of the right width, and the records that could not be made so."""
        delimiter, width = self._dialect.delimiter.encode(), len(self._dialect.names)
        limit = self._settings.limits.record_bytes
        rows: list[bytes] = []
        failures: list[Failure] = []
        for record, sound in records(block.replace(b"\0", b""), delimiter, True, width):
            line, place = record.rstrip(b"\r\n"), len(rows) + len(failures)
            blank = not line.strip(b" \t\r\n" + delimiter)
            if blank and (width > 2 or line.count(delimiter) + 1 != width or not line):
                if delimiter * (width - 1) in line and width > 2:
                    self._notes.append("blank rows were skipped")
            elif limit is not None and len(line) > limit:
                failures.append(too_large(place, limit, line))
            elif not sound:
                failures.append(Failure(place, "malformed", "the row has a quote that is not closed", line))
            elif b'"' not in line and line.count(delimiter) + 1 == width:
                rows.append(line)
            elif (row := self._fitted(found := cells(line, delimiter), whole=line != record)) is not None:
                rows.append(quoted(row, delimiter))
                if may_hold_rows(line, delimiter, width):
                    self._notes.append("a few lines that look like rows stand between quotes, and were read as a cell")
            elif line.startswith((b"#", b"```")):
                self._notes.append("comment lines were skipped")
            else:
                detail = f"the row has {len(found)} cells and the header has {width}"
                doubt = as_text(line, self._encoding)[1]
                failures.append(Failure(place, "malformed", f"{detail}; {doubt}" if doubt else detail, line))
        return b"\n".join([*rows, b""]), failures

    def _fitted(self, row: list[bytes], whole: bool) -> list[bytes] | None:
        names = self._dialect.names
        if len(row) >= len(names):
            return None if any(cell.strip() for cell in row[len(names) :]) else row[: len(names)]
        if any(names[len(row) :]):
            if not (self._dialect.pads and whole and len(row) * 2 > len(names)):
                return None
            self._notes.append("some rows are short, and their last cells count as missing")
        return row + [b""] * (len(names) - len(row))

    def _not_records(self, table: pa.Table, last: bool) -> NDArray[np.bool_]:
        """Rows of empty cells, repeats of the header, totals, and remarks under the table."""
        first, rows = single(table.column(0)), table.num_rows
        found = {kind: np.zeros(rows, bool) for kind in ("blank rows", "repeated headers", "totals", "closing remarks")}
        if table.num_columns > 2 and all(column.null_count for column in table.columns):
            found["blank rows"] = _filled_cells(table) == 0
        if header := [cell for cell, name in zip(self._dialect.header, self._dialect.names, strict=False) if name]:
            repeats = np.ones(rows, bool)
            for cell, column in zip(header, table.columns, strict=False):
                if cell and repeats.any():
                    repeats &= flags(pc.is_in(single(column), pa.array([cell, f"\ufeff{cell}", f" {cell}"])))
            found["repeated headers"] = repeats & (
                len(header) > 1 and any(header) and len(self._dialect.header) == len(self._dialect.names)
            )
        if last and table.num_columns > 2:
            end = table.slice(max(0, rows - _LAST_ROWS))
            filled = _filled_cells(end)
            remarks = (filled == 1) & flags(pc.match_substring_regex(single(end.column(0)), r"^#|\pL\pL.*[ :]\S"))
            closing = np.logical_and.accumulate((remarks | (filled == 0))[::-1])[::-1]
            found["closing remarks"][rows - len(closing) :] = closing & remarks & ~closing[0]
        if flags(pc.is_in(pc.utf8_slice_codeunits(first, 0, 1), _TOTAL_INITIALS)).any():
            found["totals"] = self._totals(table, first, ~(found["blank rows"] | found["closing remarks"]), last)
        self._notes += [f"{kind} were skipped" for kind, where in found.items() if where.any()]
        skipped: NDArray[np.bool_] = np.logical_or.reduce(list(found.values()))
        return skipped

    def _totals(self, table: pa.Table, first: pa.Array, others: NDArray[np.bool_], last: bool) -> NDArray[np.bool_]:
        """Among words, Total may be a name. It is a total only as the last row, and the only one so labelled."""
        labelled = flags(pc.match_substring_regex(first, _TOTAL))
        if self._dialect.quantities or not labelled.any():
            return labelled
        closing = last and labelled.sum() == 1 and not others[int(labelled.argmax()) + 1 :].any()
        return labelled & (closing and table.num_columns > 1)


def _is_utf8(block: bytes) -> bool:
    """The first row with an accent, or else most accents, speak for the file. So a stray byte costs only one letter."""
    if as_text(next(filterfalse(bytes.isascii, io.BytesIO(block))))[1] is None:
        return True
    text = block.decode(errors="ignore")
    return len(text) - len(text.encode("ascii", "ignore")) > len(block) - len(text.encode())


def _filled_cells(table: pa.Table) -> NDArray[np.int64]:
    counts: NDArray[np.int64] = np.sum([flags(single(column).is_valid()) for column in table.columns], axis=0)
    return counts
