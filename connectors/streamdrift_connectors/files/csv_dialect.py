"""How a CSV file is laid out, judged from its first rows."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice, pairwise

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.ports import Notice, State
from streamdrift.settings.values import ReadSettings
from streamdrift.tables.flat import check_columns, fold, unique_names
from streamdrift_connectors.codecs.text import as_text
from streamdrift_connectors.files.csv_records import cells, records
from streamdrift_connectors.files.interface import Reading
from streamdrift_connectors.files.text import mark_length

# Commas come last, since they also stand inside numbers and sentences.
_DELIMITERS = (b"\t", b";", b"|", b",")
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "pipe": "|", "space": " "}
_SAMPLE_ROWS, _SAMPLE_CELLS = 300, 200_000
_MAX_TITLE_ROWS = 20
_NUMBER = re.compile(rb"\s*[-+]?(?:\d[\d.,]*|\.\d+)(?:[eE][-+]?\d+)?\s*")
_YEAR = re.compile(rb"\s*(?:19|20)\d\d\s*")
_UNIT = re.compile(rb"\s*[(\[].*[)\]]\s*")
_GAPS = (b"", b"na", b"n/a", b"nan", b"null", b"none")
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

    def state(self) -> State:
        return {
            "delimiter": self.delimiter,
            "names": self.names,
            "header": self.header,
            "pads": self.pads,
            "quantities": self.quantities,
            "decimals": dict(self.decimals),
        }

    @classmethod
    def from_state(cls, state: State) -> "Dialect":
        layout = state["delimiter"], list(state["names"]), list(state["header"])
        return cls(*layout, state["pads"], state["quantities"], dict(state["decimals"]))


def carries_on(dialect: Dialect, data: bytes, last: bool, encoding: str | None) -> bool:
    """Whether the bytes go on with rows of this dialect and no header, as after `split` or `copytruncate`."""
    rows = [row for row, _ in _sample(data, dialect.delimiter.encode(), last, _MAX_TITLE_ROWS) if _has_data(row)]
    known = {fold(name) for name in dialect.header if name}
    words = re.split(r'[,;|\t"\ufeff]', as_text(b",".join(cell for row in rows[:5] for cell in row), encoding)[0])
    if not known or not rows or known.intersection(map(fold, words)):
        return False
    # The first line may be the rest of one that was cut.
    whole = [row for row in rows[:2] if len(row) == len(dialect.names)]
    return bool(whole) and (any(map(_NUMBER.fullmatch, whole[0])) or not any(map(_NUMBER.fullmatch, rows[-1])))


def chosen_delimiter(settings: ReadSettings) -> bytes | None:
    if settings.delimiter is None:
        return b"\t" if (settings.format or "").lower() == "tsv" else None
    delimiter = _NAMED.get(settings.delimiter.lower(), settings.delimiter).encode()
    if len(delimiter) != 1 or delimiter in b'"\r\n':
        raise SettingsError(f'"{settings.delimiter}" is not valid for --delimiter. Give one ASCII character, or tab.')
    return delimiter


def sniff(data: bytes, last: bool, reading: Reading) -> tuple[Dialect, int, list[Notice]] | None:
    """The dialect, where the records start and what was assumed; or None until a header and a row have come."""
    settings, start = reading.settings, mark_length(data)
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
    check_columns(len(rows[place]), settings.limits)
    decoded = [as_text(cell, reading.encoding) for cell in rows[place]]
    header = [text for text, _ in decoded]
    if settings.header_row == 0 or (settings.header_row is None and _is_data(rows[place], below)):
        if settings.header_row is None:
            notes.append("its first row looks like data, so the columns are x0, x1 and so on; see --header-row")
        below, header, place = [rows[place], *below], [], place - 1
    elif len(below) > 2 and _holds_units(rows[place + 1], below[1:]):
        notes.append("a row of units under the header was skipped")
        below, place = below[1:], place + 1
    width = Counter(map(len, below)).most_common(1)[0][0] if below else len(header)
    names = _names(header, below, width) if header else [f"x{column}" for column in range(width)]
    pads = not any(len(row) == len(names) and not row[-1].strip() for row in below)
    numeric = sum(bool(_NUMBER.fullmatch(row[0]) or _DATED.match(row[0])) for row in below)
    dialect = Dialect(delimiter.decode(), names, [name.strip() for name in header], pads, numeric * 2 > len(below))
    notices = reading.notices("skipped_rows", notes) + reading.notices("encoding", (doubt for _, doubt in decoded))
    return dialect, start + sum(size for _, size in sample[: place + 1]), notices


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
    """The first row that fills nearly all the columns in use and is no title."""
    filled = [row for row in rows if _has_data(row)]
    uses = Counter(column for row in filled for column, cell in enumerate(row) if cell.strip())
    used = sum(count * 2 >= len(filled) or count > 10 for count in uses.values())
    numbers = any(map(_NUMBER.fullmatch, filled[-1]))

    def is_header(place: int) -> bool:
        row, following = rows[place], rows[place + 1 : place + 3]
        named = [cell.strip() for cell in row if cell.strip()]
        above_numbers = any(map(_NUMBER.fullmatch, following[0] if following else ()))
        # R writes no cell above its row names, and pandas an empty one above each level of its index.
        spare = int(not row[0].strip() or (len(row) > 1 and above_numbers))
        above_data = above_numbers and not all(map(_YEAR.fullmatch, filter(_NUMBER.fullmatch, following[0])))
        if named and above_data and len(row) == len(following[0]) and not _has_data(row[: -len(named)]):
            spare = max(spare, len(row) - len(named))
        if not named or len(named) + spare < 0.75 * used:
            return False
        if len(following) < 2 or place >= _MAX_TITLE_ROWS:
            return True
        # In a narrow table a title can be as wide as the header: "Exported:,2024-03-11", or any above a gap and words.
        labelled = len(named) <= 2 and named[0].endswith(b":") and (len(named) == 1 or not named[1].endswith(b":"))
        comment = len(named) <= 2 and named[0].startswith(b"#") and b" " in named[0][2:]
        below = following[not _has_data(following[0])]
        above_words = numbers and len(named) <= 2 and _has_data(below) and not any(map(_NUMBER.fullmatch, below))
        return not (labelled or comment or (above_words and not _has_data(following[0])))

    return next(filter(is_header, range(len(rows))), rows.index(filled[0]))


def _numeric_columns(width: int, rows: list[list[bytes]]) -> list[int]:
    sample = rows[:20]
    counts = Counter(column for row in sample for column, cell in enumerate(row[:width]) if _NUMBER.fullmatch(cell))
    return sorted(column for column, count in counts.items() if count * 2 > len(sample))


def _holds_units(row: list[bytes], below: list[list[bytes]]) -> bool:
    """Whether the row has no number, and over the numbers such cells as (kg), or words and nothing else."""
    numeric = _numeric_columns(len(row), below)
    if not numeric or any(_NUMBER.fullmatch(cell) or _DATED.match(cell) for cell in row):
        return False
    words = [column for column, cell in enumerate(row) if cell.strip(b" -?").lower() not in _GAPS]
    bracketed = all(_UNIT.fullmatch(row[column]) for column in words)
    bare = set(words) <= set(numeric) and len(row) > 2 and (len(words) > 1 or len(row) > len(numeric))
    return bool(set(words) & set(numeric)) and (bracketed or bare)


def _is_data(row: list[bytes], below: list[list[bytes]]) -> bool:
    """Whether the row has a number over every column of numbers, other than a run such as 0, 1, 2 or 2023, 2024."""
    numeric = [row[column].strip() for column in _numeric_columns(len(row), below) if row[column].strip()]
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
