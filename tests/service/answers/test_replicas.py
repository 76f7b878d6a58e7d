"""Replicas that share a file of answers. Those that share a topic are in tests/connectors/kafka."""

import json

import pytest

from streamdrift.core.errors import InputError
from tests.support.commands import read_events, streamdrift
from tests.support.live import BROKEN, Live, append


def answered(live):
    return [each["id"] for each in live.events if each["event"] == "answer"]


def test_an_answer_to_one_replica_reaches_the_others_once_and_no_other_monitor(tmp_path):
    append(log := tmp_path / "log.jsonl", BROKEN)
    shared = {"answers": tmp_path / "answers.jsonl"}
    with (
        Live(tmp_path, log, "orders", "first", **shared) as first,
        Live(tmp_path, log, "orders", None, **shared) as stateless,
        Live(tmp_path, log, "refunds", "first", **shared) as other,
    ):
        with Live(tmp_path, log, "orders", "late", **shared) as late:
            for each in (first, stateless, other, late):
                assert each.reaches(len(BROKEN)).snapshot.breaks
        streamdrift("accept", "--state", tmp_path / "first", "--name", "orders")
        stateless.until(lambda: not stateless.snapshot.breaks)
        stateless.answer(id="m1", action="mute", column="weight", **{"for": "2h"})
        first.until(lambda: first.snapshot.answers)
        for given in (answered(first), []):
            with Live(tmp_path, log, "orders", "late", **shared) as late:
                assert (answered(late), late.snapshot.breaks) == (given, ())
                assert late.snapshot.answers == first.snapshot.answers
    assert answered(first) == answered(stateless) == [each["id"] for each in read_events(shared["answers"])]
    assert (answered(other), len(other.snapshot.breaks)) == ([], 1)


def test_an_answer_that_could_not_be_shared_is_sent_after_a_restart(tmp_path, caplog):
    append(log := tmp_path / "log.jsonl", BROKEN[:400])
    (folder := tmp_path / "shared").mkdir()
    with Live(tmp_path, log, answers=folder / "answers.jsonl") as live:
        folder.rmdir()
        live.reaches(400).until(lambda: "no answers pass" in caplog.text)
        live.answer(id="v1", action="mark")
        assert live.snapshot.answers
    folder.mkdir()
    with Live(tmp_path, log, answers=folder / "answers.jsonl") as live:
        live.until(lambda: read_events(folder / "answers.jsonl"))
    assert [each["id"] for each in read_events(folder / "answers.jsonl")] == ["v1"]


def test_wrong_lines_are_told_once_and_the_others_are_followed(tmp_path, caplog):
    append(log := tmp_path / "log.jsonl", BROKEN[:400])
    wrong, right = ({"action": "mute", "column": column, "for": "1h"} for column in ("amuont", "amount"))
    with Live(tmp_path, log, answers=(shared := tmp_path / "answers.jsonl")) as live:
        live.reaches(400)
        shared.write_text(f"oops\n{json.dumps(wrong)}\n{json.dumps(right)}")
        live.until(lambda: live.snapshot.answers).answer(id="v1", action="mark")
        live.until(lambda: len(read_events(shared)) == 3)
    (notice,) = (each["message"] for each in live.events if each["event"] == "notice" and each["kind"] == "answer")
    assert ("answers.jsonl:2" in notice, "amuont" in notice, len(answered(live))) == (True, True, 2)
    assert caplog.text.count("answers.jsonl:1 is skipped") == 1


def test_a_first_run_refuses_a_place_that_cannot_be_read(tmp_path):
    (log := tmp_path / "log.jsonl").touch()
    with pytest.raises(InputError, match="Cannot read the answers"), Live(tmp_path, log, answers=tmp_path / "no/a"):
        pass
