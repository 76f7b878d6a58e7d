"""What a test returns."""

import math
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    """A statistic, its p-value and the sample sizes. A p-value that would underflow is the smallest normal float."""

    statistic: float
    pvalue: float
    sizes: tuple[int, ...]

    def __post_init__(self) -> None:
        if math.isnan(self.pvalue):
            raise ValueError("A test gave a p-value of NaN.")
        object.__setattr__(self, "statistic", float(self.statistic))
        object.__setattr__(self, "pvalue", min(1.0, max(float(self.pvalue), sys.float_info.min)))


def check_sizes(first: int, second: int, least: int = 1) -> tuple[int, int]:
    if min(first, second) < least:
        raise ValueError(f"The samples hold {first} and {second} values, and the test needs {least} in each.")
    return int(first), int(second)
