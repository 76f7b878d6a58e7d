"""Each thing that a pipeline can do to data is one break, with a sentence that is true and records that show it."""

import re

import numpy as np
import pandas as pd
import pytest

import streamdrift
import streamdrift.packing
from tests.support.shop import DAY, MONDAY, broken, during, hundredfold, lives, of_kind, shop
from tests.support.streams import replayed

START, END = 22.5, 23.5


def some(rows, share):
    return np.random.default_rng(1).random(len(rows)) < share


def shuffled(values):
    return np.random.default_rng(1).permutation(values.to_numpy())


# The change, the first signal, its sentence, and what holds of each example's values.
FAULTS = {
    "cents": (hundredfold, ("amount", "distribution"), "about 100 times its usual size", lambda v: v["amount"] > 500),
    "a tenth": (
        lambda r: r.assign(age=r.age / 10),
        ("age", "distribution"),
        "about 1/10 of its usual size",
        lambda v: v["age"] < 12,
    ),
    "rounded": (
        lambda r: r.assign(amount=r.amount.round()),
        ("amount", "distribution"),
        r"rounded to whole numbers; whole numbers in 100% of values",
        lambda v: isinstance(v["amount"], int),
    ),
    "offset": (lambda r: r.assign(score=r.score + 3), ("score", "distribution"), "median", lambda v: v["score"] > 2),
    "wider": (lambda r: r.assign(score=r.score * 3), ("score", "distribution"), "", lambda v: abs(v["score"]) > 2),
    "a default": (
        lambda r: r.assign(score=r.score.mask(some(r, 0.3), 0.0)),
        ("score", "stuck"),
        r"0 may be a default value; exactly 0 in [23]\d% of records",
        lambda v: v["score"] == 0,
    ),
    "stuck": (
        lambda r: r.assign(age=41.0),
        ("age", "stuck"),
        "may be frozen at 41; exactly 41 in 100% of records",
        lambda v: v["age"] == 41,
    ),
    "missing": (
        lambda r: r.assign(amount=r.amount.mask(some(r, 0.3))),
        ("amount", "missing"),
        r"values gone missing; missing in [23]\d% of records",
        lambda v: v["amount"] is None,
    ),
    "unreadable": (
        lambda r: r.assign(amount="oops"),
        ("amount", "invalid"),
        "values have become unreadable; not a valid number, such as oops, in 100% of records",
        lambda v: v["amount"] == "oops",
    ),
    "respelt": (
        lambda r: r.assign(country=r.country.replace("FR", "fr")),
        ("country", "unseen"),
        r"FR may have been renamed to fr; new level fr in [123]\d% of records",
        lambda v: v["country"] == "fr",
    ),
    "a flag": (
        lambda r: r.assign(member=True),
        ("member", "distribution"),
        "may be frozen at true; false in 0% of values",
        lambda v: v["member"] == "true",
    ),
    "a join": (
        lambda r: r.assign(items=shuffled(r["items"])),
        (None, "joint"),
        "amount and items follow each other less closely",
        lambda v: not 8 < v["amount"] / v["items"] < 11,
    ),
    "sent twice": (
        lambda r: pd.concat([r, r]),
        (None, "duplicates"),
        "records are being repeated; an earlier record is repeated by 50% of records",
        lambda v: True,
    ),
    "mostly lost": (lambda r: r[some(r, 0.15)], (None, "volume"), r"records may have been lost; \d+ records", None),
    "all lost": (lambda r: r.iloc[:0], (None, "volume"), "volume: records may have been lost; 0 records", None),
    "a flood": (lambda r: shop(START, END, seed=5, per_hour=600), (None, "volume"), "records", None),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_one_break_that_lasts_as_long(reference, week, name):
    change, signal, sentence, shows = FAULTS[name]
    log = broken(week, START, END, change)
    events = replayed(reference, log.astype({"amount": str}) if name == "unreadable" else log)
    ((_, opened, closed, reason),) = lives(events)
    assert START < opened <= START + 4 / 24
    assert (END < closed <= END + 9 / 24, reason) == (True, "recovered")
    (page,) = of_kind(events, "break_opened")
    assert (page.signals[0].column, page.signals[0].kind) == signal
    assert re.search(f"{sentence}.* since 23 January 12:00 UTC", page.signals[0].description)
    assert page.details["since_time"] == "2024-01-23T12:00:00Z"
    assert page.details["since_row"] == during(log, 0, START).sum()
    assert page.row == during(log, 0, opened).sum()
    assert 0 < page.signals[0].effect <= 1
    examples = [event for event in of_kind(events, "examples") if event.row == page.row]
    if shows:
        assert 2 <= len(examples[0].details["records"]) <= 10
        assert all(shows(record["values"]) for record in examples[0].details["records"])
    else:
        assert not examples


def test_the_figures_of_a_sentence_are_those_of_the_records(reference, week):
    log = broken(week, START, END, FAULTS["missing"][0])
    events = replayed(reference, broken(log, 24.5, 25, FAULTS["mostly lost"][0]))
    gaps, loss = of_kind(events, "break_opened")
    share = log.amount[during(log, START) & (log.ts < gaps.time)].isna().mean()
    assert f"missing in {share:.0%} of records" in gaps.signals[0].description
    assert f"; {loss.row - loss.details['since_row']} records since" in loss.signals[0].description


def test_records_that_are_sent_again_with_a_new_time_are_duplicates(week):
    def numbered(log):
        return log.assign(order=[f"order-{time.value}" for time in log.ts])

    reference = streamdrift.fit(numbered(shop(0, 21)), time="ts", id="order", hop="1h")
    log = broken(numbered(week), START, END, lambda r: pd.concat([r, r.assign(ts=r.ts + pd.Timedelta(minutes=70))]))
    assert [life[0] for life in lives(replayed(reference, log))] == ["duplicates"]


def rich(first_day, last_day, seed):
    rng, rows = np.random.default_rng(seed), (last_day - first_day) * 24 * 20
    words = np.array("where is my card please help with the last payment it was declined twice today".split())  # noqa: SIM905
    ramp = np.linspace(40, 200, 8)[:, None] + np.zeros(8)
    return {
        "ts": (MONDAY.value // 1000 + 180_000_000 * np.arange(first_day * 480, last_day * 480)).astype("M8[us]"),
        "text": np.array([" ".join(rng.choice(words, rng.integers(5, 12))) for _ in range(rows)], object),
        "vector": rng.normal(size=(rows, 12)).astype(np.float32),
        "image": (ramp + rng.normal(0, 15, (rows, 8, 8))).clip(0, 255).astype(np.uint8),
        "p": rng.beta(0.7, 2, rows),
    }


@pytest.fixture(scope="module")
def rich_reference():
    return streamdrift.fit(rich(0, 14, 0), time="ts", probabilities="p", hop="1h")


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("text", lambda v: [each[:12] for each in v]),
        ("text", lambda v: [each.encode("utf-16-le").hex()[: len(each)] for each in v]),
        ("text", lambda v: "the server could not answer this one today"),
        ("vector", lambda v: v / np.linalg.norm(v, axis=1, keepdims=True)),
        ("vector", lambda v: v[0]),
        ("image", lambda v: v // 3),
        ("image", lambda v: v[:, ::-1]),
        ("p", lambda v: 1 - v),
        ("p", lambda v: 0.25),
    ],
)
def test_text_vectors_images_and_model_outputs_break_too(rich_reference, column, change):
    log = rich(14, 17, 1)
    log[column][480:720] = change(log[column][480:720])
    events = replayed(rich_reference, log)
    ((_, opened, closed, reason),) = lives(events)
    assert (15 < opened <= 15 + 3 / 24, 15.5 < closed <= 16, reason) == (True, True, "recovered")
    (page,) = of_kind(events, "break_opened")
    assert column in [signal.column for signal in page.signals]
    assert all(signal.description for signal in page.signals)
    assert all(480 <= record["offset"] < 720 for record in of_kind(events, "examples")[0].details["records"])


def test_a_private_column_breaks_without_showing_a_value(week):
    reference = streamdrift.fit(shop(0, 21), time="ts", hop="1h", private="amount,country")
    log = broken(week, START, END, lambda r: hundredfold(r).assign(country="Atlantis"))
    watcher = streamdrift.Monitor(reference)
    events = of_kind(watcher.update(log[during(log, 0, 23)]), "break_opened", "break_updated", "examples")
    assert {signal.column for signal in events[0].signals} >= {"amount", "country"}
    assert not any(
        re.search(r"\d", each.description.partition(" since ")[0]) for each in events[0].signals if each.column
    )
    assert "Atlantis" not in repr([event.to_dict() for event in events])
    assert b"Atlantis" not in streamdrift.packing.pack(watcher.state())


def test_a_factor_that_begins_within_an_hour_is_named_with_its_minute(reference, week):
    start = START + 40 / 1440
    log = broken(week, start, END, hundredfold)
    (page,) = of_kind(replayed(reference, log), "break_opened")
    values = log.amount[during(log, start) & (log.ts < page.time)]
    first = log.ts[during(log, start)].iloc[0]
    before = log.amount[log.ts.between(first.floor("min") - DAY, first.floor("min"), "left")].median()
    assert page.signals[0].description == (
        f"amount: about 100 times its usual size; median {values.median():,.0f} since 23 January {first:%H:%M} UTC "
        f"(as of 13:00), against {before:.3g} in the 24 hours before"
    )


def test_a_loss_is_set_beside_the_usual_volume(reference, week):
    (page,) = of_kind(replayed(reference, broken(week, START, END, FAULTS["all lost"][0])), "break_opened")
    low, high = map(
        int, re.search(r"against about (\d+) to (\d+) at these hours", page.signals[0].description).groups()
    )
    assert low <= (during(week, START) & (week.ts < page.time)).sum() <= high
