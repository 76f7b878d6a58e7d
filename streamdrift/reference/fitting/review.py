"""What a reference can support, and what is wrong with it, in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.spans import DAY, HOUR, MINUTE, SECOND, iso, to_datetime
from streamdrift.detection.drift.probes import Kind
from streamdrift.panes.local_time import is_weekend, local_times
from streamdrift.panes.panes import Panes
from streamdrift.reference.calibration.replay import Episode
from streamdrift.reference.calibration.running import Running
from streamdrift.reference.fitting.exclusions import Stretch
from streamdrift.reference.fitting.silences import records_due
from streamdrift.reference.reference import Reference

_FEWEST_LOOKS = 30
_MOST_OF_A_KIND = 3
_NEARLY = 0.95
# So many of the longest pauses may be holes, such as stretches that were left out.
_HOLES = 2
# An episode is named if the rest of the reference would produce one like it once in this many references.
_ODDS = 2000
_BLOCKS, _STEP_SCORE, _STEP_EFFECT = 24, 9.0, 0.05


@dataclass(frozen=True)
class Finding:
    """Something inside the reference that is not like the rest, and the stretch that leaving it out would cost."""

    what: str
    stretch: Stretch | None = None
    remedy: str = "If that was a fault, leave it out"

    @property
    def advice(self) -> str:
        return self.what + (f" {self.remedy} with --exclude {self.stretch}" if self.stretch else "")

    @property
    def action(self) -> str:
        return f"{self.what} The stretch {self.stretch} was left out."


def coverage_notes(reference: Reference) -> list[str]:
    """Where the reference is too short for what is asked of it."""
    notes, calibration, budget = [], reference.calibration, reference.decision.false_alarm_every
    notes += [f'"{name}" is not tested: {reason}.' for name, reason in calibration.untested.items()]
    if budget is None:
        return notes
    duration = reference.extent[1] - reference.extent[0] if reference.extent else 0
    steps = np.sort(np.diff(np.unique(reference.sample.times))) if reference.sample.times is not None else np.zeros(0)
    # A pause that comes again and again, as a weekend does, is part of the time that the reference covers.
    covered = duration - int((steps[-_HOLES:] - steps[:-_HOLES].max(initial=0)).sum())
    if calibration.looks < _FEWEST_LOOKS:
        notes.append(
            f"The reference has records in only {calibration.looks} hops of {reference.hop}, too few to measure how "
            "records depend on each other. Thresholds are cautious, and the budget may still be missed. Fit on "
            + ("a longer period." if reference.hop.timed else "more records.")
        )
    elif calibration.looks < _NEARLY * reference.budget_looks(budget) and (
        not budget.timed or covered < _NEARLY * budget.size
    ):
        length = (
            _length(duration if duration < budget.size else covered) if budget.timed else f"{reference.rows:,} records"
        )
        gaps = ", less its gaps" if budget.timed and duration >= budget.size else ""
        notes.append(
            f"The reference ({length}{gaps}) is too short to prove a budget of one false alarm in {budget}. The "
            "thresholds rest on a model of the tail, and cannot allow for a rare event that the reference does not "
            "hold."
        )
    if reference.extent and reference.season != "week" and _could_show_cycles(reference):
        notes.append(_cycle_note(reference, reference.extent))
    return notes


def _could_show_cycles(reference: Reference) -> bool:
    """Whether hops with records come often enough. The records of one batch may each have a time of their own."""
    hop, times = reference.hop, reference.sample.times
    if not hop.timed or hop.size >= DAY:
        return False
    steps = np.diff(np.unique(times // hop.size)) if times is not None else np.zeros(0)
    return not len(steps) or bool(np.median(steps) * hop.size < 2 * DAY)


def _cycle_note(reference: Reference, extent: tuple[int, int]) -> str:
    hop = reference.hop
    if DAY % hop.size:
        return (
            f"A day is not a whole number of hops of {hop}, so no daily or weekly cycle is allowed for, and such a "
            "cycle can open incidents. Give a --hop that divides a day."
        )
    missing = "a daily cycle, which takes two days" if reference.season == "none" else "a weekly cycle"
    first, last = local_times(np.array(extent) // hop.size, hop, reference.settings.timezone) // DAY
    weekend = is_weekend(np.arange(first, min(last + 1, first + 7)))
    lacks = "less than a week" if len(weekend) < 7 else "some days of the week only once,"
    lacks = "no weekend" if not weekend.any() else "no weekday" if weekend.all() else lacks
    return (
        f"The reference holds {lacks} and cannot show {missing}. Times that it never saw are tested against the "
        "whole of it, so such a cycle can open incidents. Two weeks or more are best."
    )


def review(
    reference: Reference,
    panes: Panes,
    episodes: Sequence[Episode],
    running: Running,
    left_out: Sequence[Stretch],
) -> list[Finding]:
    """`running` holds the running sums of every probe's terms over the reference's panes."""
    if len(panes) < _FEWEST_LOOKS:
        return []
    step = _step(reference, panes, running)
    odd = [] if step else _episodes(reference, panes, episodes, running)
    return [*step, *odd, *_outages(reference, panes, left_out)]


def _step(reference: Reference, panes: Panes, running: Running) -> list[Finding]:
    """A lasting change: the best split of the reference's blocks leaves far more between its sides than within them."""
    probes = reference.calibration.probes
    own = np.array([name.encoder is None or name.column is not None for name in probes.names])[probes.signal]
    chosen = np.flatnonzero(np.isin(probes.kind, (Kind.LOCATION, Kind.LEVEL, Kind.GAP, Kind.CUT)) & own)
    edges = np.linspace(0, len(panes), _BLOCKS + 1).astype(int)
    above, below, _ = np.diff(running.at(edges)[:, :, chosen], axis=0).transpose(1, 0, 2)
    means = np.where(below > 0, above / np.maximum(below, 1), probes.mean[chosen])
    unit = np.where(probes.kind[chosen] == Kind.LOCATION, 0.4, 1.0)
    best, split, probe = 0.0, 0, 0
    for cut in range(2, _BLOCKS - 1):
        before, after = means[:cut], means[cut:]
        gap = np.abs(before.mean(axis=0) - after.mean(axis=0))
        # Each side's own variance, so that one noisy side is not excused by a long calm one.
        pooled = (before.var(axis=0) * cut + after.var(axis=0) * len(after)) / (_BLOCKS - 2)
        noise = sum(np.maximum(side.var(axis=0, ddof=1), pooled) / len(side) for side in (before, after))
        scores = gap / np.sqrt(noise + 1e-12) * (gap * unit >= _STEP_EFFECT)
        if scores.max(initial=0) > best:
            best, split, probe = float(scores.max()), cut, int(chosen[scores.argmax()])
    if best < _STEP_SCORE:
        return []
    places = np.arange(edges[split - 1], edges[split + 1] + 1)
    sums = running.of(probe)[:, :2]
    early, late = sums[places], sums[-1] - sums[places]
    rows = np.maximum(early[:, 1], 1), np.maximum(late[:, 1], 1)
    place = int(places[((early[:, 0] / rows[0] - late[:, 0] / rows[1]) ** 2 / (1 / rows[0] + 1 / rows[1])).argmax()])
    stretch = _stretch(reference, panes, 0, place - 1)
    what = (
        f"The reference itself changes at about {_point(stretch.end, stretch.timed)}, most clearly in "
        f"{_subject(reference, probe)}. Both states would count as normal, and small changes would be missed."
    )
    return [Finding(what, stretch, "If the later one is the normal one, leave out the earlier")]


def _episodes(reference: Reference, panes: Panes, episodes: Sequence[Episode], running: Running) -> list[Finding]:
    findings: list[Finding] = []
    for episode in sorted(episodes, key=lambda episode: -episode.surprise):
        rate = reference.calibration.rate_for(np.array([episode.surprise]), np.array([episode.probe]), fitted=False)
        if rate[0] * len(panes) * _ODDS > 1 or len(findings) == _MOST_OF_A_KIND:
            continue
        stretch = _stretch(reference, panes, *_extent(running.of(episode.probe), episode))
        if all(not f.stretch or stretch.start > f.stretch.end or stretch.end < f.stretch.start for f in findings):
            between = f"from {_point(stretch.start, stretch.timed)} to {_point(stretch.end, stretch.timed)}"
            what = f"In the reference, {_subject(reference, episode.probe)} is unusual {between}."
            findings.append(Finding(f"{what} Anything like it would count as normal.", stretch))
    return findings


def _extent(running: NDArray[np.float64], episode: Episode) -> tuple[int, int]:
    """Move the episode's edges to where the probe's residuals between them are most significant."""
    reach = max(4 * (episode.last - episode.first + 1), len(running) // 8)
    residual, rows = running[:, 0] - running[:, 2], running[:, 1]
    start, end = episode.first, episode.last + 1
    sign = np.sign(residual[end] - residual[start])
    for _ in range(3):
        starts = np.arange(max(0, episode.first - reach), end)
        start = int(
            starts[(sign * (residual[end] - residual[starts]) / np.sqrt(rows[end] - rows[starts] + 1)).argmax()]
        )
        ends = np.arange(start + 1, min(len(running), episode.last + reach))
        end = int(ends[(sign * (residual[ends] - residual[start]) / np.sqrt(rows[ends] - rows[start] + 1)).argmax()])
    # A fault seldom begins or ends on the edge of a pane.
    return max(start - 1, 0), min(end, len(running) - 2)


def _outages(reference: Reference, panes: Panes, left_out: Sequence[Stretch]) -> list[Finding]:
    """Silences at times of day, or of the week, when records usually come."""
    hop = reference.hop
    if not hop.timed or panes.index[-1] - panes.index[0] > 100 * len(panes):
        return []
    due, findings = records_due(panes, hop, reference.settings.timezone, daily=reference.season != "none"), []
    for place in np.flatnonzero(due).tolist():
        start, stop = (int(panes.index[place]) + 1) * hop.size, int(panes.index[place + 1]) * hop.size
        if not any(not other.timed or (other.start < stop and other.end > start) for other in left_out):
            what = (
                f"The reference has {'a holiday or ' * (stop - start >= DAY)}an outage: no records from "
                f"{_point(start, True)} to {_point(stop, True)}, where about {due[place]:,.0f} were due. "
                "That stretch is not used."
            )
            findings.append((due[place], Finding(what)))
    return [finding for _, finding in sorted(findings, key=lambda pair: -pair[0])[:_MOST_OF_A_KIND]]


def _stretch(reference: Reference, panes: Panes, first: int, last: int) -> Stretch:
    hop = reference.hop
    return Stretch(int(panes.index[first]) * hop.size, (int(panes.index[last]) + 1) * hop.size, hop.timed)


def _subject(reference: Reference, probe: int) -> str:
    name = reference.names[reference.calibration.probes.signal[probe]]
    if name.column is None:
        return "the model's output" if name.kind == "model" else "the relation between the columns"
    return f'"{name.column}"' + (
        f" ({name.kind} values)" if name.kind in ("missing", "invalid", "unseen", "stuck") else ""
    )


def _point(edge: int, timed: bool) -> str:
    return iso(to_datetime(edge)) if timed else f"row {edge:,}"


def _length(micros: int) -> str:
    units = ((DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes"), (SECOND, "seconds"))
    unit, name = next((pair for pair in units if micros >= 2 * pair[0]), units[-1])
    return f"{micros / unit:.0f} {name}"
