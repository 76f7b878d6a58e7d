"""`blind/state` was written by the release of format 1, after 250 records dated 2099 had made all others late."""

import contextlib
import shutil
from pathlib import Path

import streamdrift
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.reading.pacing import Idleness
from streamdrift.service.store.database import Store
from tests.promises.fixtures import FORMATS, records

HOP_ROWS = 18


def test_a_state_that_was_left_blind_heals_on_upgrade(tmp_path):
    shutil.copytree(Path(__file__).parent / "blind" / "state", tmp_path, dirs_exist_ok=True)
    reference = streamdrift.load(FORMATS / "reference-1-state-1" / "reference.sdref")
    engine = Engine("default", Plan(reference), Idleness(30), executor=NoExplanations())
    with contextlib.closing(Store(str(tmp_path), "default")) as store:
        engine.start(store.load()["engine"])
    assert engine.snapshot().rejected == {"future": 200, "late": 40}

    events = engine.monitor.update(records(1040, 1300))

    assert engine.snapshot().rejected["late"] - 40 <= 4 * HOP_ROWS
    assert [event.details["message"][:35] for event in events if event.details.get("kind") == "clock"] == [
        "Event time went back from 2099-01-0"
    ]
    [opened] = [event for event in events if event.event == "incident_opened"]
    assert (opened.time.year, opened.signals[0].column) == (2024, "amount")
