"""Estimated and measured model quality beside the truth and NannyML. docs/benchmarks/harm.md has the results.

python -m benchmarks.estimates --data DIR [TASK ...] [--nannyml PYTHON] [--seeds 0] [--dump windows.csv]
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import streamdrift
from benchmarks.false_alarms import table
from benchmarks.models import digest, gathered, kept, parse, percent
from benchmarks.upstream import untouched, with_faults

PEER = Path(__file__).with_name("nannyml_peer.py")
MEASURED_ROWS = 15_000


def windows(reference, log, source):
    """Each metric's `estimate` or `measured` figure, on windows that do not overlap: (since_row, row): figures."""
    found, reached = {}, 0

    def look_at(look):
        nonlocal reached
        figures = {each.metric: getattr(each, source) for each in look.quality()}
        periods = [(each.since_row, each.row) for each in figures.values() if each]
        # The first windows are still filling, and say little of the usual ones.
        if periods and periods[0][0] >= max(reached, 1):
            reached = periods[0][1]
            found[periods[0]] = {
                metric: each if each and (each.since_row, each.row) == periods[0] else None
                for metric, each in figures.items()
            }

    monitor = streamdrift.Monitor(reference, on_look=look_at)
    monitor.update(log)
    if rejected := sum(monitor.snapshot().rejected.values()):
        raise RuntimeError(f"{rejected} records were set aside, so a window's rows are not those of the log.")
    return found


def peer(python, past, parts, inputs, outputs, classes):
    """CBPE's or DLE's estimates for each of `parts`. `said` holds the predictions, and `y` in `past` the labels."""
    columns = [*inputs, *outputs, "said"]
    # NannyML chunks the reference too, but only for thresholds that play no part here.
    reference = past[[*columns, "y"]].assign(window=np.arange(len(past)) * 10 // len(past))
    every = pd.concat([part[columns].assign(window=number) for number, part in enumerate(parts)], ignore_index=True)

    def work():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            reference.to_parquet(folder / "reference.parquet", index=False)
            every.to_parquet(folder / "windows.parquet", index=False)
            (folder / "columns.json").write_text(json.dumps([inputs, outputs, classes]))
            quiet = {"NML_DISABLE_USAGE_LOGGING": "1", "OMP_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1"}
            subprocess.run([python, "-I", "-Wignore", PEER, folder], env=quiet, check=True, stdout=subprocess.DEVNULL)
            return pd.read_parquet(folder / "estimates.parquet")

    return kept("nannyml", digest(python, PEER.read_text(), reference, every), work)


def _rows(deployment, stream, part, figures):
    true, usual = deployment.quality(part), deployment.usual
    period = {"stream": stream, "first": part.ts.iloc[0], "last": part.ts.iloc[-1], "rows": len(part)}
    values = {metric: figure.to_dict() if figure else {} for metric, figure in figures.items()}
    return [
        period
        | {"metric": metric, "true": true[metric], "no_change": usual[metric]}
        | {name: values.get(metric, {}).get(name, np.nan) for name in ("value", "low", "high", "records")}
        for metric in true
    ]


def trial(deployment, days, rng, python):
    """A row for each window and metric. Estimates come from a monitor that gets no labels, as NannyML gets none."""
    clean, (faulty, faults), chosen = untouched(deployment, days), with_faults(deployment, days, rng), []
    for stream, log in (("untouched", clean), ("faulty", faulty)):
        for (first, last), figures in windows(deployment.reference, log.drop(columns="y"), "estimate").items():
            part = log.iloc[first:last]
            if log is clean or any(part.ts.between(each.start, each.end, "left").any() for each in faults):
                chosen.append((stream, part, figures))
    past, *parts = (
        part.assign(said=deployment.said(part)) for part in (deployment.past, *(part for _, part, _ in chosen))
    )
    columns = deployment.inputs, deployment.outputs, deployment.classes
    theirs = peer(python, past, parts, *columns).to_dict("index") if python else {}
    rows = [
        row | {"nannyml": theirs.get(number, {}).get(row["metric"], np.nan)}
        for number, window in enumerate(chosen)
        for row in _rows(deployment, *window)
    ]
    labelled = faulty.drop_duplicates("id").iloc[:MEASURED_ROWS]
    for (first, last), figures in windows(deployment.reference, labelled, "measured").items():
        rows += _rows(deployment, "measured", labelled.iloc[first:last], figures)
    return pd.DataFrame(rows)


def _errors(rows):
    """Mean absolute errors, on the windows for which every method that has the metric gives a value."""
    methods = ["no_change", "nannyml", "value"]
    shared = rows.dropna(subset=[name for name in methods if rows[name].notna().any()])
    return shared[methods].sub(shared.true, axis=0).abs().mean()


def _covered(rows):
    return rows.true.between(rows.low, rows.high)[rows.value.notna()]


def _number(value, form=".3g"):
    return "-" if np.isnan(value) else format(value, form)


def _estimates(title, rows):
    lines, ratios = [], []
    for (task, metric), part in rows.groupby(["task", "metric"], sort=False):
        errors = _errors(part)
        ratios.append(errors.value / errors.nannyml)
        counts = [str(len(part)), str(part.value.isna().sum())]
        interval = [percent(_covered(part)), _number((part.high - part.low).mean())]
        lines.append([task, metric, *counts, *map(_number, errors), _number(ratios[-1], ".2f"), *interval])
    ratios = pd.Series(ratios).dropna()
    pooled = f"{np.exp(np.log(ratios).mean()):.2f}, at most {ratios.max():.2f}" if len(ratios) else "-"
    lines.append(["**All**", *[""] * 6, pooled, percent(_covered(rows)), ""])
    print(f"{title}: mean absolute errors, the geometric mean of their ratios, and the 95% interval\n")
    header = ["Task", "Metric", "Windows", "No estimate", "No change", "NannyML", "streamdrift", "Ratio to NannyML"]
    table([*header, "Covers", "Width"], lines)


def report(rows):
    rows = rows.dropna(subset="true")
    # The untouched log is the same for every seed.
    _estimates("Untouched logs", rows[(rows.stream == "untouched") & (rows.seed == rows.seed.iloc[0])])
    _estimates("Windows that hold faulty records", rows[rows.stream == "faulty"])
    measured = rows[rows.stream == "measured"]
    gaps = measured.assign(gap=(measured.value - measured.true).abs()).groupby(["task", "metric"], sort=False)
    lines = [
        [*names, str(len(part)), str(part.value.isna().sum()), _number(part.gap.max(), ".1e")] for names, part in gaps
    ]
    print("Measured values beside scikit-learn's on the same records\n")
    table(["Task", "Metric", "Windows", "No value", "Largest difference"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nannyml", help="the absolute path of the Python of an environment that has nannyml")
    options = parse(parser, days=63)
    rows = gathered(options, "estimates", trial, options.nannyml)
    if options.dump:
        rows.to_csv(options.dump, index=False)
    report(rows)


if __name__ == "__main__":
    main()
