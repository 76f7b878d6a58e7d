"""Data from anywhere as flat Arrow tables. Nothing here knows what a column means."""

from streamdrift.tables.arrays import is_list, is_number, is_text, join, plain, tensor_array, to_text
from streamdrift.tables.flat import check_columns, concat_tables, flatten, fold, unique_names
from streamdrift.tables.rows import rows_to_table
from streamdrift.tables.tables import to_table

__all__ = [
    "check_columns",
    "concat_tables",
    "flatten",
    "fold",
    "is_list",
    "is_number",
    "is_text",
    "join",
    "plain",
    "rows_to_table",
    "tensor_array",
    "to_table",
    "to_text",
    "unique_names",
]
