"""One plain sentence for each signal of a break. "Before" is the 24 ticks before it began."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.display import counted
from streamdrift.core.results import Signal
from streamdrift.core.spans import MINUTE, SECOND, to_datetime
from streamdrift.detection.breaks.probes import Measure
from streamdrift.detection.breaks.steps import BELOW, HIGH, LOW
from streamdrift.detection.breaks.values import precisions
from streamdrift.diagnosis.breaks.examples import showing
from streamdrift.diagnosis.breaks.scene import Scene
from streamdrift.diagnosis.records import show_record
from streamdrift.diagnosis.sentences import Clustered, Contrast, Period, change_of
from streamdrift.diagnosis.wording import apart, number, percent, spelled, subject_of
from streamdrift.panes.conditions import CONDITIONS
from streamdrift.schema import Field

_MONTHS = "January February March April May June July August September October November December"
_PLAIN = {
    "distribution": "its values stepped away from the usual",
    "missing": "missing more often than usual",
    "unseen": "new levels",
    "stuck": "the same value repeats",
    "joint": "unlike the recent records",
    "model": "the model's outputs stepped away from the usual",
}
# Up to so many records, a sentence says how few they are.
_FEW = 20


class _Words(NamedTuple):
    """`what` holds since `time`, or else the onset. `rest` follows the time."""

    what: str
    rest: str = ""
    time: datetime | None = None


def describe_break(scene: Scene) -> str:
    """Such as "amount: about 100 times its usual size (median 24 to 2,390) since 11 March 08:00 UTC"."""
    signal, field = Signal(*scene.probe.signal), scene.field
    words = _counted(scene)
    if words is None and not (field and field.private):
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            words = _sketched(scene, signal)
        if words and scene.now.sketch.copies.sum() < scene.records:
            words = words._replace(rest=words.rest + ", in a sample")
    words = words or _Words(_PLAIN.get(signal.kind, "changed"))
    subject = signal.kind if signal.kind in ("volume", "duplicates") else subject_of(signal)
    return f"{subject}: {words.what} since {_spoken(scene, words.time or scene.onset.time)}{words.rest}"


def _spoken(scene: Scene, time: datetime | None) -> str:
    if time is None:
        return f"row {scene.onset.row:,}"
    local = time.astimezone(ZoneInfo(scene.timezone))
    clock = local.strftime("%H:%M:%S %Z" if local.second else "%H:%M %Z")
    return f"{local.day} {_MONTHS.split()[local.month - 1]} {clock}"


def _part(count: float, among: float, of: str = "records") -> str:
    return f"{percent(count / among)} of {of}" if among > _FEW else f"{count:.0f} of {among:.0f} {of}"


def _share(scene: Scene, probe: int, of: str = "records") -> str:
    earlier, among = scene.sums(scene.earlier, probe)
    above, below = scene.sums(scene.ticks, probe)
    return _part(above, below, of) + (f" ({percent(earlier / among)} before)" if among else "")


def _counted(scene: Scene) -> _Words | None:
    """From the sums of all records."""
    probe, field, own = scene.probe, scene.field, scene.evidence.probe
    if probe.measure == Measure.RECORDS:
        terms = scene.scorer.recent.terms[scene.scorer.recent.at(*scene.ticks), :, own]
        low, high = terms[:, [LOW, HIGH]].sum(axis=0).round().tolist()
        usual = f"{low:,.0f}" + f" to {high:,.0f}" * (low < high) if terms[:, BELOW].all() else f"at least {low:,.0f}"
        return _Words(counted(scene.records, "record"), f", where {usual} are usual at these hours")
    if probe.measure == Measure.ALONE:
        missing = scene.design.probes.index(probe._replace(measure=Measure.MISSING))
        (gaps, records), (earlier, among) = scene.sums(scene.ticks, missing), scene.sums(scene.earlier, missing)
        return _Words(f"missing in {_share(scene, missing)}") if gaps * among > 2 * earlier * records else None
    if field is None or probe.signal.encoder:
        return None
    if condition := CONDITIONS.get(probe.signal.kind):
        such_as = ""
        column = scene.now.sketch.frame.columns[field.name]
        if probe.signal.kind == "invalid" and column.text is not None and column.invalid is not None:
            found = column.text.filter(column.invalid).drop_null()
            such_as = f", such as {spelled(found[0].as_py())}," if len(found) else ""
        return _Words(f"{condition.said_of(field)}{such_as} in {_share(scene, own)}")
    if probe.measure == Measure.LEVEL and not field.private:
        return _Words(f"{spelled(field.levels[probe.part])} in {_share(scene, own, 'values')}")
    return None


def _sketched(scene: Scene, signal: Signal) -> _Words | None:
    probe, field, (before, now) = scene.probe, scene.field, scene.frames
    if probe.measure == Measure.COPIES:
        return _Words(f"an earlier record is repeated by {_share(scene, scene.evidence.probe)}")
    if probe.measure == Measure.ALONE:
        return _Words(f"the only value that is missing or unreadable in {_share(scene, scene.evidence.probe)}")
    if probe.measure == Measure.PAIR:
        first, second = (scene.design.numbers.columns[at] for at in scene.design.numbers.pairs[probe.part])
        return _Words(f"{first} and {second} follow each other less closely than usual")
    if field is not None and not signal.encoder and len(now):
        if signal.kind == "unseen":
            return _new_levels(scene, field)
        if signal.kind == "stuck" and (repeated := _repeated(scene, field)):
            return repeated
        if field.type == "number" and len(before) and (rewritten := _rescaled(scene, field) or _rounded(scene, field)):
            return rewritten
    kind = "distribution" if signal.kind == "stuck" else signal.kind
    contrast = Contrast(Period("", now, scene.records), Period("before", before, None), variation=Clustered(before))
    if (change := change_of(scene.schema, Signal(signal.column, kind, signal.encoder), contrast)) is None:
        return None
    return _Words(change.now, f", against {change.usual}" * bool(change.usual) + _few(len(now)))


def _few(records: int) -> str:
    return f", in {counted(records, 'record')}" if records <= _FEW else ""


def _value(scene: Scene, field: Field, row: int) -> str:
    if field.shape:
        return f"one {field.type}"
    value = show_record([field], scene.now.sketch.frame, row, picture=False)["values"][field.name]
    return spelled(value) if isinstance(value, str) else number(value, 7)


def _new_levels(scene: Scene, field: Field) -> _Words | None:
    if not (new := showing(scene) > 0).any():
        return None
    hashes = scene.now.hashes[scene.design.valued.index(field.name)][new]
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    rows = np.flatnonzero(new)[firsts[np.argsort(-counts, kind="stable")]]
    names = ", ".join(_value(scene, field, row) for row in rows[:3].tolist())
    more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    copies = scene.now.sketch.copies
    return _Words(f"new level{'s' * (len(rows) > 1)} {names}{more} in {_part(copies[new].sum(), copies.sum())}")


def _repeated(scene: Scene, field: Field) -> _Words | None:
    """The value whose share has grown most, if it is clearly the cause."""
    rows, place = np.flatnonzero(showing(scene) > 0), scene.design.valued.index(field.name)
    now, before = scene.now.sketch.copies, scene.before.sketch.copies
    count, same = now[rows].sum(), scene.before.hashes[place] == scene.now.hashes[place, rows[0]]
    usual = before[same].sum() / max(before.sum(), 1)
    if count < 2 or (count / now.sum() < max(2 * usual, 0.05) and count < now.sum()):
        return None
    value = "exactly " * (field.type == "number") + _value(scene, field, int(rows[0]))
    return _Words(f"{value} in {_part(count, now.sum())}" + (f" ({percent(usual)} before)" if len(before) else ""))


def _sides(scene: Scene, field: Field) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The finite values before, and all those since the onset, with NaN for any that is not."""
    old, new = (np.asarray(each.columns[field.name].values, np.float64) for each in scene.frames)
    return old[np.isfinite(old)], np.where(np.isfinite(new), new, np.nan)


def _rescaled(scene: Scene, field: Field) -> _Words | None:
    """A factor that moved all three quartiles, from the onset or from a moment within its tick."""
    (old, new), times, start = _sides(scene, field), scene.frames[1].times, None
    present = ~np.isnan(new)
    if not len(old) or not present.any():
        return None
    if times is not None:
        # The likeliest step in the size of the values, as Hinkley (1970) places it, at a time that can be said.
        order = np.flatnonzero(present)[np.argsort(-times[present], kind="stable")]
        unit = scene.design.numbers.unit[scene.design.valued.index(field.name)]
        moved = np.arcsinh(new[order] / unit) - np.arcsinh(np.median(old) / unit)
        steps = np.cumsum(moved) ** 2 / np.arange(1, len(order) + 1)
        if (best := int(steps.argmax())) < 0.9 * len(order) - 1:
            tick = scene.design.ticker.span
            said = MINUTE if tick.timed and tick.size >= 10 * MINUTE else SECOND
            first = int(times[order[best]]) // said * said
            present, start = present & (times >= first), to_datetime(first)
    new = new[present]
    factors = np.quantile(new, [0.25, 0.5, 0.75]) / np.quantile(old, [0.25, 0.5, 0.75])
    # Nature seldom triples a median at a stroke, and a true factor is the same for all three within as much.
    if not (np.isfinite(factors).all() and 0 < factors.max() < 3 * factors.min()) or 1 / 3 < factors[1] < 3:
        return None
    power = abs(float(np.log10(factors[1])))
    factor = 10.0 ** round(power) if abs(power - round(power)) < np.log10(1.4) else float(f"{10**power:.1g}")
    size = f"{number(factor)} times" if factors[1] > 1 else f"1/{number(factor)} of"
    medians = " to ".join(apart(float(np.median(old)), float(np.median(new))))
    return _Words(f"about {size} its usual size (median {medians})", _few(len(new)), start)


def _rounded(scene: Scene, field: Field) -> _Words | None:
    """The power of ten whose multiples have changed their share most, if by a quarter or more."""
    old, new = _sides(scene, field)
    if (
        scene.probe.measure not in (Measure.PRECISION, Measure.NEW)
        or not len(new := new[~np.isnan(new)])
        or not len(old)
    ):
        return None
    before, now = (np.nan_to_num(precisions(side), nan=np.inf) for side in (old, new))
    # Only six digits are looked at, so a power must lie above the sixth of the largest value.
    finest = np.log10(max(np.abs(old).max(), np.abs(new).max(), 1e-100)) - 5
    powers = [power for power in np.unique(np.r_[before, now]).tolist() if finest < power < np.inf]
    power = max(powers, key=lambda power: abs(np.mean(now >= power) - np.mean(before >= power)), default=None)
    if power is None or abs(np.mean(now >= power) - np.mean(before >= power)) < 0.25:
        return None
    unit = "whole numbers" if power == 0 else f"multiples of {number(10.0**power)}"
    share = _part(int(np.count_nonzero(now >= power)), len(now), "values")
    return _Words(f"{unit} in {share} ({percent(float(np.mean(before >= power)))} before)")
