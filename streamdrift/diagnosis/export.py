"""An explanation's records as a CSV file to be labelled, and that file read back."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from streamdrift.core.errors import InputError

LABEL = "true_label"
_PLACE = ("rank", "score", "id", "partition", "offset", "time")
# A spreadsheet set to another separator starts a new cell inside this one, whatever the quotes say.
_FORMULA = re.compile(r'((?:^|[,;\t\r\n])(?:"|[^\S\t\r\n])*)(?=[-=+@\uff1d\uff0b\uff0d\uff20])')


def to_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """The `records` of an explanation, with an empty `true_label` column. No cell can run as a formula.

    Examples
    --------
    >>> record = {"score": 0.9, "id": "a1", "partition": 0, "offset": 7, "time": None, "values": {"note": "=1+1"}}
    >>> to_csv([record]).splitlines()[1]
    '"","1","0.9","a1","0","7","","\\'=1+1"'
    """
    names = list(dict.fromkeys(name for record in records for name in record["values"]))
    header = [LABEL, *_PLACE]
    for name in names:
        while name in header:
            name += "_"
        header.append(name)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_inert, header))
    for rank, record in enumerate(records, 1):
        cells = [None, rank, *(record[key] for key in _PLACE[1:]), *(record["values"].get(name) for name in names)]
        writer.writerow(map(_inert, cells))
    return text.getvalue()


def read_labels(text: str) -> dict[tuple[int, int], str]:
    """The labels filled into an exported file, by partition and offset. Rows left blank are skipped."""
    text = text.removeprefix("\ufeff")
    # A spreadsheet saves with the separator of its locale.
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    labels = {}
    try:
        rows = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)
        if lacking := [name for name in (LABEL, "partition", "offset") if name not in (rows.fieldnames or ())]:
            raise InputError(f'The labelled file has no column "{lacking[0]}". Fill in a file written by --export.')
        for row in rows:
            if label := (row[LABEL] or "").strip():
                labels[int(row["partition"]), int(row["offset"])] = label
    except (csv.Error, TypeError, ValueError) as error:
        raise InputError(
            f"Line {rows.line_num} of the labelled file cannot be read. Leave its partition and offset as exported."
        ) from error
    if not labels:
        raise InputError(f'The labelled file has no labels. Write each record\'s true label under "{LABEL}".')
    return labels


def _inert(cell: Any) -> Any:
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell
