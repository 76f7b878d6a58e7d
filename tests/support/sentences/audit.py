"""Recomputes the figures of every sentence of a replay from the raw records. It shares no code with streamdrift.

A sentence must fit one of the forms here from end to end, so a figure that nothing accounts for is a failure.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.stats import poisson

from tests.support.sentences.causes import check_cause
from tests.support.sentences.columns import N, marks_of, numbers, unaccounted, with_flags
from tests.support.sentences.figures import (
    CHANCE,
    Figure,
    Records,
    Untrue,
    check_correlation,
    check_quantile,
    check_share,
)
from tests.support.sentences.slices import check_affected, having

# For records of a few columns, the least that is sampled of an incident's period, a reference and a tick.
INCIDENT_SAMPLE, REFERENCE_SAMPLE, TICK_SAMPLE = 400, 20_000, 64

P = r"(?:(?:about )?[\d.]+%|under 0\.1%|over 99\.9%|\d+ of \d+)"
TIME = r"\d+ [A-Z][a-z]+ \d\d:\d\d(?::\d\d)? [A-Z]+"
SENTENCE = re.compile(
    rf"(?P<subject>[^:]+): (?:(?P<cause>.+); )?(?P<now>.+) since (?P<since>{TIME}) \(as of (?P<until>{TIME}|[\d:]+)\)"
    r"(?:, (?:against (?P<usual>.+?)|compared with the records) (?P<where>(?:in the|at these hours) .+))?"
)
SLICE = re.compile(
    r"(?:Within (?P<segment>.+), a|A)bout (?P<affected>\d+)% of the affected records have (?P<levels>.+), "
    rf"which is (?P<traffic>{P}) of (?(segment)its )traffic "
    rf"(?:since (?P<since>{TIME}) \(as of (?P<until>{TIME}|[\d:]+)\)|(?P<before>in the .+ before))"
)


def instant(text, near, timezone):
    """The last time, up to `near`, at which a clock in the zone read so."""
    clock, zone = text.rsplit(" ", 1)
    for year in (near.year + 1, near.year, near.year - 1):
        if pd.notna(wall := pd.to_datetime(f"{year} {clock}", errors="coerce", format="mixed")):
            for time in (wall.tz_localize(timezone, ambiguous=summer, nonexistent="NaT") for summer in (False, True)):
                if pd.notna(time) and time.tzname() == zone and time <= near:
                    return time
    raise Untrue(f"{text} is no time in {timezone} before the event")


@dataclass
class Audit:
    """`past` is the reference and `log` what followed it, each in order of `ts`."""

    past: pd.DataFrame
    log: pd.DataFrame
    timezone: str = "UTC"
    # The length of a tick.
    tick: pd.Timedelta = field(default_factory=lambda: pd.Timedelta(hours=1))

    def __post_init__(self):
        self.past, self.log = (with_flags(each, self.past) for each in (self.past, self.log))
        self.everything = pd.concat([self.past, self.log], ignore_index=True)
        self.forget()

    def forget(self):
        self.counts, self.forms, self.errors = Counter(), Counter(), defaultdict(list)
        self.sentences, self.untrue = {}, {}
        return self

    def read(self, events):
        """Each sentence is judged once, at the event that first has it."""
        for event in events:
            for signal in event["signals"]:
                sentence = signal.get("description")
                if not sentence or signal["kind"] == "performance":
                    continue
                # A slice may be added to a sentence later.
                parts = re.split(r"\. (?=(?:Within .+, a|A)bout \d+% of the affected)", sentence)
                for part, check in zip(parts, (self.check, self.check_slice), strict=False):
                    if part not in self.sentences:
                        self.sentences[part] = event, signal
                        try:
                            check(part, event, signal)
                        except Untrue as why:
                            self.untrue[part] = str(why)
        return self

    def check_slice(self, sentence, event, signal):
        if not (parts := SLICE.fullmatch(sentence)):
            raise Untrue("it has no known form")
        self._of, time = "break" if "break" in event else "incident", pd.Timestamp(event["time"])
        start, end = pd.Timestamp(event["since_time"]), time
        if parts["since"]:
            start, until = instant(parts["since"], time, self.timezone), parts["until"]
            day, month, _, zone = parts["since"].split()
            end = instant(until if " " in until else f"{day} {month} {until} {zone}", time, self.timezone)
        now, before = self._between(start, end), "in the reference"
        usual = self._between(start - 24 * self.tick, start) if self._of == "break" else self._usual(before, now, start)
        named = self._usual(parts["before"], now, start) if parts["before"] else now
        if parts["segment"]:
            now, usual, named = (
                Records(each.rows[having(each.rows, parts["segment"])], each.fraction) for each in (now, usual, named)
            )
        self._count("traffic", check_share(parts["traffic"], named, having(named.rows, parts["levels"]).astype(float)))
        columns = [each["column"] for each in event["signals"] if each["column"]] or now.rows.columns.drop("ts")
        gaps = signal["column"] if signal["kind"] == "missing" else None
        self._count("affected", check_affected(parts["affected"], parts["levels"], columns, now.rows, usual.rows, gaps))

    def check(self, sentence, event, signal):
        if not (parts := SENTENCE.fullmatch(sentence)):
            raise Untrue("it has no known form")
        self._of, self._time = event["event"].split("_")[0], (time := pd.Timestamp(event["time"]))
        start, until = instant(parts["since"], time, self.timezone), parts["until"]
        day, month, _, zone = parts["since"].split()
        if instant(until if " " in until else f"{day} {month} {until} {zone}", time, self.timezone) != time:
            raise Untrue(f"it was written at {time}")
        now = self._between(start, time)
        usual = self._usual(parts["where"], now, start)
        self.counts[self._of, "sentences"] += 1
        if parts["cause"]:
            self._cause(parts["cause"], signal["column"], now, start)
        if (
            parts["usual"]
            and re.sub("about ", "", parts["usual"]) in re.findall(rf"in (?:about )?({P})", parts["now"])[:1]
        ):
            raise Untrue("it sets a figure against itself")
        self._statement(parts["now"], parts["usual"], signal["column"], now, usual, start)

    def _between(self, start, end):
        # The recent past of a break goes on from the end of the reference.
        rows = self.log if self._of == "incident" else self.everything
        rows = rows.iloc[slice(*map(rows.ts.searchsorted, (start, end)))]
        if self._of == "incident":
            return Records(rows, INCIDENT_SAMPLE / max(len(rows), 1))
        busiest = rows.ts.dt.floor(self.tick).value_counts().max() if len(rows) else 1
        return Records(rows, TICK_SAMPLE / busiest)

    def _week_before(self, time):
        return self._between(time - pd.Timedelta(days=7), time).rows

    def _usual(self, where, now, start):
        fraction = REFERENCE_SAMPLE / len(self.past)
        if where is None or where == "at these hours on recent days":
            return None
        if where == "in the reference":
            return Records(self.past, fraction)
        if where == "at these hours in the reference":
            return Records(self.past, fraction, self._same_hours(now.rows))
        if span := re.fullmatch(r"in the (?:([\d.]+) )?(second|minute|hour|day)s? before", where):
            return self._between(start - pd.Timedelta(float(span[1] or 1), span[2]), start)
        raise Untrue(f"{where} names no period")

    def _same_hours(self, rows):
        """The hours of the week, of the same kind of day, and of any day, each weighted as in `rows`."""
        then, now = (each.ts.dt.tz_convert(self.timezone).dt for each in (self.past, rows))
        readings = []
        for days in (1, 5, 7):
            old, new = (times.day_of_week // days * 24 + times.hour for times in (then, now))
            readings.append(old.map(new.value_counts() / old.value_counts()).fillna(0).to_numpy(float))
        return readings

    def _count(self, form, error):
        self.forms[self._of, form] += 1
        self.counts[self._of, "exact" if error is None else "marked"] += 1
        if error is not None:
            self.errors[self._of, form].append(error)

    def _statement(self, said, against, column, now, usual, start):
        sides = [(now, None)] + [(usual, against)] * bool(against)
        if found := re.fullmatch(rf"(?:median ((?:about )?{N})|the middle 80% spans ((?:about )?{N} to {N}))", said):
            for records, text in sides:
                text = text or found[1] or found[2]
                for each, share in zip(text.split(" to "), [0.5] if found[1] else [0.1, 0.9], strict=True):
                    figure = Figure.read(each, text.startswith("about "))
                    error = check_quantile(figure, records, numbers(records.rows[column]), share)
                    self._count("median" if found[1] else "spread", error)
        elif found := re.fullmatch(rf"the rank correlation of (\S+) and (\S+) is ((?:about )?{N})", said):
            for records, text in sides:
                pair = np.column_stack([numbers(records.rows[name]) for name in found.group(1, 2)])
                self._count("correlation", check_correlation(text or found[3], records, pair))
        elif found := re.fullmatch(rf"({N}) records?", said):
            self._volume(found[1], against, now, start)
        elif found := re.fullmatch(rf"(.+?) (?:in|by) ({P})(?: and (.+) in ({P}))? (?:of )?(records|values)", said):
            of_reference = self._of == "incident" or (usual is not None and usual.rows is self.past)
            earlier = self.past if of_reference else self._week_before(start - pd.Timedelta(days=1))
            names, shares = ([each for each in found.group(*at) if each] for at in ((1, 3), (2, 4)))
            for records, text in sides:
                for name, share in zip(names, text.split(" and ") if text else shares, strict=True):
                    form, *marks = marks_of(name, column, records.rows, found[5], earlier if records is now else None)
                    self._count(form, check_share(share, records, *marks))
        elif against or unaccounted(said, self.past):
            raise Untrue("nothing accounts for its figures")
        else:
            self.forms[self._of, "no figure"] += 1

    def _volume(self, count, against, now, start):
        """A usual range must reach to what some recent day had at these hours, and leave out today."""
        if int(count.replace(",", "")) != len(now.rows):
            raise Untrue(f"{count} is {len(now.rows)}")
        self._count("volume", None)
        if not (found := re.fullmatch(rf"about ({N})(?: to ({N})|( or more))?", against or "")):
            raise Untrue("its usual number is not marked")
        low, high = (float(each.replace(",", "")) for each in (found[1], found[2] or found[1]))
        if low <= len(now.rows) <= (np.inf if found[3] else high):
            raise Untrue("the number is among the usual ones")
        wall = [each.tz_convert(self.timezone) for each in (start, self._time)]
        days = [len(self._between(*(each - pd.DateOffset(days=back) for each in wall)).rows) for back in range(1, 29)]
        if low > poisson.isf(CHANCE, max(days) + 1) or (not found[3] and high < poisson.ppf(CHANCE, min(days))):
            raise Untrue(f"recent days had {min(days)} to {max(days)}")
        self.counts[self._of, "marked"] += 1 + bool(found[2])

    def _cause(self, said, column, now, start):
        usual = self._week_before(start)
        if self._of == "incident":
            usual = pd.concat([self.past, usual])
        for part in said.split("; "):
            if form := check_cause(part, column, now.rows, usual):
                self.forms[self._of, form] += 1
                self.counts[self._of, "of causes"] += 1
