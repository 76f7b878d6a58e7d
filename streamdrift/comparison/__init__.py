"""Two samples, both held whole, compared by exact tests under one error rate."""

from streamdrift.comparison.result import Comparison
from streamdrift.comparison.tables import compare_tables

__all__ = ["Comparison", "compare_tables"]
