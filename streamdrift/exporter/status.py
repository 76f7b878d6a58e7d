"""What the exporter is told about one monitor."""

from dataclasses import dataclass, field

from streamdrift.core.ports import Health
from streamdrift.core.results import Snapshot
from streamdrift.core.spans import SECOND
from streamdrift.reference.reference import Reference
from streamdrift.report.sketch import Sketch

# Worst first.
STATES = (
    *("broken", "harmful", "failed", "blind", "unreachable", "silent", "drift"),
    *("starting", "learning", "untested", "expected", "muted", "ok"),
)

# After so long without a record, and twice its longest pause, the shipped rules call a stream silent.
SILENT_SECONDS = 900


@dataclass(frozen=True)
class Pace:
    """How long a healthy stream may go without records, and without a test. None where it has no event time."""

    pause_seconds: float | None = None
    hop_seconds: float | None = None

    @classmethod
    def of(cls, reference: Reference) -> "Pace":
        hop = reference.hop.size / SECOND if reference.hop.timed else None
        return cls(None if reference.pause is None else reference.pause / SECOND, hop)


@dataclass(frozen=True)
class Status:
    """A monitor and its source at one moment. `gaps` counts the times that records were lost, or the source replaced.

    While it is `restoring` its state, the snapshot is empty and says nothing about the stream. `quiet_seconds` have
    passed since the last record came, or since the start.
    """

    snapshot: Snapshot
    health: Health = field(default_factory=Health)
    learning: bool = False
    failed: bool = False
    ready: bool = True
    gaps: int = 0
    pace: Pace = Pace()
    restoring: bool = False
    sketch: Sketch = field(default_factory=Sketch)
    quiet_seconds: float = 0.0

    @property
    def silent(self) -> bool:
        """Whether the source is up and has given nothing for too long, outside an expected period."""
        overdue = self.quiet_seconds >= max(SILENT_SECONDS, 2 * (self.pace.pause_seconds or 0))
        return overdue and self.ready and self.health.up and not self.failed and not self.snapshot.expected

    @property
    def lag(self) -> int | None:
        """Unread records over the partitions whose end is known, or None if there is no such partition."""
        known = [lag for lag in self.health.lag.values() if lag is not None]
        return sum(known) if known else None

    @property
    def state(self) -> str:
        """The first of `STATES` that holds."""
        snapshot = self.snapshot
        holds = {
            "broken": bool(snapshot.breaks),
            "harmful": snapshot.incident is not None and snapshot.verdict == "harmful",
            "failed": self.failed,
            "blind": snapshot.blind is not None,
            "unreachable": self.ready and not self.health.up,
            "silent": self.silent,
            "drift": snapshot.incident is not None,
            "starting": not self.ready,
            "learning": self.learning,
            "untested": not snapshot.windows,
            "expected": snapshot.expected,
            "muted": any(each.action == "mute" for each in snapshot.answers),
            "ok": True,
        }
        return next(state for state in STATES if holds[state])

    @property
    def troubles(self) -> tuple[str, ...]:
        """Reasons, in plain words, why the snapshot may not describe the stream as it is now."""
        reasons = {
            "This monitor has failed and reads no more records. The process's log gives the cause.": self.failed,
            "This monitor is still starting.": not self.ready and not self.failed,
            "This monitor is collecting its reference and tests nothing yet.": self.learning and not self.failed,
            "The source cannot be reached, so no new records are being read.": not self.health.up and not self.failed,
            f"No record has come for {self.quiet_seconds // 60:,.0f} minutes.": self.silent,
            "The source has lost records before they could be read, or was replaced by another.": self.gaps > 0,
        }
        return tuple(reason for reason, holds in reasons.items() if holds)
