"""False alarms against the budget, and delays, for references of 7, 14 and 56 days.

python -m benchmarks.false_alarms [--data DIR] [--seeds 3] [--plot FILE]

DIR holds streams/nycflights13_flights.csv.gz and streams/elec2.csv.gz. Finished trials are kept, so a run can resume.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy import stats

import streamdrift
from benchmarks import peers
from benchmarks.streams import MONDAY, STREAMS, real_streams
from benchmarks.trials import DAY, HOUR, incidents, inject, share_inside, summarised
from streamdrift.core.disk import replace_file

RESULTS = Path(__file__).parent / "results" / "false_alarms"
REFERENCE_DAYS, BUDGET_DAYS = (7, 14, 56), (10, 30)
LOG_DAYS, FAULT_DAYS = 60, 4


def kept(name, work):
    path = RESULTS / f"{name}.json"
    if not path.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        replace_file(path, json.dumps(work()).encode(), durable=False)
    return json.loads(path.read_text())


def trial(stream, days, seed):
    rng, day = np.random.default_rng([seed, days]), stream.scale * DAY
    whole = stream.draw(rng, stream.scale * (days + LOG_DAYS))
    early = whole.ts < MONDAY + days * day
    reference, log = streamdrift.fit(whole[early], time="ts", timezone=stream.timezone), whole[~early]
    summary, result = summarised(reference, log), {"quiet": {}, "faults": {}}
    for budget in BUDGET_DAYS:
        events = incidents(reference, summary, false_alarm_every=(budget * day).to_pytimedelta())
        opened = sum(event.event == "incident_opened" for event in events)
        result["quiet"][budget] = [opened, share_inside(events, len(log))]
    result["paper"] = (
        share_inside(
            incidents(reference, summary, alpha=reference.hop.size / 1e6 / (30 * day).total_seconds()), len(log)
        )
        if days == 56 and not seed
        else None
    )
    anyway = {(event.time, signal.name) for event in events for signal in event.signals}
    for fault in stream.faults:
        onset = MONDAY + (days + rng.uniform(3, 10)) * day
        end = onset + FAULT_DAYS * day
        faulty = inject(log[log.ts < end + FAULT_DAYS * day], fault.column, fault.values, onset, end, rng)
        events = incidents(reference, summarised(reference, faulty), false_alarm_every=(30 * day).to_pytimedelta())
        reports = [
            event
            for event in events
            for signal in event.signals
            if onset < event.time <= end
            and (signal.kind == "joint" if fault.joint else signal.column == fault.column)
            and (event.time, signal.name) not in anyway
        ]
        closings = [e.time for e in events if reports and e.incident == reports[-1].incident and not e.signals]
        result["faults"][fault.name] = {
            "delay": (reports[0].time - onset) / HOUR if reports else None,
            "closing": (closings[0] - end) / HOUR if closings else None,
            "incidents": len({event.incident for event in reports}),
        }
    return result


def ratio(trials, budget):
    """False incidents over the budget, with a 95% interval that allows for references differing from each other."""
    counts = np.array([each["quiet"][str(budget)][0] for each in trials])
    spread = max(1.0, counts.var(ddof=1) / counts.mean()) if counts.any() and len(counts) > 1 else 1.0
    total, expected = counts.sum() / spread, len(counts) * LOG_DAYS / budget / spread
    low = stats.gamma.ppf(0.025, total) if total else 0.0
    return total / expected, low / expected, stats.gamma.ppf(0.975, total + 1) / expected


def hours(values):
    """The median, where None is never."""
    median = np.median([np.inf if value is None else value for value in values])
    text = (
        f"{median * 3600:.0f} s" if abs(median) < 0.05 else f"{median:.1f} h" if abs(median) < 10 else f"{median:.0f} h"
    )
    return ("never" if np.isinf(median) else text) + (f" ({values.count(None)} missed)" if None in values else "")


def table(header, rows):
    print("\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)), end="\n\n")


def report(streams, results, beside):
    def quiet(trials):
        inside = np.mean([each["quiet"]["30"][1] for each in trials])
        return "{:.2f} ({:.2f}-{:.2f}), ".format(*ratio(trials, 30)) + f"{inside:.0%}"

    def cells(stream, cell):
        return [cell(results[stream.name, days]) if (stream.name, days) in results else "" for days in REFERENCE_DAYS]

    lengths = [f"{days} days" for days in REFERENCE_DAYS]
    rows = [[s.name, s.about, *cells(s, quiet), f"{results[s.name, 56][0]['paper']:.0%}"] for s in streams]
    table(["Stream", "What it is", *lengths, "Paper's rule"], rows)
    pooled = {days: [t for (_, d), trials in results.items() if d == days for t in trials] for days in REFERENCE_DAYS}
    rows = [
        [f"{days} days", *("{:.2f} ({:.2f}-{:.2f})".format(*ratio(trials, b)) for b in BUDGET_DAYS)]
        for days, trials in pooled.items()
    ]
    table(["Reference", *(f"All streams, budget of {budget} days" for budget in BUDGET_DAYS)], rows)
    rows = []
    for stream in streams:
        for fault in stream.faults:
            delays = cells(stream, lambda trials, name=fault.name: hours([t["faults"][name]["delay"] for t in trials]))
            found = [f for t in results[stream.name, 56] if (f := t["faults"][fault.name])["incidents"]]
            closing = hours([each["closing"] for each in found]).split(" (")[0] if found else ""
            split = f"{sum(each['incidents'] > 1 for each in found)} of {len(found)}"
            rows.append([stream.name, fault.name, *delays, closing, split])
    table(["Stream", "Fault", *lengths, "Closes after", "Split"], rows)
    rows = []
    for stream, methods in beside.items():
        for row in methods:
            setting = ", ".join(
                f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}"
                for k, v in (row["setting"] or {}).items()
                if k != "seed"
            )
            measured = [str(row["false_alarms"]), *map(hours, row["delays"].values())] if setting else [""] * 3
            rows.append([stream, row["method"], setting or "none is quiet enough", *measured])
    table(["Stream", "Method", "Setting", "False alarms", *(f"+{shift} sd" for shift in peers.SHIFTS)], rows)


def plot(streams, results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, days in zip(figure.subplots(1, 3, sharey=True), REFERENCE_DAYS, strict=True):
        for shade, budget in enumerate(BUDGET_DAYS):
            found = [
                (at, *ratio(results[s.name, days], budget)) for at, s in enumerate(streams) if (s.name, days) in results
            ]
            places, middle, low, high = np.array(found).T
            axes.errorbar(
                middle,
                places + 0.3 * (shade - 0.5),
                xerr=[middle - low, high - middle],
                fmt="o",
                ms=4,
                label=f"{budget} days",
            )
        axes.set_xscale("symlog", linthresh=1)
        axes.set_xticks([0, 0.5, 1, 2, 5, 10], ["0", "0.5", "1", "2", "5", "10"])
        axes.axvline(1, color="black", lw=1)
        axes.set(title=f"Reference of {days} days", xlabel="False incidents over the budget", xlim=(-0.05, 15))
    axes.set_yticks(range(len(streams)), [stream.name for stream in streams])
    axes.invert_yaxis()
    axes.legend(title="Budget")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    streams, results = (*STREAMS, *(real_streams(arguments.data) if arguments.data else ())), {}
    for days in reversed(REFERENCE_DAYS):
        for stream in streams if days == 56 else [each for each in streams if each.scale == 1]:
            results[stream.name, days] = [
                kept(f"{stream.name}-{days}-{seed}", lambda s=stream, d=days, seed=seed: trial(s, d, seed))
                for seed in range(arguments.seeds)
            ]
    report(streams, results, {name: kept(f"peers-{name}", lambda n=name: peers.compare(n)) for name in peers.STREAMS})
    if arguments.plot:
        plot(streams, results, arguments.plot)


if __name__ == "__main__":
    main()
