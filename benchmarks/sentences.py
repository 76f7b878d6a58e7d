"""Every figure in the sentences of real logs, recomputed from the raw records.

python -m benchmarks.sentences --data DIR [--logs flights,retail] [--faults] [--show]

DIR holds logs/*.parquet with a time column `ts`. The first four weeks of each are its reference.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

import streamdrift
from benchmarks.breaks import LOG_REFERENCE
from benchmarks.false_alarms import table
from benchmarks.streams import MONDAY
from streamdrift.core.results import Signal
from streamdrift.diagnosis.analyst import NoExplanations
from streamdrift.diagnosis.sentences import Calibrated, Contrast, Counts, Period, change_of
from streamdrift.tables import to_table
from tests.support.faults import with_faults
from tests.support.sentences.audit import Audit

BATCH = 5000


def replayed(path, faults):
    rows = pd.read_parquet(path).sort_values("ts", kind="stable", ignore_index=True)
    early = rows.ts < rows.ts.iloc[0] + LOG_REFERENCE
    past, log = rows[early], with_faults(rows[~early], every_days=7) if faults else rows[~early]
    reference = streamdrift.fit(past, time="ts")
    monitor = streamdrift.Monitor(reference, executor=NoExplanations())
    events = [event for start in range(0, len(log), BATCH) for event in monitor.update(log[start : start + BATCH])]
    tick = pd.Timedelta(microseconds=monitor.breaker.tick.size)
    return Audit(past, log, tick=tick), [event.to_dict() for event in events + monitor.finish()]


def naming(trials=200):
    """How often a level is named though none has moved. Records come in runs, and each hour has a mix of its own."""
    levels, signal, lines = np.array([f"L{level}" for level in range(40)]), Signal("level", "distribution"), []
    for run, mood in ((1, 0), (10, 0), (1, 0.3)):
        rng, hours, rows = np.random.default_rng(0), 672 + 4 * trials, 500
        mixes = softmax(mood * rng.normal(size=(hours, len(levels))), axis=1)
        drawn = np.concatenate([np.repeat(rng.choice(levels, rows // run, p=mix), run) for mix in mixes])
        log = pd.DataFrame({"ts": MONDAY + pd.to_timedelta(np.arange(len(drawn)) * 3600 / rows, "s"), "level": drawn})
        reference, named = streamdrift.fit(log[: 672 * rows], time="ts", hop="1h"), np.zeros(2)
        layout, summariser = reference.layout, streamdrift.Monitor(reference).summariser
        usual = Period("", reference.sample, reference.rows, Counts(layout, reference.calibration.totals))
        for start in range(672 * rows, len(log), 4 * rows):
            frame = reference.schema.apply(streamdrift.Batch.of(to_table(log[start : start + 4 * rows]))).frame
            panes = summariser.summarise(*summariser.encode(frame)[:2], frame.times // reference.hop.size).panes
            now = Period("", frame, len(frame), Counts(layout, panes.sums.sum(axis=0)))
            calibrated = Calibrated(layout, reference.calibration, panes.index, panes.rows)
            contrasts = Contrast(now, usual), Contrast(now, usual, variation=calibrated)
            named += [bool(change_of(reference.schema, signal, each)) for each in contrasts]
        lines.append([str(run), str(mood), *(f"{share:.1%}" for share in named / trials)])
    table(["Run", "Deviation of an hour's log odds", "Bonferroni alone", "With the calibration"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--logs", help="names, with commas between them")
    parser.add_argument("--faults", action="store_true", help="add a fault of a day to every week")
    parser.add_argument("--show", action="store_true", help="print the true sentences too")
    arguments, lines = parser.parse_args(), []
    for path in sorted((arguments.data / "logs").glob("*.parquet")):
        if arguments.logs and path.stem not in arguments.logs.split(","):
            continue
        audit, events = replayed(path, arguments.faults)
        for sentence in audit.read(events).sentences:
            if arguments.show or sentence in audit.untrue:
                print(f"{path.stem}  {sentence}")
            if sentence in audit.untrue:
                print(f"  UNTRUE: {audit.untrue[sentence]}. In full: {audit.sentences[sentence][1]['description']}")
        for kind in ("incident", "break"):
            counts = [audit.counts[kind, each] for each in ("sentences", "exact", "marked")]
            errors = [error for (of, _), own in audit.errors.items() if of == kind for error in own] or [0]
            untrue = sum(audit.sentences[each][0]["event"].startswith(kind) for each in audit.untrue)
            spread = " / ".join(f"{error:.3f}" for error in np.quantile(errors, [0.5, 0.95]))
            lines.append([path.stem, kind, *map(str, [*counts, untrue, audit.forms[kind, "no figure"]]), spread])
    header = ["Log", "Of", "Sentences", "Exact figures", "Marked figures", "Untrue", "No figure", "Error, median / 95%"]
    table(header, lines)
    naming()


if __name__ == "__main__":
    main()
