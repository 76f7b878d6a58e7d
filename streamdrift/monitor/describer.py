"""The sentences of the signals that join an incident, where their fault lies, and what follows from the mix."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.results import PERFORMANCE, Incident, Signal, SignalName
from streamdrift.diagnosis.clusters.inquiry import strongest_cluster
from streamdrift.diagnosis.clusters.question import Question
from streamdrift.diagnosis.season import Season
from streamdrift.diagnosis.sentences import Calibrated, Contrast, Counts, Onset, Period, Sentences
from streamdrift.diagnosis.slices.finder import Finder
from streamdrift.diagnosis.slices.levels import candidates
from streamdrift.diagnosis.slices.mix import Mix, usual_for
from streamdrift.diagnosis.slices.placing import place_incident
from streamdrift.diagnosis.wording import period
from streamdrift.incidents.ledger import Place
from streamdrift.panes.recent import RecentPanes
from streamdrift.panes.sampling import keys
from streamdrift.reference.reference import Reference
from streamdrift.schema import Frame

logger = logging.getLogger(__name__)

_DESCRIBED_ROWS, _MOST_DESCRIBED, _USUAL_ROWS = 2000, 25, 5000
# The ages of an incident, in panes, at which its place is sought again.
_REVIEWS = (2, 4, 8, 16, 32, 64)
# A mix can last for months, and is looked at some hundred times in each.
_REPEATED_ALPHA = 1e-5
# Fewer records than this show too little of a column to be its past.
_FEWEST_EARLIER = 100


class Describer:
    def __init__(self, reference: Reference, muted: Collection[str]) -> None:
        self._muted = muted
        self._reference, self._season = reference, Season(reference.season, reference.settings.timezone)
        totals = Counts(reference.layout, reference.calibration.totals)
        self._usual = Period("in the reference", reference.sample, reference.rows, totals)

    def describe(
        self, signals: Sequence[Signal], onsets: Mapping[SignalName, Place], recent: RecentPanes, now: Place
    ) -> list[Signal]:
        """Of the active `signals`, those with an onset have just joined. A sentence that fails costs no alert.

        Each onset is the start of a pane that `recent` still holds.
        """
        reference, told = self._reference, {signal.name: signal for signal in signals}
        writers = dict[int, tuple[Sentences, Mix, Period]]()
        joined = [signal for signal in signals if signal.name in onsets][:_MOST_DESCRIBED]
        for signal in joined:
            onset = onsets[signal.name]
            with _guarded("its description"):
                if onset.pane not in writers:
                    contrast = self._contrast(onset, recent, now)
                    earlier = cache(partial(_earlier, onset, recent, contrast.now.sample))
                    since = Onset(reference.hop.size * reference.hop.timed, earlier)
                    question = Question(contrast.usuals[-1], contrast.now, self._season)
                    cluster = partial(strongest_cluster, reference.schema, reference.encoders, question)
                    sentences = Sentences(reference.schema, contrast, since, self._muted, cluster)
                    writers[onset.pane] = sentences, self._mix(contrast.now.sample), contrast.now
                sentences, mix, _ = writers[onset.pane]
                own = replace(signal, slice=None, follows=mix.follows(signal.name))
                told[signal.name] = replace(own, description=sentences.describe(own), figures=sentences.figures(own))
        blamed = [
            told[each.name] for each in joined if not told[each.name].follows and onsets[each.name].pane in writers
        ]
        # A signal of all the columns together that joins those of single ones is an echo of their fault.
        if blamed and (any(each.column for each in blamed) or not any(each.column for each in signals)):
            known = [each.slice["levels"] for each in told.values() if each.slice]
            for signal in self._placed(blamed, lambda: writers[onsets[blamed[0].name].pane][2]):
                if signal.slice and signal.slice["levels"] not in known:
                    told[signal.name] = signal
        return self.ordered([*told.values()])

    def ordered(self, signals: Sequence[Signal]) -> list[Signal]:
        """What follows from the mix comes last, and a segment column before the signals of all columns together."""
        moved = any(each.column in self._reference.settings.segment for each in signals)
        return sorted(signals, key=lambda each: 2 if each.follows else moved and each.name[:2] == (None, "joint"))

    def is_reviewed(self, incident: Incident, panes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether `review` may change anything at the look at each of these panes."""
        return np.asarray(np.equal.outer(panes + 1 - incident.since_pane, _REVIEWS).any(axis=-1))

    def review(self, incident: Incident, recent: RecentPanes, now: Place) -> tuple[Signal, ...]:
        """The incident's signals, with the place that twice as many records show for its first fault."""
        blamed = [each for each in incident.signals if not each.follows and each.name != PERFORMANCE]
        if incident.faults > 1 or not blamed or now.pane + 1 - incident.since_pane not in _REVIEWS:
            return incident.signals
        onset = Place(incident.since_pane, incident.since_row, incident.since_time)
        told = {each.name: each for each in self._placed(blamed, lambda: self.period(onset, recent, now))}
        return tuple(told.get(each.name, each) for each in incident.signals)

    def changed_within(self, incident: Incident, recent: RecentPanes, since_pane: int) -> list[SignalName]:
        """The signals that followed from the mix, and no longer do."""
        found: list[SignalName] = []
        with _guarded("a second look at the mix"):
            mix = self._mix(recent.sample(since_pane, _DESCRIBED_ROWS))
            found = [
                each.name
                for each in incident.signals
                if each.follows and mix.changed_within(each.name, each.follows, _REPEATED_ALPHA)
            ]
        return found

    def _placed(self, signals: Sequence[Signal], now: Callable[[], Period]) -> Sequence[Signal]:
        reference = self._reference
        with _guarded("its slice"):
            if candidates(reference.schema):
                finder = Finder(reference.schema, reference.encoders, self._muted, self._thinned, now())
                return place_incident(finder, signals)
        return signals

    @cached_property
    def _thinned(self) -> Period:
        """The reference in stream order, with no more records than a search needs."""
        sample = self._reference.sample
        order = np.argsort(sample.offsets if sample.times is None else sample.times, kind="stable")
        return replace(self._usual, sample=sample.take(order[:: -(-len(order) // _USUAL_ROWS)]))

    def _mix(self, now: Frame) -> Mix:
        reference = self._reference
        segments = reference.settings.segment
        usual = usual_for(self._season, reference.sample, now) if segments else now.take(slice(0))
        return Mix(reference.schema, reference.encoders, segments, usual, now)

    def period(self, onset: Place, recent: RecentPanes, now: Place) -> Period:
        reference, rows = self._reference, int(recent.closed.panes.rows[recent.since(onset.pane)].sum())
        # Panes that are counted off in rows have no exact times.
        start, end = ((place.time if reference.hop.timed else None, place.row) for place in (onset, now))
        return Period(period(start, end, reference.settings.timezone), recent.sample(onset.pane, _DESCRIBED_ROWS), rows)

    def _contrast(self, onset: Place, recent: RecentPanes, now: Place) -> Contrast:
        reference, panes = self._reference, recent.closed.panes[recent.since(onset.pane)]
        extremes = np.fmin.reduce(panes.low), np.fmax.reduce(panes.high)
        counts = Counts(reference.layout, panes.sums.sum(axis=0, dtype=np.float64), *extremes)
        current = replace(self.period(onset, recent, now), counts=counts)
        variation = Calibrated(reference.layout, reference.calibration, panes.index, panes.rows)
        return Contrast(current, self._usual, self._in_season(current.sample), variation)

    def _in_season(self, current: Frame) -> Period | None:
        if self._season.cycle == "none" or not len(current):
            return None
        sample = self._reference.sample
        match = self._season.match(sample, current, len(sample) * len(current), np.random.default_rng(0))
        return Period("at these hours in the reference", sample.take(match.rows), None, weights=match.weights)


@contextmanager
def _guarded(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("An incident is reported without %s: %s", part, error, exc_info=True)


def _earlier(onset: Place, recent: RecentPanes, since: Frame) -> Frame | None:
    """A sample of more panes is thinner, so all that it has from the onset on is also in the sample `since` then."""
    if onset.row < _FEWEST_EARLIER:
        return None
    held = recent.sample(recent.pane - recent.closed.reach, _DESCRIBED_ROWS)
    later = np.isin(keys(held.partitions, held.offsets), keys(since.partitions, since.offsets))
    return held.take(np.flatnonzero(~later))
