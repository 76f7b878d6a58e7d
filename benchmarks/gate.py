"""The gate, `compare FILE.sdref DATA`: weeks of real logs beside SciPy and pandas, and streams with no drift.

python -m benchmarks.gate logs --data DIR
python -m benchmarks.gate streams
"""

import argparse
import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

import streamdrift
from benchmarks.break_switches import edit
from benchmarks.streams import MONDAY, SPECIAL_STREAMS, STREAMS
from benchmarks.switches import SWITCHES
from streamdrift.comparison import allowance, stretches
from streamdrift.diagnosis.sentences import Sentences

RESULTS = Path(__file__).parent / "results" / "gate"
LOGS = ("flights", "bike_trips", "retail", "green_taxi", "beijing_air", "i94_traffic")
HOUR, DAY, WEEK = pd.Timedelta(hours=1), pd.Timedelta(days=1), pd.Timedelta(weeks=1)
MIN_EFFECT, WELL_ABOVE = 0.1, 0.15
# The week of each log at which the reference starts.
STARTS = {"First": (0,), "Development": (12, 24, 31, 60), "Held out": (9, 21, 33, 50, 75)}

GENERATED = ("plain", "sticky", "shop", "visits", "storms", "tides", "batches")
LENGTHS = {"4 hours": 4 * HOUR, "A day": DAY, "A week": WEEK, "8 weeks": 8 * WEEK}
REFERENCES, BATCHES = 5, 6
_LAW = "np.exp(-laws.surprisal(np.abs(plain), np.abs(z)))"
OFF = {
    "Nothing": [],
    "Dependence": edit(allowance.probe_pvalues, _LAW, '__import__("scipy.special").special.ndtr(-np.abs(found.z))'),
    "Seasons": SWITCHES["Seasons"],
}
NO_STRETCHES = edit(stretches._pvalue, "max(beyond, 0)", "0")


def distances(before, after, numbers):
    """Every change between two tables by column and kind. Of streamdrift it takes only which columns are `numbers`."""
    names = before.columns.drop("ts")
    found = {(name, "missing"): abs(before[name].isna().mean() - after[name].isna().mean()) for name in names}
    old, new = (each[numbers].apply(pd.to_numeric, errors="coerce") for each in (before, after))
    for name in numbers:
        found[name, "invalid"] = abs(
            (old[name].isna() & before[name].notna()).mean() - (new[name].isna() & after[name].notna()).mean()
        )
        if old[name].count() and new[name].count():
            found[name, "distribution"] = ks_2samp(old[name].dropna(), new[name].dropna(), method="asymp").statistic
    for name in names.drop(numbers):
        a, b = before[name].dropna(), after[name].dropna()
        shares = a.value_counts(normalize=True).sub(b.value_counts(normalize=True), fill_value=0)
        found[name, "distribution"], found[name, "unseen"] = shares.abs().sum() / 2, (~b.isin(a)).sum() / len(after)
    found[None, "pairs"] = (old.corr("spearman") - new.corr("spearman")).abs().fillna(0).to_numpy().max() / 2
    return found


def kept(name, measure, *arguments):
    """What `measure` gives, from its file if it has run before."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(*arguments), default=lambda value: value.item()))
    return json.loads(path.read_text())


@contextlib.contextmanager
def switched(edits):
    with contextlib.ExitStack() as stack:
        for each in edits:
            stack.enter_context(each())
        yield


def between(log, start, length):
    return log[(log.ts >= start) & (log.ts < start + length)]


def weeks(log, start, two_samples):
    before, rows = between(log, start, 8 * WEEK), []
    reference = streamdrift.fit(before, time="ts")
    numbers = [field.name for field in reference.schema.fields if field.type == "number"]
    for number in range(8, 12):
        week = between(log, start + number * WEEK, WEEK)
        result, truth = streamdrift.compare(reference, week, min_effect=MIN_EFFECT), distances(before, week, numbers)
        shown = {(s.column, s.encoder or s.kind): s.effect for s in result.signals if s.effect is not None}
        failed = [(s.column, s.encoder or s.kind) for s in result.drifted]
        largest, divided = max(truth.values()), []
        for name in before.select_dtypes("number"):
            faulty = week.assign(**{name: week[name] / 60})
            if not len(values := faulty[name].dropna()):
                continue
            judged = streamdrift.compare(reference, faulty, min_effect=MIN_EFFECT)
            with switched(NO_STRETCHES):
                without = streamdrift.compare(reference, faulty, min_effect=MIN_EFFECT)
            divided.append(
                {
                    "column": name,
                    "true": ks_2samp(before[name].dropna(), values, method="asymp").statistic,
                    "failed": judged.drift,
                    "named": any(s.column == name for s in judged.drifted),
                    "named_without": any(s.column == name for s in without.drifted),
                }
            )
        rng, names = np.random.default_rng(number), week.columns.drop("ts")
        halved = week.assign(**{name: week[name].mask(rng.random(len(week)) < 0.5) for name in names})
        emptied = []
        for edits in ([], NO_STRETCHES):
            with switched(edits):
                drifted = streamdrift.compare(reference, halved, min_effect=MIN_EFFECT).drifted
            emptied.append(sum(s.kind == "missing" for s in drifted))
        compared = [key for name in numbers if (key := (name, "distribution")) in shown]
        rows.append(
            {
                "week": number,
                "against": result.against,
                "largest": largest,
                "failed": [[*key, shown[key], truth.get(key, largest)] for key in failed],
                "error": max((abs(shown[key] - truth[key]) for key in compared), default=0.0),
                "two_samples": [
                    not streamdrift.compare(before, week, time="ts", min_effect=effect).drift
                    for effect in (0, MIN_EFFECT)
                    if two_samples
                ],
                "divided": divided,
                "emptied": [len(reference.schema.fields), *emptied],
            }
        )
    return rows


def logs(folder):
    found = []
    for name in LOGS:
        log = pd.read_parquet(folder / "logs" / f"{name}.parquet")
        for group, offsets in STARTS.items():
            for offset in offsets:
                if (start := log.ts.iloc[0].normalize() + offset * WEEK) + 12 * WEEK <= log.ts.iloc[-1]:
                    rows = kept(f"{name}-{offset}", weeks, log, start, not offset)
                    found += [{"log": name, "starts": group, "start": offset, **row} for row in rows]
    table = pd.DataFrame(found)
    for (group, name), part in table.groupby(["starts", "log"], sort=False):
        _say_weeks(f"{group} | {name}", part)
    for group, part in table.groupby("starts", sort=False):
        _say_weeks(f"{group} | all", part)
    print("Columns half emptied; those that fail; without the stretches:", np.sum(table.emptied.tolist(), axis=0))
    whole = table[table.against == "reference"]
    print(f"KS distances of {len(whole)} weeks are within {whole.error.max():.4f} of SciPy's.")
    for row in table.itertuples():
        where = f"{row.log}, start {row.start}, week {row.week}, against the {row.against}"
        for column, kind, shown, true in row.failed:
            if true < MIN_EFFECT:
                print(f"Overstated: {where}: {column} {kind} {shown:.3f}, truly {true:.3f}; largest {row.largest:.3f}")
        for each in row.divided:
            if each["true"] >= WELL_ABOVE and not each["named"]:
                print(f"{'Not named' if each['failed'] else 'Passed'}: {where}: {each['column']} {each['true']:.2f}")


def _say_weeks(label, part):
    failed = part.failed.map(bool)
    large = [each for week in part.divided for each in week if each["true"] >= WELL_ABOVE]
    caught = [sum(each[key] for each in large) for key in ("failed", "named", "named_without")]
    alone = [each["failed"] for week in part.divided[~failed] for each in week if each["true"] >= WELL_ABOVE]
    caught.append(f"{sum(alone)} of {len(alone)}")
    passed = [(~failed).sum(), *(np.sum(part.two_samples.tolist(), axis=0).tolist() or ["", ""])]
    cells = [len(part), *passed, (failed & (part.largest < MIN_EFFECT)).sum(), len(large), *caught]
    print(f"| {label} | {' | '.join(map(str, cells))} |")


def trial(stream, seed, off):
    """A reference of eight weeks, and batches of each length from the 16 weeks after it."""
    rng, rows = np.random.default_rng([seed, 18]), []
    log, fault = stream.draw(rng, 24 * 7), stream.faults[0]
    with switched(OFF[off]):
        reference = streamdrift.fit(between(log, MONDAY, 8 * WEEK), time="ts", timezone=stream.timezone)
        for name, length in LENGTHS.items():
            slots = int(16 * WEEK / length)
            for slot in rng.choice(slots, min(slots, BATCHES), replace=False):
                if len(batch := between(log, MONDAY + 8 * WEEK + slot * length, length)) < 30:
                    continue
                faulty = batch.assign(**{fault.column: fault.values(batch, rng)})
                fails = {str(e): streamdrift.compare(reference, batch, min_effect=e).drift for e in (0, MIN_EFFECT)}
                caught = streamdrift.compare(reference, faulty, min_effect=MIN_EFFECT).drift
                rows.append({"length": name, **fails, "caught": caught})
    return rows


def streams():
    chosen = [stream for stream in (*STREAMS, *SPECIAL_STREAMS) if stream.name in GENERATED]
    table = pd.DataFrame(
        {"off": off, "stream": stream.name, **row}
        for off in OFF
        for stream in chosen
        if off != "Seasons" or stream.name == "shop"
        for seed in range(REFERENCES)
        for row in kept(f"{stream.name}-{off}-{seed}", trial, stream, seed, off)
    )
    print({stream.name: stream.faults[0].name for stream in chosen})
    for (off, length), part in table.groupby(["off", "length"], sort=False):
        print(off, length, len(part), *(f"{key}: {part[key].mean():.1%}" for key in ("0", str(MIN_EFFECT), "caught")))
    for key in ("0", str(MIN_EFFECT), "caught"):
        shares = table.pivot_table(key, ["off", "stream"], "length", sort=False).astype(float)
        print(key, shares.to_string(float_format="{:.0%}".format), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["logs", "streams"])
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    # Sentences take most of the time, and decide nothing.
    Sentences.describe = lambda self, signal: ""
    if arguments.part == "streams":
        streams()
    elif arguments.data:
        logs(arguments.data)
    else:
        parser.error("logs needs --data")


if __name__ == "__main__":
    main()
