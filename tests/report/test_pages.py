import json
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import streamdrift
from streamdrift.core.packing import pack, unpack
from streamdrift.core.results import Signal
from streamdrift.report import History, render_comparison, render_monitor, track
from streamdrift.report.overlays import overlays
from tests.support.browser import evaluate
from tests.support.scored import OPTIONS, framed, scored

MARKUP = '<img src=x onerror="alert(1)"></td><script>1</script>{{7*7}}'
FIT = {"hop": "200rows", "false_alarm_every": "1000000rows"}


def watched(reference, *tables, **options):
    history = History(reference)
    monitor = streamdrift.Monitor(reference, on_look=history.look, **options)
    for table in tables:
        for event in monitor.update(table):
            history.event(event)
    return reference, monitor.snapshot(), history


def odd(table, level):
    rows = len(table)
    table = table.append_column("<b>kind</b>", pa.array(np.where(np.arange(rows) * 7919 % 11 < 5, level, "plain")))
    return table.append_column("pay", pa.array(np.where(np.arange(rows) % 3, "hush", "quiet")))


@pytest.fixture(scope="module")
def incident():
    reference = streamdrift.fit(odd(scored(8000, 0), "usual"), **OPTIONS, **FIT, private="pay")
    return watched(reference, odd(scored(2000, 1), "usual"), odd(scored(1000, 2, first=2000, spread=1), MARKUP))


@pytest.fixture(scope="module")
def pictured():
    rng = np.random.default_rng(0)
    sides = (rng.integers(most, size=(300, 12, 12, 3), dtype=np.uint8) for most in (256, 128))
    return render_comparison(streamdrift.compare(*sides), ("<i>old</i>", "new\udcff"))


def test_the_verdict_comes_first_and_the_sections_in_order(incident):
    reference, snapshot, history = incident
    broken = render_monitor(*incident)
    assert re.findall("<h[13]>(.*?)</h", broken)[:2] == [
        "Break: &lt;b&gt;kind&lt;/b&gt;",
        "Drift, and it hurts the model",
    ]
    assert re.findall('<section id="(.*?)"', broken)[:2] == ["breaks", "timeline"]
    assert "hush" not in broken

    page = render_monitor(reference, replace(snapshot, breaks=()), history)
    assert re.search("<h1>(.*?)</h1>", page, re.DOTALL)[1].strip() == "Drift, and it hurts the model"
    sections = re.findall('<section id="(.*?)"', page)
    assert sections == ["timeline", "quality", "map", "overlays", "records", "harm", "about"]
    assert "hush" not in page


def test_single_records_are_shown_only_when_asked(incident):
    first = next(iter(incident[2].incidents.values()))["explanation"]["records"][0]["id"]
    assert f">{first}<" in render_monitor(*incident, True)
    assert not re.search(r"\br2\d\d\d\b", render_monitor(*incident, False))


def test_no_data_and_a_dead_source_are_not_shown_as_fine(incident):
    assert "Not tested yet" in render_monitor(*watched(incident[0]))
    calm = watched(incident[0], odd(scored(2000, 1), "usual"))
    assert '<header class="good' in render_monitor(*calm)
    assert "Recent records against the reference" in render_monitor(*calm)
    assert '<header class="warn' in render_monitor(*calm, troubles=["The source cannot be reached."])


def test_a_history_survives_a_restart_and_another_reference(incident):
    reference, snapshot, history = incident
    state, same = unpack(pack(history.state())), History(reference)
    same.restore(state)
    for section in ("timeline", "quality", "records", "harm"):
        pages = (render_monitor(reference, snapshot, each) for each in (history, same))
        assert len({re.search(f'id="{section}".*?</section>', page, re.DOTALL)[0] for page in pages}) == 1

    other = streamdrift.fit(odd(scored(4000, 0), "usual").drop_columns("other"), **FIT, private="<b>kind</b>")
    moved = History(other)
    moved.restore(state)
    monitor = streamdrift.Monitor(other, on_look=moved.look)
    monitor.update(odd(scored(600, 1), "usual"))
    page = render_monitor(other, replace(monitor.snapshot(), incidents=1), moved)
    assert snapshot.incident.id in page
    assert "onerror" not in page


def test_an_open_incident_is_shown_when_the_history_was_lost(incident):
    assert incident[1].incident.id in render_monitor(incident[0], incident[1], History(incident[0]))


def test_steps_stay_few_and_lose_neither_records_nor_a_peak():
    steps = []
    for look in range(10_001):
        track.extend(steps, track.Step(look, None, 3, 1, look == 77, np.float32([9 if look == 77 else 0])))
    assert len(steps) <= track.MOST_STEPS
    assert len({step.looks for step in steps[:-1]}) == 1
    assert sum(step.rows for step in steps) == 30_003
    assert [step.strength[0] for step in steps if step.drift] == [9]


def test_overlays_share_their_bins_and_put_the_worst_first():
    before = {"a": np.arange(1000) % 4, "b": np.arange(1000) % 10 * 1.5, "c": np.arange(1000) % 7 * 1.5}
    now = before | {"a": before["a"] + 2, "c": [np.inf, -1.7e308, 1.7e308, None] * 250}
    schema, first, second = framed(before, now, type={"a": "number"})
    drawn = overlays(schema.fields, first, np.ones(1000), second, [Signal("a", "distribution", effect=0.5)], 9)
    assert [each["column"] for each in drawn] == ["a", "c", "b"]
    assert (drawn[0]["reference"], drawn[0]["current"]) == ([0.25] * 4 + [0, 0], [0, 0] + [0.25] * 4)
    assert sum(drawn[1]["current"]) + drawn[1]["missing"][1] == pytest.approx(1)


def test_a_hundred_columns_and_many_incidents_stay_under_two_megabytes():
    rng = np.random.default_rng(0)
    reference = streamdrift.fit(rng.normal(size=(3000, 100)), hop="50rows", window="100rows", alpha=0.001)
    looks = []
    monitor = streamdrift.Monitor(reference, on_look=looks.append)
    events = monitor.update(rng.normal(3, size=(150, 100)))
    history, look = History(reference), looks[-1]
    for number in range(3000):
        incident = replace(look.incident, id=f"incident{number // 100}")
        history.look(replace(look, strength=rng.exponential(0.5, len(look.names)), events=(), incident=incident))
        for event in events if number % 100 == 0 else ():
            history.event(replace(event, incident=incident.id))
    assert len(render_monitor(reference, monitor.snapshot(), history).encode()) < 2_000_000
    assert len(pack(history.state())) < 2_000_000


_MEASURE = """{
  text: document.body.innerText,
  injected: document.querySelectorAll("script, img:not([src^='data:']), h1 i, .over i, th b").length,
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  colours: [style(document.body).color, style(document.querySelector("section")).backgroundColor],
  pictures: [...document.images].map((each) => each.naturalWidth),
  charts: [...document.querySelectorAll("svg")].map((each) => each.getBoundingClientRect().width),
  fetched: frames[0].performance.getEntriesByType("resource").length,
}"""


@pytest.mark.servers
@pytest.mark.parametrize(("width", "dark"), [(1200, False), (360, True)])
def test_in_chromium_it_fits_is_legible_and_shows_markup_as_text(incident, tmp_path, width, dark):
    seen = evaluate(render_monitor(*incident), _MEASURE, tmp_path, width=width, dark=dark)
    assert MARKUP in seen["text"]
    assert "<b>kind</b>" in seen["text"]
    assert (seen["injected"], seen["overflow"], seen["fetched"]) == (0, 0, 0)
    assert min(seen["charts"]) > 150
    ink, paper = (np.mean([int(part) for part in re.findall(r"\d+", colour)]) for colour in seen["colours"])
    assert (ink - paper if dark else paper - ink) > 180


@pytest.mark.servers
def test_in_chromium_images_are_pictures(pictured, tmp_path):
    seen = evaluate(pictured, _MEASURE, tmp_path, width=360)
    assert seen["pictures"] == [12] * 25
    assert "<i>old</i>" in seen["text"]
    assert (seen["injected"], seen["overflow"]) == (0, 0)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_every_type_of_column_can_break_in_every_way(caplog):
    rng = np.random.default_rng(0)
    words = np.array(["the", "card", "was", "lost", "and", "my", "top", "up", "has", "not", "arrived"])

    def records(rows):
        return {
            "number": list(rng.normal(size=rows)),
            "flag": list(rng.random(rows) < 0.3),
            "level": list(rng.choice(["a", "b", "c"], rows)),
            "text": [" ".join(each) for each in rng.choice(words, (rows, 9))],
            "vector": rng.normal(size=(rows, 12)).tolist(),
            "p": list(rng.random(rows)),
            "y": list(rng.random(rows) < 0.5),
        }

    reference = streamdrift.fit(records(4000), probabilities="p", label="y", hop="100rows", alpha=0.001)
    extreme = {"number": [np.inf, -1.7e308] * 100, "p": [np.inf, -7.0] * 100, "vector": [[1e30] * 12, [0.0]] * 100}
    for broken in (extreme, *({name: [value] * 200 for name in records(1)} for value in (None, "junk"))):
        reference, snapshot, history = watched(reference, records(200) | broken)
        sections = re.findall('<section id="(.*?)"', render_monitor(reference, snapshot, history))
        assert ("breaks" in sections) == bool(snapshot.breaks_total)
        assert [each for each in sections if each != "breaks"][3:6] == ["overlays", "records", "harm"]
        assert snapshot.verdict != "likely_benign"
        json.dumps(history.frozen().incidents, allow_nan=False)
    assert "No explanation" not in caplog.text
    assert "without its description" not in caplog.text
