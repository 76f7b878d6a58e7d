"""What alerts say: the figures of the monitor's own sentences, with no value of a record in any label."""

import re
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

import streamdrift
from streamdrift.core.answers import Answer
from streamdrift.core.results import Incident, Segment, Signal, Snapshot
from streamdrift.exporter.sentences import pieces
from tests.support.breaks import AMOUNT, COUNTRY, PLACED, VOLUME, opened, still_open
from tests.support.quality import LOG_LOSS, NOON, RECALL

FIGURES = {"cause": "about 1/60 of its usual size", "seen": "median -2,390.5", "period": "since 9:00", "usual": "2e-07"}
TOLD = replace(AMOUNT, figures=FIGURES)


def said(snapshot):
    """As the rules join them, by break, column and form."""
    return {
        key: "".join(f"{value:,.15g}" * bool(at) + labels[-1] for at, (labels, value) in enumerate(parts))
        for key, parts in groupby(pieces(snapshot), lambda piece: piece[0][1:4])
    }


def of_break(*signals, segments=(), **changes):
    found = replace(still_open(opened("b", 100, *signals)), **changes)
    return {form: text for (_, _, form), text in said(Snapshot("m", breaks=(found,), segments=segments)).items()}


def test_a_break_is_told_by_the_column_that_names_it_with_the_others_and_its_deploy():
    mark = Answer("a", "mark", note="v42\n<b>", since=NOON)
    echo, gaps = Signal(None, "joint", "pca"), replace(COUNTRY, figures={"seen": "missing in 9%", "period": "now"})
    assert of_break(gaps, TOLD, echo, VOLUME, column="amount", kind="distribution", mark=mark) == {
        "short": "median -2,390.5, against 2e-07",
        "long": "amount: about 1/60 of its usual size; median -2,390.5 since 9:00, against 2e-07. "
        f'Also changed: country, volume. It follows the deploy "v42\\n<b>" of {NOON.day} {NOON:%B} 12:00 UTC.',
    }


def test_a_break_of_an_older_state_still_says_what_and_since_when():
    assert of_break(AMOUNT) == {"long": "amount: changed (distribution) since about 11 March 00:00:40 UTC."}


@pytest.mark.parametrize(
    ("among", "segment", "scope"),
    [
        ({"among": "in country=FR"}, {"country": "FR"}, ""),
        ({"among": "in country=FR"}, None, " in country=FR"),
        ({}, {"country": "FR"}, " in the whole stream"),
    ],
)
def test_figures_say_whose_they_are_unless_they_are_those_of_the_breaks_segment(among, segment, scope):
    told = of_break(replace(AMOUNT, figures=FIGURES | among), segment=segment)
    assert told["short"] == f"median -2,390.5{scope}, against 2e-07"
    assert told["long"].startswith(f"amount{scope or ' in country=FR'}: ")


def test_a_slice_names_its_level_only_in_a_column_of_segments():
    where = "About 94% of the affected records have {}, which is about 11% of traffic."
    assert of_break(PLACED)["long"].endswith(where.format("one value of app"))
    assert of_break(PLACED, segments=(Segment("app", "ios", 0.5, 9, "sound"),))["long"].endswith(
        where.format("app=android")
    )


def test_a_wide_incident_has_sentences_for_its_largest_effects_and_the_quality_that_harm_is_judged_by():
    signals = tuple(replace(TOLD, column=f"c{at}", effect=at / 1000) for at in range(500))
    told = said(Snapshot("m", incident=Incident("i", 9, None, 1200, None, 0, signals), quality=(RECALL, LOG_LOSS)))
    assert [column for _, column, _ in told] == [*(f"c{at}" for at in range(499, 489, -1)), ""]
    assert told["", "", "overall"] == (
        "The incident began at about row 1,200. The model's recall is 0.7 when last measured and an estimated 0.5 "
        "for the latest records, against 0.8 usually and a limit of 0.75."
    )


def records(count, seed):
    rng = np.random.default_rng(seed)
    return {
        "amount": rng.lognormal(3, 0.5, count).round(2),
        "salary": rng.lognormal(10, 0.5, count).round(2),
        "city": rng.choice(["hushA", "hushB", "hushC"], count).astype(object),
        "zip": rng.choice(["7770001", "7770002"], count).astype(object),
    }


@pytest.fixture(scope="module")
def reference():
    options = {"hop": "100rows", "window": "100rows", "private": "salary", "type": {"zip": "category"}}
    return streamdrift.fit(records(8000, 0), **options)


def after(reference, column, fault):
    monitor, faulty = streamdrift.Monitor(reference), records(400, 2)
    monitor.update(records(300, 1))
    monitor.update(faulty | {column: fault(faulty[column])})
    return monitor.snapshot(), faulty[column]


def test_the_medians_of_an_alert_are_those_of_the_records_and_samples_rather_than_labels(reference):
    snapshot, sound = after(reference, "amount", lambda values: values * 100)
    told, (found,) = said(snapshot), snapshot.breaks
    seen, usual = re.fullmatch(
        r"median ([\d,]+), against (?:about )?(\S+) in the .*", told[found.id, "amount", "short"]
    ).groups()
    assert float(seen.replace(",", "")) == round(np.median(sound[:100] * 100))
    assert float(usual) == pytest.approx(np.exp(3), rel=0.05)
    assert told[found.id, "amount", "long"].startswith(found.signals[0].description)
    assert told["", "amount", "long"].startswith(
        next(each.description for each in snapshot.incident.signals if each.column)
    )
    assert not any(figure in labels[-1] for labels, _ in pieces(snapshot) for figure in (seen, usual))


@pytest.mark.parametrize(
    ("column", "fault", "words"),
    [
        ("city", lambda values: np.where(values == "hushA", "hushNew", values), "new levels in "),
        ("city", lambda values: np.where(values == "hushA", "hushB", values), "one level in "),
        ("city", lambda values: np.full(len(values), "hushC"), "in 100% of "),
        ("zip", lambda values: np.where(values == "7770001", "7770009", values), "new levels in "),
        ("amount", lambda values: np.where(values > 20, "hushError", values.astype(str)), "not a valid number in "),
    ],
)
def test_no_level_or_text_of_a_record_is_exported(reference, column, fault, words):
    snapshot, _ = after(reference, column, fault)
    (found,), told = snapshot.breaks, said(snapshot)
    assert re.search("hush|777", found.signals[0].description)
    assert words in told[found.id, column, "short"]
    assert "%" in told["", column, "long"]
    figures = [each.figures for each in (*found.signals, *snapshot.incident.signals)]
    assert not re.search("hush|7,?77", str([told, figures]))


def test_a_private_column_has_no_figure(reference):
    snapshot, _ = after(reference, "salary", lambda values: values * 100)
    own = [(labels, value) for labels, value in pieces(snapshot) if labels[2] == "salary"]
    assert {labels[1] for labels, _ in own} == {"", snapshot.breaks[0].id}
    assert {(labels[4], value) for labels, value in own} == {("00", 0)}
