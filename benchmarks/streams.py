"""Generated streams with no drift, each hard in its own way, and faults to put into them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

MONDAY = pd.Timestamp("2025-01-06", tz="UTC")
DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Fault:
    """`values` gives the new values of `column` for the faulty records. A joint fault is found by any joint signal."""

    name: str
    column: str
    values: Callable[[pd.DataFrame, Generator], object]
    joint: bool = False


@dataclass(frozen=True)
class Stream:
    """`draw` gives that many days. `scale` shortens every length of a trial, for a stream too large to run whole."""

    name: str
    about: str
    draw: Callable[[Generator, float], pd.DataFrame]
    faults: tuple[Fault, ...]
    scale: float = 1.0
    timezone: str = "UTC"


def arrivals(rng: Generator, days: float, per_hour: float, shape: Callable[[np.ndarray], np.ndarray] | None = None):
    """Seconds of a Poisson process, whose rate is multiplied by `shape`, at most 1, of the time in days."""
    seconds = np.sort(rng.uniform(0, days * DAY_SECONDS, rng.poisson(days * 24 * per_hour)))
    return seconds if shape is None else seconds[rng.random(len(seconds)) < shape(seconds / DAY_SECONDS)]


def stamped(seconds: np.ndarray, columns: dict) -> pd.DataFrame:
    return pd.DataFrame({"ts": MONDAY + pd.to_timedelta((seconds * 1000).astype(np.int64), "ms"), **columns})


def autoregression(rng: Generator, steps: int, columns: int, rho: float) -> np.ndarray:
    """A first-order autoregression with unit variance from its first step."""
    start = rho * rng.normal(size=(1, columns))
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(steps, columns)), axis=0, zi=start)[0]


def named(values: np.ndarray) -> dict:
    return {f"x{i}": column for i, column in enumerate(values.T)}


def plain(per_hour: float, columns: int, rho: float = 0.0):
    def draw(rng: Generator, days: float) -> pd.DataFrame:
        seconds = arrivals(rng, days, per_hour)
        return stamped(seconds, named(autoregression(rng, len(seconds), columns, rho).astype(np.float32)))

    return draw


def shop(rng: Generator, days: float) -> pd.DataFrame:
    """Orders on New York's clock: busy evenings, other baskets at weekends, and a level that lingers for days."""

    def local(day: np.ndarray) -> np.ndarray:
        clock = (MONDAY + pd.to_timedelta(day, "D")).tz_convert("America/New_York").tz_localize(None)
        return ((clock - MONDAY.tz_localize(None)) / pd.Timedelta(days=1)).to_numpy()

    seconds = arrivals(rng, days, 150, lambda day: 0.53 + 0.47 * np.sin(2 * np.pi * (local(day) - 0.5)))
    day, rows = local(seconds / DAY_SECONDS), len(seconds)
    evening, weekend = np.sin(2 * np.pi * (day - 0.55)), day % 7 >= 5
    mood = 0.08 * autoregression(rng, int(days) + 2, 1, 0.5)[day.astype(int) + 1, 0]
    items = 1 + rng.poisson(np.exp(0.8 + 0.3 * weekend))
    shares = 1 / np.arange(1, 201) ** 1.3
    columns = {
        "amount": np.round(items * np.exp(2.5 + 0.3 * evening + mood + 0.5 * rng.normal(size=rows)), 2),
        "items": items,
        "age": np.where(rng.random(rows) < 0.1 + 0.05 * evening, np.nan, rng.gamma(9, 4.5, rows).round()),
        "device": np.where(rng.random(rows) < 0.55 + 0.2 * evening + 0.1 * weekend, "phone", "desktop"),
        "country": np.char.add("c", rng.choice(200, rows, p=shares / shares.sum()).astype(str)),
        "fraud": rng.random(rows) < 0.002,
    }
    return stamped(seconds, columns)


def visits(rng: Generator, days: float) -> pd.DataFrame:
    """Users come back and send bursts of nearly equal records. A few send hundreds."""
    starts = arrivals(rng, days, 15)
    lengths = np.minimum(rng.zipf(2.0, len(starts)), 300)
    visit = np.repeat(np.arange(len(starts)), lengths)
    users = 20_000
    user = (users * rng.random(len(starts)) ** 2).astype(int)[visit]
    seconds = starts[visit] + rng.exponential(600, len(visit))
    shares = 1 / np.arange(1, 31) ** 1.5
    columns = {
        "tenure": rng.gamma(2, 300, users).round()[user],
        "region": np.char.add("r", rng.choice(30, users, p=shares / shares.sum()).astype(str))[user],
        "dwell": np.exp(rng.normal(size=users)[user] * 0.7 + rng.normal(size=len(visit)) * 0.7),
    }
    log = stamped(seconds, columns)[seconds < days * DAY_SECONDS]
    return log.sort_values("ts", kind="stable", ignore_index=True)


def storms(rng: Generator, days: float) -> pd.DataFrame:
    """Heavy tails, and every few days a storm of heavy-tailed force that slows requests and loses values."""
    seconds = arrivals(rng, days, 60)
    hours, rows = int(days * 24) + 1, len(seconds)
    strikes = (rng.random(hours) < 1 / 96) * rng.lognormal(-0.7, 0.8, hours)
    force = lfilter([1], [1, -0.8], strikes)[(seconds // 3600).astype(int)]
    size = rng.pareto(1.5, rows) + 1
    latency = np.exp(3 + 0.3 * np.log(size) + 0.5 * rng.normal(size=rows) + force * rng.exponential(1, rows))
    columns = {
        "latency": np.where(rng.random(rows) < 0.01 + 0.2 * np.tanh(force), np.nan, latency),
        "size": size,
        "error": rng.standard_t(2, rows),
        "retries": rng.poisson(0.1 + force).astype(float),
    }
    return stamped(seconds, columns)


def tides(rng: Generator, days: float) -> pd.DataFrame:
    """Correlated columns whose levels move over hours and over days, as does the share of a category."""
    seconds = arrivals(rng, days, 40)
    hour, rows = (seconds // 3600).astype(int), len(seconds)
    fast, slow = (autoregression(rng, int(days * 24) + 1, 4, rho)[hour] for rho in (0.8, 0.98))
    values = rng.normal(size=(rows, 4)) + rng.normal(size=(rows, 1)) + fast * [0.5, 0.3, 0, 0] + slow * [0, 0.2, 0.4, 0]
    return stamped(seconds, named(values) | {"plan": np.where(rng.normal(size=rows) > 1 + 0.2 * slow[:, 3], "a", "b")})


def batches(rng: Generator, days: float) -> pd.DataFrame:
    """Records come in equal fours, with rare levels. From a random day on, traffic is a fifth every other week."""
    phase = rng.uniform(56, 70)
    seconds = arrivals(rng, days, 20, lambda day: np.where((day > phase) & ((day - phase) % 14 < 7), 0.2, 1))
    shares, rows = 0.5 ** np.arange(14), len(seconds)
    kind = np.char.add("k", rng.choice(len(shares), rows, p=shares / shares.sum()).astype(str))
    columns = named(rng.normal(size=(rows, 3))) | {"kind": kind}
    return stamped(seconds.repeat(4), {name: column.repeat(4) for name, column in columns.items()})


def growth(rng: Generator, days: float) -> pd.DataFrame:
    """Levels that move from hour to hour. From a random day on, traffic is six times what it was."""
    phase = rng.uniform(56, 70)
    seconds = arrivals(rng, days, 120, lambda day: np.where(day > phase, 1, 1 / 6))
    level = autoregression(rng, int(days * 24) + 1, 3, 0.7)[(seconds // 3600).astype(int)]
    return stamped(seconds, named(rng.normal(size=level.shape) + 0.4 * level))


def timetable(rng: Generator, days: float) -> pd.DataFrame:
    """A job on every hour, a morning rush on working days, and a Monday of its own."""
    seconds = arrivals(rng, days, 100)
    hour, weekday, rows = seconds / 3600 % 24, seconds // DAY_SECONDS % 7, len(seconds)
    values = rng.normal(size=(rows, 3))
    values[:, 0] += 0.8 * (hour % 1 < 0.25) + 0.5 * (weekday == 0)
    values[:, 1] += 1.0 * ((weekday < 5) & (hour // 2 == 4)) + 0.7 * ((weekday == 4) & (hour >= 18))
    return stamped(seconds, named(values))


def _ramp(frame: pd.DataFrame, rng: Generator):
    return frame.x0 + 0.1 * ((frame.ts - frame.ts.iloc[0]) / pd.Timedelta(days=1))


def _shift(by: float) -> Fault:
    return Fault(f"mean +{by} sd", "x0", lambda f, r: f.x0 + by)


def _some(frame: pd.DataFrame, rng: Generator, share: float) -> np.ndarray:
    return rng.random(len(frame)) < share


STREAMS = (
    Stream(
        "plain",
        "6 independent normal columns, 60 rows an hour",
        plain(60, 6),
        (_shift(1), _shift(0.2), Fault("ramp of 0.1 sd a day", "x0", _ramp)),
    ),
    Stream(
        "sticky",
        "6 columns with a lag-1 correlation of 0.95, 60 rows an hour",
        plain(60, 6, 0.95),
        (
            _shift(1),
            Fault("5% missing", "x0", lambda f, r: f.x0.mask(_some(f, r, 0.05))),
            Fault("2% become 9999", "x0", lambda f, r: f.x0.mask(_some(f, r, 0.02), 9999)),
        ),
    ),
    Stream(
        "shop",
        "daily and weekly cycles across daylight saving, 200 levels, a rare flag",
        shop,
        (
            Fault("amount x 1.5", "amount", lambda f, r: f.amount * 1.5),
            Fault("fraud 0.2% to 0.6%", "fraud", lambda f, r: f.fraud | _some(f, r, 0.004)),
            Fault("level renamed", "country", lambda f, r: f.country.replace("c3", "new")),
            Fault("items shuffled", "items", lambda f, r: r.permutation(f["items"].to_numpy()), joint=True),
        ),
        timezone="America/New_York",
    ),
    Stream(
        "visits",
        "repeated users in bursts of heavy-tailed length",
        visits,
        (Fault("dwell x 2", "dwell", lambda f, r: f.dwell * 2), Fault("stuck", "dwell", lambda f, r: 1.0)),
    ),
    Stream(
        "storms",
        "Pareto and Student columns, and storms of heavy-tailed force",
        storms,
        (
            Fault("latency x 10", "latency", lambda f, r: f.latency * 10),
            Fault("latency x 0.7", "latency", lambda f, r: f.latency * 0.7),
            Fault("size x 1.2", "size", lambda f, r: f["size"] * 1.2),
        ),
    ),
    Stream(
        "sparse",
        "4 columns with a lag-1 correlation of 0.5, 10 rows an hour",
        plain(10, 4, 0.5),
        (_shift(1), Fault("x 10", "x0", lambda f, r: f.x0 * 10)),
    ),
    Stream("wide", "500 independent columns, 25 rows an hour", plain(25, 500), (_shift(1),), scale=1 / 4),
    Stream(
        "fast",
        "3 columns with a lag-1 correlation of 0.99, 1,000 rows a second",
        plain(3_600_000, 3, 0.99),
        (_shift(0.5),),
        scale=1 / 4000,
    ),
)


# Further cases that a correction exists for.
SPECIAL_STREAMS = (
    Stream(
        "tides",
        "correlated columns whose levels move over hours and days",
        tides,
        (
            _shift(1.5),
            Fault("mean +1.5", "x2", lambda f, r: f.x2 + 1.5),
            Fault("spread x 1.5", "x3", lambda f, r: f.x3 * 1.5),
        ),
    ),
    Stream(
        "batches",
        "records in equal fours, rare levels, and traffic that falls to a fifth",
        batches,
        (_shift(0.5), Fault("rare level to 3%", "kind", lambda f, r: f.kind.mask(_some(f, r, 0.03), "k8"))),
    ),
    Stream("growth", "levels that move, and traffic that grows sixfold", growth, (_shift(1),)),
    Stream(
        "timetable",
        "cycles within the hour, the day and the week",
        timetable,
        (_shift(0.3), Fault("mean +0.3 sd, rush", "x1", lambda f, r: f.x1 + 0.3)),
    ),
)


def redealt(log: pd.DataFrame, seconds: np.ndarray):
    """Whole days of a real log in random order, each on its own weekday. That keeps its cycles and its storms, and
    takes away its slow drift. Second 0 is the start of a week.
    """

    def draw(rng: Generator, days: float) -> pd.DataFrame:
        day, dealt = seconds // DAY_SECONDS, np.arange(int(days))
        place = np.full(day.max() + 1, -1)
        for weekday in np.unique(day % 7):
            slots = dealt[weekday::7]
            place[rng.choice(np.unique(day[day % 7 == weekday]), len(slots), replace=False)] = slots
        used = place[day] >= 0
        times = place[day[used]] * DAY_SECONDS + seconds[used] % DAY_SECONDS
        columns = {name: column.to_numpy() for name, column in log[used].items()}
        return stamped(times, columns).sort_values("ts", kind="stable", ignore_index=True)

    return draw


def real_streams(folder) -> tuple[Stream, ...]:
    flights = pd.read_csv(folder / "streams" / "nycflights13_flights.csv.gz")
    left = pd.to_datetime(flights[["year", "month", "day", "hour", "minute"]]) - pd.Timestamp("2012-12-31")
    flights = flights[["dep_delay", "arr_delay", "air_time", "distance", "carrier", "origin", "dest"]]
    # Three columns are constant until day 363.
    power = pd.read_csv(folder / "streams" / "elec2.csv.gz").iloc[363 * 48 :]
    power = power[["nswprice", "nswdemand", "vicprice", "vicdemand", "transfer"]]
    return (
        Stream(
            "flights",
            "New York's departures of 2013, days shuffled",
            redealt(flights, left.dt.total_seconds().to_numpy().astype(int)),
            (
                Fault("air time in hours", "air_time", lambda f, r: f.air_time / 60),
                Fault("air time x 1.15", "air_time", lambda f, r: (f.air_time * 1.15).round()),
            ),
        ),
        Stream(
            "electricity",
            "a power market, 2 rows an hour, days shuffled",
            redealt(power, np.arange(len(power)) * 1800),
            (Fault("transfer halved", "transfer", lambda f, r: f.transfer / 2),),
        ),
    )


def special_real_streams(folder) -> tuple[Stream, ...]:
    retail = pd.read_parquet(folder / "logs" / "retail.parquet")
    since = (retail.pop("ts") - pd.Timestamp("2010-11-29", tz="UTC")).dt.total_seconds().to_numpy().astype(int)
    bikes = pd.read_parquet(folder / "logs" / "bike_trips.parquet")
    clock = bikes.pop("ts").dt.tz_convert("America/Los_Angeles").dt.tz_localize(None)
    left = (clock - pd.Timestamp("2013-12-30")).dt.total_seconds().to_numpy().astype(int)
    return (
        Stream(
            "retail",
            "invoice lines of a shop, days shuffled",
            redealt(retail, since),
            (Fault("price x 2", "unit_price", lambda f, r: f.unit_price * 2),),
        ),
        Stream(
            "bikes",
            "trips on hired bicycles, days shuffled",
            redealt(bikes[["duration_s", "subscription_type", "city", "start_docks"]], left),
            (Fault("duration x 1.3", "duration_s", lambda f, r: (f.duration_s * 1.3).round()),),
        ),
    )
