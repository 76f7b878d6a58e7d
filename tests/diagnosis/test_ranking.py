import base64
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from scipy.signal import lfilter

from streamdrift.core.spans import DAY, HOUR
from streamdrift.diagnosis.pictures import PREFIX, thumbnail
from streamdrift.diagnosis.ranking import rank_records
from streamdrift.diagnosis.season import Season
from streamdrift.encoders import fit_encoders
from streamdrift.settings.values import FitSettings
from streamdrift.tables import to_table
from tests.support.needs import module
from tests.support.scored import framed

MONDAY = 19_723 * DAY


def normal(rng, rows, width=4):
    return {f"x{k}": rng.normal(size=rows) for k in range(width)}


def times(start, length, rows):
    return pa.array(MONDAY + start + np.arange(rows) * length // rows, pa.timestamp("us", "UTC"))


@pytest.mark.parametrize("width", [4, 120])
def test_shifted_records_come_first_and_their_column_is_blamed(width):
    rng = np.random.default_rng(0)
    current, shifted = normal(rng, 2000, width), rng.random(2000) < 0.05
    current["x2"][shifted] += 6
    ranking = rank_records(*framed(normal(rng, 2000, width), current))
    assert shifted[ranking.order[:20]].sum() >= 18
    assert ranking.significant
    assert ranking.columns[0][0] == "x2"
    top = json.loads(json.dumps(ranking.to_dict(), allow_nan=False))["records"][0]
    assert top["column"] == "x2"
    assert top["values"]["x2"] == pytest.approx(current["x2"][top["offset"]])


def wide(before, now, encoder):
    schema, reference, current = framed(to_table({"v": before}), to_table({"v": now}))
    training, held_out = (reference.take(rows) for rows in np.split(np.arange(len(before)), 2))
    return schema, held_out, current, fit_encoders(schema, training, FitSettings(encoder=encoder))


@pytest.mark.parametrize("encoder", [(), ("none",), None])
@pytest.mark.parametrize("shape", [(600,), (24, 25)])
def test_a_change_in_one_late_dimension_of_a_wide_input_is_found(encoder, shape):
    values = np.random.default_rng(0).random((1200, 600), np.float32)
    values[800::4, 557] = 1
    schema, reference, current, encoders = wide(*np.split(values.reshape(-1, *shape), [800]), encoder or ())
    ranking = rank_records(schema, reference, current, () if encoder is None else encoders)
    assert ranking.pvalue < 1e-3
    assert np.mean(ranking.order[:20] % 4 == 0) >= 0.9


def test_the_search_of_many_dimensions_finds_nothing_in_noise():
    rng = np.random.default_rng(0)
    rankings = [rank_records(*wide(rng.normal(size=(200, 300)), rng.normal(size=(100, 300)), ())) for _ in range(4)]
    # At a level of 0.05, two or more of four reject one time in seventy.
    assert sum(each.significant for each in rankings) <= 1


def test_what_the_top_records_have_in_common_is_said():
    rng = np.random.default_rng(9)
    before, now = (normal(rng, 1000) | {"app": rng.choice(["web", "ios", "tv"], 1000)} for _ in range(2))
    now["x0"][now["app"] == "tv"] += 50
    assert "20 of the top 20 have app = tv" in rank_records(*framed(before, now)).note


def test_a_change_at_the_end_of_the_window_is_found():
    rng = np.random.default_rng(1)
    current = normal(rng, 1200)
    current["x0"][-240:] += 5
    assert (rank_records(*framed(normal(rng, 2000), current), season=Season()).order[:20] >= 960).all()


def test_without_a_shift_it_says_that_the_ranking_means_little():
    rng = np.random.default_rng(2)
    rankings = [rank_records(*framed(normal(rng, 300), normal(rng, 300))) for _ in range(20)]
    assert sum(each.significant for each in rankings) <= 3
    assert np.mean([each.accuracy for each in rankings]) == pytest.approx(0.5, abs=0.02)
    assert all(("means little" in each.note) != each.significant for each in rankings)


def test_dependent_neighbours_do_not_make_it_reject():
    rng = np.random.default_rng(3)
    plain = careful = 0
    for _ in range(12):
        walk = lfilter([1], [1, -0.99], rng.normal(size=(4, 7000)))[:, 1000:]
        sides = ({f"x{k}": each[k] for k in range(4)} for each in (walk[:, :5500], walk[:, 5500:]))
        schema, reference, current = framed(*sides)
        plain += rank_records(schema, reference, current).significant
        careful += rank_records(schema, reference, current, season=Season()).significant
    assert plain >= 11
    assert careful <= 2


def test_it_does_not_learn_the_season():
    rng = np.random.default_rng(4)

    def day(start, length, rows):
        hours = (start + np.arange(rows) * length // rows) // HOUR % 24
        return {"at": times(start, length, rows), "load": rng.normal(size=rows) + 5 * (hours >= 12)}

    frames = framed(day(0, 14 * DAY, 8000), day(14 * DAY + 13 * HOUR, 6 * HOUR, 600), time="at")
    assert rank_records(*frames).accuracy > 0.65
    matched = rank_records(*frames, season=Season("day"))
    assert matched.accuracy < 0.56
    assert not matched.significant


def test_hours_are_local():
    summer_noon_utc = MONDAY + 182 * DAY + 12 * HOUR
    assert Season("day", "Europe/Berlin").hours(np.array([MONDAY + 12 * HOUR, summer_noon_utc])).tolist() == [13, 14]
    assert Season("week").hours(np.array([MONDAY + DAY])).tolist() == [24]


def test_it_does_not_learn_a_counter_unless_that_is_what_alarmed():
    rng = np.random.default_rng(5)
    sides = ({"x": rng.normal(size=999), "uptime": start + rng.normal(np.arange(999), 9)} for start in (0, 999))
    frames = framed(*sides, type={"uptime": "number"})
    assert rank_records(*frames, season=Season()).accuracy < 0.56
    assert rank_records(*frames, season=Season(), suspects={"uptime"}).accuracy > 0.9


def test_a_broken_correlation_is_found():
    rng = np.random.default_rng(6)

    def related(rows, broken):
        columns = normal(rng, rows, 8)
        columns["sum"] = sum(columns.values()) + rng.normal(0, 0.05, rows)
        columns["sum"][:broken] = rng.permutation(columns["sum"][:broken])
        return columns

    schema, train, reference, current = framed(related(2000, 0), related(2000, 0), related(2000, 100))
    ranking = rank_records(schema, reference, current, fit_encoders(schema, train, FitSettings()))
    assert np.count_nonzero(ranking.order[:20] < 100) >= 18


def test_a_small_new_cluster_of_vectors_comes_first():
    rng = np.random.default_rng(10)
    centres = rng.normal(size=(9, 64))

    def vectors(topics):
        return {"v": list(centres[topics] + rng.normal(size=(len(topics), 64)))}

    usual = rng.integers(8, size=(2, 1000))
    schema, train, reference, current = framed(*map(vectors, (*usual, [8] * 30 + list(usual[0, :470]))))
    ranking = rank_records(schema, reference, current, fit_encoders(schema, train, FitSettings()))
    assert np.count_nonzero(ranking.order[:20] < 30) >= 18
    assert (np.diff([record["score"] for record in ranking.to_dict()["records"]]) <= 0).all()


def test_private_values_and_labels_play_no_part():
    rng = np.random.default_rng(7)
    sides = ({"x": rng.normal(size=500), "pay": rng.normal(mean, 1, 500), "y": [mean] * 500} for mean in (0, 9))
    ranking = rank_records(*framed(*sides, private=("pay",), label="y"))
    assert not ranking.significant
    assert "pay" not in json.dumps(ranking.to_dict())


def test_too_few_records_give_no_ranking_and_constant_ones_an_even_one():
    schema, reference, few, same = framed({"x": [1.5, 2.5] * 50}, {"x": [1.5] * 19}, {"x": [1.5] * 50})
    assert rank_records(schema, reference, few) is None
    assert rank_records(schema, same, same).pvalue == 1


@pytest.mark.parametrize("channels", [1, 3])
def test_a_thumbnail_is_the_image(channels):
    image = np.random.default_rng(8).integers(256, size=(20, 30, channels), dtype=np.uint8)

    def read(uri):
        return np.asarray(module("PIL.Image", "images").open(io.BytesIO(base64.b64decode(uri.removeprefix(PREFIX)))))

    assert (read(thumbnail(image)).reshape(image.shape) == image).all()
    assert (read(thumbnail(image.repeat(3, 0).repeat(3, 1)[:, :90].astype(np.float32) / 255)).shape[:2]) == (30, 45)
