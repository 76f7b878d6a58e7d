"""How long the pages of many monitors take: from the server alone, and from a `watch` that runs them.

python -m benchmarks.fleet server|watch [--monitors 200]
"""

import argparse
import contextlib
import gzip
import json
import re
import subprocess
import tempfile
import time
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

import streamdrift
from benchmarks.processes import command
from streamdrift.exporter import Server
from tests.support.answered import Answered

PATHS = ("/", "/status.json", "/?monitor=m0", "/metrics")
FIT = {"time": "ts", "hop": "1m", "window": "1m,5m", "false_alarm_every": "300d"}
# At a record a second, the reference's length also fills the small timeline.
REFERENCE, BACKLOG, ROUNDS = 6000, 600, 30


def records(first, count, seed, broken=False):
    rng, seconds = np.random.default_rng([seed, first]), np.arange(first, first + count)
    amounts = rng.lognormal(3, 0.5, count) * np.where(broken & (seconds >= REFERENCE + BACKLOG // 2), 10, 1)
    columns = (
        seconds.tolist(),
        amounts.tolist(),
        rng.normal(size=count).tolist(),
        rng.choice(list("abc"), count).tolist(),
    )
    return [
        {"ts": 1_709_251_200 + second, "amount": amount, "weight": weight, "country": country}
        for second, amount, weight, country in zip(*columns, strict=True)
    ]


def feed(folder, monitors, first, count):
    """Every tenth monitor has a fault."""
    for number in range(monitors):
        with (folder / f"{number}.jsonl").open("a") as file:
            file.writelines(json.dumps(each) + "\n" for each in records(first, count, number, number % 10 == 0))


def fetched(port, path, clock=time.perf_counter):
    connection, start = HTTPConnection("127.0.0.1", port), clock()
    connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
    with connection.getresponse() as response:
        assert response.status == 200, (path, response.status)
        body = response.read()
    return clock() - start, body


def listed(port):
    return json.loads(gzip.decompress(fetched(port, "/status.json")[1]))["monitors"]


def report(title, rounds):
    print(f"\n{title}, {len(rounds)} requests each\n")
    print("| Path | Median ms | Slowest ms | kB, compressed |\n|---|---|---|---|")
    for path, own in zip(PATHS, zip(*rounds, strict=True), strict=False):
        times = [1000 * seconds for seconds, _ in own]
        print(f"| `{path}` | {np.median(times):,.0f} | {max(times):,.0f} | {len(own[-1][1]) / 1000:,.0f} |", flush=True)


def server_alone(reference, monitors):
    """The longest list: every monitor has a full timeline, a break, an incident and a mute."""
    watched = Answered(reference)
    watched.update(records(REFERENCE, REFERENCE, 0))
    watched.answer("mute", column="weight", **{"for": "1d"})
    watched.update(records(2 * REFERENCE, 600, 0, broken=True))
    one = watched.status()
    assert one.snapshot.breaks
    assert one.snapshot.incident
    statuses = [replace(one, snapshot=replace(one.snapshot, monitor=f"m{number}")) for number in range(monitors)]
    with contextlib.closing(Server("127.0.0.1:0", lambda: statuses, lambda _: watched.page(False))) as server:
        rounds = [[fetched(server.port, path, time.process_time) for path in PATHS] for _ in range(ROUNDS)]
    report("The server alone, in CPU time", rounds)


def measure(folder, monitors, port):
    rounds, start = [], time.monotonic()
    try:
        while sum(each["rows"] >= BACKLOG - 120 for each in listed(port)) < monitors:
            # A monitor's own page would wait for that monitor.
            rounds.append([fetched(port, path) for path in PATHS[:2]])
            time.sleep(1)
    finally:
        report(f"Starting and catching up for {time.monotonic() - start:.0f} s", rounds)
    rounds = []
    for number in range(ROUNDS):
        feed(folder, monitors, REFERENCE + BACKLOG + 10 * number, 10)
        time.sleep(np.random.default_rng(number).uniform(0.5, 1.5))
        rounds.append([fetched(port, path) for path in PATHS])
    report("Keeping pace", rounds)
    print(f"\n{sum(each['state'] == 'broken' for each in listed(port))} of {monitors} monitors have an open break.")


def in_watch(reference, monitors):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        reference.save(folder / "r.sdref")
        feed(folder, monitors, REFERENCE, BACKLOG)
        each = {f"m{number}": {"source": f"{number}.jsonl", "reference": "r.sdref"} for number in range(monitors)}
        (folder / "drift.yaml").write_text(json.dumps({"listen": "127.0.0.1:0", "monitors": each}))
        with (folder / "log").open("w") as log:
            watch = subprocess.Popen(command("watch", "--config", "drift.yaml"), cwd=folder, stdout=log, stderr=log)
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:(\d+)", said := (folder / "log").read_text())):
                assert watch.poll() is None, said
                time.sleep(0.1)
            measure(folder, monitors, int(found[1]))
        finally:
            watch.kill()
            watch.wait()


def main():
    parts = {"server": server_alone, "watch": in_watch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--monitors", type=int, default=200)
    given = parser.parse_args()
    parts[given.part](streamdrift.fit(records(0, REFERENCE, given.monitors), **FIT), given.monitors)


if __name__ == "__main__":
    main()
