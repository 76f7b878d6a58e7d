"""The loops that run for every value, compiled from the C files in this folder.

Each repeats Python code, which defines its result and runs wherever `compiled()` is
None. The modules here check every array that C will read, and a call does not hold the interpreter's lock.
"""

from streamdrift.kernels.cells import add_contrasts, add_levels, learn_contrasts, screen_contrasts, suspect_traffic
from streamdrift.kernels.columns import Columns
from streamdrift.kernels.counting import CellCounter, add_pairs, count_grid
from streamdrift.kernels.library import Library, compiled
from streamdrift.kernels.steps import count_ties

__all__ = [
    "CellCounter",
    "Columns",
    "Library",
    "add_contrasts",
    "add_levels",
    "add_pairs",
    "compiled",
    "count_grid",
    "count_ties",
    "learn_contrasts",
    "screen_contrasts",
    "suspect_traffic",
]
