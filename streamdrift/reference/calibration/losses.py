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
from streamdrift.diagnosis.quality.metrics import Floats
from streamdrift.diagnosis.quality.norms import Norms, ratios
from streamdrift.diagnosis.quality.scoring import Scoring
from streamdrift.diagnosis.quality.sheet import RECORDS, Sheet
from streamdrift.diagnosis.quality.spread import Spread
from streamdrift.reference.calibration.replay import calibrate_ratios, closed_up, full_windows
from streamdrift.schema import Frame

# The step of a numerical derivative, as a part of a record, and a bound on the steps that are held at once.
_STEP, _STEPS_AT_ONCE = 1e-3, 256


def tallies_of(scoring: Scoring, frame: Frame, groups: NDArray[np.intp], size: int) -> Floats:
    """What the panes of a reference count: their measured tallies, and beside them the expected ones."""
    return np.hstack([scoring.labelled(frame, groups, size), scoring.expected(frame, groups, size)])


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
    levels = list(sheet.levels(sheet.capped(totals)).values())
    watched, counts = tuple(level.metric.name for level in levels), np.array([level.count for level in levels])
    # A loss that has never been seen has the variance of Jeffreys's estimate.
    variances = [level.variance * level.count or 0.5 / (level.count + 1) for level in levels]
    deviations, reach = np.sqrt(variances), sheet.reach(totals)
    influence = _gradients(sheet, watched, sheet.capped(totals)) * (reach > 0) * (counts / deviations)[:, None]
    above, below = ratios(sheet, watched, influence, measured)
    rows = below.max(axis=1)
    probes = _probes(np.abs(influence * reach).max(axis=1), trimmed_rows(rows))
    above, below = (each * probes.trimming(rows)[:, None] for each in (above, below))
    records = np.maximum(below.sum(axis=0), 1)
    probes = replace(probes, mean=above.sum(axis=0) / records, rows=records)
    calibration = calibrate_ratios(probes, index, [above, below], windows, hop, timezone)[0]
    calibration = replace(calibration, rows_per_look=float(rows.mean()))
    spreads = _spreads(sheet, closed_up(index), measured, expected, windows)
    return Norms(sheet, totals, spreads, watched, influence, deviations, calibration)


def _gradients(sheet: Sheet, metrics: Sequence[str], totals: Floats) -> Floats:
    """How one more of each sum moves each loss: the infinitesimal jackknife (Jaeckel 1972)."""
    gradients = np.zeros((len(metrics), sheet.width))
    for start in range(0, sheet.width, _STEPS_AT_ONCE):
        stepped = totals + _STEP * np.eye(min(_STEPS_AT_ONCE, sheet.width - start), sheet.width, start)
        for row, metric in enumerate(metrics):
            moved = sheet.losses(metric, stepped)[0] - sheet.losses(metric, totals)[0]
            gradients[row, start : start + len(stepped)] = moved / _STEP
    return gradients


def _probes(skew: Floats, most_rows: float) -> Probes:
    """Means of unit variance, tested upward. `skew` is the most that one record adds, as in Bernstein's inequality."""
    zeros, ones, none = np.zeros(len(skew)), np.ones(len(skew)), np.zeros(len(skew), np.int64)
    return Probes(
        (PERFORMANCE,),
        Derived(np.zeros(0), np.zeros(0)),
        most_rows,
        signal=none,
        kind=none + Kind.LOCATION,
        above=none,
        below=none,
        mean=zeros,
        floor=zeros,
        variance=ones,
        skew=skew,
        rows=ones,
        weight=ones / len(skew),
        upward=ones > 0,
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
