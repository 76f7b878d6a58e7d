import json
import subprocess
import sys

import pytest

from streamdrift.cli.narrator import Narrator
from streamdrift.core.results import Event, Signal
from tests.support.commands import COMMAND, read_events, streamdrift
from tests.support.orders import FIT, incidents, lines, orders

REPLAY = ("replay", "faulty.jsonl", "--reference", "orders.sdref")


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from streamdrift.cli import group, run\n"
        "statuses = [run(['--help']), run(['--version']), *(run([name, '--help']) for name in group.commands)]\n"
        "heavy = {'torch', 'kafka', 'confluent_kafka', 'numpy', 'pyarrow', 'rich', 'yaml'} & set(sys.modules)\n"
        "assert not heavy and not any(statuses), (heavy, statuses)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--false-alarm-every" in done.stdout


def test_fit_says_what_it_monitors_and_what_it_left_out(here):
    out = streamdrift("fit", "before.jsonl", "-o", "new.sdref", *FIT, "--ignore", "wei*").out
    assert "12,000" in out
    assert "amount, country" in out
    assert "weight (is ignored)" in out


def test_fitting_again_names_the_options_that_were_forgotten(here):
    again = ("fit", "quiet.jsonl", "-o", "orders.sdref")
    assert "The earlier" not in streamdrift(*again, *FIT, "--private", "country").err
    assert "fitted with --id order --private country --hop 5m" in streamdrift(*again, "--time", "ts").err


def test_a_signal_that_rejoins_prints_no_empty_heading(capsys):
    narrate, signals = Narrator(), (Signal("amount", "distribution"),)
    for kind in ("incident_opened", "incident_updated"):
        narrate(Event(kind, "id", "orders", "incident", 100, None, signals, {}))
    assert "grew" not in capsys.readouterr().out


def test_fit_from_standard_input_gives_the_reference_that_the_file_gives(here):
    with (here / "before.jsonl").open() as data:
        subprocess.run([*COMMAND, "fit", "-", "-o", "piped.sdref", *FIT], stdin=data, check=True, capture_output=True)
    piped, filed = (streamdrift("inspect", name, "--json").events[0] for name in ("piped.sdref", "orders.sdref"))
    assert piped == filed


def test_inspect_shows_columns_windows_and_the_smallest_change(here):
    out = streamdrift("inspect", "orders.sdref").out
    for expected in ("amount", "3 levels", "order", "5m, 20m", "3000d", "Smallest change"):
        assert expected in out


def test_replay_tells_the_story_and_fails_only_when_asked(here):
    out = streamdrift(*REPLAY).out
    assert out.index("opened at 2024-03-01T03:50:00Z (row 1,800)") < out.index("amount") < out.index("closed at")
    assert "Most anomalous records" in out
    assert out.endswith("9,000 records, 1 incident, 1 break.\n")
    streamdrift(*REPLAY, "--fail-on-drift", status=1)
    streamdrift("replay", "quiet.jsonl", "--reference", "orders.sdref", "--fail-on-drift")


def test_events_on_standard_output_are_all_that_is_printed_and_a_file_gets_the_same(here):
    events = streamdrift(*REPLAY, "--events", "-", "--name", "orders").events
    assert [event[0] for _, event in incidents(events)][:: len(incidents(events)) - 1] == [
        "incident_opened",
        "incident_closed",
    ]
    assert {"event": "summary", "monitor": "orders", "rows": 9000, "incidents": 1}.items() <= events[-1].items()
    (here / "events.jsonl").write_text('{"from": "an earlier run"}\n')
    streamdrift(*REPLAY, "--events", "events.jsonl", "--name", "orders", "--report", "report.html")
    assert read_events("events.jsonl") == events
    assert "amount" in (here / "report.html").read_text()


def test_raw_data_serves_as_a_reference(here):
    on_the_spot = streamdrift("replay", "faulty.jsonl", "--reference", "before.jsonl", *FIT, "--events", "-")
    assert incidents(on_the_spot.events) == incidents(streamdrift(*REPLAY, "--events", "-").events) != []


def test_muting_needs_no_new_fit(here):
    assert streamdrift(*REPLAY, "--mute", "am*", "--events", "-").events[-1]["incidents"] == 0


def test_since_until_and_where_select_from_the_log(here):
    selection = ("--since", "2024-03-01 04:00", "--until", "2024-03-01T05:00:00Z", "--where", "country=DE")
    records = [json.loads(line) for line in (here / "faulty.jsonl").read_text().splitlines()]
    expected = sum(record["country"] == "DE" for record in records[2400:6000])
    assert streamdrift(*REPLAY, *selection, "--events", "-").events[-1]["rows"] == expected


def test_an_injected_shift_is_caught(here):
    shift = ("--inject", "scale:column=weight,by=2,from=1500", "--events", "-")
    events = streamdrift("replay", "quiet.jsonl", "--reference", "orders.sdref", *shift).events
    opened = next(event for event in events if event["event"] == "incident_opened")
    assert opened["row"] == 1800
    assert "weight" in [signal["column"] for signal in opened["signals"]]


def test_a_broken_record_is_counted_and_set_aside_and_the_run_goes_on(here):
    records = orders(12_000, 1000)
    records[700]["ts"] = "soon"
    (here / "log.jsonl").write_text(lines(records[:500]) + '{"amount": 1\n' + lines(records[500:]))
    done = streamdrift("replay", "log.jsonl", "--reference", "orders.sdref", "--dead-letters", "dead.jsonl")
    assert "999 records, 2 rejected" in done.out
    assert "1 malformed, 1 time" in done.err
    letters = [(each["reason"], each["offset"]) for each in read_events("dead.jsonl")]
    assert letters == [("malformed", 500), ("time", 701)]


def test_a_log_in_which_nothing_was_tested_says_so(here):
    assert "nothing was tested" in streamdrift(*REPLAY, "--where", "country=XX").err


def test_labels_in_any_order_reveal_a_model_that_went_wrong(here):
    def scored(first, count):
        return [{**each, "guess": each["amount"] > 20, "truth": each["amount"] > 21} for each in orders(first, count)]

    before = scored(0, 6000)
    (here / "truths.csv").write_text(
        "Order,truth\n" + "".join(f"{each['order']},{each.pop('truth')}\n" for each in before)
    )
    (here / "scored.jsonl").write_text(lines(before))
    streamdrift(
        "fit",
        "scored.jsonl",
        "-o",
        "m.sdref",
        *FIT,
        "--prediction",
        "guess",
        "--label",
        "truth",
        "--labels",
        "truths.csv",
    )
    log = scored(6000, 6000)
    labels = [
        {"order": each["order"], "truth": each.pop("truth") ^ (n > 3000 and n % 3 == 0)} for n, each in enumerate(log)
    ]
    (here / "log.jsonl").write_text(lines(log))
    (here / "labels.jsonl").write_text(lines(reversed(labels)))
    events = streamdrift(
        "replay", "log.jsonl", "--reference", "m.sdref", "--labels", "labels.jsonl", "--events", "-"
    ).events
    opened = next(event for event in events if event["event"] == "incident_opened")
    assert [signal["kind"] for signal in opened["signals"]] == ["performance"]
    assert 3000 < opened["row"] < 4500


def test_compare_prints_a_verdict_or_json(here):
    assert streamdrift("compare", "before.jsonl", "quiet.jsonl", "--alpha", "0.001").out.startswith("No drift found")
    out = streamdrift("compare", "quiet.jsonl", "faulty.jsonl", "--fail-on-drift", "--report", "r.html", status=1).out
    assert out.startswith("Drift")
    assert "amount" in out.splitlines()[1]
    assert "amount" in (here / "r.html").read_text()
    (result,) = streamdrift("compare", "quiet.jsonl", "faulty.jsonl", "--json").events
    assert (result["drift"], result["rows"]) == (True, [3000, 9000])


def test_control_characters_from_the_data_do_not_reach_the_terminal(here):
    name = "\x1b[2Jam\nount"
    for path, factor in (("a.jsonl", 1), ("b.jsonl", 10)):
        (here / path).write_text(lines({name: each["amount"] * factor} for each in orders(0, 300)))
    out = streamdrift("compare", "a.jsonl", "b.jsonl").out
    assert "\x1b" not in out
    assert r"\x1b[2Jam\nount" in out


def test_a_reader_that_leaves_ends_the_run_quietly(here):
    process = subprocess.Popen([*COMMAND, *REPLAY, "--events", "-"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    with process:
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("fit absent.csv -o x.sdref", 3, "absent.csv"),
        ("fit before.jsonl", 2, "-o FILE.sdref"),
        ("fit before.jsonl -o before.jsonl", 2, "would overwrite an input"),
        ("fit before.jsonl -o absent/x.sdref", 2, "folder that does not exist"),
        ("fit before.jsonl -o x.sdref --time tss", 2, '"ts"'),
        ("fit before.jsonl -o x.sdref --ignore amuont", 2, '"amount"'),
        ("fit before.jsonl -o x.sdref --hop soon", 2, "--hop"),
        ("fit before.jsonl -o x.sdref --windw 1h", 2, "--window"),
        ("fit before.jsonl -o x.sdref --alpha 0.1 --false-alarm-every 3d", 2, "Give one of them"),
        ("fit before.jsonl -o x.sdref --since whenever --time ts", 2, "--since"),
        ("replay faulty.jsonl", 2, "--reference"),
        ("replay --reference orders.sdref", 2, "needs a log"),
        ("replay absent.csv --reference orders.sdref --events kept.jsonl", 3, "absent.csv"),
        ("replay faulty.jsonl --reference absent.sdref", 3, "absent.sdref"),
        ("replay faulty.jsonl --reference cut.sdref", 3, "damaged"),
        ("replay faulty.jsonl --reference orders.sdref --hop 1h", 2, "only a new fit"),
        ("replay faulty.jsonl --reference orders.sdref --mute amuont", 2, '"amount"'),
        ("replay faulty.jsonl --reference orders.sdref --labels quiet.jsonl", 2, "--id and --label"),
        ("replay faulty.jsonl --reference orders.sdref --events faulty.jsonl", 2, "would overwrite"),
        ("replay faulty.jsonl --reference orders.sdref --events - --report -", 2, "would overwrite"),
        ("compare before.jsonl", 2, "two samples"),
        ("compare before.jsonl absent.csv", 3, "absent.csv"),
        ("inspect before.jsonl", 3, "before.jsonl"),
        ("explain", 2, "--state"),
        ("explain --state absent", 3, "no state folder"),
        ("check absent.yaml", 2, "absent.yaml"),
        ("demo sounds", 2, "images"),
        ("replya", 2, "replya"),
    ],
)
def test_a_mistake_gets_one_clear_message_and_destroys_nothing(here, command, status, message):
    (here / "cut.sdref").write_bytes((here / "orders.sdref").read_bytes()[:5000])
    (here / "kept.jsonl").write_text("{}\n")
    before = {path.name: path.read_bytes() for path in here.iterdir()}
    done = streamdrift(*command.split(), status=status)
    assert message in done.err
    assert done.err.count("Error") == 1
    assert done.out == ""
    assert {path.name: path.read_bytes() for path in here.iterdir()} == before
