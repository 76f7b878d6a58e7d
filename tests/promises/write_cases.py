"""Write the cases that the current formats lack: `python -m tests.promises.write_cases [CASE...]`.

The formats are those of the streamdrift that is imported. It needs Linux, torch, Kafka and Spark.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import streamdrift
from streamdrift.core.migrations import REFERENCE_VERSION, STATE_VERSION
from tests.promises.scenarios import CASES, FOLDER, decisions, fit, follow, produce, replay
from tests.support.kafka import Broker

FORMATS = f"reference-{REFERENCE_VERSION}-state-{STATE_VERSION}"
# A state keeps the absolute name of a followed file, and this one says nothing of where it was written.
_LOGS = "/proc/self/cwd/logs"


def write(name, target, scratch, broker):
    case, topic, expected = CASES[name], f"{FORMATS}-{name}", {}
    reference, state, kept = scratch / "reference.sdref", scratch / "state", scratch / "kept"
    fit(case, scratch)
    if broker:
        produce(case, broker, broker.create_topic(topic, 3), stopped=True)
    before = follow(case, scratch, stopped=True, broker=broker, topic=topic, logs=_LOGS)
    shutil.copytree(state, kept / "state", ignore=shutil.ignore_patterns("*.lock"))
    (scratch / "events.jsonl").unlink()
    if broker:
        produce(case, broker, topic, skip=len(case.lines(stopped=True)))
    expected["resumed"] = decisions(follow(case, scratch, broker=broker, topic=topic, logs=_LOGS))
    if case.source == "kafka":
        [(expected["group"], _)] = broker.committed(topic).items()
    if case.learns:
        shutil.copy(state / "default.sdref", reference)
    shutil.copy(reference, kept)
    loaded = streamdrift.load(reference)
    expected |= {
        "records": case.digest(),
        "reference": loaded.to_dict() | {"signals": list(map(str, loaded.names))},
        "stored": [event["id"] for event in before if event["event"].startswith("incident_")],
        "replayed": decisions(replay(case, reference, scratch)),
    }
    (kept / "expected.json").write_text(json.dumps(expected, indent=1, sort_keys=True) + "\n")
    shutil.copytree(kept, target)


def main(names):
    if unknown := sorted(set(names) - set(CASES)):
        sys.exit(f"There is no case {unknown[0]}. Choose from {', '.join(CASES)}.")
    names = names or [name for name in CASES if not (FOLDER / FORMATS / name).exists()]
    for name in names:
        if (FOLDER / FORMATS / name).exists():
            sys.exit(f"{FOLDER / FORMATS / name} exists, and is never written again.")
    for name in names:
        print(f"Writing {FORMATS}/{name} with {Path(streamdrift.__file__).parent}", flush=True)
        server = contextlib.nullcontext() if CASES[name].source == "file" else Broker()
        with tempfile.TemporaryDirectory() as scratch, server as broker:
            write(name, FOLDER / FORMATS / name, Path(scratch), broker)


if __name__ == "__main__":
    main(sys.argv[1:])
