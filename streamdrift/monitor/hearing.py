"""What the mutes that hold leave to be heard, of a break and of the probes for drift."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.answers import Answer
from streamdrift.core.results import PERFORMANCE, Break, Signal, SignalName
from streamdrift.detection.breaks.probes import Measure
from streamdrift.reference.reference import Reference
from streamdrift.schema.names import matching
from streamdrift.settings.values import Decision


class Hearing:
    """The `mutes` come on top of those of the `decision`."""

    def __init__(self, reference: Reference, decision: Decision, mutes: Sequence[Answer] = ()) -> None:
        self._reference, self._decision, self.mutes = reference, decision, tuple(mutes)
        self._outputs = {field.name for field in reference.schema.fields if field.role != "input"}

    def _columns(self, mutes: Sequence[Answer]) -> tuple[str, ...]:
        names = [field.name for field in self._reference.schema.fields]
        return tuple(name for each in mutes if each.column for name in matching(each.column, names))

    def probes(self) -> NDArray[np.bool_]:
        """Drift has no segments, so only the mutes of the whole stream count."""
        reference, mutes = self._reference, [each for each in self.mutes if each.segment is None]
        heard = reference.heard(replace(self._decision, mute=(*(self._decision.mute or ()), *self._columns(mutes))))
        kinds = {each.kind for each in mutes}
        free = np.array([name.column is not None or name.kind not in kinds for name in reference.names], np.bool_)
        return np.asarray(heard & free[reference.calibration.probes.signal])

    @property
    def performance(self) -> bool:
        return not any(each.kind == PERFORMANCE.kind and each.segment is None for each in self.mutes)

    def of_break(self, found: Break, probes: Collection[int]) -> tuple[tuple[Signal, ...], Answer | None]:
        """The signals that are heard, and the latest mute that covers any other. They joined through these `probes`.

        What only follows from a muted input, as the model's outputs do, is muted with it.
        """
        heard, cause = found.signals, None
        for mute in (each for each in self.mutes if each.segment in (None, found.segment)):
            left = tuple(each for each in heard if not self._covers(mute, each.name, probes))
            heard, cause = left, mute if left != heard else cause
        if all(map(self._follows, heard)) and not all(map(self._follows, found.signals)):
            return (), cause
        return heard, cause

    def _covers(self, mute: Answer, name: SignalName, probes: Collection[int]) -> bool:
        if mute.column is None:
            return mute.kind is None or (name.column is None and name.kind == mute.kind)
        columns, silenced = self._reference.muted(Decision(mute=self._columns([mute])))
        design = self._reference.breaks.design
        own = (design.probes[each] for each in probes if design.probes[each].signal == name)
        pairs = [design.numbers.pairs[each.part] for each in own if each.measure == Measure.PAIR]
        parted = [any(design.numbers.columns[at] in columns for at in pair) for pair in pairs]
        return name.column in columns or name in silenced or (bool(parted) and all(parted))

    def _follows(self, signal: Signal) -> bool:
        return signal.kind in ("joint", "model") or signal.column in self._outputs
