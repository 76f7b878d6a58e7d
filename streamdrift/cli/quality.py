"""A model's quality as a person reads it in a terminal. It imports NumPy, so commands import it late."""

from collections.abc import Sequence

from streamdrift.cli.terminal import say, say_table
from streamdrift.core.display import counted
from streamdrift.core.results import Figure, Quality
from streamdrift.core.spans import iso
from streamdrift.diagnosis.harm.findings import written
from streamdrift.diagnosis.quality.metrics import METRICS, Metric


def say_quality(quality: Sequence[Quality]) -> None:
    """The metrics that harm is judged by, as last measured and estimated."""
    for each in [each for each in quality if each.limit is not None] or quality[:1]:
        metric, figures = METRICS[each.metric], {"measured": each.measured, "estimate": each.estimate}
        levels = {"{} on the reference": each.reference, "a limit of {}": each.limit}
        usual = " and ".join(words.format(written(metric, at)) for words, at in levels.items() if at is not None)
        if lines := [_line(metric, kind, figure) for kind, figure in figures.items() if figure]:
            say(f"Latest {metric.spoken}, against {usual}:" if usual else f"Latest {metric.spoken}:")
            say_table(lines, header=False)


def _line(metric: Metric, kind: str, figure: Figure) -> list[str]:
    value, low, high = (written(metric, each) for each in (figure.value, figure.low, figure.high))
    ends = (figure.since_time, figure.since_row), (figure.time, figure.row)
    period = " to ".join(iso(time) if time else f"row {row:,}" for time, row in ends)
    behind = counted(figure.records, "label" if kind == "measured" else "record")
    return [kind, f"{value} (95% interval {low} to {high})", f"{behind}, {period}"]


def outline_of(quality: Sequence[Quality]) -> dict[str, str]:
    """The lines of a reference's outline that speak of its model."""
    values = [_named(each.metric, each.reference) for each in quality if each.reference is not None]
    limits = [f"{_named(each.metric, each.limit)} or worse" for each in quality if each.limit is not None]
    unknown = "not known, for lack of labels" if quality else ""
    return {"Quality": ", ".join(values) or unknown, "Harm": ", ".join(limits)}


def _named(name: str, value: float) -> str:
    return f"{METRICS[name].spoken} {written(METRICS[name], value)}"
