"""The model's losses in a reference, replayed through the monitor's windows as its columns are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.results import PERFORMANCE
from streamdrift.core.spans import Span
from streamdrift.detection.drift.choice import trimmed_rows
from streamdrift.detection.drift.deviations import running_sums
from streamdrift.detection.drift.probes import Derived, Kind, Probes
from streamdrift.diagnosis.quality.baseline import FEWEST_LABELS
from streamdrift.diagnosis.quality.metrics import Floats, Level
from streamdrift.diagnosis.quality.norms import Law, Norms, ratio_of
from streamdrift.diagnosis.quality.scoring import Scoring
from streamdrift.diagnosis.quality.sheet import RECORDS, Sheet
from streamdrift.diagnosis.quality.spread import Spread
from streamdrift.reference.calibration.replay import calibrate_ratios, closed_up, full_windows
from streamdrift.schema import Frame

# The step of a numerical derivative, as a part of a record, and a bound on the steps that are held at once.
_STEP, _STEPS_AT_ONCE = 1e-3, 256


def tallies_of(scoring: Scoring, frame: Frame, groups: NDArray[np.intp], size: int) -> Floats:
    """What the panes of a reference count: their measured tallies, and beside them the expected ones."""
    return np.hstack([scoring.labelled(frame, groups, size), scoring.expected(frame, groups, size, held_out=True)])


def with_norms(
    scoring: Scoring, index: NDArray[np.int64], tallies: Floats, windows: Sequence[int], hop: Span, timezone: str
) -> Scoring:
    """From what `tallies_of` gave for the panes at `index`."""
    measured, expected = np.split(tallies, [scoring.sheet.width], axis=1)
    scoring = replace(scoring, expectation=expected.sum(axis=0) if scoring.expected_width else None)
    if measured[:, RECORDS].sum() < FEWEST_LABELS:
        return scoring
    said = expected if scoring.calibrated else None
    return replace(scoring, norms=fit_norms(scoring.sheet, windows, hop, timezone, index, measured, said))


def from_sample(
    scoring: Scoring, sample: Frame, rows: int, windows: Sequence[int], hop: Span, timezone: str
) -> Scoring:
    """For a reference of so many `rows` that holds no tallies. Its sample is in stream order."""
    places = sample.times if hop.timed and sample.times is not None else np.arange(len(sample)) * rows // len(sample)
    index, groups = np.unique(places // hop.size, return_inverse=True)
    tallies = tallies_of(scoring, sample, groups, len(index))
    return replace(with_norms(scoring, index, tallies, windows, hop, timezone), whole=len(sample) == rows)


def fit_norms(
    sheet: Sheet,
    windows: Sequence[int],
    hop: Span,
    timezone: str,
    index: NDArray[np.int64],
    measured: Floats,
    expected: Floats | None = None,
) -> Norms:
    """From the tallies of the panes at `index`, of which some have labels."""
    labelled = measured.any(axis=1)
    index, measured = index[labelled], measured[labelled]
    expected = 0 * measured if expected is None else expected[labelled]
    totals = measured.sum(axis=0)
    levels = sheet.levels(sheet.capped(totals))
    laws = {name: _law(sheet, level, index, measured, windows, hop, timezone) for name, level in levels.items()}
    return Norms(sheet, totals, tuple(windows), _spreads(sheet, closed_up(index), measured, expected, windows), laws)


def _law(
    sheet: Sheet,
    usual: Level,
    index: NDArray[np.int64],
    measured: Floats,
    windows: Sequence[int],
    hop: Span,
    timezone: str,
) -> Law:
    # A loss that has never been seen has the variance of Jeffreys's estimate.
    deviation = float(np.sqrt(usual.variance * usual.count or 0.5 / (usual.count + 1)))
    metric, reach = usual.metric.name, sheet.reach(totals := measured.sum(axis=0))
    influence = _gradient(sheet, metric, sheet.capped(totals)) * (reach > 0) * usual.count / deviation
    ratio = ratio_of(sheet, metric, influence, measured)
    ratio, index = ratio[:, (filled := ratio[1, :, 0] > 0)], index[filled]
    probe = _probe(float(np.abs(influence * reach).max()), trimmed_rows(ratio[1]))
    above, below = ratio * probe.trimming(ratio[1])
    probe = replace(probe, mean=above.sum(axis=0) / below.sum(axis=0), rows=below.sum(axis=0))
    calibration = calibrate_ratios(probe, index, [(above, below)], windows, hop, timezone)[0]
    return Law(influence, deviation, replace(calibration, rows_per_look=float(ratio[1].mean())))


def _gradient(sheet: Sheet, metric: str, totals: Floats) -> Floats:
    """How one more of each sum moves the loss: the infinitesimal jackknife (Jaeckel 1972)."""
    starts = range(0, sheet.width, _STEPS_AT_ONCE)
    steps = (_STEP * np.eye(min(_STEPS_AT_ONCE, sheet.width - start), sheet.width, start) for start in starts)
    moved = np.concatenate([sheet.losses(metric, totals + each)[0] for each in steps])
    return np.asarray((moved - sheet.losses(metric, totals)[0]) / _STEP)


def _probe(skew: float, most_rows: float) -> Probes:
    """A mean of unit variance, tested upward. `skew` is the most that one record adds, as in Bernstein's inequality."""
    zero, one, none = np.zeros(1), np.ones(1), np.zeros(1, np.int64)
    return Probes(
        (PERFORMANCE,),
        Derived(np.zeros(0), np.zeros(0)),
        most_rows,
        signal=none,
        kind=none + Kind.LOCATION,
        above=none,
        below=none,
        mean=zero,
        floor=zero,
        variance=one,
        skew=skew * one,
        rows=one,
        weight=one,
        upward=one > 0,
        members=none,
        dimension=none - 1,
    )


def _spreads(
    sheet: Sheet, index: NDArray[np.int64], measured: Floats, expected: Floats, windows: Sequence[int]
) -> dict[str, tuple[Spread, ...]]:
    """A window too long for the reference takes the spread of the one before it."""
    running, spreads = [running_sums(each) for each in (measured, expected)], dict[str, tuple[Spread, ...]]()
    for window in windows:
        starts, ends, _ = full_windows(index, min(window, int(index[-1])))
        # Subtraction leaves rounding where a sum should be 0.
        sides = [np.maximum(each[ends] - each[starts], 0) for each in running]
        for metric in sheet.metrics:
            shorter = spreads.get(metric, ())
            own = Spread.fit(sheet, metric, sides[0], sides[1], index[-1] / window)
            spreads[metric] = *shorter, own or (shorter[-1] if shorter else Spread())
    return spreads
