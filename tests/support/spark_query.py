"""A Structured Streaming query as a process that can be killed.

python -m tests.support.spark_query FOLDER SERVERS TOPIC RECORDS_PER_BATCH [DIE_AT_EVENT]

Several folders, and as many topics or patterns, are parted by commas. Their queries then run in turn on one cluster,
and each stands still at that event until the last has come to it. A folder's options.json goes to `watch`.
"""

import json
import os
import signal
import sys
import threading
import urllib.request
from pathlib import Path

from streamdrift_connectors import open_sink

import streamdrift
from streamdrift.integrations import spark
from tests.support.spark import session


class Fatal:
    """Stands still once an event is written, before the state that goes with it is saved."""

    def __init__(self, sink, kind):
        self.sink, self.kind, self.flush, self.close = sink, kind, sink.flush, sink.close
        self.reached = threading.Event()

    def write(self, event):
        self.sink.write(event)
        if event.event == self.kind:
            self.sink.flush()
            self.reached.set()
            threading.Event().wait()


def main(folders, servers, topics, batch, die_at=None):
    folders = list(map(Path, folders.split(",")))
    cluster = session(folders[0])
    stuck = [run(cluster, *each, servers, batch, die_at) for each in zip(folders, topics.split(","), strict=True)]
    if all(stuck):
        os.killpg(0, signal.SIGKILL)
    cluster.stop()


def run(cluster, folder, topic, servers, batch, die_at):
    """Whether it stands still at the event."""
    chosen = {"subscribePattern" if "*" in topic else "subscribe": topic}
    options = {"kafka.bootstrap.servers": servers, **chosen, "startingOffsets": "earliest"}
    stream = cluster.readStream.format("kafka").options(**options, maxOffsetsPerTrigger=batch).load()
    running = spark.watch(
        stream,
        streamdrift.load(folder / "reference.sdref"),
        state=folder / "state",
        events=(sink := Fatal(open_sink(folder / "events.jsonl", append=True), die_at)),
        trigger={"availableNow": True},
        listen="127.0.0.1:0",
        idle_after="1h",
        **(json.loads(given.read_text()) if (given := folder / "options.json").exists() else {}),
    )
    while not running.query.awaitTermination(1):
        if sink.reached.is_set():
            return True
    for path in ("metrics", ""):
        with urllib.request.urlopen(f"http://127.0.0.1:{running.port}/{path}") as reply:
            (folder / f"{path or 'page'}.txt").write_bytes(reply.read())
    running.stop()
    return False


if __name__ == "__main__":
    main(*sys.argv[1:])
