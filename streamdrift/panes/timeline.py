"""Event time across partitions: which records are late, which panes are complete, and when a clock was wrong."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdrift.core.ports import State
from streamdrift.panes.clocks import UNKNOWN, Clock, Scale
from streamdrift.panes.panes import bounds_of
from streamdrift.panes.partition import EVIDENCE, Partition
from streamdrift.panes.partitions import Partitions
from streamdrift.panes.stalls import Stall

# A tardy record is in time for its pane, but its tick has closed.
ON_TIME, LATE, FUTURE, TARDY = 0, 1, 2, 3

# Stalls are reviewed twice in a hop's worth of records, within these bounds on the work and on the wait.
_REVIEW_ROWS = 16, 2000
# A median needs so many records to be proof against one stray.
_LEAST_EVIDENCE = 3
# Far more records than a hop holds, and the least number. Records that are not refused may be one delivery under one
# date, and get the benefit of the doubt for longer.
_BLIND_HOPS, _BLIND_ROWS, _FROZEN_ROWS = 5, 100, 1000
# After a review, so many records are tried at once, and then twice as many each time.
_FIRST_REACH = 1024


class Finding(NamedTuple):
    """What was found about the time of a `partition`, or with None of the stream: what it `was`, and is `now`.

    `what` is `turned` back, `passed` by the others, `wild`, or the reason why no window is tested.
    """

    what: str
    partition: int | None
    was: int
    now: int


class Turn(NamedTuple):
    """What was found after `rows` of the records, at which point the `panes` and `ticks` below these were complete.

    With `back_to`, the panes from that one on are open again.
    """

    rows: int
    panes: int
    ticks: int
    findings: list[Finding]
    back_to: int | None


class Timeline:
    """A partition's watermark is the time it has reached less `lateness`, and a pane is complete when every watermark
    has passed its end. A record is judged by its own partition's watermark, so while clocks are sound the verdict does
    not depend on how the partitions are interleaved.

    A partition whose time stands still is reviewed, at fixed places in the stream, so that batches change nothing. If
    its records follow another clock, its time is set by them. If they follow none, the others go on without it.
    `turns` gathers what the reviews found, and `blind` says why no time is moving, if far too many records have come.
    """

    def __init__(
        self,
        hop: int,
        lateness: int,
        agree: int,
        tick: int | None = None,
        *,
        worth: float | None = None,
        tied: float = 0,
        anchor: int | None = None,
    ) -> None:
        self.scale, self._tick = Scale(hop, lateness, agree, worth or 4 * agree, tied, anchor), tick or hop
        self._review_rows = int(np.clip(self.scale.worth / 2, *_REVIEW_ROWS))
        # Twice the records that it takes to move a time, and up to a hop's worth that merely share one.
        self._due_rows = 2 * agree + int(min(tied, self.scale.worth))
        self._partitions = Partitions(self.scale)
        self.complete_below = self.ticks_complete_below = UNKNOWN
        # The records so far, and how many there were when some time last moved, and when a pane last closed.
        self._seen = self._moved_at = self._closed_at = 0
        # Whether a caller tells it, through `keep_pace`, when a partition has been read to its end.
        self.attended = False
        self.turns: list[Turn] = []
        self.blind: Finding | None = None

    def expect(self, partitions: Iterable[int]) -> None:
        self._partitions.expect(partitions)

    def admit(self, partitions: NDArray[np.int32], times: NDArray[np.int64], *, close: bool = True) -> NDArray[np.int8]:
        """ON_TIME, LATE, FUTURE or TARDY for each record. Without `close`, they complete no pane."""
        present = partitions_in(partitions)
        self.expect(present)
        self._partitions.idle.difference_update(present)
        verdicts, done, reach = np.zeros(len(times), np.int8), 0, len(times)
        while done < len(times):
            end, seen = min(done + reach, len(times)), self._seen
            # A stall that lets the others go on makes verdicts depend on every review.
            if watched := len(self._partitions) > 1 and any(map(self._is_due, self._partitions.values())):
                end = min(end, done + self._rows_to_review(0, seen))
            before = None if watched else ({n: self._partitions[n].copy() for n in present}, self._moved_at, self.blind)
            verdicts[done:end], due = self._read(partitions[done:end], times[done:end])
            if before and due is not None and (review := done + self._rows_to_review(due, seen)) < end:
                self._partitions |= before[0]
                self._seen, self._moved_at, self.blind, end = seen, *before[1:], review
                verdicts[done:end], _ = self._read(partitions[done:end], times[done:end])
            if self._seen % self._review_rows == 0:
                self._review(end, close)
            elif close and not any(each.given_up for each in self._partitions.values()):
                self._close()
            stalling = bool(self._partitions.stalls())
            done, reach = end, 2 * reach if due is None else self._review_rows if stalling else _FIRST_REACH
        return verdicts

    def follow(self, partition: int, times: NDArray[np.int64]) -> None:
        """Move a partition's watermark by records that were counted elsewhere. It completes no pane."""
        self.expect([partition])
        self.admit(np.full(len(times), partition, np.int32), times, close=False)

    def advance(self, time: int, *, panes: bool = True) -> None:
        self.ticks_complete_below = max(self.ticks_complete_below, time // self._tick)
        if panes and time // self.scale.hop > self.complete_below:
            self.complete_below, self._closed_at = time // self.scale.hop, self._seen

    def keep_pace(self, lag: Mapping[int, int | None], idle: Collection[int], ignored: Collection[int] = ()) -> None:
        """Forget the partitions that have no `lag`. Go on without the `idle`, and the times of the `ignored`."""
        self.expect(lag)
        for number in self._partitions.keys() - lag.keys():
            del self._partitions[number]
        for number, stall in self._partitions.stalls().items():
            stall.live |= not lag[number]
        self._partitions.idle = set(idle)
        # If no pane closes any more, those that outvoted the others have fallen silent.
        self._partitions.readmit(everyone=self._seen - self._closed_at > self.blind_rows(refused=False))
        self._close(idle, ignored)

    def watermarks(self) -> dict[int, int | None]:
        """That of a stalled partition goes on, but never beyond every time that has been shown."""
        latest = max((each.clock.reached for each in self._partitions.values()), default=UNKNOWN)
        held = {number: min(each.held, latest) for number, each in self._partitions.items()}
        return {number: None if time == UNKNOWN else time - self.scale.lateness for number, time in held.items()}

    def wild(self) -> list[Finding]:
        """The partitions that the panes go on without, because of their dates."""
        return [
            Finding("wild", n, self._floor, self._partitions[n].clock.reached) for n in sorted(self._partitions.wild())
        ]

    def outvote_laggards(self) -> list[Finding]:
        """For when all are read to their ends, so that a lead is the clock's and not the reader's."""
        behind = self._partitions.outvote_laggards()
        return [Finding("passed", n, self._partitions.front(), self._partitions[n].clock.reached) for n in behind]

    def apart(self) -> Finding | None:
        """The partition that the panes wait for, if another is far ahead of it."""
        if (found := self._partitions.laggard()) is None:
            return None
        return Finding("waiting", found[0], self._partitions[found[0]].clock.reached, found[1])

    def blind_rows(self, *, refused: bool) -> float:
        """Far more records than a hop holds, beyond those that it takes to move every watermark."""
        scale = self.scale
        usual = _BLIND_HOPS * scale.fullest + scale.worth * (scale.lateness // scale.hop)
        usual = max(usual, _BLIND_ROWS if refused else _FROZEN_ROWS)
        return usual + scale.agree * len(self._partitions)

    @property
    def _floor(self) -> int:
        """The start of the first open pane."""
        return max(self.complete_below * self.scale.hop, UNKNOWN)

    def _is_due(self, partition: Partition) -> bool:
        return partition.stalled >= self._due_rows

    def _rows_to_review(self, row: int, seen: int) -> int:
        """After `seen` records, how many more there are up to the first review that follows the one at `row`."""
        return row + self._review_rows - (seen + row) % self._review_rows

    def _read(self, partitions: NDArray[np.int32], times: NDArray[np.int64]) -> tuple[NDArray[np.int8], int | None]:
        """The verdicts, and the first row after which a review may have something to do."""
        verdicts, due, present = np.zeros(len(times), np.int8), list[int](), partitions_in(partitions)
        wild, floor, scale = self._partitions.wild(), self._floor, self.scale
        for number in present:
            rows = None if len(present) == 1 else np.flatnonzero(partitions == number)
            own, partition = times if rows is None else times[rows], self._partitions[number]
            reached, steady = partition.clock.read(own, scale)
            steady = steady and own[0] >= self.ticks_complete_below * self._tick and number not in wild
            if not steady:
                verdicts[slice(None) if rows is None else rows] = self._judge(own, reached[:-1], wild=number in wild)
            patience: float = self._due_rows
            if steady and len(self._partitions) == 1 and not partition.stall:
                # Alone and in order, its times can only turn out to be frozen.
                patience = self.blind_rows(refused=False)
            stalled, moves = partition.stalled, partition.count(own, reached, floor, scale)
            if stalled + len(own) - len(moves) >= patience:
                edges = np.concatenate([[-1 - stalled], moves, [len(own)]])
                if len(long := np.flatnonzero(np.diff(edges) > patience)):
                    row = max(int(edges[long[0]] + patience), 0)
                    due.append(row if rows is None else int(rows[row]))
            partition.heard_at = self._seen + (len(own) if rows is None else int(rows[-1]) + 1)
            if len(moves):
                last = int(moves[-1] if rows is None else rows[moves[-1]])
                self._note_move(self._seen + last + 1, partition.clock.reached)
        self._seen += len(times)
        return verdicts, min(due, default=None)

    def _note_move(self, seen: int, time: int) -> None:
        """Blindness outlasts the jitter of a frozen clock."""
        self._moved_at = max(self._moved_at, seen)
        if self.blind and abs(time - self.blind.was) >= self.scale.jitter:
            self.blind = None

    def _judge(self, times: NDArray[np.int64], before: NDArray[np.int64], *, wild: bool) -> NDArray[np.int8]:
        hop, lateness, verdicts = self.scale.hop, self.scale.lateness, np.zeros(len(times), np.int8)
        behind = np.flatnonzero(
            (times < before - lateness) | (times < max(self.ticks_complete_below * self._tick, UNKNOWN))
        )
        if len(behind):
            oldest_tick = np.maximum((before[behind] - lateness) // self._tick, self.ticks_complete_below)
            verdicts[behind[times[behind] // self._tick < oldest_tick]] = TARDY
            oldest_open = np.maximum((before[behind] - lateness) // hop, self.complete_below)
            verdicts[behind[times[behind] // hop < oldest_open]] = LATE
        since = self._floor if wild else np.where(before > UNKNOWN, np.maximum(before, self._floor), UNKNOWN)
        verdicts[self.scale.leaps(times, since)] = FUTURE
        return verdicts

    def _close(self, idle: Collection[int] = (), ignored: Collection[int] = ()) -> None:
        if (time := self._partitions.front(idle, ignored)) > UNKNOWN:
            self.advance(time - self.scale.lateness)

    def _review(self, rows: int, close: bool) -> None:
        findings: list[Finding] = []
        if close:
            self._close()
        for number, partition in self._partitions.items():
            if self._is_due(partition):
                findings += self._review_stall(number, partition)
        if close:
            self._close()
        marks, stalls = (self.complete_below, self.ticks_complete_below), self._partitions.stalls()
        if not stalls and not findings:
            return
        if (time := self._partitions.vote()) is not None:
            was = max(self._floor, min(self._partitions[number].clock.reached for number in stalls))
            findings.append(Finding("turned", None, was, time))
            self._turn_back(time, stalls)
        findings += self._passed() + self._gone_blind()
        if findings:
            self.turns.append(Turn(rows, *marks, findings, None if time is None else self.complete_below))

    def _review_stall(self, number: int, partition: Partition) -> list[Finding]:
        scale, reached, alone = self.scale, partition.clock.reached, len(self._partitions) == 1
        stall = partition.stall or Stall(max(reached, self._floor), self._seen)
        if (fresh := min(partition.stalled - stall.reviewed, self._review_rows, EVIDENCE)) < _LEAST_EVIDENCE:
            return []
        stall.reviewed, times = partition.stalled, partition.latest[-fresh:]
        oldest = max((reached - scale.lateness) // scale.hop * scale.hop, self._floor)
        moving = stall.review(times, reached, oldest, scale)
        # On a stream of one partition, times that merely stand still are nothing to remember until it is blind.
        if not alone or (times != reached).any() or partition.stalled >= self.blind_rows(refused=False):
            partition.stall = stall
        if moving:
            self._note_move(self._seen, max(stall.ahead.last, reached) if stall.reason == "late" else stall.shown)
        elif stall.late.span and not stall.late.still and not stall.went_back:
            # Its clock runs on behind the closed panes. It is waited for, or it would never catch up.
            stall.presumed, stall.excused = UNKNOWN, stall.reviewed
        elif not alone and (stall.live or not self.attended):
            partition.presume(scale, len(self._partitions))
        if (time := stall.true_time(scale)) is None or time < self._floor:
            return []
        partition.set(time)
        self._moved_at, self.blind = self._seen, None
        return [Finding("turned", None if alone else number, reached, time)] if time < reached else []

    def _turn_back(self, time: int, stalls: Mapping[int, Stall]) -> None:
        # These are waited for, whichever time they turn out to have.
        unread = self._partitions.unread()
        for number, stall in stalls.items():
            if (own := stall.true_time(self.scale)) is not None and own >= time:
                self._partitions[number].set(own)
                unread.discard(number)
        self._partitions |= {number: Partition() for number in unread}
        for each in self._partitions.values():
            # Or else the next pause of the others would take the panes back to its time.
            each.outvoted = each.clock.reached > time + self.scale.settling
        self.complete_below = (time - self.scale.lateness) // self.scale.hop
        self.ticks_complete_below = self._floor // self._tick
        self._moved_at, self._closed_at, self.blind = self._seen, self._seen, None

    def _passed(self) -> list[Finding]:
        """The partitions that the others have just begun to go on without."""
        found = []
        for number, stall in self._partitions.stalls().items():
            if self._partitions[number].given_up and not stall.told and self._floor > stall.since + self.scale.hop:
                stall.told = True
                found.append(Finding("passed", number, self._floor, stall.shown))
        return found

    def _gone_blind(self) -> list[Finding]:
        stalls = self._partitions.stalls()
        others = len(self._partitions) > 1 and self._partitions.sound() - self._partitions.wild()
        if self.blind or others or not stalls:
            return []
        number = max(stalls, key=lambda each: self._partitions[each].stalled)
        stall, partition = stalls[number], self._partitions[number]
        if self._seen - self._moved_at < self.blind_rows(refused=stall.reason != "frozen"):
            return []
        self.blind = Finding(stall.reason, None, max(partition.clock.reached, self._floor), stall.shown)
        return [self.blind]

    def state(self) -> State:
        return {
            "complete_below": self.complete_below,
            "ticks_until": self.ticks_complete_below * self._tick if self.ticks_complete_below > UNKNOWN else None,
            "partitions": [[number, *each.clock.state()] for number, each in self._partitions.items()],
            "paces": [[number, each.state()] for number, each in self._partitions.items()],
            "counts": [self._seen, self._moved_at, self._closed_at],
            "blind": self.blind and [self.blind.what, self.blind.was, self.blind.now],
        }

    def restore(self, state: Mapping[str, Any], hop: int) -> None:
        """`hop` is that of the timeline that gave the state."""
        if state["complete_below"] > UNKNOWN:
            self.advance(state["complete_below"] * hop)
        if state["ticks_until"] is not None:
            self.advance(state["ticks_until"], panes=False)
        clocks = {number: Clock(*fields) for number, *fields in state["partitions"]}
        self._partitions |= {number: Partition(clock) for number, clock in clocks.items()}
        if hop == self.scale.hop:
            self._partitions |= {n: Partition.from_state(clocks[n], pace) for n, pace in state["paces"]}
            self._seen, self._moved_at, self._closed_at = state["counts"]
            self.blind = state["blind"] and Finding(state["blind"][0], None, *state["blind"][1:])


def partitions_in(partitions: NDArray[np.int32]) -> list[int]:
    """Ascending. Records come in runs of one partition, and only the first of each is looked at."""
    return sorted(set(partitions[bounds_of(partitions)[:-1]].tolist())) if len(partitions) else []
