import numpy as np
import pyarrow as pa
import pytest

from streamdrift.core.results import Signal
from streamdrift.diagnosis.season import Season
from streamdrift.diagnosis.sentences import describe_signal
from tests.support.scored import framed

EVEN = np.arange(1000) + 0.5
CARRIERS = ["UA"] * 600 + ["DL"] * 300 + ["AA"] * 100


def say(kind, before, now, **settings):
    rng = np.random.default_rng(0)
    sides = ({"c": [list(side)[row] for row in rng.permutation(len(side))], "z": EVEN % 7} for side in (before, now))
    schema, reference, current = framed(*sides, **settings)
    return describe_signal(schema, Signal("c", kind), reference, current, "09:00").removesuffix(" since about 09:00")


@pytest.mark.parametrize(
    ("kind", "before", "now", "sentence"),
    [
        ("distribution", EVEN + 372, EVEN + 903, "c: median 872 to 1,404"),
        ("distribution", EVEN, [*EVEN[:950], *EVEN[:50] + 1e6], "c: the share above 999.5 went from 0% to 5%"),
        ("distribution", EVEN, [0.0] * 1000, "c: always 0, where the median was 500"),
        ("distribution", EVEN, [*EVEN[100:800], *[500.0] * 300], "c: the share at exactly 500 went from 0% to 30%"),
        ("distribution", EVEN, EVEN * 3 - 1001, "c: the middle 80% spans -700 to 1,700, where it spanned 100 to 900"),
        ("distribution", CARRIERS, ["UA"] * 900 + ["AA"] * 100, "c: DL from 30% to 0%, UA from 60% to 90% of records"),
        ("unseen", CARRIERS, ["UA"] * 960 + ["SWA"] * 40, "c: new level SWA, 4% of records"),
        ("unseen", CARRIERS, ["UA"] * 990 + ["\x1b[2Jx"] * 10, "c: new level '\\x1b[2Jx', 1.0% of records"),
        ("missing", EVEN, [*EVEN[:750], *[None] * 250], "c: missing in 25% of records, against 0% before"),
        ("invalid", EVEN, ["1"] * 900 + ["oops"] * 100, "c: not a valid number in 10% of records, such as oops"),
        ("stuck", EVEN, [21.5] * 1000, "c: stuck at 21.5 in 100% of records"),
        ("a later kind", EVEN, EVEN, "c: changed"),
    ],
)
def test_each_change_has_its_sentence(kind, before, now, sentence):
    assert say(kind, before, now) == sentence


def test_a_private_column_gets_no_values():
    assert say("unseen", CARRIERS, ["secret"] * 1000, private=("c",)) == "c: new levels"


def test_a_joint_change_names_the_pair():
    a, b, noise = np.random.default_rng(1).normal(size=(3, 1000))
    schema, reference, current = framed({"a": a, "b": b, "c": a + noise}, {"a": a, "b": b, "c": noise - a})
    sentence = describe_signal(schema, Signal(None, "joint", "pca"), reference, current)
    assert sentence.startswith("records (pca): the correlation of a and c went from 0.")
    assert " to -0." in sentence


def test_a_correlation_that_only_the_daily_cycle_makes_is_not_blamed():
    rng = np.random.default_rng(1)

    def records(hours):
        a, b = hours % 24 + rng.normal(size=(2, len(hours)))
        return {"t": 1_700_006_400 + 3600 * hours, "a": a, "b": b}

    schema, reference, current = framed(records(np.arange(7200) // 100), records(np.full(300, 80)), time="t")
    sentence = describe_signal(schema, Signal(None, "joint", "pca"), reference, current, season=Season("day"))
    assert sentence == "records (pca): columns changed together"


def test_darker_images_are_called_so():
    images = np.random.default_rng(2).integers(256, size=(200, 8, 8, 1), dtype=np.uint8)
    sides = ({"c": pa.FixedShapeTensorArray.from_numpy_ndarray(each)} for each in (images // 2 + 100, images // 2))
    schema, reference, current = framed(*sides)
    sentence = describe_signal(schema, Signal("c", "joint", "quality"), reference, current)
    assert sentence.startswith("c (quality): brightness, median 16")
