import numpy as np
import pyarrow as pa
import pytest

from streamdrift.core.errors import SettingsError
from streamdrift.core.ports import Batch
from streamdrift.settings.values import FitSettings, Limits
from streamdrift.shifts import Injection, parse_shift
from streamdrift.tables import tensor_array
from tests.support.schemas import infer_schema


def applied(text, values):
    return parse_shift(text).apply(pa.table({"x": values}), np.random.default_rng(0))["x"].to_pylist()


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        ("scale:column=x,by=0.5", [3, None], [1.5, None]),
        ("scale:column=X,by=2", ["1.5", "oops", "N/A"], ["3", "oops", "N/A"]),
        ("offset:column=x,by=-1", [[1.0, 2.0], None], [[0.0, 1.0], None]),
        ("gaps:column=x", ["a", "b"], [None, None]),
        ("constant:column=x,value=7", [1, 2], ["7", "7"]),
        ("rename:column=x,level=3,to=three", [3.0, 4.0], ["three", "4"]),
        ("knockout:column=x,level=a", ["a", "b", None], ["b", None]),
        ("only:column=x,level=a", ["a", "b", None], ["a"]),
        ("rotate:column=x,by=180", tensor_array(np.arange(4, dtype=np.uint8).reshape(1, 2, 2)), [[3, 2, 1, 0]]),
        ("offset:column=x,by=10", tensor_array(np.array([[[0, 1], [2, 250]]], np.uint8)), [[10, 11, 12, 255]]),
    ],
)
def test_each_shift_gives_the_expected_values(text, before, after):
    assert applied(text, before) == after


def test_shuffle_keeps_the_values_and_noise_has_its_deviation():
    values = list(range(2000))
    shuffled = applied("shuffle:column=x", values)
    assert sorted(shuffled) == values != shuffled
    assert np.std(applied("noise:column=x,by=3", [0.0] * 2000)) == pytest.approx(3, rel=0.07)


def log(rows=2000):
    times = np.datetime64("2024-03-11T00:00", "us") + np.arange(rows) * np.timedelta64(1, "m")
    return pa.table({"at": times, "amount": np.random.default_rng(0).random(rows), "city": ["a", "b"] * (rows // 2)})


def injected(text, batch_rows):
    table = log()
    injection = Injection.parse(text, 0, infer_schema(table, FitSettings(time="at"), Limits()))
    return [injection(Batch.of(table.slice(start, batch_rows), start)) for start in range(0, len(table), batch_rows)]


@pytest.mark.parametrize("stretch", ["from=600,until=1800rows", "from=2024-03-11T10:00:00Z,until=2024-03-12 06:00"])
def test_an_injection_hits_the_same_records_of_its_stretch_at_any_batch_size(stretch):
    text = f"offset:column=amount,by=5,share=0.5,{stretch}"
    small, large = (np.concatenate([each.table["amount"] for each in injected(text, rows)]) > 1 for rows in (70, 2000))
    assert (small == large).all()
    assert not small[:600].any()
    assert not small[1800:].any()
    assert small.sum() == pytest.approx(600, abs=4 * np.sqrt(300))


def test_records_keep_their_offsets_when_others_are_knocked_out():
    (batch,) = injected("knockout:column=city,level=a,from=4", 2000)
    assert batch.offsets[:7].tolist() == [0, 1, 2, 3, 5, 7, 9]
    assert batch.table["amount"].to_pylist() == log()["amount"].take(batch.offsets).to_pylist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scal:column=amount", 'did you mean "scale"'),
        ("scale:column=amount", "by is not given. Write it like scale:column=NAME,by=10"),
        ("scale:column=amount,by=ten", "by must be a number"),
        ("gaps:column=amount,share=50", "at most 1"),
        ("gaps:column=amount,by=2", "not one of its options"),
        ("gaps:column=amount,column=city", "repeated"),
        ("gaps:column=amuont", 'did you mean "amount"'),
        ("scale:column=city,by=2", "of the type category"),
        ("warp:column=amount,size=vast", "small, medium, large"),
        ("gaps:column=amount,from=soon", "not valid"),
        ("gaps:column=amount,from=9,until=3", "ends before it begins"),
    ],
)
def test_a_wrong_injection_is_refused_before_any_record_is_read(text, message):
    schema = infer_schema(log(), FitSettings(time="at"), Limits())
    with pytest.raises(SettingsError, match=message):
        Injection.parse(text, 0, schema)


def test_a_time_needs_a_timed_reference():
    with pytest.raises(SettingsError, match="record number"):
        Injection.parse("gaps:column=amount,from=2024-03-11", 0, infer_schema(log()))
