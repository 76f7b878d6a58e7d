"""How a CSV file is laid out, judged from its first rows."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice, pairwise

from streamdrift.errors import InputError, SettingsError
from streamdrift.settings import ReadSettings
from streamdrift.values import check_columns, unique_names
from streamdrift_connectors.codecs.text import as_utf8
from streamdrift_connectors.files.csv_records import cells, records

# Commas come last, since they also stand inside numbers and sentences.
_DELIMITERS = (b"\t", b";", b"|", b",")
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "pipe": "|", "space": " "}
_SAMPLE_ROWS, _SAMPLE_CELLS = 300, 200_000
_NUMBER = re.compile(rb"\s*[-+]?(?:\d[\d.,]*|\.\d+)(?:[eE][-+]?\d+)?\s*")
_DATED = re.compile(rb"\s*\d{1,4}[-/.]\d\d?[-/.]\d{1,4}")


@dataclass
class Dialect:
    """`names` has one for every cell of a row, and "" for a column that is dropped. `header` is as it was written.

    `pads` says that the writer leaves out empty cells at the end of a row. `quantities` says that the first column
    holds numbers or dates. `decimals` has the decimal mark of each column that has shown one.
    """

    delimiter: str
    names: list[str]
    header: list[str]
    pads: bool = False
    quantities: bool = False
    decimals: dict[str, str] = field(default_factory=dict)


def chosen_delimiter(settings: ReadSettings) -> bytes | None:
    if settings.delimiter is None:
        return b"\t" if (settings.format or "").lower() == "tsv" else None
    delimiter = _NAMED.get(settings.delimiter.lower(), settings.delimiter).encode()
    if len(delimiter) != 1 or delimiter in b'"\r\n':
        raise SettingsError(f'"{settings.delimiter}" is not valid for --delimiter. Give one ASCII character, or tab.')
    return delimiter


def sniff(data: bytes, last: bool, settings: ReadSettings) -> tuple[Dialect, int, list[str]] | None:
    """The dialect, where the records start and what was assumed; or None until a header and a row have come."""
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    delimiter, skipped = chosen_delimiter(settings), 0
    if hint := re.compile(rb'"?sep=([^\r\n"])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE).match(data, start):
        start, delimiter, skipped = hint.end(), delimiter or hint[1], 1
    body = data[start:]
    wanted = _SAMPLE_ROWS + (settings.header_row or 0)
    samples = {mark: _sample(body, mark, last, wanted) for mark in ([delimiter] if delimiter else _DELIMITERS)}
    delimiter = delimiter or _best(samples)
    sample = samples[delimiter]
    rows = [row for row, _ in sample]
    filled = [row for row in rows if _has_data(row)]
    if not last and len(filled) < 2:
        return None
    if not filled:
        return Dialect(delimiter.decode(), [], []), len(data), []

    notes = []
    place = _header_place(rows) if settings.header_row is None else max(0, settings.header_row - 1 - skipped)
    if place >= len(rows) and last:
        raise InputError(
            f"it has {len(rows)} rows, so row {settings.header_row} cannot be its header. See --header-row"
        )
    below = [row for row in rows[place + 1 :] if _has_data(row)]
    if not below and not last:
        return None
    if titles := sum(map(_has_data, rows[:place])) if settings.header_row is None else 0:
        notes.append(
            f"{titles} title row{'s' * (titles > 1)} above the header {'were' if titles > 1 else 'was'} skipped"
        )
    header = [as_utf8(cell).decode() for cell in rows[place]]
    check_columns(len(header), settings.limits)
    if settings.header_row == 0 or (settings.header_row is None and _is_data(rows[place], below)):
        if settings.header_row is None:
            notes.append("its first row looks like data, so the columns are x0, x1 and so on; see --header-row")
        below, header, place = [rows[place], *below], [], place - 1
    width = Counter(map(len, below)).most_common(1)[0][0] if below else len(header)
    names = _names(header, below, width) if header else [f"x{column}" for column in range(width)]
    pads = not any(len(row) == len(names) and not row[-1].strip() for row in below)
    numeric = sum(bool(_NUMBER.fullmatch(row[0]) or _DATED.match(row[0])) for row in below)
    dialect = Dialect(delimiter.decode(), names, [name.strip() for name in header], pads, numeric * 2 > len(below))
    return dialect, start + sum(size for _, size in sample[: place + 1]), notes


def _sample(data: bytes, delimiter: bytes, last: bool, rows: int) -> list[tuple[list[bytes], int]]:
    found, budget = [], _SAMPLE_CELLS
    for record, sound in islice(records(data, delimiter, last), rows):
        found.append((cells(record, delimiter) if sound else [record], len(record)))
        if (budget := budget - len(found[-1][0])) < 0 and len(found) > 20:
            break
    return found


def _has_data(row: list[bytes]) -> bool:
    return any(cell.strip() for cell in row)


def _best(samples: dict[bytes, list[tuple[list[bytes], int]]]) -> bytes:
    """The delimiter that splits most rows, the header among them, into about the same number of cells."""

    def score(delimiter: bytes) -> tuple[bool, float, int]:
        rows = [row for row, _ in samples[delimiter] if _has_data(row)]
        widths = [len(row) for row in rows if len(row) > 1]
        if not widths or len(widths) * 2 < len(rows[-20:]):
            return False, 0, 0
        width = Counter(widths).most_common(1)[0][0]
        first = next(row for row in rows if len(row) >= width - 1 and len(row) > 1)
        # A list of tags or a decimal comma splits the rows but not the header above them.
        headed = first is rows[0] or not _is_data(first, rows[-20:])
        quotes = any(cell.count(b'"') % 2 for cell in first)
        return headed and not quotes, round(len(widths) / len(rows), 1), -_DELIMITERS.index(delimiter)

    scores = {delimiter: score(delimiter) for delimiter in samples}
    best = max(scores, key=scores.__getitem__)
    if not scores[best][1]:
        return b","
    if best == b"," and not scores[best][0] and all(len(row) <= 2 for row, _ in samples[best]):
        # One column of numbers with decimal commas.
        return b";"
    return best


def _header_place(rows: list[list[bytes]]) -> int:
    """The first row that fills nearly all the columns in use. Titles fill one or two."""
    filled = [row for row in rows if _has_data(row)]
    uses = Counter(column for row in filled for column, cell in enumerate(row) if cell.strip())
    used = sum(count * 2 >= len(filled) or count > 10 for count in uses.values())

    def is_header(place: int) -> bool:
        row = rows[place]
        named = sum(bool(cell.strip()) for cell in row) + (not row[0].strip())
        if not _has_data(row) or named < 0.75 * used:
            return False
        # "Exported:,2024-03-11" is a title, however narrow the table.
        above = place < len(rows) - 2 and place < 20
        remark = row[0].startswith((b"# ", b"##")) and not row[0][2:].strip().isidentifier()
        gap = (
            above
            and not _has_data(rows[place + 1])
            and not _is_data(rows[place + 2], filled[-20:])
            and any(map(_NUMBER.fullmatch, filled[-1]))
        )
        return not (
            above
            and (
                remark or gap or (row[0].rstrip().endswith(b":") and named <= 2 and not row[-1].rstrip().endswith(b":"))
            )
        )

    return next(filter(is_header, range(len(rows))), rows.index(filled[0]))


def _is_data(row: list[bytes], below: list[list[bytes]]) -> bool:
    """Whether the row has a number over every column of numbers, other than a run such as 0, 1, 2 or 2023, 2024."""
    numeric = [
        cell.strip()
        for column, cell in enumerate(row)
        if sum(column < len(other) and bool(_NUMBER.fullmatch(other[column])) for other in below[:20]) * 2
        > len(below[:20])
        and cell.strip()
    ]
    if not numeric or not all(map(_NUMBER.fullmatch, numeric)):
        return False
    if not all(cell.isdigit() and len(cell) < 10 for cell in numeric):
        return True
    numbers = list(map(int, numeric))
    return not (all(b - a == 1 for a, b in pairwise(numbers)) and (len(numbers) > 1 or numbers == [0]))


def _names(header: list[str], below: list[list[bytes]], width: int) -> list[str]:
    def used(column: int) -> bool:
        return any(column < len(row) and row[column].strip() for row in below)

    if width == len(header) + 1 and below:
        # Either every row ends with a delimiter, or R wrote row names under no heading.
        row_names = (
            used(width - 1) and all(len(row) == width for row in below) and len({row[0] for row in below}) == len(below)
        )
        header = ["", *header] if row_names else header if used(width - 1) else [*header, ""]
    header = [" ".join(name.split()) for name in header]
    header[0] = header[0].removeprefix("# ")
    names = unique_names(header)
    return [
        name if written or used(column) else ""
        for column, (name, written) in enumerate(zip(names, header, strict=True))
    ]
