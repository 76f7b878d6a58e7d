import copy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamdrift.core.errors import InputError, ServiceError, SettingsError
from streamdrift.core.packing import pack
from tests.support.encoders import encode, fitted, images, reloaded, table, texts, vectors
from tests.support.needs import module

torch = module("torch", "torch")
nn = torch.nn
pytestmark = pytest.mark.torch


def classifier(seed=0, activation=nn.ReLU, classes=4):
    torch.manual_seed(seed)
    layers = (nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), activation(), nn.Dropout(), nn.Flatten(), nn.Linear(300, classes))
    return nn.Sequential(*layers)


def by_hand(model, columns):
    with torch.no_grad():
        return model.eval()(torch.tensor(columns["image"]).reshape(-1, 1, 12, 12) / 255).softmax(1).numpy()


@pytest.fixture
def columns():
    return images(np.random.default_rng(0), 61)


def test_a_module_gives_its_softmax_and_is_left_as_it_was(columns):
    model = classifier()
    _, encoders = fitted(columns, "bbsds", "bbsdh", model=model)
    assert model.training
    expected = by_hand(model, columns)
    nn.init.zeros_(model[-1].weight)
    np.testing.assert_allclose(encode(encoders["bbsds"], columns).values, expected, atol=1e-6)
    np.testing.assert_array_equal(encode(encoders["bbsdh"], columns).classes, expected.argmax(axis=1))


@pytest.mark.parametrize("make", [vectors, texts])
def test_threads_and_monitors_take_turns_with_a_model_that_keeps_state(make):
    class Hooked:
        output = torch.zeros(4096, 2)

        def embed(self, batch):
            sums = [sum(map(ord, each)) if isinstance(each, str) else each.sum() for each in batch]
            self.output[: len(batch)] = torch.tensor(sums)[:, None]
            time.sleep(0.02)
            return self.output[: len(batch)]

    model, samples = Hooked(), [make(np.random.default_rng(seed), 60) for seed in range(8)]
    encoders = [fitted(samples[0], "embedding", model=model.embed)[1]["embedding"] for _ in range(2)] * 4
    expected = [encode(*pair).values for pair in zip(encoders, samples, strict=True)]
    assert not np.array_equal(expected[0], expected[2])
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([each.values for each in pool.map(encode, encoders, samples)], expected)


def test_an_encoder_with_an_open_model_can_be_copied(columns):
    model = classifier()
    copied = copy.deepcopy(fitted(columns, "bbsds", model=model)[1]["bbsds"])
    np.testing.assert_allclose(encode(copied, columns).values, by_hand(model, columns), atol=1e-6)


def test_a_module_that_exits_as_it_is_imported_is_a_clear_error(columns, tmp_path, monkeypatch):
    (tmp_path / "quitting.py").write_text("raise SystemExit('MODEL_PATH is not set')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SettingsError, match="MODEL_PATH is not set"):
        fitted(columns, "bbsds", model="quitting:model")


def test_a_model_that_needs_contiguous_planes_gets_them(columns):
    class Viewing(nn.Conv2d):
        def forward(self, batch):
            return super().forward(batch).view(len(batch), -1)[:, :5]

    model = Viewing(1, 3, 3)
    encoded = encode(fitted(columns, "bbsds", model=model)[1]["bbsds"], columns)
    np.testing.assert_allclose(encoded.values, by_hand(model, columns), atol=1e-6)


def test_a_model_that_ends_in_softmax_is_not_softened_twice(columns):
    encoder = fitted(columns, "bbsds", model=classifier().append(nn.Softmax(1)))[1]["bbsds"]
    np.testing.assert_allclose(encode(encoder, columns).values, by_hand(classifier(), columns), atol=1e-6)


def test_by_default_a_narrow_output_is_classes_and_a_wide_one_an_embedding(columns):
    assert list(fitted(columns, model=classifier())[1]) == ["combined", "quality", "bbsds"]
    assert list(fitted(columns, model=classifier(classes=128))[1]) == ["embedding", "quality"]
    assert list(fitted(columns, "embedding", model=classifier())[1]) == ["embedding"]


@pytest.mark.parametrize("form", ["dynamic export", "fixed export", "import path"])
def test_the_same_model_is_accepted_in_another_form(columns, tmp_path, monkeypatch, form):
    schema, encoders = fitted(columns, "bbsds", model=classifier())
    if form == "import path":
        monkeypatch.setitem(sys.modules, "my_models", sys.modules[__name__])
        spec = "my_models:classifier"
    else:
        shapes = ({0: torch.export.Dim("rows")},) if form == "dynamic export" else None
        program = torch.export.export(classifier().eval(), (torch.zeros(8, 1, 12, 12),), dynamic_shapes=shapes)
        torch.export.save(program, spec := str(tmp_path / "model.pt2"))
    loaded = reloaded(encoders["bbsds"], schema, model=spec)
    for rows in (61, 1):
        some = {"image": columns["image"][:rows]}
        np.testing.assert_allclose(encode(loaded, some).values, by_hand(classifier(), some), atol=1e-6)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: None, "Give that model with --model"),
        (lambda: classifier(seed=1), "its weights differ"),
        (lambda: classifier(activation=nn.Tanh), "it gives other outputs"),
    ],
)
def test_a_reference_refuses_any_other_model(columns, other, message):
    schema, encoders = fitted(columns, "bbsds", model=classifier())
    loaded = reloaded(encoders["bbsds"], schema, model=other())
    for use in (loaded.prepare, lambda: encode(loaded, columns)):
        with pytest.raises(SettingsError, match=message):
            use()


def test_loading_and_describing_import_no_torch(columns, tmp_path):
    _, encoders = fitted(columns, "uae", "bbsds", model=classifier())
    (tmp_path / "state").write_bytes(pack({name: encoder.state() for name, encoder in encoders.items()}))
    code = (
        "import sys, types; from streamdrift.encoders import load_encoder;"
        "from streamdrift.core.packing import unpack;"
        "schema = types.SimpleNamespace(fields=[types.SimpleNamespace(name='image', private=False)]);"
        "print([load_encoder(s, schema).describe() for s in unpack(open(sys.argv[1], 'rb').read()).values()]);"
        "sys.exit('torch' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "state"], capture_output=True, text=True, check=True)
    assert "the model Sequential" in run.stdout


def test_the_model_reads_the_field_it_accepts_or_else_the_numbers(columns):
    rng = np.random.default_rng(0)
    mixed = columns | vectors(rng, 61) | texts(rng, 61) | table(rng, 61)
    models = {("image",): classifier(), ("v",): nn.Linear(48, 2), ("x", "y", "z"): nn.Linear(3, 1).double()}
    models["text",] = lambda batch: [[len(text), text.count("a")] for text in batch if text.lower()]
    for read, model in models.items():
        assert fitted(mixed, "bbsds", model=model)[1]["bbsds"].columns == read


def test_records_with_nan_output_are_failed(columns):
    encoder = fitted(columns, "bbsds", model=lambda x: x.flatten(1)[:, :3] / x.sum((1, 2, 3))[:, None])[1]["bbsds"]
    columns["image"][[5, 9]] = 0
    encoded = encode(encoder, columns)
    assert np.flatnonzero(encoded.failed).tolist() == [5, 9]
    assert np.isfinite(encoded.values[~encoded.failed]).all()


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (lambda x: x.flatten(1)[:, :3] * torch.nan, InputError, "NaN or infinity for 61 of 61"),
        (lambda x: x.mean(0), InputError, r"shape \(1, 12, 12\) for 8 records"),
        (nn.Conv2d(3, 3, 3), InputError, r'given "image" as shape \(8, 1, 12, 12\), failed: RuntimeError'),
        (lambda x: torch.rand(len(x), 3), InputError, "two different outputs"),
        ("missing.pt2", SettingsError, "no model at missing.pt2"),
        (__file__, SettingsError, "torch.export.save"),
        ({"weight": 1}, SettingsError, "The model is a dict"),
    ],
)
def test_a_faulty_model_is_explained(columns, model, error, message):
    with pytest.raises(error, match=message):
        fitted(columns, "bbsds", model=model)


def test_a_device_that_is_not_there_is_named(columns):
    with pytest.raises(SettingsError, match="--device is cuda:99"):
        fitted(columns, "uae", device="cuda:99")


def test_a_record_that_repeats_keeps_its_output_when_rounding_changes(columns):
    columns["image"][:20] = 0
    schema, encoders = fitted(columns, "bbsds", model=lambda x: x.flatten(1)[:, :3] + torch.arange(3))
    elsewhere = reloaded(encoders["bbsds"], schema, model=lambda x: x.flatten(1)[:, :3] + 1.001 * torch.arange(3))
    same = (encode(encoders["bbsds"], columns).values == encode(elsewhere, columns).values).all(axis=1)
    assert same.tolist() == [True] * 20 + [False] * 41


def test_a_batch_that_runs_out_of_memory_is_split():
    from streamdrift.encoders.neural.device import Batcher

    refused, room = [], 100

    def forward(batch):
        if len(batch) > room:
            refused.append(len(batch))
            raise torch.OutOfMemoryError
        return 2 * batch

    batcher, rows = Batcher(forward, torch.device("cpu")), np.arange(1000, dtype=np.float32)[:, None]
    for _ in range(2):
        np.testing.assert_array_equal(batcher.on_array(rows), 2 * rows)
    assert refused == [1000, 500, 250, 125]
    room = 0
    with pytest.raises(ServiceError, match="on a single record"):
        batcher.on_array(rows)
