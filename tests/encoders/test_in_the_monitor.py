"""Encoders as users meet them: through `fit`, a saved reference, a monitor and the command line."""

import json

import numpy as np
import pytest

import streamdrift
from streamdrift.cli import run
from tests.support.encoders import images, texts, vectors
from tests.support.needs import module


class Ratio:
    name, columns = "ratio", ("a", "b")

    def encode(self, records):
        return np.where(records["b"] == 0, np.nan, records["a"]) / records["b"]


def opened(events):
    return [event for event in events if event.event == "incident_opened"]


@pytest.mark.parametrize("make", [images, texts, vectors])
def test_a_saved_default_is_silent_until_the_shift_at_any_batch_size(make, tmp_path):
    rng = np.random.default_rng(0)
    streamdrift.fit(make(rng, 3000)).save(tmp_path / "reference.sdref")
    ((name, usual),), (shifted,) = make(rng, 1000).items(), make(rng, 300, shifted=True).values()
    stream, found = np.concatenate([usual, shifted]), []
    for size in (1300, 77):
        monitor = streamdrift.Monitor(streamdrift.load(tmp_path / "reference.sdref"))
        events = [e for start in range(0, 1300, size) for e in monitor.update({name: stream[start : start + size]})]
        found.append([(event.row, {signal.name for signal in event.signals}) for event in opened(events)])
    ((row, signals),) = found[0]
    assert found[0] == found[1]
    assert 1000 < row <= 1100
    assert "joint" in {signal.kind for signal in signals}


def test_an_own_encoder_opens_an_incident_and_its_nan_is_counted(tmp_path):
    def records(rows, ratio):
        b = rng.uniform(1, 100, rows)
        return {"a": b * rng.normal(ratio, 0.01, rows), "b": b}

    rng, rejections = np.random.default_rng(0), []
    streamdrift.fit(records(2000, 1), encoder=Ratio()).save(path := tmp_path / "reference.sdref")
    with pytest.raises(streamdrift.SettingsError, match='your encoder "ratio"'):
        streamdrift.Monitor(streamdrift.load(path))
    monitor = streamdrift.Monitor(streamdrift.load(path, model=Ratio()), on_rejected=rejections.append)
    stream = records(300, 1.03)
    stream["b"][[4, 200]] = 0
    (incident,) = opened(monitor.update(stream))
    assert [signal.encoder for signal in incident.signals] == ["ratio"]
    assert [(rejection.reason, rejection.offset) for rejection in rejections] == [("encoder", 4), ("encoder", 200)]
    assert monitor.summary().details["rows"] == 298


@pytest.mark.torch
def test_the_command_line_counts_nan_and_explains_a_wrong_model(tmp_path, capsys, monkeypatch):
    torch = module("torch", "torch")

    class Normalising(torch.nn.Linear):
        """A blank image gives 0 / 0."""

        def forward(self, batch):
            return super().forward(batch.flatten(1) / batch.flatten(1).amax(1, keepdim=True))

    def command(line):
        return run(line.split()), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    for name, side in (("right", 12), ("wrong", 20)):
        example, shapes = (torch.ones(4, 1, side, side),), ({0: torch.export.Dim("rows")},)
        torch.export.save(torch.export.export(Normalising(side**2, 3), example, dynamic_shapes=shapes), f"{name}.pt2")
    rng = np.random.default_rng(0)
    stream = images(rng, 200)["image"]
    stream[:3] = 0
    np.save("known.npy", images(rng, 600)["image"])
    np.save("stream.npy", stream)

    status, _, errors = command("fit known.npy -o r.sdref --encoder bbsds --model wrong.pt2")
    assert status == 3
    assert "(8, 1, 12, 12)" in " ".join(errors.split())
    assert command("fit known.npy -o r.sdref --encoder bbsds --model right.pt2")[0] == 0
    assert "right.pt2" in command("inspect r.sdref")[1]
    for model, cause in (("", "does not hold"), ("--model wrong.pt2", "weights differ")):
        status, _, errors = command(f"replay stream.npy --reference r.sdref {model}")
        assert status == 2
        assert cause in " ".join(errors.split())
    status, output, _ = command("replay stream.npy --reference r.sdref --model right.pt2 --events -")
    summary = json.loads(output.splitlines()[-1])
    assert (status, summary["rows"], summary["rejected_by_reason"]) == (0, 197, {"encoder": 3})
