"""Model quality and --harm, through the real commands."""

import csv
import io
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.commands import Watch, streamdrift
from tests.support.orders import lines
from tests.support.scored import accuracy, scored

FIT = "--id", "id", "--probabilities", "p", "--label", "y", "--hop", "200rows", "--false-alarm-every", "1000000rows"
BEFORE = scored(6000, 0)
# The model grows unsure of the last half, and is right to.
LOG = pa.concat_tables([scored(2000, 1), scored(2000, 2, first=2000, spread=0.5)])


def model(table):
    return table["x"].to_numpy() > 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    pq.write_table(BEFORE, folder / "before.parquet")
    (folder / "log.jsonl").write_text(lines(LOG.to_pylist()))
    streamdrift("fit", folder / "before.parquet", "-o", folder / "model.sdref", *FIT)
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_fit_and_inspect_give_the_references_quality_and_limits():
    out = streamdrift("fit", "before.parquet", "-o", "own.sdref", *FIT, "--harm", "accuracy=0.1", "--harm", "f1").out
    (facts,) = streamdrift("inspect", "own.sdref", "--json").events
    quality = {each["metric"]: each for each in facts["quality"]}
    usual = quality["accuracy"]["reference"]
    assert usual == pytest.approx(accuracy(BEFORE), abs=0.01)
    assert (facts["harm"], quality["accuracy"]["limit"]) == (["accuracy=0.1", "f1"], pytest.approx(usual - 0.1))
    assert quality["recall"]["limit"] is None
    for told in (out, streamdrift("inspect", "own.sdref").out):
        assert re.search(rf"Quality +accuracy {usual:.1%}, precision .*, ROC AUC 0\.\d+, log loss 0\.\d+\n", told)
        assert re.search(rf"Harm +accuracy {usual - 0.1:.1%} or worse, F1 [\d.]+% or worse\n", told)


def test_replay_ends_with_the_quality_of_the_records_that_it_names_and_draws_it(tmp_path):
    out = streamdrift("replay", "log.jsonl", "--reference", "model.sdref", "--report", tmp_path / "r.html").out
    heading, measured, estimate, summary = out.splitlines()[-4:]
    assert (heading[:16], estimate[:10], summary[:13]) == ("Latest accuracy,", "  estimate", "4,000 records")
    value, *counts = re.match(r"  measured +(\S+) .* (\S+) labels, row (\S+) to row (\S+)", measured).groups()
    labels, first, last = (int(each.replace(",", "")) for each in counts)
    assert (value, labels, last) == (f"{accuracy(LOG[first:last]):.1%}", last - first, 4000)
    page = (tmp_path / "r.html").read_text()
    assert f"<td>accuracy</td><td><b>{value}</b>" in page
    assert page.count('class="measured line"') == page.count('class="estimate line"') == 6


@pytest.mark.parametrize(("harm", "verdict"), [("accuracy", "harmful"), ("accuracy=40%", "likely_benign")])
def test_replay_judges_breaks_and_incidents_by_the_loss_that_is_named(harm, verdict):
    events = streamdrift("replay", "log.jsonl", "--reference", "model.sdref", "--events", "-", "--harm", harm).events
    last = {bool(each["incident"]): each["verdict"] for each in events if each["event"] == "harm"}
    assert last == {True: verdict, False: verdict}


def test_watch_takes_harm_from_its_file_and_explain_judges_labels_as_it_did(folder, tmp_path):
    (config := tmp_path / "drift.yaml").write_text(
        f"source: {folder}/log.jsonl\nreference: {folder}/model.sdref\nstate: state\nstart: earliest\nharm: {{f1: 0.1}}"
    )
    with Watch("--config", config) as watch:
        watch.reaches("records_total", 4000)
        usual, limit = (watch.metric("quality", metric="f1", figure=each) for each in ("reference", "limit"))
        assert (limit, watch.metric("quality", metric="accuracy", figure="limit")) == (pytest.approx(usual - 0.1), None)
        watch.reaches("break_harm", 1, verdict="harmful")
        assert "Model quality" in watch.get("/")[1]
        explain = "explain", "--state", tmp_path / "state"
        watch.until(lambda: "Most anomalous" in streamdrift(*explain).out)
        watch.stop()
    assert re.search(
        r"Break \w+ of monitor(.*\n)+Does it hurt, from .*\n  Harm: harmful. F1", streamdrift(*explain).out
    )

    rows = list(csv.DictReader(io.StringIO(streamdrift(*explain, "--export", "-").out)))
    with (top := tmp_path / "top.csv").open("w", newline="") as filled:
        writer = csv.DictWriter(filled, rows[0])
        writer.writeheader()
        writer.writerows({**row, "true_label": LOG["y"][int(row["id"][1:])].as_py()} for row in rows)
    for harm, metric in (((), "F1"), (("--harm", "recall"), "recall")):
        (facts,) = streamdrift(*explain, "--labelled", top, "--json", *harm).events
        assert [each["metric"] for each in facts["labelled"]["evidence"]] == [metric]


def test_explain_judges_a_shift_by_the_loss_that_is_named():
    stress = "--reference", "model.sdref", "--model", f"{__name__}:model", "--inject", "offset:column=x,by=3"
    assert "Harm: harmful" in streamdrift("explain", *stress).out
    assert "Harm: likely_benign" in streamdrift("explain", *stress, "--harm", "accuracy=0.4").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("replay log.jsonl --reference model.sdref --harm mae", "This model has: accuracy"),
        ("replay log.jsonl --reference before.parquet --harm recall", "--harm has nothing to judge"),
        ("fit before.parquet -o bad.sdref --probabilities p --label y --harm rmse", "This model has: accuracy"),
        ("compare before.parquet log.jsonl --harm recall", "--harm"),
    ],
)
def test_a_metric_that_cannot_be_judged_is_refused(command, message):
    assert message in streamdrift(*command.split(), status=2).err


def test_check_names_the_line_of_such_a_metric_and_compare_leaves_it_alone(folder, tmp_path):
    (config := tmp_path / "drift.yaml").write_text(f"source: a.jsonl\nreference: {folder}/model.sdref\nharm: [mae]")
    assert "drift.yaml:3: --harm names mae" in streamdrift("check", config, status=2).err
    assert "Drift" in streamdrift("compare", "before.parquet", "log.jsonl", "--config", config).out
