import importlib.util
import re
import runpy
import tomllib
from pathlib import Path

import pytest

from tests.support.needs import absent

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples():
    for page in PAGES:
        for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M), 1):
            marks = [pytest.mark.torch] if re.search(r"\btorch\b|\b[ut]ae\b", code) else []
            yield pytest.param(code, id=f"{page.stem}-{number}", marks=marks)


@pytest.mark.parametrize("code", list(examples()))
def test_the_example_runs(code, tmp_path, monkeypatch):
    for module in re.findall(r"^(?:import|from) (\w+)", code, re.M):
        if importlib.util.find_spec(module) is None:
            absent(module)
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(code)
    assert runpy.run_path("example.py", run_name="__main__")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


# "Target" and "missed" alone are no diary: the paper has a target sample, and a detector can miss a fault.
DIARY = re.compile(
    r"\| target \||\b(?:the|our) targets? (?:is|are|was|were) \d|(?::|\*\*) ?(?:missed|met)\b"
    r"|yardstick|\bissue #?\d|\b(?:earlier|previous) (?:run|session)\b|(?<![\w.])/(?:work|home|tmp)/",
    re.I,
)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page == PAGES[0] or page.parent.name == "benchmarks"], ids=lambda page: page.name
)
def test_the_figures_come_without_our_targets_or_history(page):
    assert not DIARY.findall(" ".join(page.read_text().split()))


def test_every_page_can_be_reached_from_the_readme():
    indexes = [ROOT / "README.md", ROOT / "docs/benchmarks/README.md"]
    linked = {
        (page.parent / link).resolve() for page in indexes for link in re.findall(r"\]\(([^)#]+)", page.read_text())
    }
    assert not set(PAGES[1:]) - linked


def test_the_architecture_names_real_folders_in_the_order_of_the_layers():
    page = (ROOT / "docs/architecture.md").read_text()
    for step in re.findall(r"[\w/]+/", page.split("```")[1]):
        assert (ROOT / step).is_dir() or (ROOT / "streamdrift" / step).is_dir(), step
    rows = re.findall(r"^\| (`.*?) \|", page.split("## Folders")[1].split("##")[0], re.M)
    layers = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]["layers"]
    assert [set(re.findall(r"`(\w+)", row)) for row in rows] == [set(re.findall(r"\w+", layer)) for layer in layers]
