"""An answer in plain words."""

from datetime import datetime

from streamdrift.core.answers import Answer, Point
from streamdrift.core.spans import iso


def sentence(answer: Answer) -> str:
    """Without its note or a full stop.

    Examples
    --------
    >>> sentence(Answer("5be0", "mute", column="amount", segment={"country": "FR"}, since=0, until=5000))
    'Muted amount in country=FR until row 5,000'
    """
    subject = answer.subject
    period = f"from {point(answer.since)} to {point(answer.until)}"
    if answer.action == "accept":
        return f"Accepted {answer.target or 'every open break'}{subject and f' ({subject})'} as the new normal"
    if answer.action == "mute":
        return f"Muted {subject} {period if _is_ahead(answer, answer.since) else f'until {point(answer.until)}'}"
    if answer.action == "expect" and answer.holidays:
        return f"Expecting the public holidays of {answer.holidays}" + (f", next {period}" if answer.until else "")
    if answer.action == "expect":
        return f"Expecting unusual records {period}"
    if answer.action == "mark":
        return f"Marked a deploy at {point(answer.since)}"
    return f"Undid {answer.target}"


def with_note(answer: Answer) -> str:
    return sentence(answer) + (f': "{answer.note}"' if answer.note else "")


def point(at: Point | None) -> str:
    """To the second."""
    if at is None:
        return "the start"
    return iso(at.replace(microsecond=0)) if isinstance(at, datetime) else f"row {at:,}"


def can_be_undone(answer: Answer) -> bool:
    """At the point at which it was given."""
    return answer.action in ("mute", "expect", "mark") and _is_ahead(answer, answer.until) is not False


def _is_ahead(answer: Answer, at: Point | None) -> bool | None:
    """Whether the stream had yet to reach this point when it took the answer, if that is known."""
    if isinstance(at, datetime):
        return None if answer.time is None else at > answer.time
    return None if at is None else at > answer.row
