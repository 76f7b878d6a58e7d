"""What `fit` and `compare` say of a column that could have been read in another way."""

import numpy as np

from streamdrift.schema import lookalikes, progression
from streamdrift.schema.categories import MAX_LEVELS
from streamdrift.schema.evidence import Evidence
from streamdrift.schema.fields import Field
from streamdrift.schema.profile import Profile
from streamdrift.schema.spelling import matches


def field_notes(field: Field, profile: Profile, *, declared: bool) -> list[str]:
    seen, name = Evidence(field.name, profile, field.notation), f'"{field.name}"'
    notes = []
    if field.type == "category" and len(seen.values) > MAX_LEVELS:
        notes.append(f"{name} has more than {MAX_LEVELS:,} levels. The rarer ones count together, as unseen.")
    if field.type == "number" and (share := seen.share(seen.filled & np.isnan(seen.numbers))) > 0.001:
        notes.append(f"{share:.1%} of the values of {name} are not numbers. They count as invalid.")
    if field.type == "number" and seen.written(r"(?i).*\d.*[cd]r\.?"):
        notes.append(f"In {name}, amounts marked CR are read as negative, and those marked DR as positive.")
    return notes if declared or field.role != "input" else notes + _guesses(field, seen)


def _guesses(field: Field, seen: Evidence) -> list[str]:
    name, quantity = f'"{field.name}"', f"--type {field.name}=number"
    if field.type == "number":
        if field.notation == "accounting":
            return [f"In {name}, a dash is read as 0, as in accounts. If it means a missing value, use {quantity}."]
        if progression.only_moves_one_way(seen):
            return [f"{name} moves only one way. If it is a counter, it will always drift: use --ignore {field.name}."]
    elif field.type == "category":
        whole = len(seen.values) > 2 and matches(seen.values, r"-?(?:0|[1-9]\d{0,8})").all()
        fractions = seen.numeric and seen.written(r"\d+\.\d+")
        if whole or fractions or (seen.numeric and lookalikes.has_lettered_codes(seen)):
            kind = "versions" if fractions and field.notation == "version" else "codes"
            return [f"{name} is read as {kind}. If it is a quantity, use {quantity}."]
        if lookalikes.may_be_codes(seen):
            return [f"{name} is read as versions or codes. If it holds dates, use --ignore {field.name}."]
        return _duration_note(seen)
    return []


def omission_notes(name: str, profile: Profile) -> list[str]:
    """For a column that inference left out as an id or as times."""
    seen = Evidence(name, profile)
    if lookalikes.may_be_codes(seen):
        return [f'"{name}" is left out as dates. If it holds versions or codes, use --type {name}=category.']
    return _duration_note(seen)


def _duration_note(seen: Evidence) -> list[str]:
    choices = lookalikes.duration_choices(seen)
    return [f'"{seen.name}" is not read as durations. If it holds them, use {choices}.'] if choices else []
