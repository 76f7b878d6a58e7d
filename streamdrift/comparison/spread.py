"""Whether a column's values spread far more or less widely than they do in any stretch of the reference.

A column whose level wanders, such as a temperature, gets so wide an allowance that no share can exceed it. Its spread
within a stretch is much steadier, and a change of unit moves that too.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import stdtr

# A stretch is at most this part of the reference, and the next one starts this part of a stretch later.
_STRETCHES, _STEPS = 8, 4
# Overlapping stretches have 1.5 times the degrees of freedom of separate ones (Meketon and Schmeiser 1984). The log of
# a spread is only roughly normal, so shorter stretches get no more.
_FREEDOM = 1.5 * (_STRETCHES - 1)
# A stretch needs this many values to have deciles.
_FEWEST = 10


def spread_pvalue(usual: NDArray[np.floating], now: NDArray[np.floating], share: float) -> float:
    """`usual` is a sample of the reference in stream order, and the batch is as long as this `share` of it.

    The log of the interdecile range is set against a prediction interval from the stretches of the reference, as
    Bartlett and Kendall (1946) do with log variances. The null is an interval: that it has neither halved nor doubled.
    """
    usual, now = usual[np.isfinite(usual)].astype(np.float64), now[np.isfinite(now)].astype(np.float64)
    if len(usual) < _STRETCHES * _FEWEST or len(now) < _FEWEST:
        return 1.0
    length = int(np.clip(share * len(usual), _FEWEST, len(usual) // _STRETCHES))
    stretches = sliding_window_view(usual, length)[:: max(length // _STEPS, 1)]
    # Thinned to the batch's size, they have its sampling error.
    logs, whole, own = _log_spread(stretches[:, :: -(-length // len(now))]), _log_spread(usual), _log_spread(now)
    if not np.isfinite([*logs, own]).all():
        return 1.0
    # A batch that is longer than the stretches spreads as widely as the whole reference at most.
    beyond = abs(own - np.clip(own, *sorted([logs.mean(), whole]))) - np.log(2)
    error = logs.std() * np.sqrt((len(usual) + length) / (len(usual) - length)) + 1e-9
    return float(2 * stdtr(_FREEDOM, -max(beyond, 0) / error))


def _log_spread(values: NDArray[np.float64]) -> NDArray[np.float64]:
    low, high = np.quantile(values, [0.1, 0.9], axis=-1, method="nearest")
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(np.log(high - low))
