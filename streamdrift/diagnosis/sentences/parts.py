"""A sentence in its parts, without any level or text of a record, for places that must hold none."""

from streamdrift.diagnosis.causes import Cause
from streamdrift.diagnosis.sentences.chance import Change
from streamdrift.diagnosis.wording import number
from streamdrift.schema import Field

# The words of these hold at most numbers and the names of columns. A kind that is listed nowhere is left unsaid.
_PLAIN = {"factor", "offset", "sign", "logarithm", "rounded", "missing", "unreadable"}
_PLAIN |= {"swapped", "copied", "follows", "lost", "repeated"}
# These quote one value, which in any column but a number's is a level, even if it is made of digits.
_OF_ONE_VALUE = {
    "default": "one value may be a default",
    "frozen": "may be frozen at one value",
    "clipped": "seems clipped",
}
_NAMELESS = {
    "renamed": "levels seem renamed",
    "merged": "two levels may have been merged",
    "truncated": "values seem truncated",
}


def figures_of(field: Field | None, cause: Cause | None, change: Change, period: str, **more: str) -> dict[str, str]:
    """What `Signal.figures` holds."""
    said = {"cause": cause and _nameless(field, cause), "seen": change.nameless or change.now, "period": period}
    return {key: words for key, words in (said | {"usual": change.usual} | more).items() if words}


def with_effect(words: str, effect: float | None, field: Field | None) -> Change:
    """Where no figure shows a change, its effect still says how large it is. A private column gets none."""
    if not effect or (field and field.private):
        return Change(words)
    return Change(words, nameless=f"{words} (effect size {number(effect, 2)} out of 1)")


def _nameless(field: Field | None, cause: Cause) -> str | None:
    if field is None or cause.kind in _PLAIN or (field.type == "number" and cause.kind in _OF_ONE_VALUE):
        return cause.words
    return (_OF_ONE_VALUE | _NAMELESS).get(cause.kind)
