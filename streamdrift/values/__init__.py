"""Data from anywhere as flat Arrow tables. Nothing here knows what a column means."""

from streamdrift.values.arrays import is_list, is_number, is_text, join, plain, tensor_array, to_text
from streamdrift.values.flat import check_columns, concat_tables, flatten, fold, unique_names
from streamdrift.values.rows import rows_to_table
from streamdrift.values.tables import to_table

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
