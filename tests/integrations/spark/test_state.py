"""Spark and `watch` share their checkpoints' code, but not their folders."""

import shutil

import pytest

import streamdrift
from streamdrift.integrations.spark import Watch
from tests.promises import keys
from tests.support import commands

CASES = keys.HERE / "cases" / "reference-2-state-2"


def test_watch_refuses_the_state_of_spark_and_leaves_it(tmp_path):
    shutil.copytree(CASES / "spark", tmp_path, dirs_exist_ok=True)
    (tmp_path / "log.jsonl").touch()
    options = "--reference", tmp_path / "reference.sdref", "--state", tmp_path / "state", "--listen", "127.0.0.1:0"
    assert "belongs to Spark" in commands.streamdrift("watch", tmp_path / "log.jsonl", *options, status=3).err
    assert keys.checkpoint(tmp_path)["spark"] == keys.checkpoint(CASES / "spark")["spark"]


def test_spark_refuses_the_state_of_watch(tmp_path):
    shutil.copytree(CASES / "kafka", tmp_path, dirs_exist_ok=True)
    with pytest.raises(streamdrift.InputError, match="belongs to streamdrift watch"):
        Watch(None, streamdrift.load(tmp_path / "reference.sdref"), str(tmp_path / "state"), None, {})
