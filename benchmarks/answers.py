"""What follows an answer on real logs: pages that should not come, and pages that should.

python -m benchmarks.answers accept --data DIR [--seed 0]
python -m benchmarks.answers expect --data DIR
python -m benchmarks.answers incidents --data DIR
python -m benchmarks.answers holidays --data DIR

DIR holds logs/*.parquet with a time column `ts`. Finished trials are kept, so a run can resume.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import streamdrift
from benchmarks.break_switches import edit, without
from benchmarks.breaks import LOG_REFERENCE, NUMBER_FAULTS, WORD_FAULTS, opened, split, spoilt
from benchmarks.false_alarms import kept, table
from benchmarks.trials import DAY, HOUR
from streamdrift.detection.breaks import accepted, gathering, scorer
from streamdrift.diagnosis.analyst import NoExplanations
from tests.support.answering import tersely

EPISODES, WEEK = 13, 7 * DAY
# The country of each log, and the zone in which its times are those of the wall clock.
CALENDARS = {
    "beijing_air": ("CN", "UTC"),
    "bike_trips": ("US-CA", "America/Los_Angeles"),
    "flights": ("US", "UTC"),
    "green_taxi": ("US", "UTC"),
    "i94_traffic": ("US", "UTC"),
    "retail": ("GB-ENG", "UTC"),
}
SECOND_FAULTS = {"times 100": lambda values: values * 100, "missing": lambda values: values * np.nan}
WITHOUT = {
    "Its level so far": edit(gathering.gather, "crossings = beyond_accepted(", "beyond_accepted("),
    "The allowance": edit(accepted._values, "furthest + sign * float", "furthest + 0 * float"),
    "Following": edit(scorer.Scorer.pass_over, "fromkeys(self.disturbed,", "fromkeys(of.tolist(),"),
    "Carrying forward": edit(scorer.Scorer.pass_over, "since.items()", "()"),
}


def watching(reference, state=None, **options):
    monitor = streamdrift.Monitor(reference, executor=NoExplanations(), **options)
    if state:
        monitor.restore(state)
    return monitor


def episodes(reference, log, rng):
    """A random moment in each of some equal stretches, the state of a monitor that has read up to it, and the rest."""
    monitor, done = watching(reference), 0
    edges = pd.date_range(log.ts.iloc[0] + 10 * DAY, log.ts.iloc[-1] - 2 * WEEK, EPISODES + 1)
    for start in edges[:-1] + rng.random(EPISODES) * (edges[1] - edges[0]):
        monitor.update(log[done : (done := int(log.ts.searchsorted(start)))])
        yield log.ts.iloc[done], monitor.state(), log[done:]


def pages(reference, state, log, *answers, switch="Nothing"):
    with without(switch, {"Nothing": [], **WITHOUT}):
        monitor = watching(reference, state)
        events = [event for answer in answers for event in monitor.answer(answer)]
        return opened(events + monitor.update(log))


def naming(column, found, start, end):
    return [page for page in found if start < page.time <= end and column in [each.column for each in page.signals[:2]]]


def further(found, clean, start, end):
    """Those between two times that the untouched log does not have within three hours."""
    own = (page for page in found if start < page.time <= end)
    return [page.signals[0].description for page in own if all(abs(page.time - each.time) > 3 * HOUR for each in clean)]


def changed(log, column, change, start, end):
    return log.assign(**{column: log[column].mask(log.ts.between(start, end, "left"), change(log[column]))})


def accept_trial(path, seed):
    (reference, log), rng, trials = split(path), np.random.default_rng(seed), []
    kinds = rng.permutation([*NUMBER_FAULTS, *WORD_FAULTS]).tolist() * 2
    for kind, (start, state, rest) in zip(kinds, episodes(reference, log, rng), strict=False):
        rest, end = rest[rest.ts < start + WEEK], start + WEEK
        if not (fault := spoilt(log, rest, kind, rng)):
            continue
        (column, faulty), clean = fault, pages(reference, state, rest)
        unanswered = pages(reference, state, faulty)
        if not (first := naming(column, unanswered, start, start + DAY)):
            continue
        answer = {"action": "accept", "target": first[0].details["break"], "time": first[0].time}
        ways = {"Unanswered": unanswered, "Accepted": pages(reference, state, faulty, answer)}
        ways |= {name: pages(reference, state, faulty, answer, switch=name) for name in list(WITHOUT)[:2]}
        trial = {"kind": kind, "further": {name: further(own, clean, first[0].time, end) for name, own in ways.items()}}
        trial["second"] = []
        for name, change in SECOND_FAULTS.items() if kind in NUMBER_FAULTS and kind != "all missing" else ():
            onset = first[0].time + rng.uniform(4, 96) * HOUR
            span, seen = (onset, onset + DAY / 2), []
            for base, answers in ((rest, ()), (faulty, ()), (faulty, (answer,))):
                twice = changed(base[base.ts < onset + DAY], column, change, *span)
                seen.append(bool(naming(column, pages(reference, state, twice, *answers), onset, span[1] + HOUR)))
            trial["second"].append([name, *seen])
        trials.append(trial)
    return trials


def accept(paths, seed):
    found = {path.stem: kept(f"accept-{path.stem}-{seed}", lambda p=path: accept_trial(p, seed)) for path in paths}
    found["**All**"] = [trial for trials in found.values() for trial in trials]
    ways, rows = ["Unanswered", "Accepted", *list(WITHOUT)[:2]], []
    for name, trials in found.items():
        counts = [sum(len(trial["further"][way]) for trial in trials) for way in ways]
        seconds = [each[1:] for trial in trials for each in trial["second"]]
        rows.append([name, *map(str, (len(trials), *counts, len(seconds), *np.sum(seconds or [[0] * 3], axis=0)))])
    table(["Log", "Faults", *ways, "Second faults", "Alone", "Unanswered", "Accepted"], rows)


def expect_trial(path, seed):
    (reference, log), rng, trials = split(path), np.random.default_rng(seed), []
    numbers = [name for name in log.select_dtypes("number") if log[name].nunique() > 5]
    for start, state, rest in episodes(reference, log, rng):
        clean = pages(reference, state, rest[rest.ts < start + 5 * DAY])
        for hours in (6, 24, 72):
            end, column = start + hours * HOUR, str(rng.choice(numbers))
            answer, plain = {"action": "expect", "since": start, "until": end}, rest[rest.ts < end + 2 * DAY]
            odd = changed(plain, str(rng.choice(numbers)), lambda values: values / 20, start, end)
            odd = odd[(odd.ts >= end) | (rng.random(len(odd)) < 0.3)]
            found, bare = (pages(reference, state, odd, answer, switch=each) for each in ("Nothing", "Following"))
            onset = end + rng.uniform(0, 12) * HOUR
            span = onset, onset + DAY / 2
            faulty = [changed(each, column, SECOND_FAULTS["times 100"], *span) for each in (plain, odd)]
            seen = pages(reference, state, faulty[0]), pages(reference, state, faulty[1], answer)
            lasting = changed(odd, column, SECOND_FAULTS["times 100"], end - hours * HOUR / 2, end + DAY)
            ways = (pages(reference, state, lasting, answer, switch=each) for each in ("Nothing", "Carrying forward"))
            outlasting = [len(naming(column, each, end, end + DAY)[:1]) for each in ways]
            counts = {
                "Periods": 1,
                "Pages in it": sum(start < page.time <= end for page in found),
                "Untouched, 2 days after": sum(end < page.time <= end + 2 * DAY for page in clean),
                "Expected, 2 days after": sum(end < page.time for page in found),
                "Without following": sum(end < page.time for page in bare),
                "Fault seen, untouched": len(naming(column, seen[0], onset, span[1] + HOUR)[:1]),
                "Fault seen, expected": len(naming(column, seen[1], onset, span[1] + HOUR)[:1]),
                "Outlasting fault seen": outlasting[0],
                "Without carrying forward": outlasting[1],
            }
            trials.append([hours, counts, further(found, clean, end, end + 2 * DAY)])
    return trials


def expect(paths, seed):
    trials = [
        each for path in paths for each in kept(f"expect-{path.stem}-{seed}", lambda p=path: expect_trial(p, seed))
    ]
    totals = {
        hours: sum((Counter(own) for each, own, _ in trials if each == hours), Counter()) for hours in (6, 24, 72)
    }
    names = list(trials[0][1])
    table(["Hours", *names], [[str(hours), *(str(own[name]) for name in names)] for hours, own in totals.items()])


def incidents_trial(path, seed):
    (reference, log), trials = split(path), []

    def quiet_days(monitor, rest, start):
        events = monitor.update(rest[rest.ts < start + 2 * WEEK])
        return next(((each.time - start) / DAY for each in events if each.event == "incident_opened"), 14)

    for start, state, rest in episodes(reference, log, np.random.default_rng(seed)):
        monitor, recent = watching(reference, state), log[log.ts.between(start - LOG_REFERENCE, start, "left")]
        if incident := monitor.snapshot().incident:
            monitor.answer({"action": "accept", "target": incident.id})
            trials.append(
                [quiet_days(each, rest, start) for each in (monitor, watching(streamdrift.fit(recent, time="ts")))]
            )
    return trials


def incidents(paths, seed):
    found = {
        path.stem: kept(f"incidents-{path.stem}-{seed}", lambda p=path: incidents_trial(p, seed)) for path in paths
    }
    found["**All**"] = [trial for trials in found.values() for trial in trials]
    medians = {name: np.median(trials, axis=0) for name, trials in found.items() if trials}
    rows = [[name, str(len(found[name])), *(f"{days:.1f}" for days in own)] for name, own in medians.items()]
    table(["Log", "Incidents", "Days to the next, accepted", "Fitted again"], rows)


def holidays_trial(path):
    from holidays import country_holidays

    (code, zone), log = CALENDARS[path.stem], pd.read_parquet(path)
    early = log.ts < log.ts.iloc[0].floor("D") + LOG_REFERENCE
    reference, log = streamdrift.fit(log[early], time="ts", timezone=zone), log[~early]
    calendar, column = country_holidays(*code.split("-")), log.select_dtypes("number").nunique().idxmax()

    def days(own, **options):
        """The day of each page, and the page."""
        found = opened(watching(reference, **options).update(own))
        return [((pd.Timestamp(page.time) - HOUR / 2).tz_convert(zone).date(), page) for page in found]

    plain, told = ([day for day, _ in days(log, holidays=each)] for each in (None, code))
    ordinary = [day for day in pd.date_range(log.ts.iloc[0], log.ts.iloc[-1] + WEEK).date if day not in calendar]
    after = {next(each for each in ordinary if each > day) for day in plain if day in calendar}
    for start in (pd.Timestamp(day, tz=zone) + 12 * HOUR for day in after):
        log = changed(log, column, SECOND_FAULTS["times 100"], start, start + 6 * HOUR)
    seen = {day for day, page in days(log, holidays=code) if column in [each.column for each in page.signals]}
    counts = [count for own in (plain, told) for count in (len(own), sum(day in calendar for day in own))]
    return [*map(str, counts), f"{len(after & seen)} of {len(after)}"]


def holidays(paths, _):
    rows = [
        [path.stem, CALENDARS[path.stem][0], *kept(f"holidays-{path.stem}", lambda p=path: holidays_trial(p))]
        for path in paths
    ]
    table(["Log", "Country", "Pages", "On a holiday", "With the option", "On a holiday", "Next day's fault"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {"accept": accept, "expect": expect, "incidents": incidents, "holidays": holidays}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tersely():
        parts[arguments.part](sorted((arguments.data / "logs").glob("*.parquet")), arguments.seed)


if __name__ == "__main__":
    main()
