"""How long an answer takes, and whether kills lose or repeat one.

python -m benchmarks.delivery delays [--trials 10]
python -m benchmarks.delivery kills [--kills 20] [--seed 0]
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import tempfile
import threading
import time
import uuid
from pathlib import Path

from benchmarks.processes import command
from tests.support.commands import Watch, read_events, streamdrift, until
from tests.support.kafka import Broker
from tests.support.live import append, decisions, reference
from tests.support.orders import orders

FIRST = 12_000
BACKLOG_FILES, BACKLOG_FILE_ROWS = 40, 100_000
FAULT_EVERY, FAULT_ROWS = 9000, 4500


def watch(folder, name, source, *options):
    own = "--state", folder / name, "--events", folder / f"{name}.jsonl", "--start", "earliest"
    return Watch(source, "--reference", folder / "orders.sdref", *own, *options)


def timed(folder, name, *heard_by):
    """Seconds from the command's launch until it has returned, and until each replica has written its event."""
    note, logs = uuid.uuid4().hex, [folder / f"{each}.jsonl" for each in heard_by]
    started, found = time.perf_counter(), {}
    arguments = command("mute", "--state", folder / name, "weight", "--for", "1m", "--note", note)
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    while len(found) <= len(logs):
        done = {"returned": process.poll() is not None} | {log.stem: note in log.read_text() for log in logs}
        found = {key: time.perf_counter() - started for key, true in done.items() if true} | found
        assert not process.returncode
        time.sleep(0.01)
    return found


def measure(title, trials, trial):
    results = []
    for _ in range(trials):
        # The monitor reads and polls at a fixed pace, which a trial must not fall in step with.
        time.sleep(random.random() / 2)
        results.append(trial())
    figures = {key: [each[key] for each in results] for key in results[0]}
    cells = (f"{key} {statistics.median(own):.2f} s, at most {max(own):.2f}" for key, own in figures.items())
    print(f"{title}: {'; '.join(cells)}", flush=True)


def delays(folder, trials):
    append(folder / "log.jsonl", orders(FIRST, 2000))
    with watch(folder, "quiet", folder / "log.jsonl") as running:
        running.reaches("records_total", 2000)
        measure("A quiet file", trials, lambda: timed(folder, "quiet", "quiet"))
    measure("Stopped", trials, lambda: timed(folder, "quiet"))
    (folder / "backlog").mkdir()
    for number in range(BACKLOG_FILES):
        append(folder / f"backlog/{number:03}.jsonl", orders(FIRST + number * BACKLOG_FILE_ROWS, BACKLOG_FILE_ROWS))
    with watch(folder, "busy", folder / "backlog") as running:
        running.until(lambda: running.metric("records_total"))
        measure("Reading a backlog", trials, lambda: timed(folder, "busy", "busy"))
        assert running.metric("records_total") < BACKLOG_FILES * BACKLOG_FILE_ROWS, "the backlog ran out"
    with Broker() as broker:
        broker.produce(topic := broker.create_topic(partitions=4), orders(FIRST, 2000))
        options = broker.url(topic), "--answers", broker.url(broker.create_topic())
        with watch(folder, "first", *options) as first:
            with watch(folder, "second", *options) as second:
                for each in (first, second):
                    each.reaches("records_total", 2000)
                measure("Two replicas on Kafka", trials, lambda: timed(folder, "first", "first", "second"))
            broker.stop(kill=True)
            measure("The broker is down", trials, lambda: timed(folder, "first", "first"))
        with watch(folder, "first", *options) as first:
            first.ready()
            measure("Started while the broker is down", trials, lambda: timed(folder, "first", "first"))
            broker.start()
            with watch(folder, "second", *options):
                until(lambda: len({len(given(folder / f"{name}.jsonl")) for name in ("first", "second")}) == 1)
            print(f"With the broker back, both replicas have all {len(given(folder / 'second.jsonl'))} answers.")


def given(path):
    return [each for each in decisions(read_events(path)) if each["event"] == "answer"]


def kills(folder, count, seed):
    rng, stop, confirmed, log = random.Random(seed), threading.Event(), [], folder / "log.jsonl"
    faults = [(start, start + FAULT_ROWS) for start in range(FIRST + 1500, 10**7, FAULT_EVERY)]
    choices = [("accept",), ("accept",), ("mark",), ("mute", "weight", "--for", "20m"), ("expect", "--for", "10m")]
    log.touch()

    def produce():
        first = FIRST
        while not stop.wait(0.2):
            append(log, orders(first, 150, faults=faults, seed=seed))
            first += 150

    def answer():
        while not stop.is_set():
            arguments = command(*rng.choice(choices), "--state", folder / "live", "--json")
            done = subprocess.run(arguments, capture_output=True, text=True)
            assert done.returncode == 0 or "No break is open" in done.stderr, done.stderr
            confirmed.extend([json.loads(done.stdout)] if done.stdout else [])

    with watch(folder, "live", log) as running:
        running.ready()
    threads = [threading.Thread(target=each) for each in (produce, answer)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(count):
            with watch(folder, "live", log) as running:
                running.ready()
                time.sleep(rng.uniform(0, 4))
                # Half of the kills come just after an answer's event, before its checkpoint.
                told = len(given(folder / "live.jsonl")) + (rng.random() < 0.5)
                while len(given(folder / "live.jsonl")) < told:
                    time.sleep(0.002)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    with watch(folder, "live", log) as running:
        running.reaches("records_total", len(log.read_text().splitlines()))
        running.stop()
    events = read_events(folder / "live.jsonl")
    live, taken = decisions(events), {each["id"] for each in given(folder / "live.jsonl")}
    refused = " ".join(each["message"] for each in events if each["event"] == "notice")
    ids = [each["events"][0]["id"] for each in confirmed]
    options = "--reference", folder / "orders.sdref", "--answers", folder / "live", "--events", "-"
    rerun = [each for each in decisions(streamdrift("replay", log, *options).events) if each["row"] <= live[-1]["row"]]
    print(f"{count} kills. {len(ids)} answers were confirmed, {sum(each['pending'] for each in confirmed)} as saved.")
    print(f"Refused at the next start: {sum(key not in taken and key in refused for key in ids)}.")
    print(f"Lost: {sum(key not in taken and key not in refused for key in ids)}.")
    print(f"Answer events written again, alike: {sum(each['event'] == 'answer' for each in events) - len(taken)}.")
    print(f"Breaks accepted: {sum(each.get('reason') == 'accepted' for each in live)}.")
    print(f"A replay gives the same {len(live)} answer, break and incident events: {rerun == live}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["delays", "kills"])
    for name, default in (("trials", 10), ("kills", 20), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="A new folder in which to leave the logs and states.")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        reference().save(folder / "orders.sdref")
        delays(folder, options.trials) if options.part == "delays" else kills(folder, options.kills, options.seed)


if __name__ == "__main__":
    main()
