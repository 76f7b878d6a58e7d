"""Model quality and verdicts on the page."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.core.results import Event, Figure, Incident, Quality, Snapshot
from streamdrift.report import History, render_monitor
from tests.support.breaks import AMOUNT, closed, judged, opened, still_open
from tests.support.browser import evaluate
from tests.support.quality import LOG_LOSS, RECALL

HOP, WINDOW = 100, 1000


@pytest.fixture(scope="module")
def reference():
    return streamdrift.fit({"x": np.random.default_rng(0).normal(size=3000)}, hop=f"{HOP}rows")


@pytest.fixture(scope="module")
def look(reference):
    looks = []
    streamdrift.Monitor(reference, on_look=looks.append).update({"x": np.random.default_rng(1).normal(size=HOP)})
    return looks[0]


class Model:
    """Its recall is 80%, but for the rows of `dip`. Labels come `lag` rows late, and never for the rows of `gap`."""

    def __init__(self, dip=range(0), lag=0, gap=range(0)):
        self.dip, self.lag, self.gap, self.asked = dip, lag, gap, 0

    def figure(self, row):
        value = 0.8 - 0.6 * len(range(max(row - WINDOW, self.dip.start), min(row, self.dip.stop))) / WINDOW
        return Figure(value, value - 0.2, value + 0.2, WINDOW, max(row - WINDOW, 0), None, row, None)

    def at(self, row):
        self.asked += 1
        labelled = self.gap.start if row - self.lag in self.gap else row - self.lag
        return (Quality("recall", 0.8, 0.75, self.figure(labelled) if labelled > 0 else None, self.figure(row)),)

    def show(self, history, look, first, last):
        for row in range(first + HOP, last + HOP, HOP):
            history.look(replace(look, row=row, quality=lambda row=row: self.at(row)))
        return Snapshot("m", last, windows=1, quality=self.at(last))


def section(page, name):
    return re.search(f'<section id="{name}".*?</section>', page, re.DOTALL)[0]


def text(markup):
    return " ".join(html.unescape(re.sub("<.*?>", " ", markup)).split())


def value_at(page, y):
    top, bottom = (float(each) / 100 for each in re.search(r'axis">.*?>([\d.]+)%.*?([\d.]+)%', page).groups())
    return top - y / 100 * (top - bottom)


def stretches(page, kind):
    """Each unbroken stretch of a line, as shares of the chart's width and as values."""
    width = int(re.search(r'viewBox="0 -3 (\d+)', section(page, "quality"))[1])
    outline = re.search(f'class="{kind} line" d="M(.*?)"', page)[1]
    runs = (np.array(run.split(), float).reshape(-1, 2).T for run in outline.split("M"))
    return [(x / width, value_at(page, y)) for x, y in runs]


def test_the_latest_figures_are_given_with_their_intervals_periods_and_counts(reference):
    page = render_monitor(reference, Snapshot("m", quality=(RECALL, LOG_LOSS)), History(reference))
    assert text(section(page, "quality")).split(" limit ")[1].partition(" With broken")[0] == (
        "recall 70.0% 65.0% to 74.0% 50.0% 40.0% to 60.0% 80.0% 75.0% log loss 0.45 0.41 to 0.49 0.312 "
        "Measured on 380 labelled records from 11 Mar 2024 08:00 UTC to 11 Mar 2024 10:00 UTC. "
        "Estimated, without labels, for 400 records from 11 Mar 2024 10:00 UTC to 11 Mar 2024 12:00 UTC."
    )
    assert "Nothing has been measured" in render_monitor(
        reference, Snapshot("m", quality=(LOG_LOSS,)), History(reference)
    )
    assert 'id="quality"' not in render_monitor(reference, Snapshot("m"), History(reference))


def test_during_a_break_the_page_warns_against_its_own_estimate(reference):
    for breaks, tone in (((), "soft"), ((still_open(opened("b", 600, AMOUNT)),), "trouble")):
        page = render_monitor(reference, Snapshot("m", breaks=breaks, quality=(RECALL,)), History(reference))
        assert f'<p class="{tone}">With broken inputs' in page


def test_late_labels_are_drawn_at_their_own_time_with_a_gap_where_there_were_none(reference, look):
    history, model = History(reference), Model(range(2000, 3000), lag=2000, gap=range(4000, 6000))
    snapshot = model.show(history, look, 0, 10_000)
    page = render_monitor(reference, snapshot, history)
    (estimate,), (before, after) = stretches(page, "estimate"), stretches(page, "measured")
    assert [(x[0], x[-1]) for x, _ in (estimate, before, after)] == [(0.01, 1), (0.01, 0.4), (0.6, 0.8)]
    for x, value in (estimate, before):
        assert (x[value.argmin()], value.min()) == pytest.approx((0.3, 0.2), abs=0.002)
    levels = re.findall(r'class="(reference|limit)" d="M0 ([\d.]+)', section(page, "quality"))
    assert {name: value_at(page, float(y)) for name, y in levels} == pytest.approx(
        {"reference": 0.8, "limit": 0.75}, abs=0.002
    )
    assert "Labels up to 1,000" in text(page)

    final = render_monitor(reference, replace(snapshot, quality=Model().at(10_000)), history)
    assert stretches(final, "measured")[-1][0].tolist() == [0.9, 1]


def test_a_long_stream_costs_few_figures_and_flat_memory_and_keeps_a_short_dip(reference, look):
    history, model = History(reference), Model(dip=range(60_000, 61_500))
    model.show(history, look, 0, 250_000)
    size, model.asked = len(pack(history.quality.state())), 0
    page = render_monitor(reference, model.show(history, look, 250_000, 750_000), history)
    assert model.asked < 1.1 * 500_000 / (WINDOW / 2)
    assert len(pack(history.quality.state())) < 1.1 * size
    ((x, value),) = stretches(page, "measured")
    assert len(x) < 500
    assert (x[value.argmin()], value.min()) == pytest.approx((61_250 / 750_000, 0.2), abs=0.002)


def test_the_lines_are_the_same_after_a_restart_and_a_frozen_copy_stays_as_it_was(reference, look):
    whole, restarted, model = History(reference), History(reference), Model(dip=range(30_000, 130_000, 1), lag=700)
    earlier = model.show(whole, look, 0, 129_700)
    frozen, page = whole.frozen(), render_monitor(reference, earlier, whole)
    restarted.restore(unpack(pack(whole.state())))
    pages = [render_monitor(reference, model.show(each, look, 129_700, 132_000), each) for each in (whole, restarted)]
    assert section(pages[0], "quality") == section(pages[1], "quality")
    assert render_monitor(reference, earlier, frozen) == page


HARMFUL = "harmful for 11 Mar 2024 00:09 UTC to 11 Mar 2024 00:12 UTC: So it was at 720."
BENIGN = "likely benign for 11 Mar 2024 00:13 UTC to 11 Mar 2024 00:14 UTC: So it was at 840."
VERDICTS = judged("b", 600, "unknown"), judged("b", 720, "harmful", 540), judged("b", 840, "likely_benign", 780)


def test_an_open_break_leads_with_its_current_verdict_and_a_closed_one_with_its_worst(reference):
    history, start = History(reference), opened("b", 600, AMOUNT)
    for event in (start, *VERDICTS):
        history.event(event)
    snapshot = Snapshot("m", breaks=(replace(still_open(start), verdict="likely_benign"),), breaks_total=1)
    page = render_monitor(reference, snapshot, history)
    assert text(page).count(f"{BENIGN} Earlier: {HARMFUL}") == 2
    assert "open likely benign amount" in text(page)
    assert 'id="harm"' not in page
    assert "open likely benign amount" in text(render_monitor(reference, snapshot, History(reference)))

    history.event(closed("b", 900))
    restarted = History(reference)
    restarted.restore(unpack(pack(history.state())))
    told = text(section(render_monitor(reference, replace(snapshot, breaks=()), restarted), "breaks"))
    assert "recovered harmful amount" in told
    assert f"{HARMFUL} Later: {BENIGN}" in told


def test_an_incident_keeps_its_harmful_verdict_when_a_milder_one_follows(reference):
    history = History(reference)
    history.event(Event("incident_opened", "o", "m", "i", 600, None, (AMOUNT,)))
    for event in VERDICTS:
        history.event(replace(event, incident="i", details=event.details | {"break": None}))
    incident = Incident("i", 600, None, 540, None, 0, (AMOUNT,))
    page = render_monitor(reference, Snapshot("m", incident=incident, verdict="likely_benign"), history)
    assert f"{BENIGN} Earlier: {HARMFUL}" in text(section(page, "harm"))
    history.event(Event("incident_closed", "c", "m", "i", 900))
    page = render_monitor(reference, Snapshot("m", incidents=1), history)
    assert f"{HARMFUL} Later: {BENIGN}" in text(section(page, "harm"))


@pytest.mark.servers
def test_in_chromium_the_lines_fill_their_charts_on_a_phone(reference, look, tmp_path):
    history = History(reference)
    page = render_monitor(reference, Model(range(2000, 3000)).show(history, look, 0, 10_000), history)
    measure = """{
      overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
      lines: [...document.querySelectorAll(".line")].map((each) => each.getBoundingClientRect().width > 150),
      colours: new Set([...document.querySelectorAll(".quality .tall > *")].map((e) => style(e).stroke)).size,
    }"""
    # Two lines, two levels, and no stroke around the intervals.
    assert evaluate(page, measure, tmp_path, width=360) == {"overflow": 0, "lines": [True, True], "colours": 5}
