"""Whether the lines inside a quote are the text of one cell, or rows that a stray quote has swallowed.

Only the lines themselves decide, in their order. So the answer is the same however the file grew.
"""

import re
from collections.abc import Iterator

# So many lines in a row end a quote: those that resemble its own row, those as wide as the header, and those wide
# enough to be rows at all. The more common such lines are in text, the more it takes. Each is a delay for `watch`.
ALIKE_LINES, _WIDE_LINES, MOST_LINES = 10, 100, 10_000

_LATER_LINE = re.compile(rb"(?<=[\r\n])([^\r\n]++)")
_QUANTITY = re.compile(rb'[ "]*+[-+]?\.?\d[\d.,eE+]*+(?:(?P<date>[-/:]\d+[-/:]\d.*)|[-+]\d+)?[ "]*+')


class QuotedLines:
    """The lines after the first of a record that a quote carries on. `width` is the header's."""

    def __init__(self, record: bytes, delimiter: bytes, width: int) -> None:
        self._text, self._delimiter, self._width = record, delimiter, width
        before = re.split(rb"[\r\n]", record, maxsplit=1)[0].split(delimiter)[:width]
        opening = max((place for place, cell in enumerate(before) if cell.lstrip().startswith(b'"')), default=0)
        self._kinds = {place: kind for place, cell in enumerate(before[:opening]) if (kind := _kind(cell))}

    def are_rows(self) -> bool:
        """Whether the quote is to be given up, whatever follows."""
        # A list of points or a pasted table agrees with a row in a number or two.
        telling = len(self._kinds) > 2 or (self._width > 2 and "date" in self._kinds.values())
        alike = wide = possible = 0
        for row in self._rows():
            alike = alike + 1 if telling and self._is_alike(row) else 0
            wide = wide + (not self._is_text(row)) if len(row) == self._width > 1 else 0
            possible = possible + 1 if len(row) * 2 > self._width else 0
            if alike == ALIKE_LINES or wide == _WIDE_LINES or possible == MOST_LINES:
                return True
        return False

    def could_all_be_rows(self) -> bool:
        return self.are_all_alike() if self._kinds else all(len(row) == self._width for row in self._rows())

    def are_all_alike(self) -> bool:
        return all(map(self._is_alike, self._rows()))

    def _is_text(self, row: list[bytes]) -> bool:
        """Indented, as in JSON or a program, or only words where the record has numbers or dates."""
        indented = row[0][:1].isspace() and not self._text[:1].isspace()
        return indented or (bool(self._kinds) and not any(map(_kind, row)))

    def _is_alike(self, row: list[bytes]) -> bool:
        """As wide as the header, with numbers and dates where the cells before the quote have them, or with gaps."""
        if len(row) != self._width or self._is_text(row):
            return False
        same = [_kind(row[place]) == kind for place, kind in self._kinds.items() if row[place].strip()]
        return bool(same) and all(same)

    def _rows(self) -> Iterator[list[bytes]]:
        return (line[1].split(self._delimiter) for line in _LATER_LINE.finditer(self._text))


def _kind(cell: bytes) -> str | None:
    found = _QUANTITY.fullmatch(cell)
    return None if found is None else "date" if found["date"] else "number"
