"""An answer through a crash at each step, and past a source or an event topic that hangs."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from streamdrift_connectors.memory import MemorySource

from streamdrift.core.errors import ServiceError, SettingsError
from streamdrift.core.results import Event
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.monitor import Monitor
from streamdrift.service.answers import asking
from streamdrift.service.live import desk
from streamdrift.service.live.checkpoints import Checkpoints
from streamdrift.service.live.engine import Engine, Plan
from streamdrift.service.live.watcher import Watcher
from streamdrift.service.reading.pacing import Idleness
from streamdrift.service.store.database import Store
from streamdrift.service.store.journal import Journal
from tests.support.commands import streamdrift, until
from tests.support.live import BROKEN, HEAVY, LATER, decisions, reference

ACCEPT = {"action": "accept", "id": "a1", "note": "cents"}
# The break opens before the first of these records, and no checkpoint is due between them.
SAVED_AT, ANSWERED_AT = 2500, 3500


class Crash(BaseException):
    pass


class Scripted(MemorySource):
    """Calls `before_read` with the number of records that were read."""

    def __init__(self, before_read=lambda records: None):
        super().__init__(BROKEN + LATER + HEAVY, 500)
        self.before_read = before_read

    def read(self, timeout_seconds):
        self.before_read(self.position()["records"])
        return super().read(timeout_seconds)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    """These answers come while the monitor's own thread cannot take the checkpoint."""
    monkeypatch.setattr(desk, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(asking, "CHECKPOINT_SECONDS", 0)


@contextlib.contextmanager
def watcher(folder, source, events):
    with contextlib.closing(Store(str(folder), "orders")) as store:
        # The clock stands still, so only events bring checkpoints.
        checkpoints = Checkpoints("orders", store, clock=lambda: 0)
        engine = Engine("orders", Plan(reference()), Idleness(30), executor=NoExplanations())
        built = Watcher(engine, {"records": source}, checkpoints, lambda event: events.append(event.to_dict()))
        yield built, checkpoints


def run(folder, events, act=lambda watcher: None, at=ANSWERED_AT):
    """To the end of the log. `act` is called between two batches, while the break is open."""
    with watcher(folder, source := Scripted(), events) as (built, checkpoints):
        save_if_due = checkpoints.save_if_due

        def before_read(records):
            checkpoints.save_if_due = (lambda *_: None) if SAVED_AT <= records < ANSWERED_AT else save_if_due
            if records == at:
                act(built)

        source.before_read = before_read
        built.run(threading.Event())
    return events


def leave_a_break_open(folder):
    def die(built):
        raise Crash

    with pytest.raises(Crash):
        run(folder, [], die, SAVED_AT)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(desk, "CHECKPOINT_SECONDS", 0)
        events = decisions(run(tmp_path_factory.mktemp("clean"), [], lambda built: built.desk.answer(ACCEPT)))
    kinds = [(each["event"], each.get("reason")) for each in events if not each["event"].startswith("incident")]
    assert kinds[:4] == [("break_opened", None), ("answer", None), ("break_closed", "accepted"), ("break_opened", None)]
    return events


@pytest.mark.parametrize(
    ("owner", "step"), [(Journal, "take"), (Watcher, "_pass_on"), (Store, "save")], ids=["journal", "events", "saved"]
)
def test_after_a_crash_an_answer_lands_once_and_at_the_same_point(clean, tmp_path, monkeypatch, owner, step):
    real, armed = getattr(owner, step), []

    def fatal(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if armed:
            armed.clear()
            raise Crash
        return result

    def answer(built):
        armed.append(True)
        built.desk.answer(ACCEPT)

    monkeypatch.setattr(owner, step, fatal)
    with pytest.raises(Crash):
        run(tmp_path, events := [], answer)
    with contextlib.closing(Journal(str(tmp_path), "orders")) as journal:
        assert (journal.checkpoint()["positions"]["records"]["records"] < ANSWERED_AT) == (step != "save")
    # A client that heard nothing gives it again.
    assert decisions(run(tmp_path, events, lambda built: built.desk.answer(ACCEPT))) == clean


def test_a_command_s_answer_is_taken_anew_if_the_crash_came_before_the_journal(tmp_path):
    def ask_and_die(built):
        built.desk.close()
        with contextlib.closing(Journal(str(tmp_path), "orders")) as journal:
            journal.ask(ACCEPT)
        raise Crash

    with pytest.raises(Crash):
        run(tmp_path, events := [], ask_and_die)
    run(tmp_path, events, lambda built: until(lambda: not built.status.snapshot.breaks, 60))
    assert [each["id"] for each in events if each["event"] == "answer"] == ["a1"]
    assert [each["reason"] for each in events if each["event"] == "break_closed"] == ["accepted"]


def test_answers_given_after_a_crash_find_what_was_told_but_not_saved(tmp_path, monkeypatch):
    def die(self, engine, sources):
        if any(each["event"] == "break_opened" for each in events):
            raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save_if_due", die)
        with pytest.raises(Crash):
            run(tmp_path, events := [])
    (opened,) = (each for each in events if each["event"] == "break_opened")
    assert opened["break"] in streamdrift("accept", "--state", tmp_path, "ffff", status=2).err
    assert "not running" in streamdrift("accept", "--state", tmp_path, opened["break"][:6]).out
    streamdrift("mute", "--state", tmp_path, "amount", "--for", "1h")
    run(tmp_path, again := [], lambda built: until(lambda: built.status.snapshot.answers, 60))
    assert opened in again
    assert [each["action"] for each in again if each["event"] == "answer"] == ["accept", "mute"]
    assert next(each["reason"] for each in again if each["event"] == "break_closed") == "accepted"


def test_after_a_crash_an_open_incident_does_not_pass_for_an_open_break(tmp_path):
    def accept_and_die(built):
        built.desk.answer(ACCEPT)
        assert built.status.snapshot.incident
        raise Crash

    with pytest.raises(Crash):
        run(tmp_path, [], accept_and_die)
    assert "No break is open" in streamdrift("accept", "--state", tmp_path, status=2).err


def test_a_crash_does_not_hide_that_a_saved_answer_was_refused(tmp_path, monkeypatch):
    def die(*_):
        raise Crash

    leave_a_break_open(tmp_path)
    with contextlib.closing(Journal(str(tmp_path), "orders")) as journal:
        journal.ask(ACCEPT | {"target": "ffff"}, [Event("answer", "a1", "orders")])
    with monkeypatch.context() as patch:
        patch.setattr(Watcher, "_pass_on", lambda self, events: events and die())
        with pytest.raises(Crash):
            run(tmp_path, [])
    (notice,) = (each for each in run(tmp_path, []) if each.get("kind") == "answer")
    assert "a1 was given earlier" in notice["message"]


def test_a_journal_that_cannot_be_written_stops_the_monitor_and_nothing_is_told(tmp_path, monkeypatch):
    def full(*_, **__):
        raise ServiceError("The disk is full.")

    def answer(built):
        with pytest.raises(ServiceError, match="full"):
            built.desk.answer(ACCEPT)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "take", full)
        with pytest.raises(ServiceError, match="full"):
            run(tmp_path, events := [], answer)
    assert not [each for each in run(tmp_path, events) if each["event"] == "answer" or each.get("reason") == "accepted"]


def test_a_fault_in_an_answer_costs_only_that_answer(tmp_path, monkeypatch):
    def answer(built):
        with pytest.raises(SettingsError, match="log gives the cause"):
            built.desk.answer(ACCEPT)

    monkeypatch.setattr(Monitor, "answer", lambda *_: 1 / 0)
    assert run(tmp_path, [], answer)[-1]["rows"] == len(BROKEN + LATER + HEAVY)


@pytest.mark.parametrize("hanging", ["open", "read", "flush"])
def test_a_command_takes_effect_while_a_broker_hangs(tmp_path, hanging):
    leave_a_break_open(tmp_path)
    reached, released, flushed = threading.Event(), threading.Event(), []

    def hang(*_):
        flushed.append(len(events))
        reached.set()
        released.wait(60)

    source, events = Scripted(), []
    with watcher(tmp_path, source, events) as (built, checkpoints), ThreadPoolExecutor(1) as thread:
        if hanging == "flush":
            checkpoints.remote = [type("Topic", (), {"flush": hang})()]
        else:
            real = getattr(source, hanging)
            setattr(source, hanging, lambda argument: hang() or real(argument))
        done = thread.submit(built.run, stop := threading.Event())
        try:
            assert reached.wait(60)
            assert "In effect" in streamdrift("accept", "--state", tmp_path, "--note", "cents").out
            assert (built.status.snapshot.breaks, events[-1]["reason"]) == ((), "accepted")
            key = events[-1]["break"]
            assert "cents" in streamdrift("explain", "--state", tmp_path, key).out
            told = len(events)
        finally:
            stop.set()
            released.set()
        done.result(60)
    if hanging == "flush":
        # The flush that was under way does not count for the checkpoint that holds the answer.
        assert flushed[:2] == [0, told]


def test_an_answer_gets_its_checkpoint_while_the_source_cannot_be_opened(tmp_path):
    def down(position):
        raise ServiceError("The broker is down.")

    leave_a_break_open(tmp_path)
    source = Scripted()
    source.open = down
    with (
        watcher(tmp_path, source, []) as (built, _),
        ThreadPoolExecutor(1) as thread,
        contextlib.closing(Journal(str(tmp_path), "orders")) as journal,
    ):
        before, done = journal.checkpoint()["positions"], thread.submit(built.run, stop := threading.Event())
        try:
            streamdrift("accept", "--state", tmp_path)
            until(lambda: journal.at("saved"), 60)
        finally:
            stop.set()
        done.result(60)
        assert journal.checkpoint()["positions"] == before
