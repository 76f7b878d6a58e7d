"""Decimal commas, rewritten with points so that the schema sees one spelling."""

import pyarrow as pa
import pyarrow.compute as pc

from streamdrift.core.display import form_of
from streamdrift.core.errors import InputError
from streamdrift.tables.arrays import single
from streamdrift_connectors.files.csv_dialect import Dialect

# Signs, currencies and padding, in any order: -€1,50, € (1,50), 1,50- € and 1,50 CR. The schema judges them.
_SIGNS = r"[-+()\x{2212}\x{2013}\s\x{a0}\x{202f}]*"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|[A-Z]{3}"
_BEFORE = rf"^{_SIGNS}(?:{_CURRENCY})?{_SIGNS}"
_AFTER = rf"(?:[eE][-+]?\d+)?{_SIGNS}(?:%|{_CURRENCY})?{_SIGNS}(?i:[CD]R)?\s*$"
_DOTTED = r"^\s*\d+(?:\.\d+){2,}\s*$"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_ADDRESS = rf"^\s*{_OCTET}(?:\.{_OCTET}){{3}}\s*$"
_SPACES = r"' \x{a0}\x{202f}\x{2009}\x{2019}"
_SAMPLE_ROWS = 2000


def _written_with(decimal: str, group: str) -> str:
    return (
        rf"{_BEFORE}(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)(?:[{decimal}]\d+)?|[{decimal}]\d+){_AFTER}"
    )


_READS_AS = {",": _written_with(",", "."), ".": _written_with(".", ",")}


def _evidence(column: pa.ChunkedArray, delimiter: str) -> tuple[str | None, str | None]:
    """The mark that a column of numbers shows, or else a value of it that reads both ways, such as 1,234."""
    marked = pc.match_substring(column, ",")
    marked = single(column.filter(pc.or_(marked, pc.match_substring(column, ".")))[:_SAMPLE_ROWS])
    if not len(marked):
        return None, None
    comma, point = (pc.match_substring_regex(marked, _READS_AS[mark]) for mark in ",.")
    if pc.or_(comma, point).true_count < 0.8 * len(marked):
        return "", None
    dotted = pc.match_substring_regex(marked, _DOTTED)
    if dotted.true_count and not pc.match_substring(marked, ",").true_count:
        # Addresses and versions may have groups of three too, but not all do, and a group of theirs has no leading 0.
        if pc.and_not(dotted, comma).true_count or pc.all(pc.match_substring_regex(marked, _ADDRESS)).as_py():
            return "", None
        if delimiter != ";" and not pc.match_substring(marked, ".0").true_count:
            return None, marked.filter(dotted)[0].as_py()
    commas, points = pc.and_not(comma, point).true_count, pc.and_not(point, comma).true_count
    if commas or points:
        return "," if commas > points else ".", None
    return None, marked.filter(comma)[0].as_py()


def with_points(table: pa.Table, dialect: Dialect, decimal: str | None) -> pa.Table:
    """A column's first numbers that read only one way settle its mark, and a column without any follows the others."""
    unsettled = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name not in dialect.decimals:
            mark, either = _evidence(column, dialect.delimiter)
            if mark is not None:
                dialect.decimals[name] = mark and (decimal or mark)
            elif either is not None:
                unsettled[name] = either
    for name, value in unsettled.items():
        shown = set(dialect.decimals.values()) - {""}
        if (
            decimal is None
            and len(shown) != 1
            and (dialect.delimiter == ";" or "," in shown or (dialect.delimiter != "," and "," in value))
        ):
            raise InputError(
                f'column "{name}" has numbers of the form "{form_of(value)}", and nothing shows whether that is a '
                "decimal mark or separates thousands. Name the decimal mark with --decimal , or --decimal ."
            )
        dialect.decimals[name] = decimal or (shown.pop() if len(shown) == 1 else ".")
    for place, name in enumerate(table.column_names):
        if dialect.decimals.get(name) == ",":
            column = table.column(place)
            plain = pc.replace_substring(pc.replace_substring(column, ".", ""), ",", ".")
            table = table.set_column(
                place, name, pc.if_else(pc.match_substring_regex(column, _READS_AS[","]), plain, column)
            )
    return table
