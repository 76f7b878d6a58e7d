"""The signals of a break tell one story, and a cause that fails costs no sentence."""

import numpy as np
import pandas as pd

import streamdrift
from streamdrift.diagnosis.breaks import story
from tests.support.shop import broken, during, hundredfold, of_kind, shop
from tests.support.streams import replayed


def sentences(reference, week, change):
    log = broken(week, 22.5, 23.5, change)
    page = of_kind(replayed(reference, log[during(log, 0, 22.7)]), "break_opened")[0]
    return {signal.column or signal.kind: signal.description for signal in reversed(page.signals)}


def test_both_columns_of_a_swap_name_each_other(reference, week):
    said = sentences(reference, week, lambda rows: rows.rename(columns={"age": "score", "score": "age"}))
    assert said["age"].startswith("age: seems swapped with score; ")
    assert said["score"].startswith("score: seems swapped with age; ")


def test_a_surge_of_repeats_says_so_in_every_signal(reference, week):
    said = sentences(reference, week, lambda rows: pd.concat([rows] * 8))
    assert {"volume", "duplicates"} <= said.keys()
    assert all(each.startswith(f"{name}: records are being repeated; ") for name, each in said.items())


def test_a_surge_of_new_records_has_no_cause(reference, week):
    assert ";" not in sentences(reference, week, lambda _: shop(22.5, 23.5, seed=5, per_hour=600))["volume"]


def test_a_models_output_follows_from_its_broken_input(week):
    def scored(log):
        return log.assign(p=1 - np.exp(-log.amount / 300))

    reference = streamdrift.fit(scored(shop(14, 21)), time="ts", hop="1h", probabilities="p")
    said = sentences(reference, scored(week), lambda rows: scored(hundredfold(rows)))
    assert said["amount"].startswith("amount: about 100 times its usual size; ")
    assert ": may follow from amount; " in said["p"]


def test_a_cause_that_fails_leaves_the_description(reference, week, monkeypatch):
    monkeypatch.setattr(story, "find_cause", lambda *parts: 1 / 0)
    assert sentences(reference, week, hundredfold)["amount"].startswith("amount: median ")
