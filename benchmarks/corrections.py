"""False alarms and delays of drift detection with each of its corrections switched off in turn.

python -m benchmarks.corrections [--data DIR] [--seeds 2] [--only NAME ...]

DIR is as for benchmarks.false_alarms, and also holds logs/retail.parquet and logs/bike_trips.parquet. Finished trials
are kept, so a run can resume. Every switch is calibrated on the same panes and judges the same panes, so the
comparisons are paired.
"""

import argparse
import zlib
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np

import streamdrift
from benchmarks.break_switches import without
from benchmarks.false_alarms import kept, table
from benchmarks.streams import MONDAY, SPECIAL_STREAMS, STREAMS, real_streams, special_real_streams
from benchmarks.switches import SWITCHES
from benchmarks.trials import DAY, summarised
from streamdrift.detection.drift.judge import Judge
from streamdrift.panes.panes import Panes
from streamdrift.panes.recent import Closed
from streamdrift.reference.calibration import replay
from streamdrift.reference.fitting import fit

REFERENCE_DAYS = (7, 28)
LOG_DAYS, BUDGET_DAYS, FAULT_DAYS, ONSETS = 120, 30, 4, 3


def prepared(stream, days, seed):
    """A reference, what it was calibrated on, the panes of a drift-free log, and those of faults at random times."""
    rng = np.random.default_rng([seed, days, zlib.crc32(stream.name.encode())])
    whole = stream.draw(rng, days + LOG_DAYS)
    early = whole.ts < MONDAY + days * DAY
    # The hop is held to an hour for its cost, but on the stream that has a cycle within the hour.
    hop = "15m" if stream.name == "timetable" else "1h"
    with mock.patch.object(fit, "calibrate", wraps=replay.calibrate) as spy:
        reference = streamdrift.fit(whole[early], time="ts", timezone=stream.timezone, hop=hop)
    log, faults = whole[~early], []
    quiet = summarised(reference, log).panes
    for fault in stream.faults * ONSETS:
        onset = MONDAY + (days + int(rng.integers(10 * 24, (LOG_DAYS - FAULT_DAYS) * 24)) / 24) * DAY
        held = log[(log.ts >= onset) & (log.ts < onset + FAULT_DAYS * DAY)]
        if len(held):
            faulty = summarised(reference, held.assign(**{fault.column: fault.values(held, rng)})).panes
            faults.append((None if fault.joint else fault.column, faulty))
    return reference, spy.call_args.args[:5], quiet, faults


def measured(reference, inputs, quiet, faults):
    """The false incidents, the share of looks inside one, and the hours until each fault's column crosses."""
    blank = streamdrift.Monitor(reference).summariser.nothing()
    reference = replace(reference, calibration=replay.calibrate(*inputs)[0])
    rule, windows = reference.rule(reference.decision), np.array(reference.calibration.windows)
    heard = reference.heard(reference.decision)
    judge = Judge(reference.calibration, rule, reference.hop, heard, Closed(blank, windows[-1], 0))
    alarmed, anyway = np.zeros(len(quiet) + 1, np.bool_), set()
    # Onsets are not measured here.
    judge._alarms._onset = lambda place, *_: place
    for verdict in judge.judge(quiet, 0):
        alarmed[1:][verdict.places] = bool(judge.alarms)
        panes = quiet.index[verdict.places].tolist()
        anyway |= {(pane, reference.names[signal].column) for signal in judge.alarms for pane in panes}
    delays, probes = [], reference.calibration.probes
    for column, faulty in faults:
        before = quiet[slice(*np.searchsorted(quiet.index, faulty.index[0] - [windows[-1], 0]))]
        own = np.array([name.column == column for name in probes.names])[probes.signal]
        panes = Panes.merge([before, faulty])
        running = np.cumsum(np.insert(rule.terms(panes), 0, 0, axis=0), axis=0)
        starts, hops = np.searchsorted(panes.index, faulty.index[:, None] - windows, "right"), None
        for first in range(0, len(faulty), 16):
            ends = len(before) + 1 + np.arange(first, min(first + 16, len(faulty)))
            strength = rule.strength(running[ends, None] - running[starts[first : first + 16]])
            if (crosses := np.abs(strength[..., own]).max(axis=(1, 2)) >= 1).any():
                hops = int(faulty.index[first + crosses.argmax()] - faulty.index[0]) + 1
                break
        # A column that a false alarm would have reported at that look says nothing of delay.
        lucky = hops and (int(faulty.index[0]) + hops - 1, column) in anyway
        delays.append(np.nan if lucky else hops * reference.hop.size / 3.6e9 if hops else FAULT_DAYS * 24)
    return [int((alarmed[1:] & ~alarmed[:-1]).sum()), float(alarmed[1:].mean()), delays]


def switched(name, inputs):
    reference, *others = inputs()
    with without(name, SWITCHES):
        return measured(reference, *others)


def with_error(values, form):
    return f"{np.mean(values):+{form}} ± {np.std(values, ddof=1) / np.sqrt(len(values)):{form}}"


def row(name, results):
    """From results by (switch, stream, days, seed), against those with nothing switched off."""
    pairs = {key[1:]: (own, results["Nothing", *key[1:]]) for key, own in results.items() if key[0] == name}
    cells = [name]
    for days in REFERENCE_DAYS:
        counts = np.array([(own[0], base[0]) for key, (own, base) in pairs.items() if key[1] == days])
        ratios, bases = counts.T * BUDGET_DAYS / LOG_DAYS
        cells.append(f"{ratios.mean():.2f}" + (f" ({with_error(ratios - bases, '.2f')})" if SWITCHES[name] else ""))
    # The faults of one trial share a reference, so a trial counts once.
    slower = [np.log(np.divide(own[2], base[2])) for own, base in pairs.values()]
    slower = [100 * np.nanmean(logs) for logs in slower if np.isfinite(logs).any()]
    inside = np.mean([own[1] for own, _ in pairs.values()])
    return [*cells, f"{inside:.1%}", with_error(slower, ".0f") if SWITCHES[name] else ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=SWITCHES, default=SWITCHES, metavar="NAME")
    arguments = parser.parse_args()
    streams = [stream for stream in (*STREAMS, *SPECIAL_STREAMS) if stream.scale == 1]
    if arguments.data:
        streams += [*real_streams(arguments.data), *special_real_streams(arguments.data)]
    names, results = list(dict.fromkeys(["Nothing", *arguments.only])), {}
    for seed, days, stream in product(range(arguments.seeds), REFERENCE_DAYS, streams):
        inputs = cache(partial(prepared, stream, days, seed))
        for name in names:
            key = name, stream.name, days, seed
            results[key] = kept("without-" + "-".join(map(str, key)), partial(switched, name, inputs))
    header = ["Switched off", *(f"{days} days" for days in REFERENCE_DAYS), "Inside", "Delay, %"]
    table(header, [row(name, results) for name in names])


if __name__ == "__main__":
    main()
