"""The sentences of the signals that join an incident."""

import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from streamdrift.core.results import Signal, SignalName
from streamdrift.diagnosis.season import Season
from streamdrift.diagnosis.sentences import Calibrated, Contrast, Counts, Onset, Period, Sentences
from streamdrift.diagnosis.wording import period
from streamdrift.incidents.ledger import Place
from streamdrift.panes.recent import RecentPanes
from streamdrift.panes.sampling import keys
from streamdrift.reference.reference import Reference
from streamdrift.schema import Frame

logger = logging.getLogger(__name__)

_DESCRIBED_ROWS, _MOST_DESCRIBED = 2000, 25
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
    ) -> dict[SignalName, str]:
        """Of the active `signals`, those with an onset have just joined. A sentence that fails costs no alert.

        Each onset is the start of a pane that `recent` still holds.
        """
        schema, hop, sentences, writers = self._reference.schema, self._reference.hop, {}, dict[int, Sentences]()
        for signal in [signal for signal in signals if signal.name in onsets][:_MOST_DESCRIBED]:
            onset = onsets[signal.name]
            try:
                if onset.pane not in writers:
                    contrast = self._contrast(onset, recent, now)
                    earlier = _earlier(onset, recent, contrast.now.sample)
                    writers[onset.pane] = Sentences(schema, contrast, Onset(hop.size * hop.timed, earlier), self._muted)
                sentences[signal.name] = writers[onset.pane].describe(signal)
            except Exception as error:
                logger.warning("An incident is reported without its description: %s", error, exc_info=True)
        return sentences

    def _contrast(self, onset: Place, recent: RecentPanes, now: Place) -> Contrast:
        reference, panes = self._reference, recent.closed.panes[recent.since(onset.pane)]
        extremes = np.fmin.reduce(panes.low), np.fmax.reduce(panes.high)
        counts = Counts(reference.layout, panes.sums.sum(axis=0, dtype=np.float64), *extremes)
        # Panes that are counted off in rows have no exact times.
        start, end = ((place.time if reference.hop.timed else None, place.row) for place in (onset, now))
        name, sample = period(start, end, reference.settings.timezone), recent.sample(onset.pane, _DESCRIBED_ROWS)
        variation = Calibrated(reference.layout, reference.calibration, panes.index, panes.rows)
        return Contrast(
            Period(name, sample, int(panes.rows.sum()), counts), self._usual, self._in_season(sample), variation
        )

    def _in_season(self, current: Frame) -> Period | None:
        if self._season.cycle == "none" or not len(current):
            return None
        sample = self._reference.sample
        match = self._season.match(sample, current, len(sample) * len(current), np.random.default_rng(0))
        return Period("at these hours in the reference", sample.take(match.rows), None, weights=match.weights)


def _earlier(onset: Place, recent: RecentPanes, since: Frame) -> Frame | None:
    """A sample of more panes is thinner, so all that it has from the onset on is also in the sample `since` then."""
    if onset.row < _FEWEST_EARLIER:
        return None
    held = recent.sample(recent.pane - recent.closed.reach, _DESCRIBED_ROWS)
    later = np.isin(keys(held.partitions, held.offsets), keys(since.partitions, since.offsets))
    return held.take(np.flatnonzero(~later))
