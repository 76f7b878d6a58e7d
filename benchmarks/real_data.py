"""Two public logs through the whole product.

python -m benchmarks.real_data --data DIR [--earlier CHECKOUT] [speakers] [flights] [spark]

`flights` also times the streamdrift of each earlier checkout, with a reference of its own.
`spark` starts Apache Kafka and Spark with two executor processes on loopback, as the tests do.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import streamdrift
from benchmarks.false_alarms import table
from benchmarks.processes import checkout, command, measured
from tests.support.orders import incidents

FLIGHT_COLUMNS = ["dep_delay", "arr_delay", "air_time", "distance", "carrier", "origin", "dest"]
FIRST_FLIGHTS, TURNS = 2000, 3


def replayed(log, reference, **variables):
    cost = measured(*command("replay", log, "--reference", reference, "--events", "-"), **variables)
    return [json.loads(line) for line in cost.output.splitlines()], cost


def speakers(data, folder):
    log = pd.read_csv(data / "streams" / "arabic_digits_sex_switch.csv.gz").filter(regex=r"\d$")
    reference = streamdrift.fit(log[:1500], alpha=1e-4)
    events = streamdrift.Monitor(reference).update(log[1500:])
    found = [f"{e.event[9:]} at {1500 + e.row:,}" for e in events if e.event in ("incident_opened", "incident_closed")]
    print(
        f"Speakers, {log.shape[1]} columns, hop {reference.hop}, switching at 2,200, 4,400 and 6,600:",
        *found,
        sep="\n  ",
    )


def flights_files(data, folder):
    log = pd.read_csv(data / "streams" / "nycflights13_flights.csv.gz")
    # The schedule is in local time, and no flight is scheduled in the hours when the clocks change.
    left = pd.to_datetime(log[["year", "month", "day", "hour", "minute"]]).dt.tz_localize("America/New_York")
    log = log[FLIGHT_COLUMNS].assign(ts=left.dt.tz_convert("UTC")).sort_values("ts", kind="stable")
    log.to_parquet(folder / "flights.parquet", index=False, row_group_size=50_000)
    log.to_csv(folder / "flights.csv", index=False)
    log[log.ts < "2013-02-26"].to_parquet(folder / "past.parquet", index=False)
    return log


def fit_flights(folder, **variables):
    (reference := folder / "reference.sdref").unlink(missing_ok=True)
    options = "--time", "ts", "--timezone", "America/New_York", "-o", reference
    measured(*command("fit", folder / "past.parquet", *options), **variables)
    return reference


def flights(data, folder, earlier=()):
    """Start-up is the time of a replay of the first flights alone."""
    flights_files(data, folder)[:FIRST_FLIGHTS].to_parquet(folder / "first.parquet", index=False)
    lines = []
    for version, variables in {"this": {}, **{str(each): checkout(each) for each in earlier}}.items():
        reference = fit_flights(folder, **variables)
        start = min(replayed(folder / "first.parquet", reference, **variables)[1].cpu_seconds for _ in range(TURNS))
        for name in ("flights.parquet",) if variables else ("flights.parquet", "flights.csv"):
            turns = [replayed(folder / name, reference, **variables) for _ in range(TURNS)]
            (*events, summary), cost = min(turns, key=lambda turn: turn[1])
            rate = (summary["rows"] - FIRST_FLIGHTS) / (cost.cpu_seconds - start)
            figures = f"{cost.cpu_seconds:.2f}", f"{start:.2f}", f"{rate:,.0f}", f"{cost.megabytes:.0f} MB"
            lines.append([version, name, str(len(events)), *figures])
    table(["Checkout", "Log", "Events", "CPU seconds", "Of which start-up", "Rate without it", "Peak memory"], lines)


def spark(data, folder):
    from streamdrift.integrations import spark as integration
    from tests.support.commands import read_events
    from tests.support.kafka import Broker
    from tests.support.spark import session

    log = flights_files(data, folder)
    expected = incidents(replayed(folder / "flights.parquet", fit_flights(folder))[0])

    def verdict(name, events, until=None):
        wanted = [each for each in expected if until is None or each[1][3] <= until]
        same = "the same as" if incidents(events) == wanted else "DIFFERENT FROM"
        print(f"{name}: {events[-1]['rows']:,} records; incident events {same} the {len(wanted)} of replay", flush=True)

    with Broker() as broker:
        topic, servers = broker.create_topic(partitions=4), broker.address("PLAINTEXT")
        broker.produce(topic, log.to_json(orient="records", lines=True, date_format="iso").encode().splitlines())
        query = [sys.executable, "-m", "tests.support.spark_query", folder, servers, topic, "60000"]
        for die_at in (["incident_updated"], []):
            print("The query ended with", subprocess.run([*query, *die_at], start_new_session=True).returncode)
        events = read_events(folder / "events.jsonl")
        verdict("Streaming from Kafka, killed and restarted", events, events[-1]["time"])
        cluster = session(folder)
        frames = {
            "Files": cluster.read.parquet(str(folder / "flights.parquet")).repartition(4),
            "Kafka": cluster.read.format("kafka")
            .options(**{"kafka.bootstrap.servers": servers}, subscribe=topic)
            .load(),
        }
        for name, frame in frames.items():
            monitor = streamdrift.Monitor(streamdrift.load(folder / "reference.sdref"))
            verdict(name, [event.to_dict() for event in integration.replay(frame, monitor)])
        cluster.stop()


def main():
    parts = {each.__name__: each for each in (speakers, flights, spark)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--earlier", type=Path, action="append", default=[], metavar="CHECKOUT")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    arguments = parser.parse_args()
    parts["flights"] = partial(flights, earlier=arguments.earlier)
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](arguments.data, Path(folder))


if __name__ == "__main__":
    main()
