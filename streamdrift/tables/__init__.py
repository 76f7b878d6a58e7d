"""Data from anywhere as flat Arrow tables. Nothing here knows what a column means."""

from streamdrift.tables.arrays import tensor_array
from streamdrift.tables.flat import check_columns, concat_tables, flatten, fold
from streamdrift.tables.rows import rows_to_table
from streamdrift.tables.tables import to_table

__all__ = ["check_columns", "concat_tables", "flatten", "fold", "rows_to_table", "tensor_array", "to_table"]
