"""Two tests of a batch against stretches of the reference's sample, for gross faults that the probes would excuse.

Each takes the `usual` values in stream order, those of the batch, and the `share` of the reference that the batch is
as long as. Each is a prediction interval, by Student's law.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import stdtr

# A stretch is at most this part of the reference, and the next one starts this part of a stretch later.
_STRETCHES, _STEPS = 8, 4
# Overlapping stretches have 1.5 times the degrees of freedom of separate ones (Meketon and Schmeiser 1984). Neither
# statistic is quite normal, so shorter stretches get no more.
_FREEDOM = 1.5 * (_STRETCHES - 1)
# A stretch needs this many values to have deciles.
_FEWEST = 10


def spread_pvalue(usual: NDArray[np.floating], now: NDArray[np.floating], share: float) -> float:
    """For the log of the interdecile range, as Bartlett and Kendall (1946) treat variances.

    A column whose level wanders, such as a temperature, gets so wide an allowance that no share can exceed it. Its
    spread is much steadier, and a change of unit moves it. The null is that it has neither halved nor doubled.

    Zeros are left out, since no change of unit moves them. So are stretches of one value, if they are the fewer.
    """
    usual, now = (each[np.isfinite(each) & (each != 0)].astype(np.float64) for each in (usual, now))
    if (found := _stretches(usual, len(now), share)) is None:
        return 1.0
    stretches, inflation = found
    logs, whole, own = _log_spread(stretches), _log_spread(usual), _log_spread(now)
    if 2 * len(logs := logs[np.isfinite(logs)]) <= len(stretches) or not np.isfinite([whole, own]).all():
        return 1.0
    # A batch that is longer than the stretches spreads as widely as the whole reference at most.
    beyond = abs(own - np.clip(own, *sorted([logs.mean(), whole]))) - np.log(2)
    return _pvalue(beyond, logs.var() * inflation)


def rise_pvalue(usual: NDArray[np.bool_], now: NDArray[np.bool_], share: float) -> float:
    """For the share of marked records. The null is that it is no higher than in the worst stretch.

    A probe works in log odds, on which a share that moves between 0.1% and 5% seems able to reach 60%.
    """
    if (found := _stretches(usual, len(now), share)) is None:
        return 1.0
    shares, own = found[0].mean(axis=1), now.mean()
    return _pvalue(own - shares.max(), shares.var() * found[1] + own * (1 - own) / len(now))


def _stretches(usual: NDArray[Any], rows: int, share: float) -> tuple[NDArray[Any], float] | None:
    """One in each row, and the factor that turns their variance into that of a later one about their mean."""
    if len(usual) < _STRETCHES * _FEWEST or rows < _FEWEST:
        return None
    length = int(np.clip(share * len(usual), _FEWEST, len(usual) // _STRETCHES))
    # Thinned to the batch's size, they have its sampling error.
    stretches = sliding_window_view(usual, length)[:: max(length // _STEPS, 1), :: -(-length // rows)]
    return stretches, (len(usual) + length) / (len(usual) - length)


def _pvalue(beyond: float, variance: float) -> float:
    return float(2 * stdtr(_FREEDOM, -max(beyond, 0) / (np.sqrt(variance) + 1e-9)))


def _log_spread(values: NDArray[np.float64]) -> NDArray[np.float64]:
    low, high = np.quantile(values, [0.1, 0.9], axis=-1, method="nearest")
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(np.log(high - low))
