"""The report of a monitor, and that of a comparison. Neither has a script or loads anything."""

import functools
import sys
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from streamdrift.core.results import Signal, Snapshot, read_signal
from streamdrift.diagnosis.pictures import PREFIX
from streamdrift.diagnosis.records import shorten
from streamdrift.diagnosis.sentences import number, percent
from streamdrift.report import breaks, charts
from streamdrift.report.excerpts import trimmed
from streamdrift.report.history import OVERLAYS, History, Record, overlays_of
from streamdrift.report.overlays import overlays

if TYPE_CHECKING:
    from jinja2 import Environment

    from streamdrift.comparison import Comparison
    from streamdrift.reference.reference import Reference

_MOST_BYTES = 1_900_000
_LISTED_SIGNALS = 500


def render_monitor(
    reference: "Reference",
    snapshot: Snapshot,
    history: History | Record,
    show_records: bool = True,
    troubles: Sequence[str] = (),
) -> str:
    """Without `show_records`, no single record's id, values or picture is on the page. `troubles` head it."""
    record = history.frozen() if isinstance(history, History) else history
    timezone, current = reference.settings.timezone, snapshot.incident
    drawn = overlays_of(reference, record.window) if record.window else []
    incidents = [
        {**each, "overlays": drawn} if each["id"] == record.window_incident else each
        for each in reversed(record.incidents)
        if "opened" in each
    ]
    if current is not None:
        # The snapshot has the latest evidence, and is all there is if the history was lost.
        told = next((each for each in incidents if each["id"] == current.id), {})
        latest = {
            "id": current.id,
            "opened": {"row": current.row, "time": current.time},
            "since_row": current.since_row,
            "since_time": current.since_time,
            "signals": _with_descriptions(current.signals, told.get("signals", ())),
            "signal_count": len(current.signals),
            "overlays": drawn if record.window_incident == current.id else [],
        }
        incidents = [{**told, **latest}, *(each for each in incidents if each is not told)]
    merged = bool(record.steps) and record.steps[0].looks > 1
    stretches = [*record.stretches, *((each.row, None) for each in snapshot.breaks)]
    context = {
        "title": snapshot.monitor,
        "snapshot": snapshot,
        "reference": reference,
        "incidents": incidents,
        "breaks": breaks.listed(record.breaks, snapshot.breaks),
        "warming_up": record.warming_up,
        "timeline": charts.timeline(record.steps, record.columns, timezone, stretches),
        "latest": charts.timeline(record.latest, record.columns, timezone, stretches) if merged else None,
        "recent": {"overlays": drawn if record.window_incident is None else [], "explanation": record.explanation},
        "untested": [each for each in snapshot.signals if each.reason and each.kind != "performance"],
        "rejected": {reason: count for reason, count in snapshot.rejected.items() if count},
        "notes": [*record.notices, *reference.notes],
        "troubles": troubles,
        "show_records": show_records,
        "moment": functools.partial(charts.moment, timezone=timezone),
    }
    template = _environment().get_template("monitor.html")
    # Older incidents and breaks give up their details first when the page would be too large.
    for detailed in (sys.maxsize, 8, 4, 2, 1):
        page = template.render(context, detailed=detailed)
        if len(page.encode(errors="replace")) <= _MOST_BYTES:
            break
    return _encodable(page)


def render_comparison(comparison: "Comparison", names: Sequence[str] = ("first", "second")) -> str:
    first, second = comparison.samples
    ranking, drifted = comparison.explanation, comparison.drifted
    drawn = overlays(comparison.schema.fields, first, np.ones(len(first)), second, drifted, OVERLAYS)
    page = (_environment().get_template("comparison.html")).render(
        title=" and ".join(map(str, names)),
        names=names,
        comparison=comparison,
        drifted=[signal.to_dict() for signal in drifted],
        signals=comparison.signals[:_LISTED_SIGNALS],
        drawn=drawn,
        explanation=ranking and trimmed(ranking.to_dict()),
    )
    return _encodable(page)


def _with_descriptions(signals: Sequence[Signal], told: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    described = {read_signal(each).name: each.get("description") for each in told}
    return [each.to_dict() | {"description": each.description or described.get(each.name)} for each in signals]


def _encodable(page: str) -> str:
    """A path that is not valid UTF-8 reaches Python as lone surrogates."""
    return page.encode(errors="replace").decode()


def _pvalue(value: float | None) -> str:
    return "" if value is None else "<1e-300" if value < 1e-300 else f"{value:.2g}"


def _cell(value: Any) -> str:
    return number(value, 6) if isinstance(value, float) else str(value)


@functools.cache
def _environment() -> "Environment":
    import jinja2

    def source(name: str) -> str:
        return (resources.files("streamdrift.report") / "templates" / name).read_text("utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(source), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "area": charts.area,
        "cell": _cell,
        "count": lambda count, noun="": f"{count:,} {noun}{'s' * (bool(noun) and count != 1)}".rstrip(),
        "cut": lambda text, characters=80: shorten(str(text), characters),
        "number": number,
        "percent": percent,
        "pvalue": _pvalue,
        "signal_name": lambda signal: str(read_signal(signal).name),
    }
    environment.tests["picture"] = lambda value: isinstance(value, str) and value.startswith(PREFIX)
    return environment
