from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import models, upstream, verdicts
from benchmarks.streams import arrivals, stamped
from benchmarks.trials import HOUR

TASK = models.Task("made up", "", lambda log: (log.score > 0).astype(int), "logistic", ("x",), ("z", "word"), 2, 10)
TASKS = {
    "accuracy": TASK,
    "precision recall": replace(TASK, truth=lambda log: (log.score > 1.8).astype(int)),
    "mae": replace(TASK, truth=lambda log: log.score, learner="boosted means"),
}


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "RESULTS", tmp_path)
    rng = np.random.default_rng(0)
    seconds = arrivals(rng, 60, 30)
    x, z, noise = rng.normal(size=(3, len(seconds)))
    log = stamped(seconds, {"x": x, "z": z, "word": rng.choice(["a", "b"], len(x)), "score": x + noise / 3})
    return lambda task: models.Deployment(task, log)


@pytest.mark.parametrize("judged_by", TASKS)
def test_the_running_loss_is_scikit_learns(deploy, judged_by):
    deployment = deploy(TASKS[judged_by])
    rows, usual = deployment.scored(deployment.future.assign(x=deployment.future.x / 2)), deployment.usual
    assert deployment.judged_by == tuple(judged_by.split())
    for count in (500, 3000):
        now = deployment.quality(rows.iloc[:count])
        if judged_by == "mae":
            expected = (now["mae"] / usual["mae"] - 1) / 0.1
        else:
            expected = max(usual[m] - now[m] for m in judged_by.split() if not np.isnan(now[m]))
            expected /= 0.02 if judged_by == "accuracy" else 0.05
        assert deployment.losses(rows)[count - 1] == pytest.approx(expected)


def test_faults_keep_to_their_hours_and_reach_the_model(deploy):
    deployment = deploy(TASK)
    log, faults = upstream.with_faults(deployment, 48, np.random.default_rng(0))
    assert {fault.target for fault in faults} == set(upstream.TARGETS)
    assert np.allclose(log.p, deployment.scored(log).p)

    def inside(rows, fault):
        return rows.ts.between(fault.start, fault.end, "left")

    def outside(rows):
        return rows[~np.any([inside(rows, fault) for fault in faults], axis=0)].reset_index(drop=True)

    clean = upstream.untouched(deployment, 48)
    pd.testing.assert_frame_equal(outside(log), outside(clean))
    for fault in faults:
        assert 24 * HOUR <= fault.end - fault.start <= 72 * HOUR
        assert (
            not log[inside(log, fault)]
            .reset_index(drop=True)
            .equals(clean[inside(clean, fault)].reset_index(drop=True))
        )


def test_a_harmful_fault_is_followed_from_its_page(deploy, monkeypatch, capsys):
    monkeypatch.setattr(upstream, "TARGETS", ("major",))
    monkeypatch.setattr(upstream, "NUMBERS", {"missing": upstream.NUMBERS["missing"]})
    hours = verdicts.trial(deploy(TASK), 6, np.random.default_rng(0), "now")
    assert hours.paged.is_monotonic_increasing
    assert hours.paged.iloc[6]
    assert hours.loss.iloc[-1] > 10
    assert hours.loss_untouched.iloc[-1] < 1
    assert hours.incident.iloc[-1] == "harmful"
    verdicts.report(hours.assign(task="made up", seed=0))
    assert "| made up | 1 of 1 | 0 of 0 |" in capsys.readouterr().out
