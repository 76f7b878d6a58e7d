"""A shop's orders, a model of which will be returned, and an app that starts to send amounts in cents."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from rich.console import Console

from streamdrift.core.spans import DAY, HOUR, to_micros
from streamdrift.demo.tour import Story, step

_START = to_micros(datetime(2025, 3, 3, tzinfo=UTC))
_REFERENCE_DAYS, _STREAM_DAYS = 21, 5
_BREAKS = _START + (_REFERENCE_DAYS + 4) * DAY + 9 * HOUR
_CHANNELS = {"web": 0.5, "ios": 0.3, "android": 0.2}
_COUNTRIES = {"DE": 0.4, "FR": 0.25, "NL": 0.15, "ES": 0.12, "PL": 0.08}


def orders(first_day: int, days: int, rng: np.random.Generator) -> dict[str, NDArray[np.generic]]:
    """Evenings are busier and their baskets larger, which is no drift."""
    hours = np.arange(first_day * 24, (first_day + days) * 24)
    evening = np.cos(2 * np.pi * (hours - 19) / 24)
    counts = rng.poisson(110 + 70 * evening)
    rows = counts.sum()
    times = np.sort(_START + np.repeat(hours, counts) * HOUR + rng.integers(HOUR, size=rows))
    items = 1 + rng.poisson(1.5 + 0.6 * np.repeat(evening, counts))
    amount = (items * rng.lognormal(3.1, 0.5, rows)).round(2)
    returned_before = rng.beta(1.2, 3, rows).round(2)
    odds = np.exp(2.2 * np.log(amount / 55) + 9 * returned_before - 3.6)
    return {
        "time": times.astype("datetime64[us]"),
        "order_id": np.char.add("A", (10_000 * first_day + np.arange(rows)).astype(str)),
        "amount": amount,
        "items": items,
        "channel": rng.choice(list(_CHANNELS), rows, p=list(_CHANNELS.values())),
        "country": rng.choice(list(_COUNTRIES), rows, p=list(_COUNTRIES.values())),
        "account_days": rng.gamma(2, 200, rows).round(),
        "returned_before": returned_before,
        "returned": rng.random(rows) < odds / (1 + odds),
    }


def story(console: Console) -> Story:
    from sklearn.linear_model import LogisticRegression

    def features(columns: dict[str, NDArray[np.generic]]) -> NDArray[np.float64]:
        return np.column_stack([np.log(columns["amount"]), columns["items"], columns["returned_before"]])

    def logged(columns: dict[str, NDArray[np.generic]]) -> pa.Table:
        return pa.table(columns | {"p_return": model.predict_proba(features(columns))[:, 1]})

    rng = np.random.default_rng(0)
    step(console, "Training a model that predicts which orders will be returned")
    past = orders(-7, 7, rng)
    model = LogisticRegression(C=100, max_iter=500).fit(features(past), past["returned"])
    reference, stream = orders(0, _REFERENCE_DAYS, rng), orders(_REFERENCE_DAYS, _STREAM_DAYS, rng)
    console.print(f"Accuracy on later orders: {model.score(features(reference), reference['returned']):.1%}")

    broken = (stream["time"].astype(np.int64) >= _BREAKS) & (stream["channel"] == "android")
    stream["amount"] = np.where(broken, (stream["amount"].astype(float) * 100).round(), stream["amount"])
    return Story(
        name="orders",
        reference=logged(reference),
        stream=logged(stream),
        options={"time": "time", "id": "order_id", "probabilities": "p_return", "label": "returned"},
        broken=broken,
        plot="Five days with a daily cycle. At 09:00 on the last, the Android app starts to send amounts in cents.",
    )
