import numpy as np
import pytest
from scipy.special import softmax

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.encoders import load_encoder
from tests.support.encoders import encode, fitted, images, table, texts, vectors


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def roles(role, *names):
    return {"roles": dict.fromkeys(names, role)}


@pytest.mark.parametrize(
    ("make", "signals"),
    [
        (table, [(None, "joint", "pca")]),
        (vectors, [("v", "joint", "combined")]),
        (images, [("image", "joint", "combined"), ("image", "joint", "quality")]),
        (texts, [("text", "joint", "combined")]),
        (lambda rng, rows: {"x": rng.normal(size=rows), "constant": np.ones(rows)}, []),
        (lambda rng, rows: {"text": [None] * rows}, []),
    ],
)
def test_the_default_follows_the_fields(rng, make, signals):
    assert [encoder.signal for encoder in fitted(make(rng, 100))[1].values()] == signals


def test_labels_and_model_outputs_are_no_part_of_the_joint_view(rng):
    options = {"roles": {"z": "prediction", "kind": "label"}}
    assert fitted(table(rng, 100), frame_options=options)[1]["pca"].columns == ("x", "y")


def test_a_name_replaces_the_default_unless_that_is_named_too(rng):
    assert list(fitted(table(rng, 100), "srp")[1]) == ["srp"]
    assert list(fitted(table(rng, 100), "default", "srp", "pca", "srp")[1]) == ["pca", "srp"]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("pcaa", {}, 'did you mean "pca"'),
        ("bbsds", {}, "--probabilities"),
        ("embedding", {}, "--model"),
        ("default", {"threshold": 0.5}, "--threshold needs"),
        ("no.such.module:thing", {}, "importable"),
        ("default", {"model": "resnet18"}, "needs images and their --label"),
    ],
)
def test_an_impossible_choice_says_what_is_needed(rng, name, settings, message):
    with pytest.raises(SettingsError, match=message):
        fitted(table(rng, 100), name, **settings)


@pytest.mark.parametrize("logged_as_logits", [False, True])
def test_logged_outputs_give_probabilities_and_classes(rng, logged_as_logits):
    logits = rng.normal(0, 3, (200, 3))
    columns = dict(zip("abc", (logits if logged_as_logits else softmax(logits, axis=1)).T, strict=True))
    _, encoders = fitted(columns, "bbsds", "bbsdh", frame_options=roles("probability", *"abc"))
    soft, hard = encode(encoders["bbsds"], columns), encode(encoders["bbsdh"], columns)
    np.testing.assert_allclose(soft.values, softmax(logits, axis=1), atol=1e-6)
    np.testing.assert_array_equal(hard.classes, logits.argmax(axis=1))
    assert (encoders["bbsds"].signal, hard.class_count) == ((None, "model", "bbsds"), 3)
    sure, unsure = np.argsort(-soft.values.max(axis=1))[[0, -1]]
    assert soft.scores[unsure, 1] > soft.scores[sure, 1]


def test_one_probability_with_a_threshold_adds_the_rate_of_positives(rng):
    _, encoders = fitted({"p": rng.random(100)}, threshold=0.7, frame_options=roles("probability", "p"))
    new = {"p": np.array([0.69, 0.7, np.nan, 0.9], np.float32)}
    assert encode(encoders["threshold"], new).classes.tolist() == [0, 1, -1, 1]
    np.testing.assert_array_equal(encode(encoders["bbsds"], new).values[:, 0], new["p"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["head"].update(stage="os.system"),
        lambda state: state["head"].pop("axes"),
        lambda state: state["head"].update(axes=np.ones((2, 99))),
        lambda state: state["view"].update(numbers=["x", "y", "other"]),
        lambda state: state.update(steps=7),
    ],
)
def test_damaged_state_is_refused(rng, damage):
    schema, encoders = fitted(table(rng, 100))
    damage(state := encoders["pca"].state())
    with pytest.raises(InputError, match="damaged"):
        load_encoder(state, schema)
