"""All monitors of a process, worst first, from their statuses alone."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from streamdrift.exporter.status import STATES, Status


def worst_first(statuses: Iterable[Status]) -> list[Status]:
    return sorted(statuses, key=_rank)


def _rank(status: Status) -> tuple[object, ...]:
    snapshot = status.snapshot
    harmful = sum(each.verdict == "harmful" for each in snapshot.breaks)
    drift = ("harmful", "unknown", "likely_benign").index(snapshot.verdict or "unknown") if snapshot.incident else 3
    # By its number of digits, so that the list does not change places with every reload.
    lag = len(str(status.lag or ""))
    doubts = len(status.troubles) + (not snapshot.breaks_ready)
    return STATES.index(status.state), -harmful, -len(snapshot.breaks), drift, -doubts, -lag, snapshot.monitor


def described(status: Status) -> dict[str, Any]:
    """One monitor of /status.json. Its signals and segments are left out, since there may be thousands of each."""
    snapshot = replace(status.snapshot, signals=(), segments=()).to_dict()
    del snapshot["signals"], snapshot["segments"]
    head = {"monitor": status.snapshot.monitor, "state": status.state, "drift": status.snapshot.incident is not None}
    return head | {"lag": status.lag, "source_up": status.health.up, "troubles": list(status.troubles)} | snapshot
