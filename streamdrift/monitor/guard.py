"""Saying why no window is tested while records keep arriving, and what was found out about the clocks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdrift.core.ports import Notice, State
from streamdrift.core.results import BLIND_REASONS, Blindness
from streamdrift.core.spans import SECOND, iso, to_datetime
from streamdrift.monitor.decider import LAST_TIME
from streamdrift.panes.clocks import UNKNOWN
from streamdrift.panes.timeline import Finding, Timeline
from streamdrift.reference.reference import Reference

# Nothing in the records tells a slow clock from a burst. This is a week of one-minute hops, all sent within one.
_SLOW_HOPS = 10_000
# So many records are set aside for each that is accepted.
_REJECTED_ODDS = 9
# Deletions are no fault, and the timeline answers for records that are out of time.
_EXPLAINED = ("tombstone", "late", "future")
# Partitions that are read to their ends must have been apart for so many hops.
_APART_HOPS = 2
_FIRST_TIME = -62_135_596_800 * SECOND

_BLIND = "No window is being tested, though records keep arriving: "
_TEXTS = {
    "frozen": "their time stands still at {now}. Mend the producer's clock, or check --time.",
    "late": "they are dated about {now}, while windows have reached {was}, and are set aside as late.",
    "future": "they are dated about {now}, over a year after {was}, and are set aside. Mend the producer's clock.",
    "waiting": "windows wait for partition {partition}, which has reached {was} while another has reached {now}.",
    "slow": "their time moves so slowly that one hop already holds as many as {hops:,} usual ones. Check its unit.",
    "rejected": "over nine in ten are set aside, most of them as {reason}. The dead letters say why.",
    "turned": "{whose} went back from {was} to {now}, and has run on from there. Windows now follow it.",
    "passed": (
        "The time of partition {partition} is at {now} and does not follow the others, which have reached {was}. "
        "Windows go on without it, so its records are not tested until its clock is mended."
    ),
    "wild": (
        "Partition {partition} is dated in {now:.4}, years from the others. Windows go on without it, and its "
        "records are set aside until its clock is mended."
    ),
    "apart": (
        "Partition {partition} has reached {was} while another has reached {now}, though both are read to their ends. "
        "Windows wait for it, so the others' records are tested that much later. Check the producers' clocks."
    ),
}


class Guard:
    """The timeline finds a time that does not move. This finds the other ways of testing nothing.

    While it is `patient`, waiting for a partition is not one of them.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.patient = False
        # The looks, and the accepted and rejected records, when a look was last noticed.
        self._counts: tuple[int, int, dict[str, int]] = 0, 0, {}
        self._found: Blindness | None = None
        # The first open pane when partitions were first found apart, and whether that has been said.
        self._apart: tuple[int, bool] | None = None

    def blindness(self, looks: int) -> Blindness | None:
        if (finding := self._timeline.blind) is not None:
            return Blindness(finding.what, self.notice(finding).message)
        return self._found if self._counts[0] == looks else None

    def notice(self, finding: Finding) -> Notice:
        what, partition, was, now = finding
        whose = "Event time" if partition is None else f"The time of partition {partition}"
        text = _TEXTS[what].format(partition=partition, whose=whose, was=_spoken(was), now=_spoken(now))
        return Notice("blind", _BLIND + text) if what in BLIND_REASONS else Notice("clock", text)

    def begin(self, looks: int, rows: int, rejected: Mapping[str, int]) -> None:
        """Count from here."""
        self._counts, self._found = (looks, rows, dict(rejected)), None

    def check(self, looks: int, rows: int, rejected: Mapping[str, int]) -> list[Notice]:
        """Call it after each batch, with the counts so far."""
        wild = [self.notice(finding) for finding in self._timeline.wild()]
        if self._counts[0] != looks:
            self.begin(looks, rows, rejected)
            return wild
        accepted, before = rows - self._counts[1], self._counts[2]
        refused = {why: count - before.get(why, 0) for why, count in rejected.items() if why not in _EXPLAINED}
        found = None if self._timeline.blind else self._reason(accepted, refused)
        if (found and found.reason) == (self._found and self._found.reason):
            return wild
        self._found = found
        return [*wild, Notice("blind", found.message)] if found else wild

    def _reason(self, accepted: int, refused: Mapping[str, int]) -> Blindness | None:
        many = self._timeline.blind_rows(refused=True)
        if sum(refused.values()) >= max(many, _REJECTED_ODDS * accepted):
            return Blindness(
                "rejected", _BLIND + _TEXTS["rejected"].format(reason=max(refused, key=refused.__getitem__))
            )
        if accepted < many:
            return None
        if (waiting := self._timeline.apart()) is not None:
            return None if self.patient else Blindness("waiting", self.notice(waiting).message)
        if accepted >= _SLOW_HOPS * self._timeline.scale.fullest:
            return Blindness("slow", _BLIND + _TEXTS["slow"].format(hops=_SLOW_HOPS))
        return None

    def compare_clocks(self, *, caught_up: bool) -> list[Notice]:
        """Only among partitions that are `caught_up` is a lead the clock's, and not the reader's."""
        if not caught_up:
            return []
        pane = self._timeline.complete_below
        if pane == UNKNOWN or (apart := self._timeline.apart()) is None:
            self._apart = None
            return []
        since, told = self._apart = self._apart or (pane, False)
        if told or pane - since < _APART_HOPS:
            return []
        self._apart = since, True
        return list(map(self.notice, self._timeline.outvote_laggards() or [apart._replace(what="apart")]))

    def state(self) -> State:
        looks, rows, rejected = self._counts
        counts = [looks, rows, list(rejected.items())]
        found = self._found and [self._found.reason, self._found.message]
        return {"counts": counts, "found": found, "apart": self._apart}

    def restore(self, state: Mapping[str, Any]) -> None:
        looks, rows, rejected = state["counts"]
        self._counts = looks, rows, dict(rejected)
        self._found = state["found"] and Blindness(*state["found"])
        self._apart = state["apart"] and tuple(state["apart"])


def most_tied(reference: Reference) -> float:
    """About the most records of the reference that share one time."""
    if (times := reference.sample.times) is None or not len(times):
        return 0
    # Less one, since any record of a sample stands for many that need not share its time.
    return float(np.unique(times, return_counts=True)[1].max() - 1) * reference.rows / len(times)


def _spoken(time: int) -> str:
    if time == UNKNOWN:
        return "no time yet"
    return iso(to_datetime(min(max(time, _FIRST_TIME), LAST_TIME) // SECOND * SECOND))
