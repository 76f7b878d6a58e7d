"""pyarrow imports pandas, if it is installed, as it makes its first array. That takes a third of a second.

A command has a process to itself, and can put the import off until it would change a result.
"""

import contextlib
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder

import pyarrow as pa

_put_off = False


class _WithoutPandas(MetaPathFinder):
    def find_spec(self, fullname: str, path: Sequence[str] | None = None, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(name=fullname)


def put_off() -> None:
    """Let pyarrow look for pandas now, and not find it. Others can import it as before."""
    global _put_off
    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(finder)
    _put_off = "pandas" not in sys.modules


def catch_up() -> None:
    """Undo `put_off`. The user's own code must find pyarrow as it is in any other process."""
    global _put_off
    if _put_off:
        with contextlib.suppress(ImportError):
            pa.table({}).to_pandas()
        _put_off = False


def catch_up_for(schema: pa.Schema) -> None:
    """Only through pandas does pyarrow make Python values of times in nanoseconds, at any depth."""
    if _put_off and any("[ns" in str(kind) for kind in schema.types):
        catch_up()
