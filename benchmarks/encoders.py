"""What a torch encoder costs in the pipeline, against its bare model.

python -m benchmarks.encoders [--device cpu|cuda|stand-in]
"""

import argparse
import copy
import io
import platform
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streamdrift
from streamdrift.core.ports import Batch
from streamdrift.tables import to_table

# Each model's images, so many of them to a batch, and its bare rate on an H200 in torch's usual layout.
ON_H200 = {
    "Three-stage CNN, 28x28": ((28, 28, 1), 200_000, 3_032_229),
    "ResNet-18, 32x32x3": ((32, 32, 3), 60_000, 258_232),
    "ResNet-18, 224x224x3": ((224, 224, 3), 3000, 21_781),
}


class Row(NamedTuple):
    """Rates are records a second."""

    work: str
    rate: float
    baseline: str
    baseline_rate: float

    @property
    def ratio(self):
        return self.rate / self.baseline_rate


def rates(jobs, device, repeats=3):
    """The best rate of each (function, rows). They take turns, so that a busy spell of the machine slows all alike."""
    import torch

    clock, best = time.process_time if device == "cpu" else time.perf_counter, dict.fromkeys(jobs, 0.0)
    for _ in range(repeats):
        for name, (job, count) in jobs.items():
            start = clock()
            job()
            if device.startswith("cuda"):
                torch.cuda.synchronize()
            best[name] = max(best[name], count / (clock() - start))
    return best


def in_batches(network, inputs, size):
    import torch

    def job():
        with torch.inference_mode():
            for batch in inputs.split(size):
                network(batch)

    return job, len(inputs)


def product_jobs(reference, records):
    """The encoder by itself, and a monitor from an Arrow batch to its decision. No incident opens to be explained."""
    batch = Batch.of(to_table(records, reference.schema.limits))
    frame, monitor = reference.schema.apply(batch).frame, streamdrift.Monitor(reference, min_effect=0.99)
    (encoder,) = reference.encoders
    return {
        "encoder": (lambda: encoder.encode(frame), len(frame)),
        "monitor": (lambda: monitor.update(batch), len(frame)),
    }


def convolutional(name, model, shape, count, sizes, device):
    """The bare model gets floats that are already on its device, at the best of several batch sizes."""
    import torch

    rng = np.random.default_rng(0)
    known, images = (rng.integers(0, 256, (rows, *shape), dtype=np.uint8) for rows in (min(count, 5000), count))
    reference = streamdrift.fit(known, encoder="bbsds", model=model, device=device)
    bare = copy.deepcopy(model).eval().to(device)

    def as_floats(pixels):
        return (torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2) / 255).clone(
            memory_format=torch.contiguous_format
        )

    def plain_loop():
        with torch.inference_mode():
            for start in range(0, count, sizes[1]):
                bare(as_floats(images[start : start + sizes[1]])).cpu()

    inputs = as_floats(images)
    layouts = (inputs, inputs.clone(memory_format=torch.channels_last))
    bare_jobs = {(last, size): in_batches(bare, layouts[last], size) for last in (0, 1) for size in sizes}
    jobs = bare_jobs | product_jobs(reference, images)
    if device != "cpu":
        halved = streamdrift.fit(known, encoder="bbsds", model=model, device=device, half=True)
        sparser = streamdrift.fit(known, encoder="bbsds", model=model, device=device, hop="1000rows")
        jobs |= {"sparser": product_jobs(sparser, images)["monitor"]}
        jobs |= {"half": product_jobs(halved, images)["encoder"], "loop": (plain_loop, count)}
    rate = rates(jobs, device)
    best = max(rate[1, size] for size in sizes)
    usual = max(rate[0, size] for size in sizes)
    yield Row(f"{name}: monitor", rate["monitor"], "bare model, batched", usual)
    yield Row(f"{name}: monitor", rate["monitor"], "bare model, channels last", best)
    yield Row(f"{name}: encoder alone", rate["encoder"], "bare model, channels last", best)
    if device != "cpu":
        yield Row(f"{name}: monitor, hop of 1000rows", rate["sparser"], "bare model, channels last", best)
        yield Row(f"{name}: encoder alone", rate["encoder"], "plain copy, run, copy loop", rate["loop"])
        yield Row(f"{name}: encoder with `--half`", rate["half"], "encoder alone", rate["encoder"])


def without_a_gpu(name, shape, count, bare):
    """The monitor of `convolutional`: in CPU time with a model that costs nothing, and in wall time with a stand-in."""
    from benchmarks.stand_in import StandIn, corner

    rng = np.random.default_rng(0)
    known, images = (rng.integers(0, 256, (rows, *shape), dtype=np.uint8) for rows in (min(count, 5000), count))
    for hop in (None, "1000rows"):
        reference = streamdrift.fit(known, encoder="bbsds", model=corner, device="cpu", hop=hop)
        for what, model, clock in (("free model", StandIn(), "cpu"), ("stand-in", StandIn(bare), "wall")):
            reference.encoders[0].steps[0].opened = model
            rate = rates({"monitor": product_jobs(reference, images)["monitor"]}, clock)["monitor"]
            yield Row(f"{name}: monitor, {what}, hop of {reference.hop}", rate, "bare model on an H200", bare)


def without_a_model():
    """The default encoders, from an Arrow batch to their outputs: each kind of record, and its rate."""
    from PIL import Image

    rng = np.random.default_rng(0)

    def pictures(side, count, form=None):
        small = rng.integers(0, 256, (count, side // 4, side // 4, 3), dtype=np.uint8)
        images = [Image.fromarray(each).resize((side, side)) for each in small]
        files = [io.BytesIO() for _ in images]
        for image, file in zip(images, files if form else (), strict=False):
            image.save(file, form)
        return [file.getvalue() for file in files] if form else np.stack(images)

    words = ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), rng.integers(2, 9))) for _ in range(5000)]
    kinds = {
        "Images of 32x32x3": pictures(32, 3000),
        "Images of 224x224x3": pictures(224, 400),
        "PNG files of 32x32x3": pictures(32, 3000, "PNG"),
        "JPEG files of 224x224x3": pictures(224, 400, "JPEG"),
        "Texts of 25 words": [" ".join(words[at] for at in text) for text in rng.zipf(1.3, (3000, 25)) % len(words)],
    }
    for name, values in kinds.items():
        reference = streamdrift.fit({"x": values})
        batch, monitor = Batch.of(to_table({"x": values}, reference.schema.limits)), streamdrift.Monitor(reference)

        def encode(batch=batch, summariser=monitor.summariser):
            summariser.encode(summariser.schema.apply(batch).frame)

        yield name, rates({name: (encode, len(values))}, "cpu")[name]


def dense(device):
    import torch

    rng = np.random.default_rng(0)
    known, records = (rng.standard_normal((rows, 32), np.float32) for rows in (10_000, 60_000))
    reference = streamdrift.fit(known, encoder="tae", device=device)
    network = reference.encoders[0].steps[-1].batcher.forward

    def one_by_one():
        with torch.inference_mode():
            for record in records[:2000, None]:
                network(torch.from_numpy(record).to(device)).cpu().numpy()

    # The default hop grows with the reference, and on one this short the tests outweigh the network.
    sparser = streamdrift.fit(known, encoder="tae", device=device, hop="1000rows")
    jobs = {"single": (one_by_one, 2000), "sparser": product_jobs(sparser, records)["monitor"]}
    rate = rates(jobs | product_jobs(reference, records), device)
    name, baseline = "Dense autoencoder", "bare model, record by record"
    yield Row(f"{name}: monitor, default hop of {reference.hop}", rate["monitor"], baseline, rate["single"])
    yield Row(f"{name}: monitor, hop of 1000rows", rate["sparser"], baseline, rate["single"])
    yield Row(f"{name}: encoder alone", rate["encoder"], baseline, rate["single"])


def rows(device="cpu"):
    """Every measurement. On the CPU they are in CPU seconds of one thread, and otherwise in wall time."""
    import torch

    from benchmarks.paper.models import small_cnn
    from streamdrift.encoders.neural.resnet import resnet18

    torch.manual_seed(0)
    torch.set_num_threads(1)
    if device == "stand-in":
        return [row for name, measured in ON_H200.items() for row in without_a_gpu(name, *measured)]
    if device == "cpu":
        models = [("Three-stage CNN, 28x28", small_cnn(), (28, 28, 1), 5000, (32, 128, 512))]
    else:
        networks = small_cnn(), resnet18(3, 10), resnet18(3, 10)
        sizes = (1024, 4096, 16_384), (1024, 4096, 8192), (64, 128, 512)
        models = [
            (name, network, shape, count, tried)
            for (name, (shape, count, _)), network, tried in zip(ON_H200.items(), networks, sizes, strict=True)
        ]
    return [*(row for model in models for row in convolutional(*model, device)), *dense(device)]


def hardware(device):
    import torch

    info = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    cpu = next((line.partition(": ")[2] for line in info if line.startswith("model name")), platform.processor())
    gpu = f", {torch.cuda.get_device_name(device)}" if device.startswith("cuda") else ""
    return f"{cpu}{gpu}, torch {torch.__version__}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data", help="not needed: the records are generated")
    device = parser.parse_args().device
    print(hardware(device), "\n\n| Work | Records/s | Against | Records/s | Ratio |\n|---|---|---|---|---|")
    for row in rows(device):
        figures = f"{row.rate:,.0f} | {row.baseline} | {row.baseline_rate:,.0f} | {row.ratio:.2f}"
        print(f"| {row.work} | {figures} |")
    if device == "cpu":
        print("\n| Default encoders on | Records/s |\n|---|---|")
        for name, rate in without_a_model():
            print(f"| {name} | {rate:,.0f} |")


if __name__ == "__main__":
    main()
