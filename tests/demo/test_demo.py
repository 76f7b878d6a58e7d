import os
import re
import subprocess
import sys

import pytest

# As if torch were not installed.
WITHOUT_TORCH = """
import sys
class Absent:
    def find_spec(self, name, *rest):
        if name == "torch":
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
"""


def demo(folder, *arguments, prelude=""):
    code = prelude + "import runpy; runpy.run_module('streamdrift', run_name='__main__')"
    environment = os.environ | {"TMPDIR": str(folder), "COLUMNS": "200"}
    command = [sys.executable, "-c", code, "demo", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def check(result, folder, opened, column):
    assert result.returncode == 0, result.stderr
    (place,) = re.findall(r"Incident \w+ opened at (.*)", result.stdout)
    assert re.match(opened, place)
    ((name, place, sentence),) = re.findall(r"Break (\w+) opened at (.*)\n  (.*)", result.stdout)
    assert re.match(opened, place)
    assert sentence.startswith(column)
    assert f"Example records of break {name}" in result.stdout
    assert f'streamdrift_break{{break="{name}",column="{column}"' in result.stdout
    assert int(re.search(r"(\d+) of the top 20 are", result.stdout)[1]) >= 18
    assert re.findall(r"Verdict: (\w+)", result.stdout)[-1] == "harmful"
    assert re.search(r"streamdrift_drift\{.*\} 1", result.stdout)
    (report,) = folder.glob("*.html")
    assert str(report) in result.stdout
    return report.read_text("utf-8")


def test_the_table_demo_needs_no_torch(tmp_path):
    result = demo(tmp_path, prelude=WITHOUT_TORCH)
    assert "channel = android" in check(result, tmp_path, "28 Mar 2025 (09:[1-5]|1[01]:)", "amount")


@pytest.mark.torch
def test_the_image_demo(tmp_path):
    assert "data:image/png" in check(demo(tmp_path, "images"), tmp_path, "row 2,[0-2]", "image")


def test_the_image_demo_names_the_extra_it_needs(tmp_path):
    result = demo(tmp_path, "images", prelude=WITHOUT_TORCH)
    assert result.returncode == 2
    assert ".[torch]" in result.stderr
