from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamdrift
from streamdrift.encoders.pixels import Quality
from tests.support.encoders import encode, fitted, images, pvalue, reloaded, table, vectors
from tests.support.needs import module
from tests.support.streams import decisions

torch = module("torch", "torch")
nn = torch.nn
pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


def classifier():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(1600, 5)).eval()


def batcher_of(forward, **options):
    from streamdrift.encoders.neural.device import Batcher, choose_device

    return Batcher(forward, choose_device("auto"), **options)


def with_repeats(columns):
    for values in columns.values():
        values[::4] = 0
    return columns


@pytest.mark.parametrize(
    ("fit_on", "serve_on", "half"), [("cpu", "cuda", False), ("cpu", "cuda", True), ("cuda", "cpu", False)]
)
@pytest.mark.parametrize(
    ("name", "make"), [("uae", images), ("tae", images), ("tae", table), ("uae", vectors), ("bbsds", images)]
)
def test_a_reference_serves_on_another_device_without_a_false_alarm(name, make, fit_on, serve_on, half):
    rng, model = np.random.default_rng(0), classifier() if name == "bbsds" else None
    schema, encoders = fitted(with_repeats(make(rng, 500)), name, model=model, device=fit_on)
    served = reloaded(encoders[name], schema, model=model, device=serve_on, half=half)
    columns = with_repeats(make(rng, 20_000))
    here, there = encode(encoders[name], columns), encode(served, columns)
    assert there.failed is None
    np.testing.assert_allclose(there.values, here.values, atol=0.01 * np.abs(here.values).max())
    assert pvalue(here, there) == 1
    assert pvalue(here, encode(served, with_repeats(make(rng, 2000, True)))) < 1e-6


@pytest.mark.parametrize("half", [False, True])
def test_an_exported_program_moves_to_the_gpu(tmp_path, half):
    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(classifier(), (torch.zeros(8, 1, 12, 12),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    columns, model = images(np.random.default_rng(0), 300), classifier()
    schema, encoders = fitted(columns, "bbsds", model=model, device="cuda")
    served = reloaded(encoders["bbsds"], schema, model=str(tmp_path / "model.pt2"), device="cuda", half=half)
    np.testing.assert_allclose(encode(served, columns).values, encode(encoders["bbsds"], columns).values, atol=2e-3)
    assert next(model.parameters()).device.type == "cpu"


def test_batches_stay_whole_while_copies_run_ahead_of_a_slow_model():
    def slow(batch):
        torch.cuda._sleep(2_000_000)
        return batch[:, ::1000] + 1

    batcher, rows = batcher_of(slow), np.random.default_rng(0).random((6400, 4000), np.float32)
    batcher.rows = 100
    np.testing.assert_array_equal(batcher.on_array(rows), rows[:, ::1000] + 1)


def test_each_thread_gets_its_own_finished_outputs_from_a_slow_model():
    def slow(batch):
        torch.cuda._sleep(20_000_000)
        return batch[:, ::1000] + 1

    batcher, parts = batcher_of(slow), np.random.default_rng(0).random((12, 250, 4000), np.float32)
    batcher.rows = 100
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(batcher.on_array, parts)), parts[:, :, ::1000] + 1)


@pytest.mark.parametrize("shape", [(1, 9, 3), (28, 28, 1), (224, 224, 3)])
def test_the_gpu_measures_quality_to_the_last_bit(shape):
    from streamdrift.encoders.neural.quality import DeviceQuality

    pixels, step = np.random.default_rng(0).integers(0, 256, (50, *shape), np.uint8), Quality(255.0)
    np.testing.assert_array_equal(DeviceQuality(step, shape, torch.device("cuda", 0))(pixels), step(pixels))


def test_a_monitor_on_the_gpu_overlaps_its_work_and_decides_as_on_the_cpu(tmp_path):
    rng, model = np.random.default_rng(0), classifier()
    streamdrift.fit(images(rng, 3000), model=model, device="cpu").save(path := tmp_path / "reference.sdref")
    stream = {"image": np.concatenate([images(rng, 20_000)["image"], images(rng, 500, True)["image"]])}
    here, there = (streamdrift.Monitor(streamdrift.load(path, model=model, device=name)) for name in ("cpu", "cuda"))
    assert there.workers.parallel
    assert decisions(there.update(stream))[0] == decisions(here.update(stream))[0]


def test_transfers_are_pinned_and_on_a_stream_of_their_own():
    batcher, rows = batcher_of(lambda batch: batch.exp().sum(1, keepdim=True)), np.ones((64, 1000), np.float32)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        batcher.on_array(rows)
    streams = {event.name: event.device_resource_id for event in profile.events() if event.device_type.name == "CUDA"}
    (upload,) = (name for name in streams if "HtoD" in name)
    assert "Pinned" in upload
    assert streams[upload] not in [stream for name, stream in streams.items() if name != upload]


def test_a_batch_larger_than_the_device_is_split():
    # Together the records ask for twice the device's memory, which is refused at once.
    each = 2 * torch.cuda.get_device_properties(0).total_memory // 1024

    def greedy(batch):
        torch.empty(len(batch) * each, dtype=torch.uint8, device=batch.device)
        return 2 * batch

    batcher, rows = batcher_of(greedy), np.arange(1024, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(batcher.on_array(rows), 2 * rows)
    torch.cuda.empty_cache()
    assert batcher.rows <= 256


def test_a_record_that_overflows_half_precision_is_run_again():
    weights, types = torch.ones(2, 1, device="cuda"), []

    def forward(batch):
        types.append((output := batch @ weights).dtype)
        return output

    outputs = batcher_of(forward, half=True).on_array(np.array([[1, 2], [60_000, 60_000]], np.float32))
    assert outputs[:, 0].tolist() == [3, 120_000]
    assert types == [torch.float16, torch.float32]


def test_resnet18_trains_on_the_gpu_and_serves_on_the_cpu():
    rng = np.random.default_rng(0)
    pixels = np.concatenate([images(rng, 200, lying)["image"] for lying in (False, True)])
    columns, options = {"image": pixels, "lying": np.repeat([0, 1], 200)}, {"roles": {"lying": "label"}}
    schema, encoders = fitted(columns, "bbsdh", model="resnet18", device="cuda", frame_options=options)
    assert encode(reloaded(encoders["bbsdh"], schema), images(rng, 100, shifted=True)).classes.mean() > 0.95


def test_a_text_model_gives_the_same_embeddings_on_the_gpu(tmp_path):
    from tests.encoders.test_hub import text_model, texts

    rng, folder = np.random.default_rng(0), text_model(tmp_path)
    schema, encoders = fitted(texts(rng, 300), model=folder)
    columns = texts(rng, 3000)
    here = encode(encoders["embedding"], columns)
    there = encode(reloaded(encoders["embedding"], schema, model=folder, device="cuda", half=True), columns)
    np.testing.assert_allclose(there.values, here.values, atol=0.01)
    assert pvalue(here, there) == 1
