"""A reference and a state folder as this version writes them. `python -m tests.promises.fixtures` adds them."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import streamdrift
from streamdrift.core.migrations import REFERENCE_VERSION, STATE_VERSION
from tests.support.commands import Watch

FORMATS = Path(__file__).parent / "formats"
REFERENCE_ROWS, STOPPED_AT, RECOVERS_AT, ENDS_AT = 900, 1230, 1400, 1800


def records(first, last):
    """Three an hour, of every plain kind. Between rows 1100 and 1400 the amounts are a hundred times too large."""
    # The legacy generator's stream is frozen, which those of `default_rng` are not.
    rng = np.random.RandomState(0)
    rows = []
    for row in range(last):
        score = rng.beta(0.6, 0.6)
        record = {
            "id": f"r{row}",
            "ts": 1_704_067_200 + 1200 * row,
            "amount": round(rng.lognormal(3, 0.5), 2) * (100 if 1100 <= row < RECOVERS_AT else 1),
            "age": round(rng.normal(40, 9), 1),
            "app": ["web", "ios", "android"][rng.randint(3)],
            "place": rng.normal(size=3).round(2).tolist(),
            "p": round(score, 3),
            "y": bool(rng.rand() < score),
        }
        rows.append(record)
    return rows[first:]


def lines(first, last):
    return "".join(json.dumps(record) + "\n" for record in records(first, last))


def write(folder):
    folder.mkdir(parents=True)
    options = {"time": "ts", "id": "id", "probabilities": "p", "label": "y", "private": "age", "hop": "6h"}
    streamdrift.fit(records(0, REFERENCE_ROWS), false_alarm_every="3000d", **options).save(folder / "reference.sdref")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "log.jsonl").write_text(lines(REFERENCE_ROWS, STOPPED_AT))
        arguments = (
            "log.jsonl",
            "--reference",
            folder.resolve() / "reference.sdref",
            "--state",
            "state",
            "--events",
            "-",
        )
        with Watch(*arguments, cwd=scratch) as watch:
            watch.reaches("records_total", STOPPED_AT - REFERENCE_ROWS)
            watch.until(lambda: '"explanation"' in watch.out)
            watch.stop()
        shutil.copytree(Path(scratch, "state"), folder / "state", ignore=shutil.ignore_patterns("*.lock"))


if __name__ == "__main__":
    target = FORMATS / f"reference-{REFERENCE_VERSION}-state-{STATE_VERSION}"
    sys.exit(f"{target} exists, and is never written again.") if target.exists() else write(target)
