import textwrap

import pytest

from streamdrift.core.spans import Span
from streamdrift.settings.config import read_config
from tests.support.commands import streamdrift


def write(folder, text, name="drift.yaml"):
    (folder / name).write_text(textwrap.dedent(text).lstrip())
    return str(folder / name)


def test_monitors_inherit_the_top_level_and_values_stay_text(tmp_path):
    path = write(
        tmp_path,
        """
        alpha: 0.01
        kafka: {security_protocol: SASL_SSL}
        monitors:
          orders: &orders
            source: logs/*.jsonl
            mute: [no, 007, "a,b"]
            false-alarm-every: 30d
            kafka: {sasl_plain_password: "${SECRET}", client_id: "${ABSENT:-me}$${x}"}
          refunds:
            <<: *orders
            source: kafka://broker/refunds
            mute:
        """,
    )
    config = read_config(path, {"SECRET": "p$ss: #{"})
    assert config.problems == ()
    orders, refunds = (config.monitors[name].values for name in ("orders", "refunds"))
    assert orders == {
        "name": "orders",
        "source": str(tmp_path / "logs/*.jsonl"),
        "mute": ("no", "007", "a,b"),
        "false_alarm_every": Span.parse("30d"),
        "kafka": {"security_protocol": "SASL_SSL", "sasl_plain_password": "p$ss: #{", "client_id": "me${x}"},
    }
    assert (refunds["source"], refunds["kafka"]) == ("kafka://broker/refunds", orders["kafka"])
    assert "mute" not in refunds


def test_check_lists_every_problem_with_its_line_and_no_secret(here, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    write(
        here,
        """
        listen: everywhere
        monitors:
          orders:
            source: kafka://broker:9092/orders
            reference: orders.sdref
            windw: 1h
            mute: [amuont]
            kafka:
              client_id: me
              sasl_plain_pasword: hunter2
          refunds:
            source: absent.jsonl
            reference: absent.sdref
            state: elsewhere
            false_alarm_every: "${SECRET}"
            start: "${NOT_SET}"
            source: absent.jsonl
          empty:
            learn: 14d
        """,
    )
    err = streamdrift("check", "drift.yaml", status=2).err
    expected = [
        (1, "HOST:PORT"),
        (6, 'unknown key "windw" (did you mean "window"?)'),
        (7, '"amount"'),
        (10, '"sasl_plain_password"'),
        (13, "absent.sdref does not exist"),
        (14, "top level"),
        (15, "${SECRET}"),
        (16, "NOT_SET is not set"),
        (17, "already set on line 12"),
        (17, "absent.jsonl does not exist"),
        (18, "needs a source"),
    ]
    assert len(err.splitlines()) == len(expected), err
    for found, (line, text) in zip(err.splitlines(), expected, strict=True):
        assert found.startswith(f"drift.yaml:{line}: ")
        assert text in found
    assert "hunter2" not in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kafka: {sasl_plain_password: hunter2\nsource: a", "drift.yaml:2: not valid YAML"),
        ("- a\n- b", "key: value"),
        ("monitors:", "names no monitor"),
        ("monitors: {../up: {}}", "a monitor's name"),
        ("mute: &a [*a]", "single value"),
        ("alpha: 0.1\nfalse_alarm_every: 3d", "Keep one"),
        ("source: quiet.jsonl\nlearn: 3d", "needs event time"),
        ("source: kafka://b/t\nlearn: 3d\nevents: kafka://b/t", "being read"),
        ("source: kafka://b/t\nlearn: 3d\navro_schema: quiet.jsonl", "drift.yaml:3: "),
        ("source: quiet.jsonl\nlearn: 900rows\nformat: cvs", "drift.yaml:3: "),
        ("", "needs a source"),
    ],
)
def test_a_file_of_the_wrong_shape_is_explained(here, text, message):
    write(here, text)
    err = streamdrift("check", "drift.yaml", status=2).err
    assert message in err
    assert "hunter2" not in err


def test_a_login_that_flags_may_complete_is_only_warned_of(here):
    write(here, "source: kafka://b/t\nlearn: 3d\nkafka: {security_protocol: SASL_SSL, sasl_plain_password: x}")
    assert "sasl_plain_username" in streamdrift("check", "drift.yaml").err


def test_one_file_serves_fit_replay_and_check_from_any_folder_and_a_flag_beats_it(here, monkeypatch):
    path = write(
        here,
        """
        time: ts
        hop: 5m
        false_alarm_every: 3000d
        monitors:
          orders: {source: before.jsonl, reference: new.sdref, events: live.jsonl, mute: amount}
          other: {source: quiet.jsonl, learn: 1d}
        """,
    )
    (here / "elsewhere").mkdir()
    monkeypatch.chdir(here / "elsewhere")
    assert "Pick one with --name" in streamdrift("fit", "--config", path, status=2).err
    assert '"orders"' in streamdrift("fit", "--config", path, "--name", "ordres", status=2).err
    streamdrift("fit", "--config", path, "--name", "orders", "--alpha", "0.00001")
    facts = streamdrift("inspect", here / "new.sdref", "--json").events[0]
    assert (facts["hop"], facts["alpha"], facts["false_alarm_every"]) == ("5m", 0.00001, None)
    assert "2 monitors" in streamdrift("check", path).out
    replay = ("replay", here / "faulty.jsonl", "--config", path, "--name", "orders", "--fail-on-drift")
    streamdrift(*replay)
    streamdrift(*replay, "--mute", "", status=1)
    assert not (here / "live.jsonl").exists(), "a replay must not write to the live monitor's outputs"
