"""Run `watch` through many messages and incidents, and follow its memory, its state and the time that scrapes take.

python -m benchmarks.soak [--messages 10000000] [--client kafka-python]
"""

import argparse
import csv
import multiprocessing
import re
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import topics
from tests.support.commands import Watch, read_events
from tests.support.kafka import Broker

RESULTS = Path(__file__).parent / "results"
# Each round is a backlog for the monitor to work through, and a stretch near its end has a fault.
ROUND, FAULT = 500_000, 30_000
SCRAPE_EVERY_SECONDS = 0.05
WARM_UP = 0.2


def _sample(watch, state, samples, done):
    pid = watch.process.pid
    while not done.wait(SCRAPE_EVERY_SECONDS):
        started = time.perf_counter()
        text = watch.get("/metrics")[1]
        seconds = time.perf_counter() - started
        values = dict(re.findall(r"^streamdrift_(records_total|consumer_lag_records)\S* (\S+)", text, re.M))
        resident = int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
        samples.append(
            {
                "at": time.time(),
                "records": float(values["records_total"]),
                "lag": float(values.get("consumer_lag_records", 0)),
                "scrape_ms": seconds * 1000,
                "memory_mb": resident,
                "state_mb": (state / "default.sqlite").stat().st_size / 2**20,
            }
        )


def run(broker, folder, messages, client):
    """Samples of the soak, samples of one more round with the classifier always training, and counts of events."""
    topic = broker.create_topic(partitions=topics.PARTITIONS, retention_bytes=2**27, segment_bytes=2**26)
    config, state, events = folder / "soak.yaml", folder / "state", folder / "events.jsonl"
    config.write_text(f"source: {broker.url(topic)}\nreference: {topics.fit(folder)}\nkafka_client: {client}\n")

    # In this process, making messages would hold the interpreter for a second at a time and be timed as slow scrapes.
    producer = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def produce(first, count, shifted):
        producer.submit(topics.produce, broker.bootstrap, topic, first, count, shifted).result()

    def rounds(watch, first, end):
        samples, done = [], threading.Event()
        sampler = threading.Thread(target=_sample, args=(watch, state, samples, done), daemon=True)
        sampler.start()
        for start in range(first, end, ROUND):
            produce(start, ROUND - 2 * FAULT, False)
            produce(start + ROUND - 2 * FAULT, FAULT, True)
            produce(start + ROUND - FAULT, FAULT, False)
            watch.until(lambda goal=start + ROUND: samples and samples[-1]["records"] == goal, 1800)
        done.set()
        sampler.join()
        return samples, Counter(event["event"] for event in read_events(events))

    with producer, Watch("--config", config, "--state", state, "--events", events) as watch:
        soak, told = rounds(watch.ready(), 0, messages)
        # A ranking is then due at every look, so one starts as soon as the one before it has ended.
        config.write_text(config.read_text() + "explain_every: 1rows\n")
        watch.reload()
        watch.logs("reloaded")
        training, told_after = rounds(watch, messages, messages + ROUND)
        started = time.monotonic()
        watch.stop()
    return soak, training, told, told_after - told, time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=10_000_000)
    parser.add_argument("--client", default="kafka-python")
    options = parser.parse_args()
    messages = max(options.messages // ROUND, 1) * ROUND
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        soak, training, told, told_training, stop_seconds = run(broker, Path(folder), messages, options.client)
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"soak-{options.client}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, soak[0])
        writer.writeheader()
        writer.writerows(soak + training)
    print(f"{messages:,} messages in {soak[-1]['at'] - soak[0]['at']:.0f} s: {dict(told)}")
    tenths = [[each for each in soak if (each["records"] - 1) * 10 // messages == tenth] for tenth in range(10)]
    for name in ("memory_mb", "state_mb"):
        peaks = [max(each[name] for each in tenth) for tenth in tenths if tenth]
        steady = peaks[round(WARM_UP * len(peaks)) :]
        print(
            f"{name}, peak of each tenth: {np.round(peaks, 1)}"
            f"; spread after warm-up {max(steady) / min(steady) - 1:.1%}"
        )
    for name, samples in (("soak", soak), (f"always training ({told_training['explanation']} rankings)", training)):
        median, tail, worst = np.percentile([each["scrape_ms"] for each in samples], [50, 99, 100])
        print(f"scrapes, {name}: {len(samples):,}; median {median:.1f}, 99% {tail:.1f}, worst {worst:.0f} ms")
    print(f"SIGTERM took {stop_seconds:.1f} s")


if __name__ == "__main__":
    main()
