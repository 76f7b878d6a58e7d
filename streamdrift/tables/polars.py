"""Polars columns, some of whose types Arrow does not have."""

import sys
from typing import Any


def from_polars(series: Any) -> Any:
    """An Arrow array, or a list if the column holds Python objects. A column of another library converts itself."""
    polars = sys.modules.get("polars")
    if polars is None or not isinstance(series, polars.Series):
        return series.to_arrow()
    if series.dtype == polars.Object:
        # Arrow would get the objects' addresses.
        return series.to_list()
    if "Int128" not in str(series.dtype):
        return series.to_arrow()
    if hasattr(series.dtype, "ext_storage"):
        return from_polars(series.ext.storage())
    try:
        return series.cast(_narrowed(polars, series.dtype, polars.Int64)).to_arrow()
    except polars.exceptions.InvalidOperationError:
        # Text keeps every digit of a long id.
        return series.cast(_narrowed(polars, series.dtype, polars.String)).to_arrow()


def _narrowed(polars: Any, kind: Any, stand_in: Any) -> Any:
    """The type with `stand_in` for each 128-bit integer in it."""
    match kind.base_type().__name__:
        case "Int128" | "UInt128":
            return stand_in
        case "List":
            return polars.List(_narrowed(polars, kind.inner, stand_in))
        case "Array":
            return polars.Array(_narrowed(polars, kind.inner, stand_in), kind.size)
        case "Struct":
            return polars.Struct({field.name: _narrowed(polars, field.dtype, stand_in) for field in kind.fields})
        case "Map":
            return polars.Map(_narrowed(polars, kind.key, stand_in), _narrowed(polars, kind.value, stand_in))
        case "Extension":
            return _narrowed(polars, kind.ext_storage(), stand_in)
    return kind
