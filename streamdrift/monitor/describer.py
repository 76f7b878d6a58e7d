"""The sentences of the signals that join an incident."""

import logging
from collections.abc import Mapping, Sequence
from zoneinfo import ZoneInfo

from streamdrift.core.results import Signal, SignalName
from streamdrift.core.spans import DAY, HOUR, to_micros
from streamdrift.diagnosis.season import Season
from streamdrift.diagnosis.sentences import describe_signal
from streamdrift.incidents.ledger import Place
from streamdrift.panes.recent import RecentPanes
from streamdrift.reference.reference import Reference
from streamdrift.schema import Frame

logger = logging.getLogger(__name__)

_DESCRIBED_ROWS, _MOST_DESCRIBED = 2000, 25


class Describer:
    def __init__(self, reference: Reference) -> None:
        self._reference, self._season = reference, Season(reference.season, reference.settings.timezone)

    def describe(
        self, signals: Sequence[Signal], onsets: Mapping[SignalName, Place], recent: RecentPanes, now: Place
    ) -> dict[SignalName, str]:
        """Of the active `signals`, those with an onset have just joined. A sentence that fails costs no alert."""
        reference, sentences, samples = self._reference, {}, dict[int, Frame]()
        for signal in [signal for signal in signals if signal.name in onsets][:_MOST_DESCRIBED]:
            onset = onsets[signal.name]
            try:
                if onset.pane not in samples:
                    samples[onset.pane] = recent.sample(onset.pane, _DESCRIBED_ROWS)
                sides, since = (reference.sample, samples[onset.pane]), self._spoken(onset, now)
                sentences[signal.name] = describe_signal(reference.schema, signal, *sides, since, self._season)
            except Exception as error:
                logger.warning("An incident is reported without its description: %s", error, exc_info=True)
        return sentences

    def _spoken(self, onset: Place, now: Place) -> str:
        if onset.time is None or now.time is None:
            return f"row {onset.row:,}"
        local = onset.time.astimezone(ZoneInfo(self._reference.settings.timezone))
        recent = to_micros(now.time) - to_micros(onset.time) < DAY - HOUR
        return local.strftime("%H:%M" if recent else "%Y-%m-%d %H:%M")
