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


def test_only_the_strongest_columns_are_searched(week, monkeypatch):
    def wide(log):
        noise = np.random.default_rng(len(log)).lognormal(3, 0.5, (len(log), 10))
        return pd.DataFrame(noise, log.index).add_prefix("x").assign(ts=log.ts)

    reference, sought = streamdrift.fit(wide(shop(14, 21)), time="ts", hop="1h"), []
    monkeypatch.setattr(story, "find_cause", lambda _, column, *sides: sought.append(column))
    said = sentences(reference, wide(week), lambda rows: rows.set_index("ts").mul(100).reset_index())
    assert all(said[f"x{at}"].startswith(f"x{at}: median ") for at in range(10))
    assert len(sought) == story.MOST_SOUGHT


def test_a_pair_does_not_follow_from_a_column_outside_it(reference, week):
    def change(rows):
        return rows.assign(age=rows.age * 100, items=np.random.default_rng(0).permutation(rows["items"]))

    log = broken(week, 22.5, 23.5, change)
    events = of_kind(replayed(reference, log[during(log, 0, 22.8)]), "break_opened")
    said = [signal.description for signal in events[0].signals]
    assert any(each.startswith("age: about 100 times") for each in said)
    assert any(": amount and items follow each other less closely" in each for each in said)


def test_a_new_level_says_what_it_is_new_to(reference, week):
    said = sentences(reference, week, lambda rows: rows.assign(country=rows.country.replace("FR", "fr")))["country"]
    assert "new level fr in " in said
    assert said.endswith(("compared with the records in the reference", "0% in the 24 hours before"))


def test_a_cause_that_fails_leaves_the_description(reference, week, monkeypatch):
    monkeypatch.setattr(story, "find_cause", lambda *parts: 1 / 0)
    assert sentences(reference, week, hundredfold)["amount"].startswith("amount: median ")
