import json
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

import streamdrift as library
from benchmarks import envelopes as forms
from streamdrift.core.ports import Batch
from streamdrift.service.live import wiring
from streamdrift.service.reading.roles import completed
from streamdrift.settings.options import to_settings
from tests.support.commands import streamdrift
from tests.support.enveloped import Spelt, append
from tests.support.live import Live

NAMES = ["f0", "f1", "f2", "f3"]
FEATURES = ("--features", ",".join(NAMES))
QUICK = ("--hop", "30m", "--window", "2h")


def calls(first, count, rows=1, broken=10**9):
    for call in forms.calls(count, first, rows, len(NAMES), timedelta(minutes=1)):
        scale = [1, 100 if int(call.id, 16) >= broken else 1, 1, 1]
        yield call._replace(rows=(np.array(call.rows) * scale).round(4).tolist())


def logs(folder, write, rows=1):
    folder.mkdir(exist_ok=True)
    parts = {"past": calls(0, 1500, rows), "log": calls(1500, 600, rows, broken=1800)}
    return [append(folder / f"{name}.jsonl", (m for call in own for m in write(call))) for name, own in parts.items()]


def flat(output, ids=True, time="ts"):
    def write(call):
        for record in forms.nested(call):
            identity = {"request_id": record["request_id"]} if ids else {}
            yield record["inputs"] | {output: record["outputs"]["score"], time: record["ts"]} | identity

    return write


def events(folder, write, options, rows=1):
    past, log = logs(folder, write, rows)
    streamdrift("fit", past, "-o", folder / "r.sdref", *QUICK, *options)
    found = streamdrift("replay", log, "--reference", folder / "r.sdref", "--events", "-").events
    # Ids are drawn from that of the reference, which holds the options.
    return [
        {key: value for key, value in each.items() if key not in ("id", "incident", "break", "reference")}
        for each in found
    ]


@pytest.mark.parametrize(
    ("write", "options", "output", "rows"),
    [
        (forms.kserve_v2, ("kserve", *FEATURES), "output.predict", 3),
        (forms.oip, ("oip", *FEATURES, "--time", "ts"), "output.predict", 1),
        (forms.sagemaker_csv, ("sagemaker", *FEATURES), "output", 2),
        (forms.mlflow, ("mlflow",), "output", 1),
        (forms.debezium, ("debezium", "--probabilities", "score"), "score", 1),
    ],
    ids=["kserve", "oip", "sagemaker", "mlflow", "debezium"],
)
def test_an_enveloped_log_gives_the_events_of_its_flat_equivalent(tmp_path, write, options, output, rows):
    ids = ("--id", "request_id") if output != "score" else ()
    time = "ts" if "ts" in options else "@timestamp"
    named = ("--time", time, *ids, "--probabilities", output)
    expected = events(tmp_path / "flat", flat(output, bool(ids), time), named, rows)
    assert "f1" in [
        signal["column"] for each in expected if each["event"] == "incident_opened" for signal in each["signals"]
    ]
    assert events(tmp_path / "wrapped", write, ("--envelope", *options), rows) == expected


@pytest.mark.parametrize("name", [name for name, form in forms.FORMS.items() if form.rows == 1])
def test_fit_names_the_envelope_that_it_was_not_given_and_no_other(tmp_path, name):
    form = forms.FORMS[name]
    path = append(tmp_path / "log.jsonl", (message for call in forms.calls(40) for message in form.write(call)))
    try:
        said = " ".join(library.fit([json.loads(line) for line in path.read_text().splitlines()]).notes)
    except library.InputError as error:
        said = str(error)
    expected = [f"Give --envelope {form.options[1]} "] if form.beside else []
    assert (
        [said[said.index("Give --envelope") :][: len(expected[0])]] == expected if expected else "envelope" not in said
    )


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captured")
    past, log = logs(folder, forms.sagemaker_csv, 2)
    done = streamdrift("fit", past, "-o", folder / "r.sdref", "--envelope", "sagemaker", *FEATURES, *QUICK)
    return folder / "r.sdref", past, log, done


def test_the_reference_keeps_what_the_envelope_supplied_and_the_outputs_reach_bbsd(captured):
    path, *_, done = captured
    reference = library.load(path)
    kept = reference.settings
    assert (kept.envelope, kept.features) == ("sagemaker", tuple(NAMES))
    assert (kept.time, kept.id, kept.probabilities) == ("@timestamp", "request_id", ("output",))
    assert "bbsds" in [name.encoder for name in reference.names]
    assert "--prediction output" in done.err
    assert "sagemaker" in streamdrift("inspect", path).out


def test_none_takes_an_envelope_as_it_is_and_without_a_word(captured, tmp_path):
    assert "--envelope sagemaker" in streamdrift("fit", captured[1], "-o", tmp_path / "r.sdref").err
    assert "envelope" not in streamdrift("fit", captured[1], "-o", tmp_path / "r.sdref", "--envelope", "none").err


def truths(first, count):
    """The model is right on the first row of each call, and wrong on the second."""
    return {call.id: [int(call.scores[0] >= 0.5), int(call.scores[1] < 0.5)] for call in calls(first, count, 2)}


@pytest.mark.parametrize("form", ["ground truth", "lists", "rows"])
def test_labels_join_each_row_by_the_id_of_its_request(captured, tmp_path, form):
    def lines(identity, labels):
        if form == "ground truth":
            data = {"data": "\n".join(map(str, labels)), "encoding": "CSV"}
            return [{"groundTruthData": data, "eventMetadata": {"eventId": identity}, "eventVersion": "0"}]
        rows = [{"request_id": f"{identity}#{row}", "label": label} for row, label in enumerate(labels)]
        return rows if form == "rows" else [{"id": identity, "label": labels}]

    labels = append(tmp_path / "labels.jsonl", (line for each in truths(1500, 600).items() for line in lines(*each)))
    result = library.replay(captured[2], captured[0], labels=labels)
    [accuracy] = [each for each in result.snapshot.quality if each.metric == "accuracy"]
    assert (accuracy.measured.value, accuracy.measured.records) == (0.5, 240)


def test_fit_takes_labels_without_being_told_their_column(captured, tmp_path):
    labels = append(tmp_path / "labels.jsonl", ({"id": key, "label": own} for key, own in truths(0, 1500).items()))
    streamdrift("fit", captured[1], "-o", tmp_path / "r.sdref", "--envelope", "sagemaker", *QUICK, "--labels", labels)
    reference = library.load(tmp_path / "r.sdref")
    assert reference.settings.label == "label"
    assert {each.metric: each.reference for each in reference.quality}["accuracy"] == 0.5


def test_a_reference_of_flat_records_serves_an_enveloped_log_under_its_own_names(captured):
    records = [row for call in calls(0, 1500, 2) for row in flat("score")(call)]
    reference = library.fit(records, time="ts", id="request_id", probabilities="score", hop="30m", window="2h")
    later = [row for call in calls(1500, 600, 2, broken=1800) for row in flat("score")(call)]
    wrapped = library.replay(captured[2], reference, envelope="sagemaker", features=NAMES)
    assert [each.to_dict() for each in wrapped.events] == [
        each.to_dict() for each in library.replay(later, reference).events
    ]
    assert wrapped.snapshot.incident is not None


def test_a_flat_references_one_probability_is_the_second_of_a_servers_two():
    scores = np.random.default_rng(0).random(600).round(3).tolist()
    reference = library.fit({"x": scores, "p_yes": scores}, probabilities="p_*", encoder="none")
    log = [{"in": [{"x": score}], "out": [{"predict_proba": [1 - score, score]}]} for score in scores]
    comparison = library.compare(reference, log, envelope=Spelt)
    assert not comparison.drift
    assert not any("absent" in note for note in comparison.notes)


def test_compare_and_since_go_through_the_envelope(captured):
    path, past, log, _ = captured
    both = json.loads(streamdrift("compare", past, log, "--envelope", "sagemaker", *FEATURES, "--json").out)
    assert both["rows"] == [3000, 1200]
    assert {each["column"] for each in both["signals"] if each["column"] and each["pvalue"] < 0.05} == {"f1"}
    gated = json.loads(streamdrift("compare", path, log, "--until", "2024-03-02T06:00:00Z", "--json").out)
    assert (gated["rows"][1], gated["drift"]) == (600, False)
    assert library.compare(library.load(path), log.read_text().splitlines()).drift


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--envelope", "sagemakr"), 'There is no envelope "sagemakr" (did you mean "sagemaker"?)'),
        (("--envelope", "triton"), '(did you mean "oip"?)'),
        (("--envelope", "json:JSONDecoder"), "is not a streamdrift.Envelope"),
        (FEATURES, "Give --envelope too"),
        (("--envelope", "sagemaker", "--features", "a,b,A,c"), '--features has "A" twice'),
        (("--envelope", "sagemaker", "--features", "a,b"), "its rows have 4 values, and --features names 2"),
        (("--envelope", "sagemaker", "--time", "when"), '--time: the data has no column "when"'),
        (("--envelope", "sagemaker", "--id", "who"), '--id: the data has no column "who"'),
    ],
)
def test_a_wrong_option_says_what_to_do(captured, tmp_path, options, said):
    status = 3 if "rows have" in said else 2
    assert said in " ".join(streamdrift("fit", captured[1], "-o", tmp_path / "r", *options, status=status).err.split())


def test_a_reference_names_your_own_envelope_and_does_not_import_it():
    messages = [{"in": call.rows, "out": call.scores} for call in calls(0, 200)]
    reference, name = library.fit(messages, envelope=Spelt), "tests.support.enveloped:Spelt"
    with pytest.raises(library.SettingsError, match=f"Give it again: --envelope {name}"):
        library.replay(messages, reference)
    assert library.replay(messages, reference, envelope=name).snapshot.rows == 200


RNG = np.random.default_rng(0)
P = RNG.random(200).round(3)
THREE = RNG.dirichlet([1, 1, 1], 200).round(2)


@pytest.mark.parametrize(
    ("outputs", "probabilities", "prediction"),
    [
        ({"": P}, [""], None),
        ({"": (P > 0.5).astype(int)}, [], ""),
        ({"": P * 300}, [], ""),
        ({"": np.where(P > 0.5, "cat", "dog")}, [], ""),
        ({".0": 1 - P, ".1": P}, [".0", ".1"], None),
        ({".0": (P > 0.7).astype(int), ".1": P}, [".1"], ".0"),
        ({".predict": THREE.argmax(1), ".predict_proba": THREE.tolist()}, [".predict_proba"], ".predict"),
        ({".logits": (THREE * 9 - 4).tolist()}, [".logits"], None),
        ({".embedding": (THREE * 9 - 4).tolist()}, [], None),
        ({".predicted_label": (P > 0.5).astype(int), ".score": P, ".ms": P * 40}, [".score"], ".predicted_label"),
        ({".label": np.where(P > 0.5, "POSITIVE", "NEGATIVE"), ".score": np.maximum(P, 1 - P)}, [], ".label"),
        ({".a": P, ".b": RNG.random(200)}, [], None),
    ],
)
def test_the_outputs_get_the_roles_that_their_values_show(outputs, probabilities, prediction):
    table = pa.table({"x": P, **{f"output{name}": values for name, values in outputs.items()}})
    settings = to_settings({"envelope": "oip"})
    fit, _ = completed(settings.fit, settings, [Batch.of(table)])
    assert fit.probabilities == tuple(f"output{name}" for name in probabilities)
    assert fit.prediction == (None if prediction is None else f"output{prediction}")


def test_watch_learns_from_an_envelope_and_a_reload_reads_on_with_other_features(tmp_path):
    def write(first, count):
        return append(tmp_path / "log.jsonl", (m for call in calls(first, count) for m in forms.kserve_v1(call)))

    log, learnt = write(0, 700), tmp_path / "learnt.sdref"
    # The ten hours count from the median of the first eleven records.
    with Live(tmp_path, log, reference=learnt, envelope="kserve", learn="10h", hop="30m") as live:
        live.until(lambda: not live.post.status.learning).reaches(95)
    assert [field.name for field in library.load(learnt).schema.fields] == ["x0", "x1", "x2", "x3", "output"]
    with Live(tmp_path, log, reference=learnt) as live:
        library.fit(log.read_text().splitlines(), envelope="kserve", features=NAMES, hop="30m").save(learnt)
        live.post.watcher.reload(wiring.plan(to_settings({"reference": learnt})))
        live.until(lambda: live.post.watcher.engine.plan.reference.id == library.load(learnt).id)
        write(700, 300)
        live.reaches(395)
    assert not [each for each in live.events if each.get("kind") in ("missing_column", "new_column")]


@pytest.mark.parametrize("name", ["connect", "debezium"])
def test_messages_as_dicts_are_read_as_their_bytes_are_and_left_unchanged(name):
    messages = [message for call in calls(0, 600) for message in forms.FORMS[name].write(call)]
    for message in messages if name == "debezium" else ():
        message["after"]["price"] = {"scale": 2, "value": "BNI="}
    lines, options = [json.dumps(each) for each in messages], {"envelope": name, "encoder": "none"}
    assert library.fit(messages, **options).id == library.fit(lines, **options).id
    assert [json.dumps(each) for each in messages] == lines
