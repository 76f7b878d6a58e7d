"""The evidence that a signal is usual again, and not as it was during its change.

A few records that show no change prove nothing, since they might not have shown it anyway. So the latest records are
weighed by their likelihood ratio, usual against changed: Page's (1954) CUSUM, with the size of the change estimated
from the records before its likeliest end. A signal's probes overlap, so their log ratios are averaged, as in a
composite likelihood (Lindsay 1988). It assumes that records depend on each other as they did in the reference, whose
design effect divides each log ratio (Rao and Scott 1984). `benchmarks.closing` measures the constants below.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, rel_entr

from streamdrift.core.ports import State
from streamdrift.detection.drift.calibration import Calibration
from streamdrift.detection.drift.probes import Kind

# With odds of N to 1, a CUSUM passes in error at most once in N looks on average (Lorden 1971). An alarm asks for so
# many times its age in looks, or one that lasts for months would be sure to close in error.
_ODDS = 30.0
# A change is noticed when it looks large, so it is taken at the near end of its support interval (Edwards 1972), which
# is this many units of log likelihood below the best. It keeps half its size at least, or it might never be ruled out,
# and so is dismissed within about four times the records that showed it.
_SUPPORT, _LEAST_PART = 2.0, 0.5
# A gross change may give way to a milder one, so none is taken to be larger than this divergence for each record. It is
# that of a shift by 0.7 standard deviations. A share of whole panes has no such bound.
_GROSS = 0.25
# A change no larger than a column's own bad days, or than the reference's error, may never be ruled out. So the wait
# for evidence ends after so many quiet looks, if their records would have been enough were they independent.
_LONGEST_WAIT = 8
# The parts of a change among which the mildest is sought, 3% apart.
_PARTS = np.geomspace(1e-3, 1, 256)
_TINY = 1e-9

Sums = NDArray[np.float64]


class Evidence(NamedTuple):
    """Of one look, by the probes at `places` in the signal. `changed` (3, places) is as in a course.

    `ample` says, for the latest 1, 2... panes, whether their records would be enough to tell were they independent.
    """

    places: NDArray[np.intp]
    changed: Sums
    convincing: bool
    ample: NDArray[np.bool_]


@dataclass
class Course:
    """The sums (3, probes) of one signal from the pane `since` on: above the ratio, below it and expected above.

    `changed` is the part of `total` up to the likeliest end that has been found for each probe. `waited`
    counts the looks at which the windows were quiet and evidence was lacking, less those at which they were not.
    """

    since: int
    total: Sums
    changed: Sums
    waited: int = 0

    def weigh(
        self,
        calibration: Calibration,
        first: int,
        places: NDArray[np.intp],
        totals: Sums,
        latest: Sums,
        ages: NDArray[np.int64],
    ) -> list[Evidence]:
        """The evidence at each of some looks, which `is_over` is to take in turn. The signal begins at probe `first`.

        At each, the alarm has one of the `ages`, in looks, and the probes at `places` have `totals` (3, looks, places).
        The change may have ended where it seemed to earlier, or before any of the `latest` panes (3, looks, places,
        panes), of which the newest comes first. Zeros stand for panes that there are not.
        """
        laws, totals = _Laws(calibration, first + places), totals[..., None]
        after = np.zeros((*latest.shape[:3], latest.shape[3] + 2))
        np.cumsum(latest, axis=3, out=after[..., 2:])
        changed = _likeliest(laws, self.changed[:, None, places, None], totals - after[..., 1:])
        after[..., :1], changed = totals - changed[:, :-1], changed[:, 1:]

        seen, usual, rows = laws.ratios(changed)
        effect = laws.design_effect(seen, usual, rows)
        # The end seldom moves from one look to the next.
        moved = np.append(True, (changed[:, 1:] != changed[:, :-1]).any(axis=(0, 2, 3)))
        mildest = _mildest(laws, seen[moved], usual[moved], (rows / effect)[moved])[moved.cumsum() - 1]
        telling = laws.divergence(usual, mildest).clip(_TINY, _GROSS) / effect
        # Far values go as soon as a change weakens, so their absence counts only if nothing else was seen.
        telling *= np.where(laws.kind == Kind.FAR, _TINY, 1)
        now, expected, later = laws.ratios(after)
        lasting = _carried_on(laws, mildest, usual, expected)
        odds = later * (laws.divergence(now, lasting) - laws.divergence(now, expected))
        odds /= laws.design_effect(lasting, expected, later)
        # A change that was never surer than this may have been a false alarm, and needs no more to be dismissed.
        shown = (rows / effect * laws.divergence(seen, usual)).max(axis=1) - _SUPPORT
        needed = np.minimum(np.log(_ODDS * np.maximum(ages, 1))[:, None], shown)
        convincing = ((odds * telling).sum(axis=1) / telling.sum(axis=1) >= needed).any(axis=1)
        ample = (after[1, ..., 2:] * laws.divergence(usual, seen)).max(axis=1) >= needed
        return [Evidence(places, changed[:, at, :, 0], bool(convincing[at]), ample[at]) for at in range(len(ages))]

    def is_over(self, evidence: Evidence) -> bool:
        """Take a look at which the windows are quiet."""
        self.changed[:, evidence.places] = evidence.changed
        if evidence.convincing:
            return True
        self.waited += 1
        return self.waited > _LONGEST_WAIT and bool(evidence.ample[: self.waited][-1])

    def stir(self, looks: int) -> None:
        """Take looks at which the windows still show the change."""
        self.waited = max(self.waited - looks, 0)

    def state(self) -> State:
        return {
            "since": self.since,
            "total": self.total.tolist(),
            "changed": self.changed.tolist(),
            "waited": self.waited,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Course":
        return cls(
            state["since"],
            np.array(state["total"], np.float64),
            np.array(state["changed"], np.float64),
            state["waited"],
        )


class _Laws:
    """Those of the `chosen` probes, for arrays that end with an axis for the probes and one more."""

    def __init__(self, calibration: Calibration, chosen: NDArray[np.intp]) -> None:
        probes, column = calibration.probes, chosen[:, None]
        self.kind, self._variance = probes.kind[column], probes.variance[column]
        self.share = self.kind <= Kind.FLAT
        self._seen = np.where(self.share, 0, -np.inf), np.where(self.share, 1, np.inf)
        self._usual = [bound[column] for bound in probes.expectable]
        usual_rows = calibration.usual_rows[:, column]
        self._log_rows = np.log(usual_rows + _TINY, dtype=np.float64)
        self._between = calibration.between[:, column] * usual_rows
        self._least_effect = calibration.design_factor[column] ** 2

    def ratios(self, sums: Sums) -> tuple[Sums, Sums, Sums]:
        """From sums (3, ...): the ratio that was seen, the one that was expected, and the sum below them."""
        rows = np.maximum(sums[1], _TINY)
        return (sums[0] / rows).clip(*self._seen), (sums[2] / rows).clip(*self._usual), rows * (rows > 1e-3)

    def divergence(self, seen: Sums, other: Sums) -> Sums:
        """Kullback and Leibler's, for one record: binomial for a share and normal for a mean."""
        share = other.clip(_TINY, 1 - _TINY)
        binomial = rel_entr(seen, share) + rel_entr(1 - seen, 1 - share)
        return np.where(self.share, binomial, (seen - other) ** 2 / (2 * self._variance))

    def design_effect(self, seen: Sums, usual: Sums, rows: Sums) -> Sums:
        """How many of `rows` records tell as much as an independent one, in the window that usually holds as many."""
        window = np.abs(self._log_rows[:, None] - np.log(rows + _TINY)).argmin(axis=0)
        # `between` is on the scale of log odds for a share, and of deviations for a mean.
        middle, between = (seen + usual) / 2, self._between[window, np.arange(len(self.kind))[:, None], 0]
        effect: Sums = np.maximum(1 + between * np.where(self.share, middle * (1 - middle), 1), self._least_effect)
        return effect


def _likeliest(laws: _Laws, earlier: Sums, ends: Sums) -> Sums:
    """The sums of the change before the first look, which are `earlier`, and after each: (3, 1 + looks, probes, 1).

    `ends` (3, looks, probes, ends) are the sums up to each end that a look considers.
    """

    def likelihood(sums: Sums) -> Sums:
        seen, usual, rows = laws.ratios(sums)
        return rows * laws.divergence(seen, usual)

    found = likelihood(ends)
    sums = np.concatenate([earlier, np.take_along_axis(ends, found.argmax(axis=2)[None, ..., None], 3)], axis=1)
    record = np.maximum.accumulate(np.concatenate([likelihood(earlier)[..., 0], found.max(axis=2)]))
    # An end stands until another is likelier.
    setter = (record[:, None] == record).argmax(axis=1)
    return sums[:, setter, np.arange(record.shape[1])]


def _mildest(laws: _Laws, seen: Sums, usual: Sums, rows: Sums) -> Sums:
    """The ratio nearest to `usual` that the change may have had, or may have weakened to."""
    ratios = usual + _PARTS * (seen - usual)
    supported = (rows * laws.divergence(seen, ratios) <= _SUPPORT) & (_PARTS >= _LEAST_PART)
    of_records = (laws.kind != Kind.FAR) & (laws.kind != Kind.FLAT)
    gross = of_records & (laws.divergence(usual, ratios) >= _GROSS)
    mildest: Sums = usual + _PARTS[(supported | gross).argmax(axis=-1, keepdims=True)] * (seen - usual)
    return mildest


def _carried_on(laws: _Laws, changed: Sums, usual: Sums, expected: Sums) -> Sums:
    """What a change from `usual` would make of `expected`, which differs from it by the season.

    A share may have moved by a difference or by an odds ratio, and the one that would show less counts.
    """
    # A share of 0 has no odds, and moves by a difference.
    with np.errstate(invalid="ignore"):
        by_odds = expit(logit(expected) + logit(changed) - logit(usual)) - expected
    nearer = laws.share & (np.abs(by_odds) < np.abs(changed - usual))
    return expected + np.where(nearer, by_odds, changed - usual)
