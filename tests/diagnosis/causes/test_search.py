"""Each fault gets its own cause, and what nature does gets none."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import dirichlet_multinomial, multinomial

import streamdrift
from streamdrift.diagnosis.causes import find_cause, loss, repetition
from streamdrift.diagnosis.causes.conversions import conversions
from streamdrift.diagnosis.causes.number_law import NumberLaw
from streamdrift.diagnosis.causes.urn import Urn
from streamdrift.tables import to_table

WORDS = ["where", "is", "my", "card", "please", "help", "with", "the", "last", "payment", "declined", "twice"]


def trips(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "ts": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(rows), "s"),
            "minutes": rng.lognormal(4, 0.7, rows).round(),
            "fare": rng.lognormal(2.5, 0.5, rows).round(2),
            "degrees": rng.normal(15, 5, rows).round(1),
            "weight": rng.lognormal(0, 0.5, rows),
            "seats": rng.choice([2.0, 4, 7], rows, p=[0.2, 0.7, 0.1]),
            "city": rng.choice(["Amsterdam", "Barcelona", "Düsseldorf", "Edinburgh"], rows, p=[0.4, 0.3, 0.2, 0.1]),
            "paid": rng.choice(["card", "cash", "voucher"], rows, p=[0.6, 0.3, 0.1]),
            "member": rng.random(rows) < 0.3,
            "note": [" ".join(rng.choice(WORDS, rng.integers(4, 14))) for _ in range(rows)],
        }
    )


USUAL = trips(1000, 0)


@pytest.fixture(scope="module")
def schema():
    return streamdrift.fit(trips(3000, 0), time="ts", hop="1m").schema


def cause_of(schema, column, now, usual=USUAL):
    return find_cause(
        schema, column, *(schema.apply(streamdrift.Batch.of(to_table(each))).frame for each in (usual, now))
    )


def changed(column, change, rows=150, seed=1):
    now = trips(rows, seed)
    return now.assign(**{column: change(now[column])})


def some(values, share=0.3):
    return np.random.default_rng(2).random(len(values)) < share


FAULTS = [
    ("minutes", lambda v: v / 60, "about 1/60 of its usual size; minutes may have become hours"),
    ("minutes", lambda v: (v / 60).round(2), "about 1/60 of its usual size; minutes may have become hours"),
    ("minutes", lambda v: v * 1024, "about 1,024 times its usual size; kilobytes may have become bytes"),
    ("minutes", lambda v: v / 450, "about 1/450 of its usual size"),
    ("minutes", lambda v: v * 1.609344, "about 1.61 times its usual size; miles may have become kilometres"),
    ("fare", lambda v: v.mask(some(v), v * 100), "about 100 times its usual size in some records"),
    ("weight", lambda v: v * 100, "about 100 times its usual size"),
    ("seats", lambda v: v * 10, "about 10 times its usual size"),
    ("fare", lambda v: -v, "its sign seems flipped"),
    ("weight", lambda v: v.mask(some(v, 0.5), -v), "its sign seems flipped in some records"),
    ("degrees", lambda v: v * 1.8 + 32, "Celsius may have become Fahrenheit"),
    ("degrees", lambda v: v + 273.15, "Celsius may have become Kelvin"),
    (
        "minutes",
        lambda v: v.mask(some(v), v * 1609),
        "about 1,609 times its usual size in some records; miles may have become metres",
    ),
    ("minutes", lambda v: v + 5000, "an offset may have been added"),
    ("minutes", np.log1p, "it may have become its logarithm"),
    ("fare", lambda v: v.mask(some(v, 0.1), -999), "-999 may be a default value"),
    ("fare", lambda v: v.mask(some(v), 13.81), "13.81 may be a default value"),
    ("fare", lambda v: v.mask(some(v), np.inf), "values have become infinite"),
    ("fare", lambda v: v * 1e200, "values have become huge"),
    ("degrees", lambda v: v.mask(v.index > 40, 16.2), "may be frozen at 16.2"),
    ("fare", lambda v: v.mask(some(v)), "values gone missing"),
    ("fare", lambda v: v.astype(str).mask(some(v), "oops"), "values have become unreadable"),
    ("fare", lambda v: v.round(), "rounded to whole numbers"),
    ("minutes", lambda v: v.clip(upper=60), "seems clipped at a maximum of 60"),
    ("note", lambda v: v.str[:30].str.replace(r" $", "_", regex=True), "truncated to 30 characters"),
    ("note", lambda v: "the server is busy", "may be frozen at the server is busy"),
    ("city", lambda v: v.replace("Barcelona", "BCN"), "Barcelona may have been renamed to BCN"),
    ("city", lambda v: v.replace("Düsseldorf", "DÃ¼sseldorf"), "Düsseldorf may have been renamed to DÃ¼sseldorf"),
    ("city", lambda v: v.str.upper(), "levels seem renamed in another case, such as Amsterdam to AMSTERDAM"),
    ("city", lambda v: v.str[:5], "levels seem truncated, such as Amsterdam to Amste"),
    ("city", lambda v: v.replace("Barcelona", "Edinburgh"), "Barcelona may have been merged into Edinburgh"),
    ("city", lambda v: v.mask(some(v), "unknown"), "unknown may be a default value"),
    ("member", lambda v: True, "may be frozen at true"),
]


@pytest.mark.parametrize(("column", "change", "words"), FAULTS, ids=[f"{each[0]}: {each[2]}" for each in FAULTS])
def test_a_fault_is_named(schema, column, change, words):
    assert cause_of(schema, column, changed(column, change)).words == words


NATURE = {
    "nothing": ("fare", lambda v: v),
    "a storm": ("minutes", lambda v: (v * np.random.default_rng(3).uniform(1.5, 3, len(v))).round()),
    "a long tail": ("minutes", lambda v: v.mask(some(v, 0.2), (v * 6.3).round())),
    "summer": ("degrees", lambda v: (v + 14).round(1)),
    "a level": ("minutes", lambda v: v + 30),
    "a spread": ("degrees", lambda v: (15 + (v - 15) * 3).round(1)),
    "heavier": ("weight", lambda v: v * 1.6),
    "noise": ("minutes", lambda v: v + np.random.default_rng(3).normal(0, 200, len(v))),
    "another mix": ("city", lambda v: v.mask(some(v, 0.5), "Edinburgh")),
    "other cities": ("city", lambda v: np.resize(["Oslo", "Kyiv", "Lyon"], len(v))),
    "a new city": ("city", lambda v: v.mask(some(v), "Florence")),
}


@pytest.mark.parametrize("rows", [10, 2000])
@pytest.mark.parametrize("name", NATURE)
def test_what_no_explanation_fits_gets_no_cause(schema, name, rows):
    column, change = NATURE[name]
    assert cause_of(schema, column, changed(column, change, rows)) is None


def test_digits_give_the_factor_from_six_records(schema):
    for seed in range(1, 6):
        now = changed("minutes", lambda v: v * 100, 6, seed)
        assert cause_of(schema, "minutes", now).words == "about 100 times its usual size"


def test_factors_that_the_records_cannot_tell_apart_get_no_unit(schema):
    now = changed("weight", lambda v: v / v.median() * 72, 8)
    assert cause_of(schema, "weight", now).words == "about 60 to 100 times its usual size"


def compared(usual, now):
    return streamdrift.compare({"c": usual}, {"c": now}).signals[0].description


@pytest.mark.parametrize("width", [10**6, 10**8])
def test_a_narrow_column_gets_the_one_factor_that_restores_it(width):
    usual, now = 1.7e9 + np.random.default_rng(0).integers(0, width, (2, 600))
    assert compared(usual, now * 1000).startswith("c: about 1,000 times its usual size; ")


def test_a_bound_that_few_values_lie_on_is_no_clipping():
    usual, now = np.random.default_rng(0).normal(0, 5, (2, 600)).round(1)
    assert "clipped" not in compared(usual, np.abs(now))
    assert compared(usual, now.clip(-2)).startswith("c: seems clipped at a minimum of -2; ")


def test_long_levels_are_shown_where_they_differ():
    stem = "https://shop.example.com/api/checkout/payment/"
    usual, now = np.random.default_rng(0).choice([stem + "card", stem + "cash", stem + "voucher"], (2, 600))
    said = compared(usual, [each.replace("card", "card_v2") for each in now])
    assert said.startswith("c: …yment/card may have been renamed to …yment/card_v2; ")
    said = compared(usual, np.where(np.arange(600) % 4, np.where(now == stem + "card", stem + "cash", now), now))
    assert "…payment/card in " in said
    assert "…payment/cash in " in said


def test_a_fault_that_follows_sound_records_has_its_time(schema):
    now = changed("minutes", lambda v: v.mask(v.index >= 100, v / 60))
    assert cause_of(schema, "minutes", now).since == now.ts[100].value // 1000


@pytest.mark.parametrize("pair", [("minutes", "fare"), ("city", "paid"), ("paid", "degrees")])
def test_two_columns_are_swapped(schema, pair):
    now = trips(40, 1).rename(columns=dict(zip(pair, pair[::-1], strict=True)))
    assert [cause_of(schema, name, now).words for name in pair] == [f"seems swapped with {name}" for name in pair[::-1]]


def test_a_swap_is_found_among_many_columns():
    def wide(rows, seed):
        values = np.random.default_rng(seed).normal(np.arange(60) * 10, 3, (rows, 60)).round(1)
        return pd.DataFrame(values).add_prefix("x")

    schema, now = streamdrift.fit(wide(1000, 0)).schema, wide(30, 1).rename(columns={"x3": "x51", "x51": "x3"})
    assert cause_of(schema, "x3", now, wide(300, 2)).other == "x51"


def test_a_column_is_copied_over_another(schema):
    now = trips(40, 1)
    assert cause_of(schema, "fare", now.assign(fare=now.minutes)).words.startswith("equal to minutes")


def test_a_private_column_has_no_cause_and_lends_no_figure():
    schema = streamdrift.fit(trips(3000, 0), time="ts", hop="1m", private="fare").schema
    assert cause_of(schema, "fare", changed("fare", lambda v: v * 100)) is None
    cause = cause_of(schema, "minutes", trips(150, 1).rename(columns={"minutes": "fare", "fare": "minutes"}))
    assert cause is None or "fare" not in repr(cause)


@pytest.mark.parametrize("odd", [0.0, np.nan, 1e300, -1e-300, 5.0])
@pytest.mark.parametrize("rows", [1, 50])
def test_a_column_that_stays_constant_has_no_cause_however_odd(schema, odd, rows):
    usual = USUAL.assign(fare=odd)[:rows]
    assert cause_of(schema, "fare", usual, usual) is None
    assert "nan" not in repr(cause_of(schema, "fare", trips(rows, 1), usual))


def test_the_chances_of_all_whole_numbers_add_up_to_one():
    law = NumberLaw(USUAL.minutes.to_numpy(), 1, 1e-11)
    assert np.exp(law.chances(law.cells(np.arange(-2000.0, 20_000)))).sum() == pytest.approx(1, abs=0.05)


def test_the_urn_is_a_mixture_of_dirichlet_multinomial_laws():
    shares, counts = np.array([0.5, 0.3, 0.2]), np.array([7, 1, 4])
    # Values that take turns have no runs, and so the greatest concentration.
    urn = Urn(np.arange(300) % 3, 3)
    cost = urn.cost(urn.likelihoods(shares[None], counts), counts)
    laws = zip([0.02, 0.13, 0.45, 0.2, 0.2], [0.1, 0.3, 1, 10, 1000], strict=True)
    chance = sum(prior * dirichlet_multinomial.pmf(counts, 99 * times * shares, 12) for prior, times in laws)
    orders = multinomial.pmf(counts, 12, shares) / np.prod(shares**counts)
    assert np.exp(-cost) == pytest.approx(chance / orders)


@pytest.mark.parametrize(
    ("counts", "usual", "lost"),
    [
        ([55, 61, 58, 12, 14], [50, 50, 50, 50, 50], True),
        ([1, 0, 2, 0, 1], [1, 1, 2, 40, 60], True),
        # A holiday begins in the night, and a storm by degrees.
        ([1, 0, 2, 12, 20], [1, 1, 2, 40, 60], False),
        ([44, 36, 29, 20, 14], [50, 50, 50, 50, 50], False),
    ],
)
def test_records_are_lost_if_they_stop_at_a_stroke(counts, usual, lost):
    assert (loss(np.array(counts), np.array(usual), 3) is not None) == lost


def test_repeats_are_a_cause_only_if_there_are_many_more_than_before():
    assert repetition([20, 1000], [150, 200]).kind == "repeated"
    assert repetition([700, 1000], [150, 200]) is None
    assert repetition([20, 1000], [1, 2]) is None


def test_a_remainder_of_rounding_among_the_values_does_not_stop_the_search():
    usual = np.arange(1.0, 200)
    factors = conversions(usual, np.tile(np.r_[1e-16, usual[:50] * 37], 2), 1)
    assert any(each.factor == pytest.approx(37) for each in factors)


@pytest.mark.parametrize("tiny", [1e-300, 1e-320])
def test_one_tiny_usual_value_hides_no_cause(schema, tiny):
    usual = USUAL.assign(weight=np.r_[tiny, USUAL.weight[1:]])
    assert cause_of(schema, "weight", changed("weight", lambda values: values * np.nan), usual).kind == "missing"


@pytest.mark.parametrize(("old", "new"), [(1, 1e-315), (1e-250, 1e90)])
def test_a_factor_beyond_the_range_of_floats_is_not_tried(old, new):
    values = np.arange(1.0, 200)
    with np.errstate(all="ignore"):
        tried = [*conversions(values * old, np.tile(values * new, 2), 1)]
    assert all(each.prior > 0 and 1e-10 < (each.factor or 1) < 1e10 for each in tried)


def test_a_score_is_called_flipped_when_it_is_and_not_when_it_saturates(schema):
    def scored(logits, seed):
        return trips(len(logits), seed).assign(weight=1 / (1 + np.exp(-logits)))

    rng = np.random.default_rng(0)
    flipped = cause_of(schema, "weight", scored(rng.normal(2, 1, 150), 1), scored(rng.normal(-2, 1, 1000), 0))
    assert flipped.words == "it seems flipped, to one minus its value"
    saturated = cause_of(schema, "weight", scored(rng.normal(40, 12, 12), 1), scored(rng.normal(0, 12, 1000), 0))
    assert saturated is None or "flipped" not in saturated.words
