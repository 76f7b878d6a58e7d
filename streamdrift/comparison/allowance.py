"""How far a batch may stray from the reference by chance, when its records depend on each other."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.comparison.batch import Summed
from streamdrift.detection.drift.calibration import Calibration, deflated
from streamdrift.detection.drift.deviations import Deviations, Scorer, adjusted
from streamdrift.detection.drift.probes import Kind
from streamdrift.detection.drift.tails import Tails
from streamdrift.diagnosis.sentences.periods import worth


def length_in_panes(calibration: Calibration, batch: Summed) -> float:
    """The length of a stretch of the reference that would vary as much as the batch.

    Panes count by their effective number (Kish 1965), so neither a burst nor a stray date makes a batch look long.
    """
    if not len(batch.index):
        return batch.rows / calibration.rows_per_look / calibration.fill
    return min(worth(batch.pane_rows.astype(np.float64)) / calibration.fill, int(np.ptp(batch.index)) + 1)


def probe_pvalues(calibration: Calibration, sums: NDArray[np.float64], panes: float) -> NDArray[np.float64]:
    """The chance of each probe's deviation in one look at so many `panes`, before any correction for their number.

    The law is that of the longest calibrated window that fits in the batch, which varies at least as much.
    """
    probes, score = calibration.probes, Scorer(calibration.probes)
    window = max(int(np.searchsorted(calibration.windows, panes, "right")) - 1, 0)
    between, usual_rows = calibration.between[window], calibration.usual_rows[window]
    found = score(sums)
    # A pool's size grows with the traffic, which its law does not allow for. So it is scored at the usual traffic.
    usual = np.maximum(usual_rows, 1) * max(panes / calibration.windows[window], 1)
    thinned = score(sums * np.minimum(usual / np.maximum(sums[1], 1), 1))
    found = Deviations(*(np.where(probes.kind == Kind.POOL, *pair) for pair in zip(thinned, found, strict=True)))
    z = adjusted(found, between, usual_rows).astype(np.float64)
    plain = deflated(probes, found.z, calibration.design_factor).astype(np.float64)
    side, every = (z > 0).astype(np.intp), np.arange(len(probes))
    laws = Tails(
        *(law[window] if law.ndim == 2 else law[side, window, every] for law in vars(calibration.tails).values())
    )
    # A monitor counts crossings. One look may fall anywhere in a crossing, and a peak lasts for a window.
    laws = replace(laws, cluster_size=np.ones(len(probes)), rate=laws.rate * calibration.windows[window])
    one_sided = np.exp(-laws.surprisal(np.abs(plain), np.abs(z)))
    return np.clip(np.where(probes.upward, np.where(z > 0, one_sided, 1), 2 * one_sided), 1e-300, 1)
