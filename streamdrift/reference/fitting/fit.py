"""The three passes: infer the schema; sample, and fit encoders and grids; count every pane and calibrate."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.display import listed
from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.ports import Batch, Progress, no_progress
from streamdrift.core.shelf import Shelf
from streamdrift.core.spans import HOUR, MINUTE, Span
from streamdrift.detection.breaks.choice import choose_tick, design_breaks
from streamdrift.diagnosis.quality.baseline import Baseline
from streamdrift.diagnosis.quality.gauge import choose_window
from streamdrift.diagnosis.quality.scoring import Scoring, limits_for
from streamdrift.diagnosis.quality.segment_scoring import scoring_by
from streamdrift.encoders import encoder_names, fit_encoders, model_notes, read_whole
from streamdrift.panes.design import design_layout
from streamdrift.panes.panes import Panes
from streamdrift.panes.plan import choose_hop, choose_windows
from streamdrift.panes.sampling import frame_bytes, keys, smallest
from streamdrift.panes.summariser import Summariser
from streamdrift.reference.calibration.losses import tallies_of, with_norms
from streamdrift.reference.calibration.replay import calibrate
from streamdrift.reference.calibration.segment_losses import SegmentLosses
from streamdrift.reference.fitting.census import Census, believable_times, moved
from streamdrift.reference.fitting.counting import count
from streamdrift.reference.fitting.exclusions import AUTO, Stretch, days_of, holidays_in, outside, parse_stretches
from streamdrift.reference.fitting.log import Log
from streamdrift.reference.fitting.memory import give_back
from streamdrift.reference.fitting.past import LatestTicks
from streamdrift.reference.fitting.review import Finding, coverage_notes, review
from streamdrift.reference.reference import Reference, default_budget
from streamdrift.schema import Frame, Schema, Survey
from streamdrift.schema.names import several
from streamdrift.settings.values import Decision, FitSettings, Runtime
from streamdrift.twosample.table import stream_notes

FEWEST_ROWS = 30
_KEPT_ROWS, _KEPT_BYTES = 20_000, 16 * 2**20
_GRID_ROWS = 20_000


def fit_reference(
    read: Callable[[], Iterable[Batch]],
    settings: FitSettings,
    decision: Decision,
    runtime: Runtime,
    progress: Progress = no_progress,
) -> Reference:
    """`read` gives the same records each time it is called. With event time, they may come in any order."""
    unused_tests = list(stream_notes(settings.test))
    schema, rows, notices = _survey(read(), settings, runtime, progress)
    if all(field.role == "label" for field in schema.fields):
        raise InputError("No column is left to monitor. Check --ignore, or declare a column with --type.")
    settings = replace(settings, segment=tuple(several(settings.segment, schema.columns, "--segment")))
    timed = schema.time is not None
    if decision.alpha is None:
        decision = replace(decision, false_alarm_every=decision.false_alarm_every or default_budget(timed))
    if decision.false_alarm_every and decision.false_alarm_every.timed and not timed:
        raise SettingsError(
            f"--false-alarm-every is {decision.false_alarm_every}, which needs event time. Name it with --time, or "
            "give the budget in records, such as 1000000rows."
        )
    log, without = Log(read, schema, rows, progress), parse_stretches(settings, timed=timed)
    holidays = holidays_in(
        (frame for frame, _ in log.frames("Finding holidays", without)), settings, decision, timed=timed
    )
    without += holidays
    reference, findings = _fit(log, without, settings, decision, runtime, progress)
    notes = [finding.advice for finding in findings]
    if AUTO in settings.exclude and (odd := [finding for finding in findings if finding.stretch]):
        without += [finding.stretch for finding in odd if finding.stretch]
        reference, findings = _fit(log, without, settings, decision, runtime, progress)
        notes = [*(finding.action for finding in odd), *(finding.advice for finding in findings)]
    notes += unused_tests + model_notes(reference.encoders, reference.muted(decision)[0])
    if holidays:
        notes.append(
            f"The public holidays of {decision.holidays} were left out: {listed(days_of(holidays, settings))}."
        )
    if log.rejected:
        counts = ", ".join(f"{number:,} as {reason}" for reason, number in log.rejected.most_common())
        notes.append(f"Some records were set aside: {counts}.")
    give_back()
    return replace(reference, notes=(*notices, *schema.notes, *reference.notes, *coverage_notes(reference), *notes))


def _survey(
    batches: Iterable[Batch], settings: FitSettings, runtime: Runtime, progress: Progress
) -> tuple[Schema, int, list[str]]:
    """The schema, the number of records, and the first notices of their source."""
    survey = Survey(settings, runtime.limits, read_whole(settings, runtime), None if settings.private else Shelf())
    rows, notices = 0, dict[str, None]()
    with closing(survey):
        for batch in batches:
            survey.add(batch)
            rows += len(batch)
            notices |= dict.fromkeys(notice.message for notice in batch.notices if len(notices) < 10)
            progress("Reading the reference", rows, None)
        return survey.schema(), rows, list(notices)


def _census(log: Log, without: Sequence[Stretch], settings: FitSettings) -> Census:
    flexible = any(field.shape or field.type == "text" for field in log.schema.fields) or "tae" in settings.encoder
    census = Census(log.schema, log.rows, settings.seed, flexible=flexible)
    for frame, _ in log.frames("Sampling", without):
        census.add(frame)
    if census.rows < FEWEST_ROWS:
        cause = " Check --exclude." if without else f" {log.rejected.total():,} were rejected." if log.rejected else ""
        raise InputError(f"The reference has too few rows: {census.rows}, and needs {FEWEST_ROWS} at the least.{cause}")
    return census


def _fit(
    log: Log, without: list[Stretch], settings: FitSettings, decision: Decision, runtime: Runtime, progress: Progress
) -> tuple[Reference, list[Finding]]:
    schema, notes, holes = log.schema, [], len(without)
    give_back()
    census = _census(log, without, settings)
    give_back()
    training, others = census.samples()
    believable, duration = believable_times([training, others]), None
    if believable and others.times is not None:
        without = [*without, Stretch(-(2**62), believable[0], True), Stretch(believable[1] + 1, 2**62, True)]
        others = moved([others], np.flatnonzero(outside(without[-2:], others, others.offsets)))
        duration = _duration(np.sort(others.times if others.times is not None else []))

    give_back()
    muted = several(decision.mute or (), [*(field.name for field in schema.fields), *schema.left_out], "--mute")
    heard = schema.heard(muted)
    encoders = tuple(fit_encoders(heard, training, settings, runtime, progress, schema))
    del training
    gridded = _draw(others, _GRID_ROWS, settings.seed)
    encoded = [encoder.encode(gridded) for encoder in encoders]
    del gridded
    pairs = not settings.encoder or "default" in settings.encoder
    signals = [encoder.signal for encoder in encoders]
    layout = design_layout(schema.fields, others, signals, encoded, census.extremes, pairs=pairs)
    del encoded

    hop = choose_hop(
        settings.hop, settings.window, census.rows, duration, layout.width, segments=bool(settings.segment)
    )
    sample = _draw(others, min(_KEPT_ROWS, max(500, _KEPT_BYTES * len(others) // frame_bytes(others))), settings.seed)
    sample = schema.redact(sample if sample.times is None else sample.take(np.argsort(sample.times, kind="stable")))
    tick = choose_tick(hop, census.rows, duration, sample)
    tick_rows = census.rows * tick.size / max(duration or 0, tick.size) if tick.timed else tick.size
    design = design_breaks(schema, layout, sample, hop, tick, settings.segment, tick_rows, census.rows / tick_rows)
    latest = LatestTicks(schema, design)
    public = schema.redact(others)
    summariser, baseline = Summariser(schema, encoders, layout), Baseline.fit(schema.fields, public, settings.threshold)
    if scoring := Scoring.fit(baseline, schema.fields, public) if baseline else None:
        width = scoring.sheet.width + scoring.expected_width
        summariser = replace(summariser, tally=partial(tallies_of, scoring), tally_width=width)
    # A wrong --harm is refused before the longest pass.
    limits_for(scoring, decision.harm)
    losses = SegmentLosses(own) if (own := scoring_by(settings.segment, schema, scoring)) else None
    del others, public
    give_back()
    pages, extent = count(log, without, summariser, census, hop, latest, losses)
    give_back()
    panes = pages.outline()
    if (counted := int(panes.rows.sum())) < FEWEST_ROWS:
        raise InputError(
            f"The encoders could take only {counted} of {census.rows:,} records. Check the model's output."
        )
    if counted < census.rows:
        notes.append(f"{census.rows - counted:,} records were left out, for a stray date or a failed encoder.")
    windows = choose_windows(hop, settings.window, max(len(panes), (duration or 0) // hop.size if hop.timed else 0))
    calibration, episodes, running = calibrate(layout, pages, windows, hop, settings.timezone, progress)
    scoring = scoring and with_norms(scoring, panes.index, panes.tallies, windows, hop, settings.timezone)
    model = {"baseline": baseline and baseline.state(), "scoring": scoring and scoring.state()}
    usual = losses.norms(scoring, choose_window(scoring, calibration)) if losses and scoring else None
    model["segments"] = usual.state() if usual else None

    reference = Reference(
        schema,
        encoders,
        layout,
        calibration,
        sample,
        {"seed": settings.seed, "label": settings.label, **model},
        replace(settings, encoder=encoder_names(settings.encoder)),
        decision,
        hop,
        settings.lateness.size if settings.lateness else _lateness(hop, census.disorder()),
        counted,
        extent,
        _longest_pause(panes, holes) if extent else None,
        tuple(notes),
        latest.prepared(settings.timezone, without),
    )
    return reference, review(reference, panes, episodes, running, without)


def _draw(frame: Frame, rows: int, seed: int) -> Frame:
    return frame.take(smallest(keys(frame.partitions, frame.offsets, seed), rows))


def _duration(times: NDArray[np.int64]) -> int:
    """From the first time to the last, less any hole that is a large part of that."""
    steps = np.diff(times)
    holes = steps > steps.sum() / 8
    return int(steps[~holes].sum() if holes.sum() < np.count_nonzero(steps) / 8 else steps.sum())


def _longest_pause(panes: Panes, holes: int) -> int | None:
    """Too long by a hop at most. Each of the `holes` that were cut out of the reference looks like a pause."""
    pauses = np.sort(np.diff(np.sort(panes.latest)))
    return int(pauses[-1 - holes]) if len(pauses) > holes else None


def _lateness(hop: Span, disorder: int) -> int:
    """Twice the reference's own disorder, unless that is so large that the log was simply not sorted."""
    usual = min(hop.size, 5 * MINUTE) if hop.timed else 0
    return max(usual, 2 * disorder) if hop.timed and disorder <= max(HOUR, 4 * hop.size) else usual
