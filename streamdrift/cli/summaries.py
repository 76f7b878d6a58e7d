"""Events and references as a person reads them in a terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from streamdrift.cli.terminal import counted, say, say_table
from streamdrift.results import Event, Signal
from streamdrift.spans import iso

if TYPE_CHECKING:
    from streamdrift.reference import Reference

_SIGNALS_SHOWN = 5
_RECORDS_SHOWN = 5
_NAMES_SHOWN = 12
_VALUE_WIDTH = 40


def pvalue(value: float | None) -> str:
    return "-" if value is None else "<1e-300" if value < 1e-300 else f"{value:.2g}"


def listed(names: Sequence[str], most: int = _NAMES_SHOWN) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def place(event: Event) -> str:
    return f"{iso(event.time)} (row {event.row:,})" if event.time else f"row {event.row:,}"


def say_signals(signals: Sequence[Signal], most: int | None = _SIGNALS_SHOWN) -> None:
    for signal in signals[:most]:
        effect = "" if signal.effect is None else f", effect {signal.effect:.2f}"
        kind = "" if signal.description is None else f"{signal.kind}, "
        say(f"  {signal.description or signal.name}  [{kind}p {pvalue(signal.pvalue)}{effect}]")
    if most and len(signals) > most:
        say(f"  and {listed([str(signal.name) for signal in signals[most:]])}")


def say_records(records: Sequence[Mapping[str, Any]]) -> None:
    def row(record: Mapping[str, Any]) -> list[str]:
        position = f"partition {record['partition']}, " if record["partition"] else ""
        name = f"{position}offset {record['offset']}" if record.get("id") is None else f"id {record['id']}"
        column = record.get("column")
        values = record.get("values") or {}
        shown = "" if column not in values else " is missing" if values[column] is None else f" = {values[column]}"
        return [name, f"{record['score']:.3f}", f"{column or ''}{shown[:_VALUE_WIDTH]}"]

    say_table([["record", "score", "stands out in"], *map(row, records)], indent=4)


def say_explanation(details: Mapping[str, Any], most: int | None = _RECORDS_SHOWN) -> None:
    if details.get("note"):
        say(f"  {details['note']}")
    if columns := [
        f"{each['column'] or 'several together'} ({each['share']:.0%})" for each in details.get("columns", ())
    ]:
        say(f"  Columns that set the records apart: {listed(columns, _SIGNALS_SHOWN)}")
    if details.get("records"):
        say("  Most anomalous records:")
        say_records(details["records"][:most])


def say_harm(details: Mapping[str, Any]) -> None:
    say(f"  Harm: {details['verdict']}. {details.get('reason') or ''}".rstrip())


class Narrator:
    """Prints events as they come, leaving out what an earlier line has said. `prefix` starts each heading."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._told: set[object] = set()

    def __call__(self, event: Event) -> None:
        heading = f"{self._prefix}Incident {event.incident}"
        if event.event == "incident_opened":
            self._told = {signal.name for signal in event.signals}
            say(f"{heading} opened at {place(event)}", fg="red", bold=True)
            say_signals(event.signals)
        elif event.event == "incident_updated":
            if new := [signal for signal in event.signals if signal.name not in self._told]:
                say(f"{heading} grew at {place(event)}", fg="red")
                say_signals(new)
            self._told |= {signal.name for signal in event.signals}
        elif event.event == "incident_closed":
            say(f"{heading} closed at {place(event)}: {event.details.get('reason')}", fg="green")
        elif event.event == "explanation" and event.incident and self._is_new(event.event):
            say_explanation(event.details)
        elif event.event == "harm" and self._is_new(event.details["verdict"]):
            say_harm(event.details)
        elif event.event == "summary":
            say(f"{self._prefix}{summary(event.to_dict())}", bold=True)

    def _is_new(self, topic: str) -> bool:
        new = topic not in self._told
        self._told.add(topic)
        return new


def summary(counts: Mapping[str, Any]) -> str:
    rejected = f", {counts['rejected']:,} rejected" if counts["rejected"] else ""
    return f"{counted(counts['rows'], 'record')}{rejected}, {counted(counts['incidents'], 'incident')}."


def outline(reference: "Reference") -> list[list[str]]:
    """What a reference holds, in a few lines."""
    decision, period, schema = reference.decision, reference.period, reference.schema
    rule = (
        f"alpha {decision.alpha} per window" if decision.alpha else f"a false alarm every {decision.false_alarm_every}"
    )
    lines = {
        "Records": f"{reference.rows:,}" + (f", from {iso(period[0])} to {iso(period[1])}" if period else ""),
        "Monitored": listed([field.name for field in schema.fields if field.role != "label"]),
        "Left out": listed([f"{name} ({reason})" for name, reason in schema.left_out.items()]),
        "Time": reference.settings.time or "none; records are counted",
        "Windows": f"{', '.join(map(str, reference.windows))}, tested every {reference.hop}",
        "Season": "" if reference.season == "none" else f"a {reference.season}, in {reference.settings.timezone}",
        "Decision": rule + (f"; effects from {decision.min_effect}" if decision.min_effect else ""),
        "Muted": ", ".join(decision.mute or ()),
    }
    return [[name, text] for name, text in lines.items() if text]
