"""A model's records with labels and segments, and what it means for two runs on them to be the same."""

import dataclasses

import numpy as np
import pytest

from tests.support.orders import START_MS

FIT = {"time": "ts", "id": "id", "probabilities": "p", "label": "y", "segment": "shop", "private": "age"}
FIT |= {"hop": "5m", "window": "5m,20m", "false_alarm_every": "300d"}
SHOPS = ("a", "b", "c", "d")


def scored(first, count, *, wrong=(), scaled=(), step_ms=1000):
    """By their numbers, the model is wrong in half of the `wrong` records, and shop a has `scaled` amounts."""
    rng, records = np.random.default_rng(first), []
    for number in range(first, first + count):
        odds, shop = rng.normal(0, 3), SHOPS[rng.integers(4)]
        chance = 1 / (1 + np.exp(-odds))
        label = (rng.random() < chance) ^ (number in wrong and rng.random() < 0.5)
        amount = rng.lognormal(3, 0.5) * (10 if shop == "a" and number in scaled else 1)
        inputs = {"amount": round(amount, 2), "age": int(rng.integers(7_654_000, 7_655_000)), "shop": shop}
        place = {"id": f"r{number}", "ts": START_MS + number * step_ms}
        records.append(place | inputs | {"p": round(chance, 4), "y": int(label)})
    return records


def parted(records):
    """The records without their labels, and those by id."""
    bare = [{name: value for name, value in each.items() if name != "y"} for each in records]
    return bare, [{"id": each["id"], "y": each["y"]} for each in records]


def halves(records):
    """A request and a response of KServe's for each."""
    requests, responses = [], []
    for each in records:
        head = {"specversion": "1.0", "id": each["id"], "source": "/", "time": each["ts"]}
        inputs = {"instances": [{name: each[name] for name in ("amount", "age", "shop")}]}
        requests.append(head | {"type": "org.kubeflow.serving.inference.request", "data": inputs})
        responses.append(
            head | {"type": "org.kubeflow.serving.inference.response", "data": {"predictions": [each["p"]]}}
        )
    return requests, responses


def near(value):
    """Equal to the same values but for rounding, however they are nested."""
    if dataclasses.is_dataclass(value):
        return near(dataclasses.asdict(value))
    if isinstance(value, dict):
        return {key: near(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(near, value)) if type(value) in (list, tuple) else value
    return pytest.approx(value, rel=1e-3, abs=1e-9, nan_ok=True) if isinstance(value, float) else value


def quality(snapshot):
    """That of the whole stream and of each segment."""
    whole = dataclasses.asdict(snapshot)
    return {name: whole[name] for name in ("quality", "segments")}


def once(lines):
    """Without the repeats that a restart may write."""
    return [each for place, each in enumerate(lines) if each not in lines[:place]]
