"""The rate of `watch` on Kafka JSON, beside that of each client only consuming. All are whole processes on one core.

python -m benchmarks.kafka [--records 5000000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import topics
from tests.support.commands import Watch
from tests.support.kafka import Broker

# Enough that starting and stopping the process are about a twentieth of the quickest `watch`.
RECORDS = 5_000_000
# The best of each counts. They take turns, so that a busy spell of the machine slows all alike.
TURNS = 3

# Each client as its documentation shows it, with large polls and no work done on the messages.
_ONLY_CONSUME = {
    "kafka-python": """
import kafka
consumer = kafka.KafkaConsumer(bootstrap_servers=servers, metrics_enabled=False, max_poll_records=8192)
consumer.assign([kafka.TopicPartition(topic, number) for number in range(partitions)])
consumer.seek_to_beginning()
while left > 0:
    left -= sum(map(len, consumer.poll(100).values()))
""",
    "confluent": """
import confluent_kafka as kafka
consumer = kafka.Consumer({"bootstrap.servers": servers, "group.id": "bare", "enable.auto.commit": False})
consumer.assign([kafka.TopicPartition(topic, number, 0) for number in range(partitions)])
while left > 0:
    left -= len(consumer.consume(8192, 0.1))
""",
}


def _one_core():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def _cpu_seconds(process):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{process.args[:4]} ended with status {process.returncode}.")
    return usage.ru_utime + usage.ru_stime


def _consuming(broker, topic, records, client):
    values = f"servers, topic, partitions, left = {(broker.bootstrap, topic, topics.PARTITIONS, records)}"
    return _cpu_seconds(subprocess.Popen([sys.executable, "-c", values + _ONLY_CONSUME[client]], preexec_fn=_one_core))


def _watching(broker, topic, records, client, reference):
    state = tempfile.mkdtemp(dir=reference.parent)
    options = ("--start", "earliest", "--kafka-client", client, "--state", state)
    with Watch(broker.url(topic), "--reference", reference, *options, preexec_fn=_one_core) as watch:
        watch.until(lambda: time.sleep(0.5) or watch.metric("records_total") == records, 1800)
        watch.process.terminate()
        return _cpu_seconds(watch.process)


def measure(records=RECORDS):
    """Records per CPU second by (client, "consume" or "watch") in each turn, and the mean size of a message."""
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        topic, reference = broker.create_topic(partitions=topics.PARTITIONS), topics.fit(Path(folder))
        size, turns = topics.produce(broker.bootstrap, topic, 0, records), [{} for _ in range(TURNS)]
        for rates in turns:
            for client in _ONLY_CONSUME:
                rates[client, "consume"] = records / _consuming(broker, topic, records, client)
                rates[client, "watch"] = records / _watching(broker, topic, records, client, reference)
            print(*(f"{' '.join(work)} {rate:,.0f}/s" for work, rate in rates.items()), sep=", ", file=sys.stderr)
    return turns, size / records


def rows(records=RECORDS):
    """Rows for a table: the work, its records per CPU second, what it is set against, and the ratio."""
    turns, size = measure(records)
    rates = {work: max(turn[work] for turn in turns) for work in turns[0]}
    base = rates["kafka-python", "watch"]
    against = {
        "kafka-python": ("kafka-python only consuming", rates["kafka-python", "consume"]),
        "confluent": ("watch with kafka-python", base),
    }
    return [
        {
            "work": f"watch on Kafka JSON of {size:.0f} bytes, with {client}",
            "rate": rates[client, "watch"],
            "against": name,
            "against_rate": rate,
            "ratio": rates[client, "watch"] / rate,
            "consume_rate": rates[client, "consume"],
        }
        for client, (name, rate) in against.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=RECORDS)
    print("| Work | Records per CPU second | Only consuming | Against | Ratio |\n|---|---|---|---|---|")
    for row in rows(parser.parse_args().records):
        print("| {work} | {rate:,.0f} | {consume_rate:,.0f} | {against} | {ratio:.2f} |".format(**row))


if __name__ == "__main__":
    main()
