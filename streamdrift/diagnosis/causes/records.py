"""The explanations that concern whole records: they are lost, or come more than once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtr

from streamdrift.diagnosis.causes.cause import Cause
from streamdrift.twosample.fisher import rate_test

_LOST, REPEATED = Cause("lost", "records may have been lost"), Cause("repeated", "records are being repeated")
_ALPHA = 0.01
# No holiday or storm of the benchmark's logs leaves under a fifth of the traffic.
_SILENT = 0.1
# So many ticks before a loss must usually hold this part of the traffic after it, or they say too little.
_LEAD_TICKS, _BUSY = 3, 1 / 3
# Fewer further repeats than this explain neither a surge nor a column's change, and large orders bring as many.
_MORE_REPEATS = 1 / 3


def repetition(before: Sequence[float], now: Sequence[float]) -> Cause | None:
    """From the number of repeats and of all records: whether leaving the repeats out would undo a real rise."""
    if not before[1] or not now[1]:
        return None
    found = rate_test(*map(round, (*before, *now)))
    return REPEATED if found.pvalue < _ALPHA and found.statistic > _MORE_REPEATS else None


def loss(counts: NDArray[np.float64], usual: NDArray[np.float64], onset: int) -> Cause | None:
    """From the records of each tick and the fewest that are usual, of which those from `onset` on are far too few.

    A holiday begins in the night, and a storm thins the traffic by degrees. So the stream must have fallen all but
    silent, or else have been in full flow just before.
    """
    if counts[onset:].sum() <= _SILENT * usual[onset:].sum():
        return _LOST
    before = slice(max(onset - _LEAD_TICKS, 0), onset)
    busy = usual[before].sum() >= _BUSY * _LEAD_TICKS * usual[onset:].mean()
    return _LOST if busy and pdtr(counts[before].sum(), usual[before].sum()) > _ALPHA else None
