"""The cause that leads the page of a break, for faults put into real logs and for the logs as they are.

python -m benchmarks.causes faults --data DIR [--seeds 2]
python -m benchmarks.causes pages --data DIR

DIR holds logs/*.parquet with a time column `ts`. Finished trials are kept, so a run can resume.
"""

import argparse
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.breaks import opened, split
from benchmarks.false_alarms import kept, table
from benchmarks.trials import DAY, HOUR, decided, summarised

SPACING, FEWEST_CHANGED = 7 * DAY, 12
# How a sentence names each cause, straight after its subject.
CAUSES = {
    "factor": r"about ([\d/,.e+]+)(?: to ([\d/,.e+]+))? (?:times|of) its usual size",
    "sign": r"its sign seems flipped|it seems flipped",
    "offset": r"(Celsius|Fahrenheit|Kelvin) may have become|an offset may have been",
    "logarithm": r"it may have become its logarithm",
    "default": r"[^;]+ may be a default value|values have become (infinite|huge)",
    "frozen": r"may be frozen at ",
    "missing": r"values gone missing",
    "unreadable": r"values have become unreadable",
    "rounded": r"rounded to ",
    "clipped": r"seems clipped at ",
    "truncated": r"truncated to |levels seem truncated",
    "renamed": r"[^;]+ may have been renamed to |levels seem renamed",
    "merged": r"[^;]+ may have been merged into ",
    "swapped": r"seems swapped with ",
    "copied": r"equal to [^;]+; one may be a copy",
    "lost": r"records may have been lost",
    "repeated": r"records are being repeated",
}


class Fault(NamedTuple):
    """A page for it names one of `subjects`. The right cause is one of `causes`, and holds all of `words`."""

    kind: str
    causes: tuple
    subjects: tuple = ()
    words: tuple = ()
    factor: float | None = None
    start: pd.Timestamp | None = None
    end: pd.Timestamp | None = None


def some(values, rng, share):
    return rng.random(len(values)) < share


def times(kind, factors, digits=None, share=1):
    def spoil(values, rng):
        factor = rng.choice(factors) ** rng.choice([-1.0, 1.0])
        scaled = values * factor if digits is None else (values * factor).round(digits)
        return values.mask(some(values, rng, share), scaled), Fault(kind, ("factor",), factor=factor)

    return spoil


def plainly(kind, causes, change):
    return lambda values, rng: (change(values, rng), Fault(kind, causes))


def defaulted(kind, choose):
    def spoil(values, rng):
        value = choose(values, rng)
        return values.mask(some(values, rng, rng.uniform(0.1, 0.6)), value), Fault(kind, ("default",))

    return spoil


def renamed(kind, rename):
    def spoil(values, rng):
        old = rng.choice(values.dropna().to_numpy())
        return values.replace(old, new := rename(old)), Fault(kind, ("renamed",), words=(old[:30], new[:30]))

    return spoil


def merged(values, rng):
    new, old = [*values.value_counts().index, None][:2]
    return values if old is None else values.replace(old, new), Fault("two levels merged", ("merged", "frozen"))


def frozen(values, rng):
    value = values.dropna().iloc[0]
    return values.mask(values.notna(), value), Fault("frozen", ("frozen", "default") if value == 0 else ("frozen",))


NUMBERS = (
    times("times or over 10, 100 or 1,000", [10, 100, 1000]),
    times("times or over 60, 3,600 or 1,024", [60, 3600, 1024]),
    times("the same, then rounded to 2 places", [10, 60, 100], digits=2),
    times("miles, feet or pounds", [1.609344, 1 / 0.3048, 1 / 0.45359237]),
    times("a factor in no table", [7, 37, 450]),
    times("a factor in 40% of records", [60, 100, 1000], share=0.4),
    plainly("sign flipped", ("sign",), lambda v, rng: -v),
    plainly("Celsius to Fahrenheit or Kelvin", ("offset",), lambda v, rng: (v * 1.8 + 32, v + 273.15)[rng.integers(2)]),
    plainly("logarithm taken", ("logarithm",), lambda v, rng: np.log1p(v) if v.min() >= 0 else v),
    plainly("rounded", ("rounded",), lambda v, rng: v.round(-int(np.floor(np.log10(v.std() or 1))))),
    plainly("clipped", ("clipped",), lambda v, rng: v.clip(upper=v.quantile(0.6, interpolation="lower"))),
    plainly("missing", ("missing",), lambda v, rng: v.mask(some(v, rng, rng.uniform(0.2, 1.2)))),
    defaulted("a default of 0, -999 or 9999", lambda v, rng: rng.choice([0.0, -999.0, 9999.0])),
    defaulted("the mean as a default", lambda v, rng: round(v.mean(), 3)),
    frozen,
    plainly("noise, for which no cause is right", (), lambda v, rng: v + rng.normal(0, 3 * v.std() + 1, len(v))),
)
WORDS = (
    renamed("a level respelt", lambda old: f"new-{old}"),
    renamed("a level given another name", lambda old: "Quokka"),
    plainly("case changed", ("renamed",), lambda v, rng: v.str.swapcase()),
    plainly("levels truncated", ("truncated", "renamed"), lambda v, rng: v.str[:5].str.strip()),
    defaulted("a default level", lambda v, rng: "UNKNOWN"),
    merged,
)


def in_column(spoil, types, fewest):
    def fault(rows, rng):
        names = [name for name in rows.select_dtypes(types) if rows[name].nunique() > fewest]
        if not names:
            return None
        values, found = spoil(rows[column := str(rng.choice(names))], rng)
        return rows.assign(**{column: values}), found._replace(subjects=(column,))

    return fault


def crossed(kind, cause, types):
    def fault(rows, rng):
        names = [name for name in rows.select_dtypes(types) if rows[name].nunique() > 2]
        if len(names) < 2:
            return None
        one, other = rng.choice(names, 2, replace=False).tolist()
        changed = {one: rows[other]} | ({other: rows[one]} if cause == "swapped" else {})
        return rows.assign(**changed), Fault(kind, (cause,), tuple(changed), (one, other))

    return fault


def lost(rows, rng):
    return rows[some(rows, rng, rng.choice([0, 0.1, 0.3]))], Fault("70% to all lost", ("lost",), ("volume",))


def repeated(rows, rng):
    again = [rows[some(rows, rng, 0.3)]] if rng.random() < 0.5 else [rows] * 3
    return pd.concat([rows, *again]), Fault("repeated", ("repeated",), ("duplicates", "volume"))


FAULTS = (
    *(in_column(spoil, "number", 5) for spoil in NUMBERS),
    *(in_column(spoil, ["object", "string"], 1) for spoil in WORDS),
    crossed("two numbers swapped", "swapped", "number"),
    crossed("two categories swapped", "swapped", ["object", "string"]),
    crossed("one column copied over another", "copied", "number"),
    lost,
    repeated,
)


def with_faults(log, rng):
    """A day of one fault in each week."""
    order, faults = rng.permutation(len(FAULTS)), []
    for place, week in enumerate(pd.date_range(log.ts.iloc[0], log.ts.iloc[-1] - SPACING, freq=SPACING)):
        for _ in range(10):
            start = (week + rng.uniform(2, 5) * DAY).floor("s")
            rows = log[log.ts.between(start, start + DAY)]
            if len(rows) < FEWEST_CHANGED or not (found := FAULTS[order[place % len(order)]](rows, rng)):
                continue
            changed, fault = found
            if len(changed) != len(rows) or len(rows.compare(changed)) >= FEWEST_CHANGED:
                faults.append(fault._replace(start=start, end=start + DAY))
                log = pd.concat([log.drop(rows.index), changed]).sort_values("ts", kind="stable", ignore_index=True)
                break
    return log, faults


def leading(signals):
    """The sentence of the first signal that has a column, or else of the first."""
    return next((each for each in signals if each.column), signals[0]).description or ": "


def cause_in(sentence):
    said = sentence.split(": ", 1)[1]
    return next(((cause, found) for cause, form in CAUSES.items() if (found := re.match(form, said))), (None, None))


def score(fault, sentence):
    """A factor or a range of them is right within a quarter, but a guess at the units only if the factor is exact."""
    cause, found = cause_in(sentence)
    if cause is None:
        return "none"
    if cause == "factor" and fault.factor:
        ends = [
            float(end.replace(",", "").removeprefix("1/")) ** (-1 if "/" in end else 1) for end in found.groups() if end
        ]
        margin = 1.01 if "may have become" in sentence else 1.25
        return "right" if ends[0] / margin < fault.factor < ends[-1] * margin else "wrong"
    return "right" if cause in fault.causes and all(word in sentence for word in fault.words) else "wrong"


def pages_of(reference, log):
    return opened(decided(reference, summarised(reference, log), false_alarm_every="30d"))


def untouched(path):
    return kept(f"causes-{path.stem}", lambda: [[str(p.time), leading(p.signals)] for p in pages_of(*split(path))])


def trial(path, seed):
    reference, clean = split(path)
    log, faults = with_faults(clean, np.random.default_rng(seed))
    anyway = {time for time, _ in untouched(path)}
    pages, results = [page for page in pages_of(reference, log) if str(page.time) not in anyway], []
    for fault in faults:
        timely = (page for page in pages if fault.start < page.time <= fault.end + HOUR)
        page = next((p for p in timely if any((s.column or s.kind) in fault.subjects for s in p.signals)), None)
        sentence = page and leading(page.signals)
        results.append([fault.kind, score(fault, sentence) if page else "missed", sentence])
    return results


def faults(paths, seeds):
    results = [r for p in paths for n in seeds for r in kept(f"causes-{p.stem}-{n}", lambda p=p, n=n: trial(p, n))]

    def row(name, chosen):
        counts = Counter(outcome for kind, outcome, _ in results if kind in chosen)
        return [name, *map(str, (counts.total() - counts["missed"], counts["right"], counts["none"], counts["wrong"]))]

    kinds = sorted({kind for kind, _, _ in results}, key=str.lower)
    table(["Fault", "Caught", "Right", "None", "Wrong"], [*(row(k, [k]) for k in kinds), row("**All**", kinds)])


def pages(paths, _):
    causes = Counter()
    for path in paths:
        print(f"\n{path.stem}")
        for time, sentence in untouched(path):
            causes[cause_in(sentence)[0] or "none"] += 1
            print(time[:16], sentence)
    table(["Cause", "Pages"], [[cause, str(count)] for cause, count in causes.most_common()])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {"faults": faults, "pages": pages}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    parts[arguments.part](sorted((arguments.data / "logs").glob("*.parquet")), seeds)


if __name__ == "__main__":
    main()
