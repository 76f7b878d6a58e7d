"""Whether this checkout gives the events of an earlier one on real logs, and at what cost.

python -m benchmarks.unchanged --kept FOLDER --data DIR --earlier CHECKOUT [CASE ...]

The earlier checkout fits each reference and replays each log once. FOLDER keeps all that, so later runs need only
--kept. Each log gets a fault of a day in every week. Figures may differ by rounding, and nothing else may differ.
"""

import argparse
import json
import math
import sys
from pathlib import Path

import pandas as pd

from benchmarks.models import DAY, deployed
from benchmarks.processes import checkout, command, measured
from benchmarks.segments import COLUMNS as SEGMENTS
from tests.support.faults import with_faults

# A task of `benchmarks.models`, and how its labels come: inside the records, in a file of their own, or not at all.
MODELS = {
    "classifier": ("flights-late", "inside"),
    "classifier-joined-segments": ("flights-hour", "joined"),
    "classifier-unlabelled": ("flights-late", None),
    "regressor-segments": ("taxi-fare", "inside"),
    "regressor-joined": ("taxi-fare", "joined"),
    "regressor-unlabelled": ("taxi-fare", None),
}
CASES = [*SEGMENTS, "i94_traffic", *(f"{name}-segments" for name in SEGMENTS), *MODELS, "year"]
REFERENCE_DAYS, LOG_DAYS = 28, 56
# Sums of 32-bit floats differ by about this much with their order. A p-value is compared by its logarithm.
ROUNDING = 1e-4


def write(case, data, folder):
    """The log and the records to fit on. `year` is all the flights, as they were."""
    name = "flights" if case == "year" else case.removesuffix("-segments")
    rows = pd.read_parquet(data / "logs" / f"{name}.parquet").sort_values("ts", kind="stable", ignore_index=True)
    days = (rows.ts - rows.ts.iloc[0]).dt.days
    past, log = rows[days < REFERENCE_DAYS], rows[days >= REFERENCE_DAYS]
    if case != "year":
        log = with_faults(rows[days.between(REFERENCE_DAYS, REFERENCE_DAYS + LOG_DAYS)], every_days=7)
    past.to_parquet(folder / "past.parquet", index=False)
    log.to_parquet(folder / "log.parquet", index=False)
    return ["--segment", SEGMENTS[name]] if case.endswith("-segments") else []


def write_scored(case, data, folder):
    """The same with a real model's outputs, which follow the faults of its inputs."""
    task, labels = MODELS[case]
    model = deployed(data, task)
    log = model.future[model.future.ts < model.start + LOG_DAYS * DAY].drop(columns=["id", *model.outputs])
    log = model.scored(with_faults(log, every_days=7))
    log["id"] = model.future.id.iloc[0] + log.index
    model.past.to_parquet(folder / "past.parquet", index=False)
    log.drop(columns=[] if labels == "inside" else "y").to_parquet(folder / "log.parquet", index=False)
    if labels == "joined":
        log[["id", "y"]].to_parquet(folder / "labels.parquet", index=False)
    options = ["--id", "id", "--label", "y", "--probabilities" if model.classes else "--prediction", *model.outputs]
    return options + (["--segment", SEGMENTS[model.task.log]] if case.endswith("-segments") else [])


def replayed(folder, **variables):
    replay = command("replay", folder / "log.parquet", "--reference", folder / "past.sdref", "--events", "-")
    labels = ["--labels", path] if (path := folder / "labels.parquet").exists() else []
    cost = measured(*replay, *labels, **variables)
    return {"seconds": cost.cpu_seconds, "events": [json.loads(line) for line in cost.output.splitlines()]}


def earlier_run(case, folder, data, earlier):
    if not (path := folder / "earlier.json").exists():
        if not (data and earlier):
            sys.exit(f"{path} is not there yet. Give --data and --earlier.")
        folder.mkdir(parents=True, exist_ok=True)
        options, theirs = (write_scored if case in MODELS else write)(case, data, folder), checkout(earlier)
        (folder / "past.sdref").unlink(missing_ok=True)
        fit = command("fit", folder / "past.parquet", "--time", "ts", "-o", folder / "past.sdref", *options)
        measured(*fit, **theirs)
        path.write_text(json.dumps(replayed(folder, **theirs)))
    return json.loads(path.read_text())


def differences(before, now, where=""):
    if isinstance(before, dict) and isinstance(now, dict) and before.keys() == now.keys():
        for key in before:
            yield from differences(before[key], now[key], f"{where}.{key}")
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for place, pair in enumerate(zip(before, now, strict=True)):
            yield from differences(*pair, f"{where}[{place}]")
    elif isinstance(before, float) and isinstance(now, float):
        scale = math.log if where.endswith("pvalue") and min(before, now) > 0 else float
        if not math.isclose(scale(before), scale(now), rel_tol=ROUNDING, abs_tol=ROUNDING):
            yield f"{where}: {before} became {now}"
    elif before != now:
        yield f"{where}: {before!r:.300} became {now!r:.300}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kept", type=Path, required=True)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--earlier", type=Path)
    parser.add_argument("--list", action="store_true", help="name the cases")
    parser.add_argument("cases", nargs="*", metavar="CASE")
    arguments, changed = parser.parse_args(), False
    if arguments.list:
        print(*CASES)
        return
    for case in arguments.cases or CASES:
        before = earlier_run(case, folder := arguments.kept.resolve() / case, arguments.data, arguments.earlier)
        now = replayed(folder)
        found = list(differences(len(before["events"]), len(now["events"]), "the number of events"))
        for old, new in zip(before["events"], now["events"], strict=False):
            found += differences(old, new, f"{old['event']} at row {old['row']}: ")
        verdict = f"{len(found)} DIFFERENCES in" if found else "the same"
        cost = f"{before['seconds']:.1f} CPU s before, and {now['seconds']:.1f} now"
        print(f"{case}: {verdict} {len(before['events'])} events; {cost}", *found[:8], sep="\n  ", flush=True)
        changed |= bool(found)
    sys.exit(changed)


if __name__ == "__main__":
    main()
