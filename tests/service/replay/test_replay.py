"""Explanations on a thread of their own, in a replay."""

import threading
from concurrent.futures import Future

import numpy as np
import pyarrow as pa
import pytest
from streamdrift_connectors.memory import MemorySource

import streamdrift
from streamdrift.core.errors import InputError
from streamdrift.core.results import Event
from streamdrift.diagnosis import analyst as analysis
from streamdrift.service.replay.deferring import HeldEvents
from streamdrift.service.replay.loop import replay
from tests.support.streams import between, stream


def scored(columns):
    return pa.table(columns | {"p": 1 / (1 + np.exp(-columns["x0"] - columns["x1"]))})


@pytest.fixture(scope="module", params=[{}, {"probabilities": "p"}], ids=["inputs", "model"])
def reference(request):
    return streamdrift.fit(scored(stream(0, 21)), time="ts", **request.param)


@pytest.fixture(scope="module")
def log():
    live = stream(1, 12, start_day=21)
    live["x0"] = live["x0"] + 2 * between(live, 27, 27.5)
    return scored(live)


class Failing(MemorySource):
    def __init__(self, log, failure):
        super().__init__(log, batch_rows=1000)
        self._failure = failure

    def read(self, timeout_seconds):
        if (batch := super().read(timeout_seconds)) is None:
            raise self._failure
        return batch


def replayed(source, reference, *, defer):
    monitor = streamdrift.Monitor(reference, threads=2, explain_every="4d")
    return (event.to_dict() for event in replay(source, monitor, defer=defer))


def test_the_events_and_their_order_are_those_of_explaining_inline(reference, log, monkeypatch):
    inline = list(replayed(MemorySource(log, batch_rows=1000), reference, defer=False))
    explained = [event["incident"] for event in inline if event["event"] == "explanation"]
    assert None in explained
    assert any(explained)
    threads, rank = set(), analysis.rank_records
    monkeypatch.setattr(analysis, "rank_records", lambda *a, **k: threads.add(threading.get_ident()) or rank(*a, **k))
    assert list(replayed(MemorySource(log, batch_rows=1000), reference, defer=True)) == inline
    assert threads - {threading.get_ident()}


def test_a_log_that_fails_midway_loses_no_event(reference, log):
    found = {False: [], True: []}
    for defer, events in found.items():
        with pytest.raises(InputError, match="cut short"):
            events.extend(replayed(Failing(log, InputError("cut short")), reference, defer=defer))
    assert found[True] == found[False] != []


def test_an_interrupt_gives_the_incidents_and_waits_for_no_explanation(log, monkeypatch):
    reference, over, events = streamdrift.fit(scored(stream(0, 21)), time="ts"), threading.Event(), []
    finished = []
    monkeypatch.setattr(analysis, "rank_records", lambda *_, **__: finished.append(over.wait(60)))
    with pytest.raises(KeyboardInterrupt):
        events.extend(replayed(Failing(log, KeyboardInterrupt()), reference, defer=True))
    assert not finished
    over.set()
    assert {"incident_opened", "incident_closed"} <= {event["event"] for event in events}


def test_held_events_come_out_while_the_input_is_quiet(log, monkeypatch):
    reference, drained, closed = streamdrift.fit(scored(stream(0, 21)), time="ts"), threading.Event(), threading.Event()
    rank, in_time = analysis.rank_records, []

    class Stalling(MemorySource):
        def read(self, timeout_seconds):
            if (batch := super().read(timeout_seconds)) is None:
                drained.set()
                in_time.append(closed.wait(60))
            return batch

    monkeypatch.setattr("streamdrift.service.replay.loop.usable_cores", lambda: 2)
    monkeypatch.setattr(analysis, "rank_records", lambda *a, **k: drained.wait(60) and rank(*a, **k))
    for event in replayed(Stalling(log, batch_rows=1000), reference, defer=True):
        if event["event"] == "incident_closed":
            closed.set()
    assert in_time == [True]


def test_events_wait_behind_an_explanation_and_one_that_failed_is_dropped():
    first, second, held = Future(), Future(), HeldEvents()
    details = [{}, analysis.Deferred(first), {}, analysis.Deferred(second), {}]
    held.add(Event("any", str(number), "orders", details=each) for number, each in enumerate(details))
    second.set_result(None)
    assert [event.id for event in held.release()] == ["0"]
    first.set_result(({"accuracy": 0.9}, None))
    assert [(event.id, event.details) for event in held.release()] == [("1", {"accuracy": 0.9}), ("2", {}), ("4", {})]


@pytest.mark.parametrize("timed", [True, False])
def test_batches_counted_ahead_give_the_state_of_one_thread_despite_records_set_aside(timed, monkeypatch):
    class Picky:
        """Gives no output for some records."""

        name, columns = "picky", ("x1",)

        def encode(self, records):
            return np.where(records["x1"] > 50, np.nan, records["x1"])

    monkeypatch.setattr("streamdrift.service.replay.loop.usable_cores", lambda: 2)
    options = {"time": "ts"} if timed else {"ignore": "ts"}
    reference = streamdrift.fit(stream(0, 21), encoder=["default", Picky()], **options)
    live = stream(1, 12, start_day=21)
    live["x0"] = live["x0"] + 2 * between(live, 27, 27.5)
    live["ts"][[2300, 2301, 7000]] -= np.timedelta64(2, "D")
    live["x1"][[4100, 9000]] = 99
    found = []
    for threads in (1, 2):
        looks = []
        monitor = streamdrift.Monitor(
            reference, threads=threads, executor=analysis.NoExplanations(), on_look=looks.append
        )
        events = [event.to_dict() for event in replay(MemorySource(live, batch_rows=500), monitor)]
        found.append((events, [(look.row, look.strength.tolist()) for look in looks]))
    assert found[0][0][-1]["rejected_by_reason"] == {"encoder": 2} | ({"late": 3} if timed else {})
    assert found[0] == found[1]
