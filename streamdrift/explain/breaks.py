"""The sentence for a break's signal, and the records that show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from streamdrift.detection.breaks.detector import Change
from streamdrift.detection.breaks.gathering import Evidence
from streamdrift.detection.breaks.probes import Design, Measure, Probe
from streamdrift.detection.breaks.scorer import Scorer
from streamdrift.detection.breaks.steps import BELOW, HIGH, LONGEST, LOW
from streamdrift.detection.breaks.values import Values, numbers_of, precisions
from streamdrift.encoders.base import Encoder
from streamdrift.explain.records import show_record
from streamdrift.explain.sentences import apart, change_of, number, percent, spelled, subject_of
from streamdrift.incidents.ledger import Place
from streamdrift.results import Signal
from streamdrift.schema import UNSEEN, Field, Schema
from streamdrift.spans import MINUTE, Span
from streamdrift.windows.layout import Layout
from streamdrift.windows.ticks import Sketch

_EXAMPLES = 10
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_PLAIN = {
    "distribution": "its values stepped away from the usual",
    "missing": "missing more often than usual",
    "unseen": "new levels",
    "stuck": "the same value repeats",
    "joint": "unlike the recent records",
    "model": "the model's outputs stepped away from the usual",
}


@dataclass(frozen=True)
class Scene:
    """One signal of a break at the look at which it joined. `since` says when it began."""

    schema: Schema
    layout: Layout
    encoders: Sequence[Encoder]
    design: Design
    scorer: Scorer
    change: Change
    evidence: Evidence
    since: str

    @property
    def probe(self) -> Probe:
        return self.design.probes[self.evidence.probe]

    @property
    def field(self) -> Field | None:
        return self.schema.field(self.probe.signal.column) if self.probe.signal.column is not None else None

    @property
    def ticks(self) -> tuple[int, int]:
        return self.evidence.onset, self.change.tick + 1

    @cached_property
    def earlier(self) -> tuple[int, int]:
        """The sound ticks before it, without the last, in which the fault may have begun."""
        end, clear_from = self.evidence.onset - 1, int(self.scorer.clear_from[self.evidence.probe])
        return max(end - LONGEST, clear_from + 1, self.scorer.recent.start), end

    @cached_property
    def now(self) -> Values:
        return Values.of(self.scorer.recent.sketch(*self.ticks), self.schema, self.design)

    @cached_property
    def before(self) -> Sketch:
        return self.scorer.recent.sketch(*self.earlier)

    @property
    def sampled(self) -> bool:
        """Whether the sketch lacks some of the records since the onset."""
        first, end = map(self.scorer.recent.row_before, self.ticks)
        return int(self.now.sketch.copies.sum()) < end - first

    def sums(self, ticks: tuple[int, int], probe: int) -> list[float]:
        totals: list[float] = self.scorer.recent.sums[self.scorer.recent.at(*ticks), :, probe].sum(axis=0).tolist()
        return totals

    def sibling(self, measure: Measure) -> int:
        return self.design.probes.index(self.probe._replace(measure=measure))


def spoken(place: Place, tick: Span, timezone: str) -> str:
    if place.time is None:
        return f"since row {place.row:,}"
    local = place.time.astimezone(ZoneInfo(timezone))
    clock = "%H:%M" if tick.timed and tick.size % MINUTE == 0 else "%H:%M:%S"
    return f"since {local.day} {_MONTHS[local.month - 1]} {local.strftime(f'{clock} %Z')}"


def effect_of(design: Design, evidence: Evidence) -> float:
    """The change in a share, the part of the traffic that is lost or extra, or the KS distance of two normal laws."""
    seen, edge = evidence.seen, evidence.edge
    if design.measures[evidence.probe] == Measure.RECORDS:
        return 1 - min(seen, edge) / max(seen, edge, 1e-9)
    return min(abs(seen - edge), 1) if design.shares[evidence.probe] else float(2 * ndtr(abs(seen - edge) / 2) - 1)


def describe_break(scene: Scene) -> str:
    """Such as "amount: about 100 times its usual size (median 24 to 2,390) since 11 March 08:00 UTC"."""
    signal, field = Signal(*scene.probe.signal), scene.field
    subject = signal.kind if signal.kind in ("volume", "duplicates") else subject_of(signal)
    if exact := _counted(scene):
        return f"{subject}: {exact} {scene.since}"
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        change = None if field and field.private else _sketched(scene, signal)
    if change is None:
        return f"{subject}: {_PLAIN.get(signal.kind, 'changed')} {scene.since}"
    return f"{subject}: {change} {scene.since}" + ", in a sample" * scene.sampled


def _counted(scene: Scene) -> str | None:
    """From the sums of all records."""
    probe, field = scene.probe, scene.field
    if probe.measure == Measure.RECORDS:
        recent = scene.scorer.recent
        first, end = map(recent.row_before, scene.ticks)
        low, high = recent.terms[recent.at(*scene.ticks)][:, [LOW, HIGH], -1].sum(axis=0).round().tolist()
        usual = f"{low:,.0f}" if low == high else f"{low:,.0f} to {high:,.0f}"
        if not recent.terms[recent.at(*scene.ticks), BELOW, -1].all():
            usual = f"at least {low:,.0f}"
        return f"{end - first:,} record{'s' * (end - first != 1)}, where {usual} are usual at these hours,"
    if probe.measure in (Measure.MISSING, Measure.ALONE):
        missing = scene.sibling(Measure.MISSING)
        (gaps, records), (earlier, among) = scene.sums(scene.ticks, missing), scene.sums(scene.earlier, missing)
        if probe.measure == Measure.MISSING or gaps * among >= 2 * earlier * records:
            return f"missing in {_share(scene, missing, 'records')}"
        return None
    if field is None or probe.signal.encoder:
        return None
    if probe.measure == Measure.INVALID:
        column = scene.now.sketch.frame.columns[field.name]
        found = [] if column.text is None or column.invalid is None else column.text.filter(column.invalid).drop_null()
        such_as = f", such as {spelled(found[0].as_py())}," if len(found) else ""
        return f"not a valid {field.type}{such_as} in {_share(scene, scene.evidence.probe, 'records')}"
    if probe.measure == Measure.LEVEL and not field.private:
        return f"{spelled(field.levels[probe.part])} in {_share(scene, scene.evidence.probe, 'values')}"
    return None


def _share(scene: Scene, probe: int, of: str) -> str:
    (above, below), (earlier, among) = scene.sums(scene.ticks, probe), scene.sums(scene.earlier, probe)
    share = percent(above / below) if below > 20 else f"{above:.0f} of {below:.0f}"
    return f"{share}{' of' * (below > 20)} {of}" + (f" ({percent(earlier / among)} before)" if among else "")


def _sketched(scene: Scene, signal: Signal) -> str | None:
    probe, field, now, before = scene.probe, scene.field, scene.now.sketch.frame, scene.before.frame
    if probe.measure == Measure.COPIES:
        return f"an earlier record is repeated by {_share(scene, scene.evidence.probe, 'records')}"
    if probe.measure == Measure.ALONE:
        return f"the only value missing in {_share(scene, scene.evidence.probe, 'records')}"
    if probe.measure == Measure.PAIR:
        first, second = (scene.design.numbers.columns[at] for at in scene.design.numbers.pairs[probe.part])
        return f"{first} and {second} follow each other less closely than usual"
    if field is not None and not signal.encoder and len(now):
        if signal.kind == "unseen":
            return _new_levels(scene, field)
        if signal.kind == "stuck" and (repeated := _repeated(scene, field)):
            return repeated
        if field.type == "number" and len(before) and (rewritten := _rewritten(scene, field)):
            return rewritten
    kind = "distribution" if signal.kind == "stuck" else signal.kind
    return change_of(scene.schema, Signal(signal.column, kind, signal.encoder), before, now)


def _new_levels(scene: Scene, field: Field) -> str | None:
    column, new = scene.now.sketch.frame.columns[field.name], _showing(scene) > 0
    if not new.any():
        return None
    hashes = scene.now.hashes[scene.design.valued.index(field.name)][new]
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    rows = np.flatnonzero(new)[firsts[np.argsort(-counts, kind="stable")]]
    names = ", ".join(_value(field, scene.now.sketch, row) for row in rows[:3].tolist())
    more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    return f"new level{'s' * (len(rows) > 1)} {names}{more} in {_part(int(new.sum()), len(column.values))}"


def _part(count: int, records: int) -> str:
    return f"{percent(count / records)} of records" if records > 20 else f"{count} of {records} records"


def _value(field: Field, sketch: Sketch, row: int) -> str:
    if field.shape:
        return f"one {field.type}"
    value = show_record([field], sketch.frame, row, picture=False)["values"][field.name]
    return spelled(value) if isinstance(value, str) else number(value, 7)


def _repeated(scene: Scene, field: Field) -> str | None:
    """The value whose share has grown most, if it is clearly the cause."""
    rows, place = np.flatnonzero(_showing(scene) > 0), scene.design.valued.index(field.name)
    if len(rows) < 2:
        return None
    hashes, earlier = scene.now.hashes[place], Values.of(scene.before, scene.schema, scene.design).hashes[place]
    usual = float(np.mean(earlier == hashes[rows[0]])) if len(earlier) else None
    if len(rows) / len(hashes) < max(2 * (usual or 0), 0.05) and len(rows) < len(hashes):
        return None
    value, before = (
        _value(field, scene.now.sketch, int(rows[0])),
        "" if usual is None else f" ({percent(usual)} before)",
    )
    return f"{'exactly ' * (field.type == 'number')}{value} in {_part(len(rows), len(hashes))}{before}"


def _rewritten(scene: Scene, field: Field) -> str | None:
    """A factor that moved the whole distribution, or another number of decimals."""
    sides = (numbers_of(sketch.frame, [field.name])[0] for sketch in (scene.before, scene.now.sketch))
    old, new = (side[~np.isnan(side)] for side in sides)
    if not len(old) or not len(new):
        return None
    medians = [float(np.median(side)) for side in (old, new)]
    factors = np.quantile(new, [0.25, 0.5, 0.75]) / np.quantile(old, [0.25, 0.5, 0.75])
    if np.isfinite(factors).all() and 0 < factors.max() < 3 * factors.min() and not 1 / 3 < factors[1] < 3:
        power = abs(float(np.log10(factors[1])))
        factor = 10.0 ** round(power) if abs(power - round(power)) < np.log10(1.4) else float(f"{10**power:.1g}")
        size = f"{number(factor)} times" if factors[1] > 1 else f"1/{number(factor)} of"
        return f"about {size} its usual size (median {' to '.join(apart(*medians))})"
    if scene.probe.measure in (Measure.PRECISION, Measure.NEW):
        places = [np.nan_to_num(precisions(side), nan=np.inf) for side in (old, new)]
        powers = np.unique(np.concatenate(places))
        gaps = [[float(np.mean(side >= power)) for side in places] for power in powers[np.isfinite(powers)]]
        best = int(np.argmax([abs(second - first) for first, second in gaps] or [0]))
        # Values with all their digits have no precision to speak of.
        digits = np.log10(np.abs(old[old != 0])) - places[0][old != 0]
        if gaps and abs(gaps[best][1] - gaps[best][0]) > 0.25 and (np.median(digits) < 4 or gaps[best][1] > 0.9):
            unit = "whole numbers" if powers[best] == 0 else f"multiples of {number(10.0 ** powers[best])}"
            count = round(gaps[best][1] * len(new))
            if np.median(digits) < 4 or np.median(np.log10(np.abs(new[new != 0])) - places[1][new != 0]) < 4:
                return f"{unit} in {_part(count, len(new))} ({percent(gaps[best][0])} before)"
    return None


def example_records(scene: Scene) -> list[dict[str, Any]]:
    """The sketched records that show the signal most clearly, and of equals the newest."""
    if scene.probe.measure == Measure.RECORDS or (scene.field and scene.field.private):
        return []
    frame, showing = scene.now.sketch.frame, np.nan_to_num(_showing(scene).astype(np.float64))
    rows = np.lexsort((-scene.now.sketch.ticks, -showing))[:_EXAMPLES]
    return [show_record(scene.schema.fields, frame, row, picture=True) for row in rows[showing[rows] > 0].tolist()]


def _showing(scene: Scene) -> NDArray[Any]:
    """For each record since the onset, how clearly it shows the signal. Those that do not have 0 or less."""
    probe, values, known, design = scene.probe, scene.now, scene.scorer.known, scene.design
    sign, measure, name = 1 if scene.evidence.seen > scene.evidence.edge else -1, probe.measure, probe.signal.column
    frame, nothing = values.sketch.frame, np.zeros(len(values.sketch), np.bool_)
    if measure == Measure.COPIES:
        return (values.sketch.copies > 1) | np.isin(values.sketch.keys, scene.before.keys)
    if measure == Measure.PAIR:
        first, second = values.sizes[design.numbers.pairs[probe.part]]
        residuals = first - design.numbers.lines[probe.part, 0] * second
        return np.abs(residuals - np.nanmedian(residuals))
    if probe.signal.encoder or name is None:
        return _encoded(scene, sign)
    column = frame.columns[name]
    if measure in (Measure.MISSING, Measure.ALONE, Measure.INVALID, Measure.LEVEL, Measure.UNSEEN):
        masks = {Measure.INVALID: column.invalid, Measure.UNSEEN: column.values == UNSEEN}
        mask = column.values == probe.part if measure == Measure.LEVEL else masks.get(measure, column.missing)
        return (nothing if mask is None else mask) == (sign > 0)
    place = design.valued.index(name)
    if measure == Measure.NEW:
        return known.familiarity(values.hashes)[0][place]
    if measure in (Measure.TIES, Measure.SURPRISE):
        hashes = values.hashes[place]
        _, which, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        excess = (counts[which] / len(hashes) - known.familiarity(values.hashes)[1][place]) * (hashes > 0)
        return hashes == hashes[excess.argmax()]
    sized = values.sizes[place]
    if measure == Measure.OUTSIDE:
        return known.outside(values.sizes)[place]
    if measure == Measure.SCATTER:
        return np.abs(sized - np.nanmedian(sized)) if sign > 0 else ~np.isnan(sized)
    scores = sized / design.numbers.size_deviation[place]
    if measure == Measure.PRECISION:
        scores = precisions(numbers_of(frame, [name])[0]) / design.numbers.precision_deviation[place]
    return sign * (scores - scene.evidence.edge)


def _encoded(scene: Scene, sign: int) -> NDArray[Any]:
    probe, frame = scene.probe, scene.now.sketch.frame
    encoder = next(each for each in scene.encoders if each.signal == probe.signal)
    encoded = encoder.encode(frame)
    if probe.measure == Measure.LEVEL:
        return np.asarray((encoded.classes == probe.part) == (sign > 0))
    dimension, cuts = scene.layout.dimensions[probe.part], scene.layout.cuts[probe.part]
    distances = getattr(encoded, dimension.part)[:, dimension.place] - cuts[len(cuts) // 2]
    if probe.measure == Measure.LOCATION:
        return np.asarray(sign * distances)
    return np.asarray(np.abs(distances) if sign > 0 else 1 / (1 + np.abs(distances)))
