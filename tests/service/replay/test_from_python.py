"""`streamdrift.replay`, and the answers that it and the command take."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

import streamdrift as library
from streamdrift.core.errors import SettingsError
from tests.support.commands import streamdrift
from tests.support.live import BROKEN, HEAVY, LATER, append, decisions, reference

LOG = BROKEN + LATER + HEAVY
ANSWERS = [
    {"action": "accept", "time": "2024-03-01 04:10", "note": "<b>cents</b>"},
    {"action": "mark", "since": "2024-03-01T04:50:00Z", "note": "v42"},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    reference().save(folder / "orders.sdref")
    append(folder / "log.jsonl", LOG)
    append(folder / "answers.jsonl", ANSWERS)
    return folder


@pytest.fixture(scope="module")
def result():
    return library.replay(pd.DataFrame(LOG), reference(), answers=ANSWERS, name="orders")


def dicts(result):
    return [event.to_dict() for event in result.events]


def command(folder, answers, *options, status=0):
    given = "--reference", folder / "orders.sdref", "--answers", answers, "--events", "-"
    return streamdrift("replay", folder / "log.jsonl", *given, *options, status=status)


def test_a_table_and_a_path_give_the_events_and_the_report_of_the_command(folder, result, tmp_path):
    done = command(folder, folder / "answers.jsonl", "--name", "orders", "--report", tmp_path / "command.html")
    assert dicts(result) == done.events
    again = library.replay(folder / "log.jsonl", folder / "orders.sdref", answers=result.events, name="orders")
    assert decisions(dicts(again)) == decisions(done.events)
    result.save_report(tmp_path / "python.html")
    assert (tmp_path / "python.html").read_text() == (tmp_path / "command.html").read_text()


def test_the_table_has_a_row_for_each_event_with_its_sentence(result):
    table = result.to_pandas().set_index("event")
    assert table["id"].tolist() == [event.id for event in result.events]
    assert table.loc["break_opened", "column"].tolist() == ["amount", "weight"]
    assert table.loc["break_opened", "description"].iloc[0].startswith("amount: median about 206 since 1 March")
    assert table.loc["break_closed", ["time", "reason"]].tolist() == [pd.Timestamp("2024-03-01 04:10Z"), "accepted"]
    assert table.loc["answer", "description"].iloc[0] == 'Marked a deploy at 2024-03-01T04:50:00Z: "v42"'
    assert table.loc["harm", "description"].iloc[0].startswith("The model's outputs are not known")
    assert repr(result) == f"Replay of {table.loc['summary', 'description']}"
    assert result.snapshot.rows == len(LOG)


def test_a_notebook_gets_the_whole_report_inside_one_sandboxed_frame(result):
    (page,) = re.fullmatch(r'<iframe sandbox [^<>]*srcdoc="([^"<>]*)"[^<>]*></iframe>', result._repr_html_()).groups()
    assert html.unescape(page) == result.report.replace("<head>", '<head><base href="about:srcdoc">')
    assert ("cents" in result.report, "<b>cents" in result.report) == (True, False)


def test_a_table_is_selected_sorted_fitted_and_labelled_as_a_file_is(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"ts": pd.date_range("2024-01-01", periods=6000, freq="min"), "p": rng.random(6000)})
    log = log.assign(key=np.char.add("k", np.arange(6000).astype(str)))
    labels = log.assign(y=(rng.random(6000) < log.p).astype(int))[["key", "y"]]
    tables = {"before": log[:4000], "log": log[::-1], "labels": labels}
    for name, table in tables.items():
        table.to_parquet(tmp_path / f"{name}.parquet")
    options = {"time": "ts", "id": "key", "probabilities": "p", "label": "y", "since": "2024-01-04", "encoder": "none"}
    result = library.replay(tables["log"], tables["before"], labels=labels, **options)
    options |= {"reference": tmp_path / "before.parquet", "labels": tmp_path / "labels.parquet", "events": "-"}
    done = streamdrift("replay", tmp_path / "log.parquet", *(f"--{key}={value}" for key, value in options.items()))
    assert dicts(result) == done.events
    assert (result.snapshot.rows, result.snapshot.quality[0].measured.records > 0) == (6000 - 3 * 1440, True)


def test_every_wrong_line_of_the_answers_is_named_before_any_output_is_touched(folder, tmp_path):
    cut_short, wrong = '{"event": "break_op', {"action": "mute", "column": "amuont", "for": "1h"}
    lines = ["", cut_short, "accept", json.dumps(wrong), '{"action": "accept"}', "[]"]
    (answers := tmp_path / "answers.jsonl").write_text("\n".join(lines))
    done = command(folder, answers, "--dead-letters", tmp_path / "dead.jsonl", status=2)
    assert re.findall(r"answers.jsonl:(\d)", done.err) == ["3", "4", "5", "6"]
    assert (done.out, (tmp_path / "dead.jsonl").exists()) == ("", False)
    assert "Cannot read the answers" in command(folder, tmp_path / "none.jsonl", status=3).err
    assert "would overwrite an input" in command(folder, answers, "--report", answers, status=2).err


def test_answers_that_have_no_effect_are_warned_of(caplog):
    for answers, warning in (
        ({"action": "mark", "monitor": "orders"}, "Give --name one of: orders"),
        ({"action": "accept", "time": "2030-01-01"}, "ends before the point of 1 answer"),
    ):
        assert "answer" not in library.replay(BROKEN[:100], reference(), answers=answers).table["event"].to_pylist()
        assert warning in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"answers": ["accept"]}, r"answers\[0\]: An answer is a mapping"),
        ({"answers": 3}, "a path, or a list"),
        ({"hop": "1h"}, "only a new fit"),
        ({"half": True}, "has its model already"),
        ({"anwsers": []}, 'did you mean "answers"'),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        library.replay(BROKEN[:100], reference(), **options)
