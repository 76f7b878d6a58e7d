"""Every figure in the sentences of long replays, recomputed from the raw records by independent code."""

import copy
import re

import numpy as np
import pandas as pd
import pytest

import streamdrift
from streamdrift.diagnosis.analyst import NoExplanations
from tests.support.faults import with_faults
from tests.support.sentences.audit import Audit
from tests.support.shop import shop

ZONE = "Europe/Paris"
# Days of the reference, days and length of a fault, and records an hour. The first log runs into summer time, and
# its samples hold whole hops. The hops of the second are several times their samples.
LOGS = {"small hops": (21, 2, 0.5, 40), "large hops": (3, 0.6, 0.1, 1000)}
FIRST_DAY, FAULTS = 49, 18


def orders(first, last, per_hour):
    """A shop with more towns than a pane has cells for, and a channel that follows the hour."""
    log = shop(first, last, per_hour=per_hour)
    rng, popular = np.random.default_rng(0), 1 / np.arange(1, 91)
    by_app = rng.random(len(log)) < np.where(log.ts.dt.hour < 12, 0.1, 0.7)
    return log.assign(
        town=rng.choice([f"T{a}{b}" for a in "abcdefghi" for b in "abcdefghij"], len(log), p=popular / popular.sum()),
        channel=np.where(by_app, "app", rng.choice(["web", "phone"], len(log))),
    )


@pytest.fixture(scope="module")
def replays():
    found = {}
    for name, (days, every, length, per_hour) in LOGS.items():
        log = orders(FIRST_DAY, FIRST_DAY + days + FAULTS * every + 1, per_hour)
        early = log.ts < log.ts.iloc[0].floor("D") + pd.Timedelta(days=days)
        past, log = log[early], log[~early].copy()
        log.loc[log.ts < log.ts.iloc[0] + pd.Timedelta(hours=3), "score"] *= 3
        log = with_faults(log, every, length)
        reference = streamdrift.fit(past, time="ts", hop="1h", timezone=ZONE)
        monitor = streamdrift.Monitor(reference, executor=NoExplanations())
        events = [event.to_dict() for event in monitor.update(log) + monitor.finish()]
        found[name] = Audit(past, log, ZONE).read(events)
    return found


@pytest.mark.parametrize("name", LOGS)
def test_every_figure_is_true_of_the_records(replays, name):
    audit = replays[name]
    assert audit.untrue == {}
    for kind in ("incident", "break"):
        assert audit.counts[kind, "sentences"] >= FAULTS
        assert audit.counts[kind, "exact"] >= 10
        assert audit.counts[kind, "marked"] >= (10 if name == "large hops" else 1)


def test_the_replays_hold_every_form(replays):
    forms = {form for audit in replays.values() for form in audit.forms}
    shared = {"median", "value", "level", "new levels", "missing", "invalid"}
    assert {form for kind, form in forms if kind == "incident"} >= shared | {"tail", "spread", "correlation"}
    assert {form for kind, form in forms if kind == "break"} >= shared | {"volume", "repeats", "factor"}
    sentences = " ".join(sentence for audit in replays.values() for sentence in audit.sentences)
    assert all(words in sentences for words in ("at these hours in the reference", "CET", "CEST"))


def _off_by_two(found):
    """In the last digit, which is more than any rounding."""
    return found[0][:-1] + str(int(found[0][-1]) + (2 if found[0][-1] < "8" else -2))


# What is changed in a true sentence, and the share of such sentences that must be caught. The last three need not all
# be: a figure may happen to hold of the other records too.
LIES = {
    "an exact share": (r"(?<= in )[\d.]+(?=% of)", _off_by_two, 1),
    "an exact usual share": (r"(?<=against )[\d.]+(?=% in the)", _off_by_two, 1),
    "an exact median": (r"(?<=median )[\d.,]*\d", _off_by_two, 1),
    "a marked median": (r"(?<=median about )[\d.,]+", lambda found: "9" + found[0].replace(",", ""), 1),
    "a marked share": (r"(?<= in about )\d+(?=%)", lambda found: str((int(found[0]) + 50) % 100), 1),
    "a factor": (r"(?<=about 1/60)(?= of its usual size; minutes)", "0", 1),
    "a figure more": (" since ", " in 7 places since ", 1),
    "the zone": (r"CES?T \(", "UTC (", 1),
    "the end": (r"(?<=\(as of )\d\d(?=:00\))", lambda found: f"{(int(found[0]) + 23) % 24:02}", 1),
    "the start": (r"(?<=% of records since )\d+", lambda found: str(max(int(found[0]) - 1, 1)), 0.5),
    "a mark left out": (r"(?<=median )about ", "", 0.5),
    "the hours left out": (r"(?<=% )at these hours in the", "in the", 0.5),
}


@pytest.mark.parametrize("lie", LIES)
def test_the_audit_catches(replays, lie):
    (pattern, false, least), told, caught = LIES[lie], 0, 0
    for audit in replays.values():
        fresh = copy.copy(audit).forget()
        lies = [
            {**event, "signals": [{**signal, "description": re.sub(pattern, false, sentence, count=1)}]}
            for sentence, (event, signal) in audit.sentences.items()
            if re.search(pattern, sentence)
        ]
        fresh.read(lies[:8])
        told, caught = told + len(fresh.sentences), caught + len(fresh.untrue)
    assert told
    assert caught >= least * told
