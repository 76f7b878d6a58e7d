"""The position of every source is saved with the state, and is committed only then."""

import contextlib
import itertools
import threading

import pytest
from streamdrift_connectors.memory import MemorySource

import streamdrift
from streamdrift.core.errors import ServiceError
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.service.live.checkpoints import Checkpoints
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.live.watcher import Watcher
from streamdrift.service.reading.pacing import Idleness
from streamdrift.service.store.database import Store
from tests.support.scored import OPTIONS, scored


class Topic(MemorySource):
    """Remembers where it was opened, and the last commit."""

    opened_at = committed = None

    def open(self, position):
        self.opened_at = position
        super().open(position)

    def commit(self, position):
        self.committed = position


class FillingStore(Store):
    def __init__(self, folder, saves):
        super().__init__(str(folder), "orders")
        self.saves = saves

    def save(self, *arguments, **keywords):
        if not self.saves:
            raise ServiceError("The disk is full.")
        self.saves -= 1
        return super().save(*arguments, **keywords)


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit(scored(3000, 0), **OPTIONS)


def topics():
    table = scored(1200, 1, first=3000)
    return {"records": Topic(table.drop_columns("y"), 400), "labels": Topic(table.select(["id", "y"]), 300)}


def watch(reference, store, sources, emit=lambda event: None):
    with contextlib.closing(store):
        # Each reading of this clock makes a checkpoint due.
        checkpoints = Checkpoints("orders", store, clock=itertools.count(0, 100).__next__)
        engine = Engine("orders", Plan(reference), Idleness(30), executor=NoExplanations())
        Watcher(engine, sources, checkpoints, emit).run(threading.Event())


def test_a_restart_goes_on_in_the_labels_as_well_as_in_the_records(reference, tmp_path):
    watch(reference, Store(str(tmp_path), "orders"), topics())
    watch(reference, Store(str(tmp_path), "orders"), again := topics())
    assert [source.opened_at for source in again.values()] == [{"records": 1200}, {"records": 900}]


@pytest.mark.parametrize(
    ("name", "position", "gaps"),
    [('the records of topic "new"', {"records": 1200}, 0), ("the files of records", None, 1)],
)
def test_another_topic_is_handed_the_old_position_and_other_files_are_a_gap(reference, tmp_path, name, position, gaps):
    watch(reference, Store(str(tmp_path), "orders"), {'the records of topic "old"': topics()["records"]})
    source, events = topics()["records"], []
    watch(reference, Store(str(tmp_path), "orders"), {name: source}, events.append)
    assert (source.opened_at, sum(event.details.get("kind") == "gap" for event in events)) == (position, gaps)


def test_no_position_is_committed_that_could_not_be_saved(reference, tmp_path):
    with pytest.raises(ServiceError, match="full"):
        watch(reference, FillingStore(tmp_path, saves=2), first := topics())
    watch(reference, Store(str(tmp_path), "orders"), second := topics())
    assert first["records"].position() == {"records": 800}
    assert first["records"].committed == second["records"].opened_at == {"records": 400}
