"""The rate of `watch` on Kafka JSON. All are whole processes on one core.

python -m benchmarks.kafka [--records N] [--turns 3] [PART ...]

clients: 32 floats, beside each client only consuming them
forms:   a service's records as nested objects, also with malformed messages, beside the same values flat
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import topics
from tests.support.commands import Watch
from tests.support.kafka import Broker

# Enough that starting and stopping the process are about a twentieth of the quickest `watch`.
RECORDS = 5_000_000
# Here the time that they take is measured on an empty topic, and left out.
FORM_RECORDS = 1_000_000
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


def measure(records=RECORDS, turns=TURNS):
    """Records per CPU second by (client, "consume" or "watch") in each turn, and the mean size of a message."""
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        topic, reference = broker.create_topic(partitions=topics.PARTITIONS), topics.fit(Path(folder))
        size, turns = topics.produce(broker.bootstrap, topic, 0, records), [{} for _ in range(turns)]
        for rates in turns:
            for client in _ONLY_CONSUME:
                rates[client, "consume"] = records / _consuming(broker, topic, records, client)
                rates[client, "watch"] = records / _watching(broker, topic, records, client, reference)
            print(*(f"{' '.join(work)} {rate:,.0f}/s" for work, rate in rates.items()), sep=", ", file=sys.stderr)
    return turns, size / records


def clients(records=RECORDS, turns=TURNS):
    """Rows for a table: the work, its records per CPU second, what it is set against, and the ratio."""
    turns, size = measure(records, turns)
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
            "consume_rate": f"{rates[client, 'consume']:,.0f}",
        }
        for client, (name, rate) in against.items()
    ]


def forms(records=FORM_RECORDS, turns=TURNS):
    """The same for each of `topics.FORMS`, against the first."""
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        reference, seconds = topics.fit(Path(folder), topics.orders), defaultdict(list)
        names = {form: broker.create_topic(partitions=topics.PARTITIONS) for form in ("empty", *topics.FORMS)}
        for form in topics.FORMS:
            topics.produce(broker.bootstrap, names[form], 0, records, make=topics.orders, form=form)
        for _, client, form in itertools.product(range(turns), _ONLY_CONSUME, names):
            count = 0 if form == "empty" else records
            seconds[client, form].append(_watching(broker, names[form], count, client, reference))
            print(f"{client}, {form}: {seconds[client, form][-1]:.2f} s", file=sys.stderr)
    found = []
    for client in _ONLY_CONSUME:
        rates = {form: records / (min(seconds[client, form]) - min(seconds[client, "empty"])) for form in topics.FORMS}
        flat = rates.pop("flat")
        against = {"against": "the same values flat", "against_rate": flat, "consume_rate": ""}
        for form, rate in rates.items():
            work = f"watch on Kafka JSON, {form}, with {client}"
            found.append({"work": work, "rate": rate, "ratio": rate / flat, **against})
    return found


def rows():
    return [*clients(), *forms()]


def main():
    parts = {"clients": clients, "forms": forms}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, default=argparse.SUPPRESS)
    parser.add_argument("--turns", type=int, default=TURNS)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    options = vars(parser.parse_args())
    print("| Work | Records per CPU second | Only consuming | Against | Ratio |\n|---|---|---|---|---|")
    for part in options.pop("parts") or parts:
        for row in parts[part](**options):
            line = "| {work} | {rate:,.0f} | {consume_rate} | {against}: {against_rate:,.0f} | {ratio:.2f} |"
            print(line.format(**row))


if __name__ == "__main__":
    main()
