"""Which deploy a break or an incident follows."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from streamdrift.core.answers import Answer
from streamdrift.core.results import Break, Incident
from streamdrift.core.spans import DAY, Span

# A day lets a deploy meet the nightly job. Without times, so many steps stand for one.
_STEPS_A_DAY = 24


def mark_before(marks: Sequence[Answer], opened: Break | Incident, step: Span) -> Answer | None:
    """The latest in the day before its onset, which is known to within a `step`."""

    def lead(mark: Answer) -> float:
        """In days, from the mark to the end of the onset's step."""
        if isinstance(mark.since, int):
            return (opened.since_row + step.size - mark.since) / ((_STEPS_A_DAY + 1) * step.size) * (not step.timed)
        if not isinstance(mark.since, datetime) or opened.since_time is None:
            return 0
        slack = max(step.size * step.timed, 1)
        return ((opened.since_time - mark.since) / timedelta(microseconds=1) + slack) / (DAY + slack)

    return min((each for each in reversed(marks) if 0 < lead(each) <= 1), key=lead, default=None)


def is_before(mark: Answer, opened: Break | Incident) -> bool:
    """Whether it surely came first."""
    if isinstance(mark.since, int):
        return mark.since <= opened.since_row
    return mark.since is not None and opened.since_time is not None and mark.since <= opened.since_time


def mentioning(found: Break, mark: Answer | None, words: str) -> Break:
    """With its mark, and the `words` for it at the end of its first sentence."""
    first, *others = found.signals
    if mark is None or first.description is None:
        return replace(found, mark=mark)
    return replace(found, signals=(replace(first, description=f"{first.description}; {words}"), *others), mark=mark)
