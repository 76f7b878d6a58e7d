"""Building the kernels, doing without them, and what they refuse to be given."""

import os
import subprocess
import sys

import numpy as np
import pytest

from streamdrift import kernels
from streamdrift.kernels import build
from streamdrift.kernels.library import runnable
from streamdrift.panes.grid import CUTS

CUTS_OF_ONE = np.arange(CUTS, dtype=np.float32)[None]


def count(library, values, bounds, into=None):
    counts = np.empty((len(bounds) - 1, CUTS + 1)) if into is None else into
    kernels.count_grid(library, kernels.Columns([values], [0.0], 10), CUTS_OF_ONE, np.array(bounds), counts)
    return counts


@pytest.mark.parametrize(("compiler", "message"), [("no-such-compiler", "cannot be run"), ("false", "could not")])
def test_a_missing_or_failing_compiler_leaves_nothing_to_load(tmp_path, monkeypatch, compiler, message):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(build.BuildError, match=message):
        build.build(tmp_path)
    assert runnable(tmp_path) == []


def test_a_library_from_other_sources_is_not_loaded(library, tmp_path, monkeypatch):
    for path in build.FOLDER.glob("*.[ch]"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    libraries = build.FOLDER
    monkeypatch.setattr(build, "FOLDER", tmp_path)
    assert runnable(libraries)
    with (tmp_path / "grid.c").open("a") as source:
        source.write("\n")
    assert runnable(libraries) == []


def test_a_damaged_library_is_not_loaded(tmp_path):
    (tmp_path / build.file_name("portable")).write_bytes(b"not a library")
    assert runnable(tmp_path) == []


def test_the_command_says_which_kernels_run_and_they_can_be_turned_off(library):
    def in_use(setting):
        command, environment = [sys.executable, "-m", "streamdrift", "--kernels"], {"STREAMDRIFT_KERNELS": setting}
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout

    assert in_use("") == f"{runnable()[-1].copy}\n"
    assert in_use("off") == "numpy\n"


def test_columns_in_any_layout_are_read_right(library):
    plain = np.arange(10, dtype=np.float32)
    unaligned = np.frombuffer(b"\0" + plain.tobytes(), np.float32, offset=1)
    for values in (np.repeat(plain, 2)[::2], plain[::-1], unaligned, plain.astype(">f4"), plain.astype(np.int64)):
        assert count(library, values, [0, 10])[0, :12].tolist() == [*range(1, 11), 10, 10]


@pytest.mark.parametrize(
    ("rows", "bounds", "into"),
    [
        (9, [0, 9], None),
        (10, [0, 11], None),
        (10, [-1, 5], None),
        (10, [0, 10], np.empty((1, CUTS))),
        (10, [0, 10], np.empty((1, CUTS + 1), np.float32)),
        (10, [0, 10], np.empty((1, 2 * CUTS + 2))[:, ::2]),
    ],
)
def test_a_call_that_would_leave_its_arrays_is_refused(library, rows, bounds, into):
    with pytest.raises(ValueError, match="A kernel"):
        count(library, np.zeros(rows, np.float32), bounds, into)
