"""The commands that answer a monitor, running or stopped, and the token."""

import json
import re
import shutil
import urllib.request
from pathlib import Path

import pytest

from streamdrift.core.errors import ServiceError, SettingsError
from streamdrift.service.answers import asking
from streamdrift.service.store.database import Store
from streamdrift.settings.options import to_settings
from tests.promises import keys
from tests.support.commands import Watch, read_events, streamdrift
from tests.support.live import BROKEN, HEAVY, LATER, Live, append, decisions, reference, standing

TOKEN = "c2f1a9e07b3d4856aa01"
WRONG = [
    (("accept", "ffffffff"), 'is "ffffffff"'),
    (("accept", ""), "id is empty"),
    (("accept", "a", "b"), "streamdrift accept --state DIR [ID]"),
    (("mute", "amuont", "--for", "2h"), "amount"),
    (("mute", "shop=7", "--for", "2h"), "country"),
    (("mute", "amount"), "--for LENGTH"),
    (("mute", "amount", "--for", "soon"), "positive length"),
    (("expect", "2024-03-02..2024-03-01"), "must come after"),
    (("expect", "2024-03-02T09:00"), "FROM..TO"),
    (("expect", "2024-02-30"), "FROM..TO"),
    (("expect", "someday..2024-03-02"), "someday"),
    (("expect", "--holidays", "Atlantis"), "Atlantis"),
    (("expect", "--holidays", "US", "--for", "2h"), "one period"),
    (("undo", "ffffffff"), '"ffffffff"'),
    (("mark", "--name", "order"), 'did you mean "orders"'),
]


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture(scope="module")
def two_stopped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    append(folder / "log.jsonl", BROKEN)
    for name in ("orders", "refunds"):
        with Live(folder, folder / "log.jsonl", name) as live:
            (folder / f"{name}.id").write_text(live.reaches(len(BROKEN)).snapshot.breaks[0].id)
    return folder


@pytest.fixture
def stopped(two_stopped, tmp_path, monkeypatch):
    """The working folder has the `state` of two monitors, each with an open break."""
    shutil.copytree(two_stopped, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda name="orders", **options: Live(tmp_path, two_stopped / "log.jsonl", name, **options)


def test_answers_outlive_a_kill_and_a_rerun_gives_the_same_events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reference().save("orders.sdref")
    append("log.jsonl", BROKEN)
    options = "log.jsonl", "--reference", "orders.sdref", "--state", "state", "--events", "events.jsonl"
    options, environment = (*options, "--token", "${SECRET}"), {"SECRET": f"{TOKEN}\n"}
    with Watch(*options, environment=environment) as watch:
        watch.reaches("records_total", len(BROKEN))
        (opened,) = (each["break"] for each in read_events("events.jsonl") if each["event"] == "break_opened")
        said = streamdrift("accept", "--state", "state", opened[:6], "--note", "cents \x1b[2J now").out
        assert watch.metric("breaks_open") == 0
        watch.kill()
        (incident,) = {each["incident"] for each in read_events("events.jsonl")} - {None}
        assert said.splitlines() == [
            f'Accepted {opened} (amount) as the new normal: "cents \\x1b[2J now".',
            f"  This closes break {opened} (amount).",
            f"  Still open: incident {incident}.",
            "In effect on monitor default.",
        ]
        assert said.splitlines()[0] in watch.out
    with Watch(*options, environment=environment) as watch:
        append("log.jsonl", LATER)
        watch.reaches("records_total", len(BROKEN + LATER))
        body, headers = b'{"action": "mark", "note": "v42"}', {"Authorization": f"Bearer {TOKEN}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(f"{watch.url}/answers", body, headers), timeout=60) as reply:
            assert json.load(reply)["events"][0]["id"] == standing("state")[0]["id"]
        assert watch.metric("breaks_total") == 1
        append("log.jsonl", HEAVY)
        watch.reaches("records_total", len(BROKEN + LATER + HEAVY))
        assert (watch.metric("breaks_open"), watch.metric("breaks_total")) == (1, 2)
        shown = watch.get("/")[1] + watch.get("/metrics")[1] + watch.stop().log + watch.out
        assert "Follows the deploy at 2024-03-01T04:5" in watch.out
    assert TOKEN.encode() not in b"".join([shown.encode(), *files("state").values()])
    assert re.search(r"Follows the deploy at .*v42", streamdrift("explain", "--state", "state").out)
    assert re.search(r"By answer \w+, given at .*cents", streamdrift("explain", "--state", "state", opened).out)
    live = decisions(read_events("events.jsonl"))
    for answers in ("events.jsonl", "state"):
        rerun = streamdrift("replay", "log.jsonl", "--reference", "orders.sdref", "--answers", answers, "--events", "-")
        # Only the replay's end closes the last pane.
        assert [each for each in decisions(rerun.events) if each["row"] <= live[-1]["row"]] == live


def test_a_wrong_answer_is_refused_alike_by_a_stopped_and_a_running_monitor_and_changes_nothing(stopped):
    def refusals():
        return [
            streamdrift(command, "--state", "state", "--name", "orders", *rest, status=2).err
            for (command, *rest), _ in WRONG
        ]

    before, said = files("state"), refusals()
    assert [words for (_, words), error in zip(WRONG, said, strict=True) if words not in error] == []
    assert files("state") == before
    with stopped() as live:
        assert refusals() == said
    assert ([each["event"] for each in live.events], standing("state")) == (["summary"], [])


def test_a_stopped_monitor_takes_its_answers_at_the_next_start(stopped):
    Path("drift.yaml").write_text('state: state\ntoken: "${UNSET}"\nmonitors: {orders: {}, refunds: {}}\n')
    orders = "--config", "drift.yaml", "--name", "orders"
    said = streamdrift(
        "mute", *orders, "weight", "country=FR", "--until", "2024-03-01 09:00", "--note", "new scale"
    ).out
    (muted,) = standing("state")
    assert said.splitlines() == [
        'Muted weight in country=FR until 2024-03-01T09:00:00Z: "new scale".',
        "Monitor orders is not running. The answer is saved, and takes effect at its next start. "
        f"Undo it by its id, {muted['id']}.",
    ]
    given = json.loads(streamdrift("expect", *orders, "2024-03-02", "--json").out)
    assert (given["pending"], given["events"][0]["until"]) == (True, "2024-03-03T00:00:00Z")
    streamdrift("undo", "--state", "state", given["events"][0]["id"][:8])
    streamdrift("expect", *orders, "--holidays", "DE-BY")
    assert [(each["action"], each["pending"]) for each in standing("state")] == [("mute", True), ("expect", True)]
    with stopped() as live:
        assert [each["action"] for each in live.events] == ["mute", "expect", "undo", "expect"]
        assert standing("state")[0] == muted | {"pending": False}
        assert "holidays of DE-BY" in streamdrift("answers", "--state", "state").out
        assert f"Undid {muted['id']}" in streamdrift("undo", "--state", "state", muted["id"]).out
        assert [each.holidays for each in live.snapshot.answers] == ["DE-BY"]
    with stopped() as live:
        assert (live.events, len(live.snapshot.answers)) == ([], 1)


def test_a_period_that_is_over_is_not_offered_to_be_undone(stopped):
    said = streamdrift("expect", "--state", "state", "--name", "orders", "2024-03-01..2024-03-01T01:00").out
    assert ("to 2024-03-01T01:00:00Z" in said, "Undo" in said, standing("state")) == (True, False, [])


@pytest.mark.parametrize("case", ["text", "spark"])
def test_the_stopped_state_of_an_earlier_release_is_answered_without_its_model(case, tmp_path):
    shutil.copytree(keys.HERE / "cases/reference-5-state-5" / case / "state", state := tmp_path / "state")
    assert standing(state) == []
    streamdrift("mute", "--state", state, "no_such_column", "--for", "1h", status=2)
    streamdrift("mark", "--state", state, "--note", "v42")
    assert [each["note"] for each in standing(state)] == ["v42"]


def test_an_id_finds_its_monitor_and_no_id_accepts_every_open_break(stopped):
    assert "Pick one with --name: orders, refunds" in streamdrift("mark", "--state", "state", status=2).err
    assert "no incident or break" in streamdrift("accept", "--state", "state", "ffffffff", status=2).err
    assert "Monitor refunds is not" in streamdrift("accept", "--state", "state", Path("refunds.id").read_text()).out
    with stopped() as live:
        said = streamdrift("accept", "--state", "state").out
        assert ("In effect on monitor orders" in said, "refunds" in said, live.snapshot.breaks) == (True, False, ())
        assert "has an open break" in streamdrift("accept", "--state", "state", status=2).err
        assert "closes incident" in streamdrift("accept", "--state", "state", live.snapshot.incident.id).out


def test_a_saved_answer_that_no_longer_fits_at_the_start_gives_a_notice(stopped):
    streamdrift("accept", "--state", "state", Path("orders.id").read_text())
    with stopped(mute="amount") as live:
        (notice,) = (each for each in live.events if each["event"] == "notice")
    assert (notice["kind"], "cannot be followed now" in notice["message"]) == ("answer", True)


def test_a_monitor_that_is_slow_to_start_gets_the_answer_later(stopped, monkeypatch):
    monkeypatch.setattr(asking, "_PATIENCE_SECONDS", 0)
    starting = Store("state", "orders")
    try:
        streamdrift("mute", "--state", "state", "--name", "orders", "amuont", "--for", "1h", status=2)
        assert "starting or busy" in streamdrift("accept", "--state", "state", "--name", "orders").out
    finally:
        starting.close()
    with stopped() as live:
        assert [each["event"] for each in live.events] == ["answer", "break_closed"]


@pytest.mark.parametrize("command", [["accept"], ["mute", "a", "--for", "1h"], ["mark"], ["answers"], ["undo", "1"]])
def test_a_state_folder_that_is_missing_or_empty_is_named_and_not_made(tmp_path, command):
    assert "needs a state folder" in streamdrift(*command, status=2).err
    assert "There is no state folder" in streamdrift(*command, "--state", tmp_path / "state", status=3).err
    assert "holds no state" in streamdrift(*command, "--state", tmp_path, status=3).err
    assert files(tmp_path) == {}


def test_a_monitor_takes_answers_only_once_it_has_learned(tmp_path):
    append(log := tmp_path / "log.jsonl", BROKEN[:100])
    with Live(tmp_path, log, reference=tmp_path / "new.sdref", learn="2000rows", ignore="ts", encoder="none") as live:
        assert "still learning" in streamdrift("mark", "--state", tmp_path / "state", status=3).err
        with pytest.raises(ServiceError, match="still learning"):
            live.answer(action="mark")
        append(log, LATER)
        live.until(lambda: not live.post.status.learning)
        assert "until row" in streamdrift("mute", "--state", tmp_path / "state", "weight", "--for", "500rows").out


@pytest.mark.parametrize("token", ["", "hunter2-hunter2", "two words of a secret", "${NOT_FILLED_IN_HERE}"])
def test_a_weak_token_is_refused_and_never_shown(token, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", token)
    (config := tmp_path / "drift.yaml").write_text('token: "${SECRET}"\n')
    errors = [streamdrift("watch", "--token", "${SECRET}", status=2).err, streamdrift("check", config, status=2).err]
    with pytest.raises(SettingsError) as raised:
        to_settings({"token": token})
    for error in (*errors, str(raised.value)):
        assert re.search("token (needs at least 16|holds)", error)
        assert not token or token not in error


def test_the_token_itself_is_refused_on_the_command_line():
    error = streamdrift("watch", "--token", TOKEN, status=2).err
    assert ("single quotes" in error, TOKEN in error + repr(to_settings({"token": TOKEN}))) == (True, False)
