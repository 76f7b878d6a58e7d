"""A running monitor's events, told in a terminal as they come."""

from streamdrift.cli.summaries import place, say_examples, say_explanation, say_harm, say_signals, summary
from streamdrift.cli.terminal import say
from streamdrift.core.results import Event, Signal


class Narrator:
    """Leaves out what an earlier line has said. `prefix` starts each heading."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._told: set[object] = set()
        # The signals of each open break, and the breaks whose examples have been shown.
        self._breaks: dict[str, tuple[Signal, ...]] = {}
        self._illustrated: set[str] = set()
        # Details are indented under a heading, which is repeated if another has come between.
        self._subject: str | None = None

    def __call__(self, event: Event) -> None:
        if event.event == "summary":
            say(f"{self._prefix}{summary(event.to_dict())}", bold=True)
        elif event.incident:
            self._on_incident(event, f"Incident {event.incident}")
        elif name := event.details.get("break"):
            self._on_break(event, name, f"Break {name}")

    def _on_incident(self, event: Event, subject: str) -> None:
        if event.event == "incident_opened":
            self._told = {signal.name for signal in event.signals}
            self._head(subject, f"opened at {place(event)}", fg="red", bold=True)
            say_signals(event.signals)
        elif event.event == "incident_updated":
            if new := [signal for signal in event.signals if signal.name not in self._told]:
                self._head(subject, f"grew at {place(event)}", fg="red")
                say_signals(new)
            self._told |= {signal.name for signal in event.signals}
        elif event.event == "incident_closed":
            self._head(subject, f"closed at {place(event)}: {event.details.get('reason')}", fg="green")
        elif event.event == "explanation" and self._is_new(event.event):
            self._return_to(subject, event)
            say_explanation(event.details)
        elif event.event == "harm" and self._is_new(event.details["verdict"]):
            self._return_to(subject, event)
            say_harm(event.details)

    def _on_break(self, event: Event, name: str, subject: str) -> None:
        if event.event == "break_opened":
            self._breaks[name] = event.signals
            self._head(subject, f"opened at {place(event)}", fg="red", bold=True)
            say_signals(event.signals)
        elif event.event == "break_updated":
            told = {signal.name for signal in self._breaks.get(name, ())}
            self._breaks[name] = event.signals
            if new := [signal for signal in event.signals if signal.name not in told]:
                self._head(subject, f"grew at {place(event)}", fg="red")
                say_signals(new)
        elif event.event == "break_closed":
            self._breaks.pop(name, None)
            self._illustrated.discard(name)
            self._head(subject, f"closed at {place(event)}: {event.details.get('reason')}", fg="green")
        elif event.event == "examples" and event.details["records"] and name not in self._illustrated:
            self._illustrated |= {name} & self._breaks.keys()
            self._return_to(subject, event)
            say_examples(event.details["records"], self._breaks.get(name, ()))

    def _head(self, subject: str, news: str, **style: object) -> None:
        self._subject = subject
        say(f"{self._prefix}{subject} {news}", **style)

    def _return_to(self, subject: str, event: Event) -> None:
        if subject != self._subject:
            self._head(subject, f"as of {place(event)}")

    def _is_new(self, topic: str) -> bool:
        new = topic not in self._told
        self._told.add(topic)
        return new
