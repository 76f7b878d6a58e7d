"""What the digits and text benchmarks share: one stream with a known change, and results that are kept."""

import json
from pathlib import Path

import numpy as np

import streamdrift

RESULTS = Path(__file__).parent / "results"
TOP = 20


def drill(reference, records, change_row, foreign):
    """Replay `records`, of which those marked `foreign` lie from `change_row` on.

    `delay` is None if no incident opened after the change. `first` and `last` count the foreign records among the top
    20 of the incident's first and last explanation.
    """
    monitor = streamdrift.Monitor(reference)
    events = monitor.update(records) + monitor.finish()
    opened = [event for event in events if event.event == "incident_opened"]
    caught = next((event for event in opened if event.row > change_row), None)
    counts = [
        int(foreign[[record["offset"] for record in event.details["records"][:TOP]]].sum())
        for event in events
        if caught and event.event == "explanation" and event.incident == caught.incident
    ]
    return {
        "before": sum(event.row <= change_row for event in opened),
        "delay": caught and caught.row - change_row,
        "first": counts[0] if counts else None,
        "last": counts[-1] if counts else None,
    }


def kept(name, compute):
    """The JSON result of `compute`, from an earlier run if there was one."""
    if not (path := RESULTS / f"{name}.json").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def print_table(title, runs_by_name, within):
    print(f"| {title} | Runs | Incidents before | Within {within:,} | Median delay | Top 20, first | Top 20, last |")
    print("|---|---|---|---|---|---|---|")
    for name, runs in runs_by_name.items():
        delays = np.array([run["delay"] or np.inf for run in runs])
        tops = [[run[which] for run in runs if run[which] is not None] for which in ("first", "last")]
        cells = [name, len(runs), sum(run["before"] for run in runs), int((delays <= within).sum())]
        cells.append(f"{np.median(delays):,.0f}" if np.isfinite(np.median(delays)) else "-")
        cells += [f"{np.mean(counts):.1f} (least {min(counts)})" if counts else "-" for counts in tops]
        print("|", " | ".join(map(str, cells)), "|")
