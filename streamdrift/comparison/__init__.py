"""One decision on a sample as a whole: against another sample by exact tests, or against a saved reference."""

from streamdrift.comparison.result import Comparison
from streamdrift.comparison.tables import compare_tables

__all__ = ["Comparison", "compare_tables"]
