"""A stream's partitions together: whose time counts, how far all have come, and when most of them say otherwise."""

from collections.abc import Collection, Iterable
from statistics import median_high, median_low

from streamdrift.core.spans import DAY
from streamdrift.panes.clocks import UNKNOWN, Scale
from streamdrift.panes.partition import Partition
from streamdrift.panes.stalls import Stall

# A partition dated ten years from the reference gives way to one that is not.
_WILD = 3653 * DAY
# A partition may be fed by a daily job. One that is later than that is no longer waited for by a majority.
_LONGEST_WAIT = 2 * DAY


class Partitions(dict[int, Partition]):
    """By their numbers. The `idle` ones have nothing to say for now."""

    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        self.idle: set[int] = set()

    def expect(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if number not in self:
                self[int(number)] = Partition()

    def stalls(self) -> dict[int, Stall]:
        return {number: each.stall for number, each in self.items() if each.stall}

    def sound(self) -> set[int]:
        """Those that speak, and whose time is known and not in doubt."""
        return {
            number for number, each in self.items() if each.clock.reached > UNKNOWN and not each.given_up
        } - self.idle

    def wild(self) -> set[int]:
        """Those that are dated years away, while another goes on at a sane time."""
        wild = {number for number, each in self.items() if self._is_wild(each.clock.reached)}
        if not wild or not (sane := [self[number].clock.reached for number in self.sound() - wild]):
            return set()
        return {n for n in wild if min(abs(self[n].clock.reached - time) for time in sane) > self._scale.leap}

    def _is_wild(self, time: int) -> bool:
        return time > UNKNOWN and self._scale.anchor is not None and abs(time - self._scale.anchor) > _WILD

    def _heeded(self) -> set[int]:
        return {number for number, each in self.items() if not each.outvoted} - self.wild()

    def outvote_laggards(self) -> list[int]:
        """Stop waiting for a minority that is days behind, and give their numbers."""
        speaking = {number: self[number].clock.reached for number in self._heeded() - self.idle}
        oldest = median_low(speaking.values()) - max(_LONGEST_WAIT, self._scale.jump) - self._scale.lateness
        behind = sorted(number for number, time in speaking.items() if UNKNOWN < time < oldest)
        for number in behind:
            self[number].outvoted = True
        return behind

    def readmit(self, *, everyone: bool) -> None:
        """Heed again those that are abreast of the others."""
        if outvoted := [each for each in self.values() if each.outvoted]:
            front, near, everyone = self.front(), self._scale.settling, everyone or not self._heeded()
            for each in outvoted:
                each.outvoted = not everyone and abs(each.clock.reached - front) > near

    def front(self, idle: Collection[int] = (), ignored: Collection[int] = ()) -> int:
        """How far all have come: never past one that is not `idle`, nor past the latest time that any has shown."""
        heeded = {number: self[number] for number in self._heeded() - set(ignored)}
        latest = max((each.clock.reached for each in heeded.values()), default=UNKNOWN)
        return min([latest, *(each.held for number, each in heeded.items() if number not in idle)])

    def laggard(self) -> tuple[int, int] | None:
        """The one that the panes wait for and the time of the foremost, if they are far apart."""
        if len(speaking := self._heeded() - self.idle) < 2:
            return None
        latest = max(self[number].clock.reached for number in speaking)
        slowest = min(sorted(speaking), key=lambda number: self[number].held)
        return (slowest, latest) if latest - self[slowest].held > self._scale.jump + self._scale.lateness else None

    def unread(self) -> set[int]:
        """Those that have not had their turn since another's time went back, as when a backlog is read in turns."""
        since = min((stall.found_at for stall in self.stalls().values() if stall.went_back), default=0)
        return {number for number, each in self.items() if each.heard_at < since} - self.idle

    def vote(self) -> int | None:
        """The time to go back to, if most that speak follow a clock which is behind the open panes."""
        scale, stalls = self._scale, self.stalls()
        wishes = {number: time for number, stall in stalls.items() if (time := stall.true_time(scale)) is not None}
        if not wishes:
            return None
        content = [self[number].clock.reached for number in self.sound() - wishes.keys() - self.unread()]
        if not all(map(self._is_wild, [*wishes.values(), *content])):
            wishes = {number: time for number, time in wishes.items() if not self._is_wild(time)}
            content = [time for time in content if not self._is_wild(time)]
        # A tie goes to a clock that never went back and stays behind as time passes: it was the others that jumped.
        steadfast, now = False, min(content, default=UNKNOWN)
        for stall in (stalls[number] for number in wishes):
            stall.wished_at = now if stall.wished_at is None else stall.wished_at
            steadfast |= not stall.went_back and now - stall.wished_at > scale.settling
        if not wishes or len(wishes) + steadfast <= len(content):
            return None
        middle = median_high(wishes.values())
        return min(time for time in wishes.values() if time >= middle - scale.settling)
