"""Kill `watch` at random moments and restart the broker, then compare with a run that was never stopped.

python -m benchmarks.kills [--kills 50] [--records 200000] [--client kafka-python] [--seed 0]
"""

import argparse
import contextlib
import json
import random
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.commands import Watch, read_events, streamdrift
from tests.support.kafka import Broker
from tests.support.orders import breaks, incidents, lines, orders

PARTITIONS = 8
REFERENCE_ROWS = 20_000
FAULT_EVERY, FAULT_ROWS = 10_000, 2400
BROKEN_EVERY = 997
# Days lie between two faults, so that each is an incident of its own.
STEP_MS = 30_000
FIT = ("--time", "ts", "--id", "order", "--hop", "1h", "--window", "2h,12h")
# Longer than the time between two checkpoints, so that kills land before, during and after them.
LONGEST_LIFE_SECONDS = 2.0


@dataclass(frozen=True)
class Outcome:
    """`clean` and `killed` each hold a run's incident events, its break events, and the counts of its summary."""

    clean: tuple
    killed: tuple
    events_before_the_last_kill: int
    repeated_events: int
    kills_during_an_incident: int
    outage_shown: bool
    stop_seconds: float

    @property
    def incident_events(self):
        return len(self.clean[0])


def run(broker, folder, *, kills, records, seed, client="kafka-python"):
    rng, topic = random.Random(seed), broker.create_topic(partitions=PARTITIONS)
    (folder / "before.jsonl").write_text(lines(orders(0, REFERENCE_ROWS, seed=seed, step_ms=STEP_MS)))
    streamdrift("fit", folder / "before.jsonl", "-o", folder / "orders.sdref", *FIT)
    starts = range(REFERENCE_ROWS + FAULT_EVERY // 3, REFERENCE_ROWS + records - FAULT_EVERY // 2, FAULT_EVERY)
    log = orders(
        REFERENCE_ROWS, records, faults=[(start, start + FAULT_ROWS) for start in starts], seed=seed, step_ms=STEP_MS
    )
    messages = [b"{broken" if n % BROKEN_EVERY == 0 else json.dumps(each).encode() for n, each in enumerate(log)]
    partitions = rng.choices(range(PARTITIONS), weights=range(1, PARTITIONS + 1), k=records)

    def watch(name):
        options = ("--start", "earliest", "--kafka-client", client, "--kafka", "bootstrap_timeout_ms=3000")
        # With no partition ever idle, nothing in either run depends on the wall clock.
        options += ("--idle-after", "1h", "--state", folder / name, "--events", folder / f"{name}.jsonl")
        return Watch(broker.url(topic), "--reference", folder / "orders.sdref", *options)

    def produce(share, shares=kills + 2, pieces=1):
        first, end = share * records // shares, (share + 1) * records // shares
        with contextlib.closing(broker.producer()) as producer:
            for place in range(first, end):
                producer.send(topic, messages[place], partition=partitions[place])
                if pieces > 1 and (place - first) % max((end - first) // pieces, 1) == 0:
                    time.sleep(LONGEST_LIFE_SECONDS / pieces)

    def finish(name, process):
        process.until(lambda: _read(process) == records, 600)
        started = time.monotonic()
        process.stop()
        events = read_events(folder / f"{name}.jsonl")
        counts = {key: events[-1][key] for key in ("rows", "rejected", "incidents", "breaks")}
        return (incidents(events), breaks(events), counts), events, time.monotonic() - started

    during, outage_shown, log_file = 0, False, folder / "killed.jsonl"
    for life in range(kills):
        with watch("killed") as process:
            if life % 10 == 9:
                # While it starts, restores its state or catches up.
                time.sleep(rng.uniform(0, 3 * LONGEST_LIFE_SECONDS))
                process.kill()
                produce(life)
                continue
            # Without this, a slow machine would kill every life before it had done anything.
            process.ready().until(lambda goal=life * records // (kills + 2): _read(process) == goal, 600)
            if life == kills // 2:
                broker.stop(kill=True)
                process.reaches("source_up", 0)
                outage_shown = process.get("/readyz")[0] == process.get("/healthz")[0] == 200
                broker.start()
                broker.await_leaders(topic, PARTITIONS)
                process.reaches("source_up", 1)
            feeding = threading.Thread(target=produce, args=(life,), kwargs={"pieces": 20})
            size, deadline = log_file.stat().st_size, time.monotonic() + rng.uniform(0, 1.5 * LONGEST_LIFE_SECONDS)
            feeding.start()
            # Every other life also ends as soon as it writes an event, which is just before a checkpoint.
            while time.monotonic() < deadline and not (life % 2 and log_file.stat().st_size > size):
                time.sleep(0.001)
            process.kill()
            feeding.join()
        told = incidents(read_events(log_file))
        during += bool(told) and told[-1][1][0] != "incident_closed"
    told_before = len(incidents(read_events(log_file)))
    for share in (kills, kills + 1):
        produce(share)
    with watch("killed") as process:
        killed, events, stop_seconds = finish("killed", process)
    with watch("clean") as process:
        clean, _, _ = finish("clean", process)
    repeated = sum(event["event"].startswith("incident_") for event in events) - len(killed[0])
    return Outcome(clean, killed, told_before, repeated, during, outage_shown, stop_seconds)


def _read(process):
    return (process.metric("records_total") or 0) + (process.metric("records_rejected_total") or 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--client", default="kafka-python")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        outcome = run(broker, Path(folder), **vars(options))
    for name, (events, broken, counts) in (("clean", outcome.clean), (f"{options.kills} kills", outcome.killed)):
        print(f"{name}: {len(events)} incident events, {len(broken)} break events, {counts}")
    print({key: value for key, value in vars(outcome).items() if key not in ("clean", "killed")})
    print("equal" if outcome.killed == outcome.clean else "DIFFERENT")
    raise SystemExit(outcome.killed != outcome.clean)


if __name__ == "__main__":
    main()
