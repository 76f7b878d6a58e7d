"""`streamdrift explain`."""

import json
import logging
import os
from typing import TYPE_CHECKING, Any

from streamdrift.app.files import check_outputs, write_whole
from streamdrift.cli.command import Command, Request
from streamdrift.cli.summaries import listed, place, say_explanation, say_harm, say_signals
from streamdrift.cli.terminal import counted, say, say_table
from streamdrift.errors import InputError, SettingsError
from streamdrift.options import ENCODING, Settings, names

if TYPE_CHECKING:
    from streamdrift.app.incidents import Story

logger = logging.getLogger(__name__)

_RECORDS_SHOWN = 20
_OTHERS_SHOWN = 10
_STRESS = ("reference", "inject", *names(ENCODING))


def run(request: Request) -> int:
    """Show what changed in an incident, and whether it hurts.

    INCIDENT is an id or its first characters; by default, the open or the latest incident. The monitor may be running.
    To measure the model on the most anomalous records:

    \b
      streamdrift explain --state state/ --export top.csv
      streamdrift explain --state state/ --labelled top.csv

    To measure it on the reference's own records under a shift that you name, with no state:

    \b
      streamdrift explain --reference orders.sdref --model shop.model:predict --inject scale:column=amount,by=100
    """
    settings = request.process_settings()
    chosen = settings.run
    if not settings.given.isdisjoint(_STRESS):
        return _stress(settings)
    if chosen.state is None or len(request.arguments) > 1:
        raise SettingsError(
            "explain takes a state folder and at most one id: streamdrift explain --state DIR [INCIDENT]"
        )
    check_outputs({"--json": "-" if chosen.json else None, "--export": chosen.export}, [chosen.labelled])
    from streamdrift.app import incidents

    found = incidents.stories(chosen.state, request.flags.get("name"))
    story = incidents.choose(found, request.arguments[0] if request.arguments else None)
    if story is None:
        if chosen.export or chosen.labelled:
            raise InputError(f"There has been no incident in {chosen.state}, so there are no records to label.")
        say(json.dumps({"incident": None, "events": []}) if chosen.json else "There has been no incident.")
        return 0
    judged = incidents.judge(chosen.state, story, chosen.labelled, settings.runtime) if chosen.labelled else None
    if chosen.export:
        _export(story, chosen.export)
    if chosen.json:
        facts = {"monitor": story.monitor, "incident": story.id, "open": story.open, "labelled": judged}
        print(json.dumps({**facts, "events": [event.to_dict() for event in story.events]}, allow_nan=False))
    elif chosen.export != "-":
        _say(story, judged)
        _say_others([each for each in found if each.id and each is not story])
    return 0


def _stress(settings: Settings) -> int:
    chosen = settings.run
    if chosen.reference is None or not chosen.inject or settings.runtime.model is None:
        raise SettingsError("To measure a model under a shift, give all of --reference, --model and --inject.")
    from streamdrift.harm import stress_test
    from streamdrift.reference import load_reference

    reference = load_reference(chosen.reference, settings.runtime)
    for shift in chosen.inject:
        details = stress_test(reference, shift, settings.runtime.model, settings.runtime)
        if chosen.json:
            print(json.dumps({"shift": shift, **details}, allow_nan=False))
        else:
            say(shift, bold=True)
            say_harm(details)
    return 0


def _export(story: "Story", path: str) -> None:
    from streamdrift.explain.export import LABEL, read_labels, to_csv

    if os.path.isfile(path):
        with open(path, errors="replace") as earlier:
            try:
                labels = read_labels(earlier.read())
            except InputError:
                labels = {}
        if labels:
            raise SettingsError(f"{path} already holds {counted(len(labels), 'label')}. Export to another file.")
    write_whole(path, to_csv(records := story.records()))
    logger.info(f'Wrote {counted(len(records), "record")}. Fill in "{LABEL}", and give the file to --labelled.')


def _say(story: "Story", judged: dict[str, Any] | None) -> None:
    explanation, harm = story.latest("explanation"), story.latest("harm")
    if story.id is None:
        say(
            f"There has been no incident. Monitor {story.monitor} last ranked its records at {place(story.events[-1])}."
        )
    else:
        state, colour = ("open", "red") if story.open else ("closed", "green")
        say(f"Incident {story.id} of monitor {story.monitor} is {state}.", fg=colour, bold=True)
    if opened := story.latest("incident_opened"):
        time, row = opened.details["since_time"], f"row {opened.details['since_row']:,}"
        say(f"  Began at about {time} ({row})" if time else f"  Began at about {row}")
    for kind in ("opened", "closed"):
        if event := story.latest(f"incident_{kind}"):
            reason = f": {event.details.get('reason')}" if kind == "closed" else ""
            say(f"  {kind.title()} at {place(event)}{reason}")
    if signals := story.signals():
        _heading("What changed")
        say_signals(signals, None)
    if explanation:
        _heading(f"Which records, as of {place(explanation)}")
        say_explanation(explanation.details, _RECORDS_SHOWN)
    for title, details in (("Does it hurt", harm and harm.details), ("On the records that you labelled", judged)):
        if details:
            _heading(title)
            say_harm(details)
            for evidence in details.get("evidence", ()):
                if evidence["description"] != details["reason"]:
                    say(f"  {evidence['description']}")


def _say_others(others: list["Story"]) -> None:
    if others:
        _heading(f"Other incidents ({len(others)})")
        rows = [
            [str(each.id), each.monitor, place(each.events[0]), "open" if each.open else "closed", _columns(each)]
            for each in reversed(others[-_OTHERS_SHOWN:])
        ]
        say_table(rows, header=False)


def _columns(story: "Story") -> str:
    return listed(list(dict.fromkeys(signal.column or signal.kind for signal in story.signals())), 3)


def _heading(title: str) -> None:
    say()
    say(title, bold=True)


COMMAND = Command(
    "explain",
    run,
    "--state DIR [INCIDENT]",
    {"Options": ("state", "name", "json", "export", "labelled"), "Under a shift": _STRESS},
)
