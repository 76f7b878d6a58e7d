import sys

import numpy as np
import pytest

from streamdrift.diagnosis.domain_classifier import score_out_of_fold
from streamdrift.diagnosis.features import Features
from streamdrift.service.replay import classifier_process
from streamdrift.service.replay.classifier_process import ClassifierProcess


def twice(score):
    """The second result depends on where the first left the generator."""
    rng = np.random.default_rng(0)
    bins = rng.integers(1, 30, (400, 3)).astype(float)
    bins[200:, 1] += 5
    found = [score(Features(bins, ("a", "b", "c"), {}), np.ones(400), 200, rng, ordered=False) for _ in range(2)]
    return [(each.logits.tolist(), each.blame.tolist()) for each in found]


@pytest.fixture
def started(monkeypatch, tmp_path):
    """Its Python prints as it starts, as one with a tracing agent may."""
    (tmp_path / "sitecustomize.py").write_text("print('custom site loaded', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    process = ClassifierProcess()
    with monkeypatch.context() as unloaded:
        unloaded.delitem(sys.modules, "sklearn.ensemble", raising=False)
        process.start()
    yield process
    process.close()


def test_the_process_gives_what_this_one_would_and_ends_when_closed(started, monkeypatch):
    child = started._process
    monkeypatch.setattr(classifier_process, "score_out_of_fold", None)
    assert twice(started.score) == twice(score_out_of_fold)
    started.close()
    assert child.poll() is not None


def test_the_work_of_a_process_that_was_killed_is_done_here(started):
    started._process.kill()
    assert twice(started.score) == twice(score_out_of_fold)


def test_the_process_does_not_outlive_its_input(started):
    started._process.stdin.close()
    assert started._process.wait(120) == 0


def test_a_frozen_application_is_not_started_again(monkeypatch, request):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert request.getfixturevalue("started")._process is None
