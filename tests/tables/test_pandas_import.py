import subprocess
import sys

import pytest

pytest.importorskip("pandas")

_START = """
import sys
import pyarrow as pa
from streamdrift.tables import pandas_import, to_table
from streamdrift.tables.arrays import to_text
pandas_import.put_off()
to_table(pa.table({"x": [1.5, None], "t": pa.array([1, 2], pa.timestamp("us"))})).to_pylist()
assert "pandas" not in sys.modules
"""


def printed(code):
    done = subprocess.run([sys.executable, "-c", _START + code], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout.strip()


def test_pandas_is_imported_once_a_table_has_nanoseconds():
    code = 'print(to_text(to_table(pa.table({"t": pa.array([[1]], pa.list_(pa.timestamp("ns")))}))["t"])[0])'
    assert printed(code) == '["1970-01-01 00:00:00.000000001"]'


def test_the_users_code_finds_pyarrow_with_pandas():
    code = """
from streamdrift.encoders.foreign import imported
imported("math:sqrt")
import pandas
print(pa.array(pandas.Series([1.0, None])).null_count)
"""
    assert printed(code) == "1"
