"""Fit, stream and explain, as a user would, and say what happens on the way."""

import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Table
from rich.text import Text

import streamdrift
from streamdrift.core.results import Event
from streamdrift.exporter import Collector
from streamdrift.report import History, render_monitor
from streamdrift.report.charts import moment

_BATCH_ROWS = 500
_SIGNALS = 4
_RECORDS = 8
_EXAMPLES = 5
_METRICS = ("break", "break_harm", "breaks_ready", "drift", "incidents_total", "records_total", "harm", "signal_drift")


@dataclass(frozen=True)
class Story:
    """`options` are those of `fit`. `broken` marks the records of `stream` that were changed, which no monitor sees."""

    name: str
    reference: pa.Table
    stream: pa.Table
    options: dict[str, Any]
    broken: NDArray[np.bool_]
    plot: str


def step(console: Console, title: str) -> None:
    console.print(f"\n{title}", style="bold", highlight=False)


def tour(story: Story, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text(text, style))

    step(console, f"Fitting a reference on {len(story.reference):,} records")
    reference = streamdrift.fit(story.reference, **story.options)
    say(f"Windows of {', '.join(map(str, reference.windows))}, tested every {reference.hop}.")
    say(f"Encoders: {', '.join(str(encoder.signal) for encoder in reference.encoders)}.")

    step(console, f"Streaming {len(story.stream):,} records, without their labels")
    say(story.plot)
    say("A break, against the stream's recent past, is a page. An incident, against the reference, is a ticket.")
    history, events = History(reference), list[Event]()
    monitor = streamdrift.Monitor(reference, name=story.name, on_look=history.look)

    def tell(fresh: list[Event]) -> None:
        for event in fresh:
            history.event(event)
            place = moment(event.time, event.row, "UTC")
            subject = f"Incident {event.incident}" if event.incident else f"Break {event.details.get('break')}"
            if event.event in ("incident_opened", "break_opened"):
                say(f"{subject} opened at {place}", "bold red")
                for signal in event.signals[:_SIGNALS]:
                    say(f"  {signal.description or signal.name}")
            elif event.event in ("incident_closed", "break_closed"):
                say(f"{subject} closed at {place}", "green")
        events.extend(fresh)

    def verdict() -> None:
        harm = [event.details for event in events if event.event == "harm" and event.incident][-1]
        say(f"Verdict: {harm['verdict']}. {harm['reason']}", "bold red" if harm["verdict"] == "harmful" else "yellow")

    id_column, label_column = story.options["id"], story.options["label"]
    unlabelled = story.stream.drop_columns(label_column)
    for start in range(0, len(unlabelled), _BATCH_ROWS):
        tell(monitor.update(unlabelled.slice(start, _BATCH_ROWS)))

    examples = {event.details["break"]: event.details["records"] for event in events if event.event == "examples"}
    for each in monitor.snapshot().breaks:
        if records := examples.get(each.id, [])[:_EXAMPLES]:
            step(console, f"Example records of break {each.id}")
            console.print(_shown(story, [record | {"column": each.column} for record in records], console))

    explanations = [event.details for event in events if event.event == "explanation" and event.incident]
    if explanations:
        records = explanations[-1]["records"]
        rows = [record["offset"] for record in records]
        step(console, "The most anomalous records")
        say(explanations[-1]["note"])
        console.print(_shown(story, records, console))
        say(f"{story.broken[rows[:20]].sum()} of the top 20 are records that the demo changed.")
        step(console, "Does it hurt the model?")
        verdict()
        say(f"Now the top {len(rows)} records get their labels.")
        tell(monitor.add_labels(story.stream.select([id_column, label_column]).take(rows)))
        verdict()

    step(console, "What Prometheus would scrape")
    for line in Collector.of(monitor).exposition().decode().splitlines():
        name, _, rest = line.removeprefix("streamdrift_").partition("{")
        if name in _METRICS and (name == "drift" or not rest.endswith(" 0.0")):
            console.print(Text(line), soft_wrap=True)

    tell(monitor.finish())
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="streamdrift-", suffix=".html", delete=False
    ) as file:
        file.write(render_monitor(reference, monitor.snapshot(), history))
    step(console, "The page that on-call would see")
    console.print(Text(file.name), soft_wrap=True)
    say("\nNext, try your own logs: streamdrift replay NEW.csv --reference OLD.csv --report report.html")


def _shown(story: Story, records: list[dict[str, Any]], console: Console) -> Table | Text:
    if "picture" in records[0]:
        return _pictures(story.stream, [record["offset"] for record in records], console)
    return _table(records)


def _table(records: list[dict[str, Any]]) -> Table:
    names = sorted(records[0]["values"], key=lambda name: name != records[0]["column"])[:5]
    scores = ["score"] if "score" in records[0] else []
    table = Table("id", *scores, *names, box=None, header_style="dim")
    for record in records[:_RECORDS]:
        cells = (Text(str(record["values"][name]), "bold red" if name == record["column"] else "") for name in names)
        table.add_row(record["id"], *(f"{record[key]:.2f}" for key in scores), *cells)
    return table


def _pictures(stream: pa.Table, rows: list[int], console: Console) -> Text:
    """The first few side by side, with a character for every two pixels."""
    pictures = stream["image"].take(rows).combine_chunks().to_numpy_ndarray()[..., 0]
    fitting = pictures[: max(1, console.width // (pictures.shape[2] + 1))]
    strip = np.hstack([np.pad(picture, ((0, 0), (0, 1))) for picture in fitting])
    shades = np.array(list(" .:+#@"))[((strip[::2] / 2 + strip[1::2] / 2) * 6 / 256).astype(int)]
    return Text("\n".join("".join(line) for line in shades))
