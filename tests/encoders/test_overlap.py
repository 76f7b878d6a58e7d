"""The threads that keep a GPU busy, which are the same with a model on the CPU."""

import threading
import time

import numpy as np
import pytest

import streamdrift
from streamdrift.core.ports import Batch
from streamdrift.encoders.model import Model
from streamdrift.monitor import workers
from streamdrift.tables import to_table
from tests.support.needs import module
from tests.support.streams import decisions

pytestmark = pytest.mark.torch
torch = module("torch", "torch")


class Watched:
    """It gives NaN for an image with a white corner, and calls `hook` first."""

    def __init__(self):
        self.inside, self.most_inside, self.rows, self.hook = 0, 0, 0, lambda: None

    def __call__(self, images):
        self.inside += 1
        try:
            self.most_inside, self.rows = max(self.most_inside, self.inside), self.rows + len(images)
            self.hook()
            time.sleep(0.001)
            return torch.where(images[:, 0, 0, :1] == 1, torch.nan, images[:, 0, 1, :3])
        finally:
            self.inside -= 1


def pictures(rows, low=0):
    return np.random.default_rng(rows).integers(low, 255, (rows, 8, 8, 1), np.uint8)


@pytest.fixture(scope="module")
def fitted():
    model = Watched()
    return model, streamdrift.fit({"image": pictures(1000)}, encoder="bbsds", model=model, hop="50rows")


@pytest.fixture
def model(fitted, monkeypatch):
    monkeypatch.setattr(workers, "_HEAVY_ROWS", 100)
    fitted[0].__init__()
    return fitted[0]


@pytest.fixture
def on_gpu(fitted, monkeypatch):
    def monitor(**options):
        monkeypatch.setattr(Model, "on_gpu", True)
        return streamdrift.Monitor(fitted[1], **options)

    return monitor


def test_events_and_rejections_are_those_of_one_thread_and_no_two_enter_the_model(fitted, model, on_gpu):
    stream = np.concatenate([pictures(1400), pictures(150, low=150)])
    stream[[3, 250], 0, 0] = 255
    alone, overlapped = [], []
    expected = streamdrift.Monitor(fitted[1], on_rejected=alone.append).update({"image": stream})
    found = on_gpu(on_rejected=overlapped.append).update({"image": stream})
    assert "incident_opened" in {event.event for event in expected}
    assert decisions(found) == decisions(expected)
    assert [each.offset for each in overlapped] == [each.offset for each in alone] == [3, 250]
    assert model.most_inside == 1


def test_the_model_runs_while_an_earlier_part_is_decided_but_only_a_few_parts_ahead(model, on_gpu):
    five_parts, ahead = threading.Event(), []

    def look(_):
        if not ahead:
            assert five_parts.wait(20)
            time.sleep(0.05)
            ahead.append(model.rows)

    model.hook = lambda: model.rows < 500 or five_parts.set()
    on_gpu(on_look=look).update({"image": pictures(2000)})
    assert (ahead, model.rows) == ([500], 2000)


def test_a_failing_model_stops_the_update_and_is_then_left_alone(model, on_gpu):
    model.hook = lambda: 1 / (model.rows < 300)
    with pytest.raises(streamdrift.InputError, match="The model Watched failed: ZeroDivisionError"):
        on_gpu().update({"image": pictures(2000)})
    rows = model.rows
    time.sleep(0.05)
    assert (model.inside, model.rows) == (0, rows)


def test_a_batch_that_decodes_to_much_is_not_prepared_ahead(fitted, model, on_gpu, monkeypatch):
    monkeypatch.setattr(workers, "_NUMBERS_AHEAD", 64 * 100)
    small, large = (Batch.of(to_table({"image": pictures(rows)}, fitted[1].schema.limits)) for rows in (100, 101))
    ahead = on_gpu().workers.prepare_ahead
    assert len(ahead(small).result().applied.frame) == 100
    assert ahead(large) is None


def test_replay_calls_a_function_of_images_on_the_callers_thread_alone(fitted, model, monkeypatch):
    monkeypatch.setattr("streamdrift.service.replay.replaying.usable_cores", lambda: 4)
    callers = set()
    model.hook = lambda: callers.add(threading.current_thread())
    streamdrift.replay({"image": pictures(300)}, fitted[1])
    assert callers == {threading.current_thread()}


def test_ticks_hold_the_punctual_records_that_the_model_took_even_if_offsets_repeat(fitted, model):
    counting, images = streamdrift.Monitor(fitted[1]).workers, pictures(10)
    images[0, 0, 0] = 255
    batch = Batch(to_table({"image": images}, fitted[1].schema.limits), np.zeros(10, np.int32), np.arange(10) // 2)
    _, summary, rejected = counting.count(counting.prepare(batch).applied.frame, 0, np.arange(10) % 3 == 0)
    assert (len(rejected), summary.panes.rows.sum(), summary.ticks.rows.sum()) == (1, 9, 3)
    assert sorted(summary.ticks.sketch.frame.offsets) == [1, 3, 4]
