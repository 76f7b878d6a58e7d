import json
import re
import shutil
from pathlib import Path

import pytest

import streamdrift
from streamdrift.core.migrations import REFERENCE_VERSION, STATE_VERSION
from tests.promises.fixtures import ENDS_AT, FORMATS, RECOVERS_AT, REFERENCE_ROWS, lines, records
from tests.promises.surface import MODULES, surface
from tests.support import commands

PINNED = json.loads((Path(__file__).parent / "public.json").read_text())
DOCS = Path(__file__).parents[2] / "docs"
FOLDERS = sorted(FORMATS.iterdir())


@pytest.mark.parametrize("part", ["python", "commands", "settings", "metrics"])
def test_no_public_name_has_gone(part):
    names = surface()[part]
    if part == "metrics":
        # A family may gain labels after those that it had.
        names += [name[: comma.start()] + "}" for name in names for comma in re.finditer(",", name)]
    assert not set(PINNED[part]) - set(names)


@pytest.mark.parametrize("part", ["commands", "settings", "metrics"])
def test_every_new_name_is_pinned(part):
    assert not set(surface()[part]) - set(PINNED[part])


def test_the_api_page_and_the_pins_list_every_export():
    page = (DOCS / "api.md").read_text()
    for module, names in MODULES.items():
        for name in names:
            assert re.search(rf"[`.]{name}\b", page), name
            assert f"{module}.{name}" in PINNED["python"]


def test_events_have_their_pinned_fields_and_the_reference_names_them():
    monitor = streamdrift.Monitor(streamdrift.load(FOLDERS[-1] / "reference.sdref"))
    log = [record | {"new": 1} for record in records(REFERENCE_ROWS, ENDS_AT)]
    for record in log[300:400]:
        record["app"] = None
    for record in log[230:240]:
        record["amount"] = None
    fields = {}
    events = monitor.update(log) + monitor.answer({"action": "mark"}) + monitor.finish()
    for event in (each.to_dict() for each in events):
        fields.setdefault(event["event"], set()).update(event)
        fields.setdefault("signal", set()).update(*event["signals"])
    assert {kind: sorted(names) for kind, names in fields.items()} == PINNED["events"]
    pages = "".join((DOCS / name).read_text() for name in ("reference/events.md", "explanations.md", "harm.md"))
    assert not {name for kind in fields for name in (kind, *fields[kind]) if f"`{name}`" not in pages} - {"signal"}


def test_the_current_formats_have_a_fixture():
    assert FORMATS / f"reference-{REFERENCE_VERSION}-state-{STATE_VERSION}" in FOLDERS


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_an_old_reference_opens_whole(folder):
    reference = streamdrift.load(folder / "reference.sdref")
    assert (reference.rows, str(reference.hop), reference.season) == (REFERENCE_ROWS, "6h", "week")
    assert {encoder.signal.encoder for encoder in reference.encoders} == {"pca", "combined", "bbsds"}
    assert reference.sensitivity()
    events = streamdrift.Monitor(reference).update(records(REFERENCE_ROWS, ENDS_AT))
    assert 200 < events[0].row < 300
    assert next(signal.column for signal in events[0].signals if signal.column) == "amount"


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_an_old_state_goes_on_where_it_stopped(folder, tmp_path):
    shutil.copytree(folder / "state", tmp_path / "state")
    assert "amount" in commands.streamdrift("explain", "--state", tmp_path / "state").out
    (tmp_path / "log.jsonl").write_text(lines(REFERENCE_ROWS, ENDS_AT))
    arguments = "log.jsonl", "--reference", folder / "reference.sdref", "--state", "state", "--events", "events.jsonl"
    with commands.Watch(*arguments, cwd=tmp_path) as watch:
        watch.reaches("records_total", ENDS_AT - REFERENCE_ROWS)
        watch.stop()
    events = commands.read_events(tmp_path / "events.jsonl")
    incident = [event for event in events if event["event"] in ("incident_opened", "incident_closed")]
    assert [(event["event"], event["reason"]) for event in incident] == [("incident_closed", "recovered")]
    assert incident[0]["row"] > RECOVERS_AT - REFERENCE_ROWS
    assert (events[-1]["rows"], events[-1]["incidents"]) == (ENDS_AT - REFERENCE_ROWS, 1)
