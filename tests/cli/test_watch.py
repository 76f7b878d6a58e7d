import csv
import io
import os
import re
import resource
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import Watch, read_events, streamdrift
from tests.support.orders import FIT, incidents, lines, orders

WATCH = ("log.jsonl", "--reference", "orders.sdref", "--state", "state", "--events", "events.jsonl")
ORDER = r"\bo[78]\d{3}\b"


def append(path, records):
    with path.open("a") as log:
        log.write(lines(records))


def kinds(events):
    return [decision[0] for _, decision in incidents(events) if decision[0] != "incident_updated"]


def test_kills_rotation_and_truncation_give_the_events_of_one_clean_run(here):
    records = orders(12_000, 9000, faults=[(13_500, 15_000)])
    log = here / "log.jsonl"
    append(log, records[:2500])
    with Watch(*WATCH) as watch:
        watch.reaches("records_total", 2500)
        watch.reaches("drift", 1)
        watch.until(lambda: "is open" in streamdrift("explain", "--state", "state").out)
        append(log, records[2500:2600])
    append(log, records[2600:2700])
    log.rename(here / "log.jsonl.1")
    append(log, records[2700:2800])
    with Watch(*WATCH) as watch:
        assert watch.until(lambda: {watch.metric("records_total")} - {None}).pop() > 0, "no zeros before the state"
        watch.reaches("records_total", 2800)
        assert (watch.metric("drift"), watch.metric("incidents_total")) == (1, 1), "the incident is still open"
        watch.stop()
    log.write_text(lines(records[2800:]))
    with Watch(*WATCH) as watch:
        watch.reaches("records_total", 9000)
        watch.stop()
    events = read_events("events.jsonl")
    clean = streamdrift("replay", "faulty.jsonl", "--reference", "orders.sdref", "--events", "-").events
    assert incidents(events) == incidents(clean)
    assert kinds(events) == ["incident_opened", "incident_closed"]
    assert {"event": "summary", "rows": 9000, "rejected": 0, "incidents": 1}.items() <= events[-1].items()


def test_standard_input_ends_with_a_summary_and_only_json(here):
    with (here / "faulty.jsonl").open() as log, Watch("-", *WATCH[1:3], "--events", "-", stdin=log) as watch:
        (here / "out").write_text(watch.wait().out)
    assert len(read_events("out")) == len((here / "out").read_text().splitlines())
    assert kinds(read_events("out")) == ["incident_opened", "incident_closed"]
    assert read_events("out")[-1]["rows"] == 9000


def test_sigterm_ends_a_watch_on_a_silent_pipe(here):
    with Watch("-", *WATCH[1:3], stdin=subprocess.PIPE) as watch, watch.process.stdin as pipe:
        pipe.write(lines(orders(12_000, 50)).encode())
        pipe.flush()
        watch.reaches("records_total", 50)
        assert "50 records, 0 incidents" in watch.stop().out


def oldest_thread_open_to_signals(process):
    """Other than the main one. Arrow's allocator has a thread that blocks them all."""
    threads = sorted(set(map(int, os.listdir(f"/proc/{process}/task"))) - {process})
    return next(each for each in threads if re.search(r"SigBlk:\s0+\n", Path(f"/proc/{each}/status").read_text()))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a sender choose the thread")
def test_signals_are_answered_when_another_thread_receives_them(here):
    with Watch("quiet.jsonl", "--reference", "orders.sdref") as watch:
        watch.reaches("records_total", 3000)
        other = oldest_thread_open_to_signals(watch.process.pid)
        (here / "orders.sdref").unlink()
        os.kill(other, signal.SIGHUP)
        watch.logs("not reloaded")
        os.kill(other, signal.SIGTERM)
        assert "3,000 records" in watch.wait().out


def test_a_reload_changes_muting_and_the_reference_and_survives_bad_ones(here):
    log, config = here / "log.jsonl", here / "drift.yaml"
    settings = "source: log.jsonl\nreference: orders.sdref\nstate: state\nevents: events.jsonl\n"
    config.write_text(settings + "mute: [amount]")
    always = [(0, 10**9)]
    append(log, orders(12_000, 1500, faults=always))
    with Watch("--config", config) as watch:
        watch.reaches("records_total", 1500)
        assert watch.metric("drift") == 0
        config.write_text(settings)
        watch.reload()
        watch.logs("reloaded, with")
        append(log, orders(13_500, 1500, faults=always))
        watch.reaches("drift", 1)

        config.write_text(settings + "windw: 1h")
        watch.reload()
        watch.logs("drift.yaml:5: unknown key")
        config.write_text(settings)
        (here / "orders.sdref").write_bytes(b"half a file")
        watch.reload()
        watch.logs("not reloaded")
        append(log, orders(15_000, 600, faults=always))
        watch.reaches("records_total", 3600)
        assert watch.metric("drift") == 1

        streamdrift("fit", log, "-o", "orders.sdref", *FIT)
        watch.reload()
        watch.reaches("drift", 0)
        append(log, orders(15_600, 2400, faults=always))
        watch.reaches("records_total", 6000)
        assert (watch.metric("drift"), watch.metric("incidents_total")) == (0, 1)
        watch.stop()
    (closed,) = (event for event in read_events("events.jsonl") if event["event"] == "incident_closed")
    assert closed["reason"] == "reference_changed"
    assert "reference_changed" in streamdrift("explain", "--state", "state").out


def test_learning_survives_a_kill_then_fits_and_monitors(here):
    log = here / "log.jsonl"
    arguments = ("log.jsonl", "--learn", "2h", *FIT, "--private", "country", *WATCH[3:])
    records = orders(0, 10_000, faults=[(9000, 10_000)])
    for record in records:
        record["country"] += "-secret"
    append(log, records[:4000])
    with Watch(*arguments) as watch:
        watch.reaches("records_total", 4000)
        assert (watch.metric("learning"), watch.get("/readyz")[0]) == (1, 200)
        assert "collecting" in watch.get("/")[1]
        watch.until(lambda: b"DE-secret" in (here / "state/default.sqlite").read_bytes())
    append(log, records[4000:])
    with Watch(*arguments) as watch:
        watch.reaches("drift", 1)
        learned = streamdrift("inspect", "state/default.sdref", "--json").events[0]["rows"]
        assert learned == pytest.approx(7200, abs=10)
        watch.reaches("records_total", 10_000 - learned)
        assert watch.metric("learning") == 0
        watch.stop()
    assert not any(b"DE-secret" in path.read_bytes() for path in (here / "state").iterdir())
    with Watch(*arguments) as watch:
        assert (watch.ready().metric("learning"), watch.metric("drift")) == (0, 1)


def test_a_wrong_column_is_heard_of_when_learning_starts(here):
    with Watch("quiet.jsonl", "--learn", "14d", "--time", "ts", "--id", "ordre") as watch:
        watch.logs("the fit at the end of learning will fail")
        assert '"order"' in watch.log
        assert "3,000 records" in watch.stop().out


def test_one_monitor_failing_leaves_the_others_running_and_a_reload_revives_it(here):
    (here / "drift.yaml").write_text(
        "state: state\nevents: events.jsonl\nmonitors:\n"
        "  good: {source: faulty.jsonl, reference: orders.sdref}\n"
        "  calm: {source: quiet.jsonl, reference: orders.sdref}\n"
        "  bad: {source: quiet.jsonl, reference: later.sdref}\n"
    )
    with Watch("--config", "drift.yaml") as watch:
        watch.reaches("monitor_failed", 1, monitor="bad")
        watch.reaches("records_total", 12_000)
        assert [watch.metric("incidents_total", monitor=name) for name in ("good", "calm")] == [1, 0]
        assert (watch.get("/healthz")[0], watch.get("/readyz")[0]) == (200, 200)
        assert "later.sdref" in watch.log
        (here / "later.sdref").write_bytes((here / "orders.sdref").read_bytes())
        (here / "drift.yaml").write_text((here / "drift.yaml").read_text().replace("  calm", "# calm"))
        watch.reload()
        watch.reaches("records_total", 3000, monitor="bad")
        watch.reaches("records_total", None, monitor="calm")
        assert watch.metric("monitor_failed") == 0
        watch.stop()
    summaries = {each["monitor"]: each["rows"] for each in read_events("events.jsonl") if each["event"] == "summary"}
    assert summaries == {"good": 9000, "calm": 3000, "bad": 3000}


def scored(first, count, **options):
    return [
        {**each, "guess": each["amount"] > 20, "truth": each["amount"] > 21} for each in orders(first, count, **options)
    ]


def test_explain_shows_a_running_monitors_incident_and_judges_exported_records(here):
    (here / "scored.jsonl").write_text(lines(scored(0, 6000)))
    streamdrift("fit", "scored.jsonl", "-o", "orders.sdref", *FIT, "--prediction", "guess", "--label", "truth")
    records = scored(6000, 3000, faults=[(7500, 9000)])
    append(here / "log.jsonl", ({key: value for key, value in each.items() if key != "truth"} for each in records))
    with Watch(*WATCH) as watch:
        watch.reaches("drift", 1)
        watch.until(lambda: "Most anomalous" in streamdrift("explain", "--state", "state").out)
        explained = streamdrift("explain", "--state", "state", "--json").events[0]
        page = watch.get("/")[1]
        assert "amount" in page
        assert not re.search(ORDER, page), "single records need --show-records"
        with Watch(*WATCH) as second:
            assert "Another process" in second.wait(3).log
        watch.stop()
    with Watch(*WATCH, "--show-records") as watch:
        assert re.search(ORDER, watch.ready().get("/")[1])
    out = streamdrift("explain", "--state", "state", explained["incident"][:4], "--export", "top.csv").out
    assert "is open" in out
    assert "amount" in out
    rows = list(csv.DictReader(io.StringIO((here / "top.csv").read_text())))
    assert all(7500 <= int(row["id"][1:]) < 9000 for row in rows[:20])
    with (here / "top.csv").open("w", newline="") as filled:
        writer = csv.DictWriter(filled, rows[0])
        writer.writeheader()
        writer.writerows({**row, "true_label": "false"} for row in rows)
    assert "Harm: harmful" in streamdrift("explain", "--state", "state", "--labelled", "top.csv").out
    assert "already holds" in streamdrift("explain", "--state", "state", "--export", "top.csv", status=2).err
    assert explained["incident"] in streamdrift("explain", "--state", "state", "zzz", status=2).err


def test_late_labels_are_joined_across_a_restart(here):
    (here / "scored.jsonl").write_text(lines(scored(0, 6000)))
    streamdrift("fit", "scored.jsonl", "-o", "orders.sdref", *FIT, "--prediction", "guess", "--label", "truth")
    records = scored(6000, 4000)
    labels = [{"order": each["order"], "truth": each.pop("truth") ^ (n % 3 == 0)} for n, each in enumerate(records)]
    append(here / "log.jsonl", records[:3000])
    (here / "labels.jsonl").touch()
    with Watch(*WATCH, "--labels", "labels.jsonl") as watch:
        watch.reaches("records_total", 3000)
        assert watch.metric("drift") == 0
        watch.stop()
    append(here / "labels.jsonl", labels[:3000])
    with Watch(*WATCH, "--labels", "labels.jsonl") as watch:
        watch.ready()
        append(here / "log.jsonl", records[3000:])
        watch.reaches("signal_drift", 1, kind="performance")


def test_a_disk_that_fills_stops_the_monitor_and_keeps_the_last_checkpoint(here):
    records = orders(12_000, 9000, faults=[(13_500, 15_000)])
    append(here / "log.jsonl", records[:100])
    with Watch(*WATCH) as watch:
        watch.reaches("records_total", 100)
        watch.stop()
    size = (here / "state/default.sqlite").stat().st_size
    append(here / "log.jsonl", records[100:])
    with Watch(*WATCH, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))) as watch:
        assert "Free some space" in watch.wait(3).log
    with Watch(*WATCH) as watch:
        watch.reaches("records_total", 9000)
        watch.stop()
    assert kinds(read_events("events.jsonl")) == ["incident_opened", "incident_closed"]


def test_a_state_from_a_newer_version_is_refused_and_kept(here):
    from streamdrift.service.store.database import Store

    store = Store("state", "default")
    store.save({})
    store.close()
    with sqlite3.connect(store.path) as database:
        database.execute("PRAGMA user_version = 99")
    before = store.path.read_bytes()
    with Watch("quiet.jsonl", *WATCH[1:]) as watch:
        assert "newer streamdrift" in watch.wait(3).log
    assert store.path.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("quiet.jsonl",), 2, "--learn"),
        (("absent.jsonl", "--reference", "orders.sdref"), 3, "absent.jsonl"),
    ],
)
def test_a_watch_that_cannot_start_says_why(here, arguments, status, message):
    with Watch(*arguments) as watch:
        assert message in watch.wait(status).log
