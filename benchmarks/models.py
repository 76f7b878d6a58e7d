"""Real models on real logs: each is trained on a log's first weeks, checked on the next, and then left to run."""

import hashlib
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler

import streamdrift
from benchmarks.trials import DAY
from streamdrift.core.disk import replace_file

RESULTS = Path(__file__).parent / "results" / "models"
# The losses that docs/harm.md calls harmful: in points, and for the error as a share of the reference's.
LIMITS = {"accuracy": 0.02, "precision": 0.05, "recall": 0.05, "mae": 0.1}
RARE = 0.1


def _learner(model, *scaling):
    numbers = make_pipeline(SimpleImputer(strategy="median"), *scaling)
    levels = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=30, sparse_output=False)
    columns = [(numbers, make_column_selector(dtype_include="number"))]
    columns += [(levels, make_column_selector(dtype_exclude="number"))]
    return make_pipeline(make_column_transformer(*columns), model)


LEARNERS = {
    "boosted trees": lambda: _learner(HistGradientBoostingClassifier(random_state=0)),
    "random forest": lambda: _learner(RandomForestClassifier(60, min_samples_leaf=10, random_state=0)),
    "logistic": lambda: _learner(LogisticRegression(max_iter=1000), StandardScaler()),
    "logistic on ranks": lambda: _learner(LogisticRegression(max_iter=1000), QuantileTransformer(random_state=0)),
    "boosted means": lambda: _learner(HistGradientBoostingRegressor(random_state=0)),
    "boosted medians": lambda: _learner(HistGradientBoostingRegressor(loss="absolute_error", random_state=0)),
}


@dataclass(frozen=True)
class Task:
    """`major` inputs are those that the model should lean on, and `minor` ones those that it should hardly need."""

    log: str
    about: str
    truth: Callable[[pd.DataFrame], pd.Series]
    learner: str
    major: tuple[str, ...]
    minor: tuple[str, ...]
    train_days: int = 56
    reference_days: int = 42
    timezone: str = "UTC"


def _band(values, *edges):
    return pd.cut(values, [-np.inf, *edges, np.inf], labels=False)


_FLIGHT = ("dep_delay",), ("distance", "carrier", "origin", "dest")
_TRIP = ("passenger_count", "extra", "vendor", "store_and_fwd")
_WEATHER = ("TEMP", "PRES", "WSPM", "wd", "station")
_PACIFIC = "America/Los_Angeles"
TASKS = {
    "flights-late": Task(
        "flights", "over 15 minutes late", lambda f: _band(f.arr_delay, 15), "boosted trees", *_FLIGHT, 56, 56
    ),
    "flights-hour": Task("flights", "over an hour late", lambda f: _band(f.arr_delay, 60), "logistic", *_FLIGHT),
    "taxi-card": Task(
        "green_taxi",
        "paid by card",
        lambda f: (f.payment_type == "1").astype(float).where(f.payment_type.notna()),
        "random forest",
        ("trip_distance", "fare_amount", "congestion_surcharge", "pickup_zone"),
        _TRIP,
        91,
    ),
    "air-grade": Task(
        "beijing_air",
        "three grades of PM2.5",
        lambda f: _band(f.PM2_5, 35, 115),
        "boosted trees",
        ("PM10", "CO"),
        ("SO2", "NO2", *_WEATHER),
        365,
        56,
    ),
    "taxi-fare": Task(
        "green_taxi",
        "the fare",
        lambda f: f.fare_amount.where(f.fare_amount > 0),
        "boosted means",
        ("trip_distance", "duration_s"),
        _TRIP,
        91,
    ),
    "bikes-minutes": Task(
        "bike_trips",
        "minutes of a trip, up to 120",
        lambda f: (f.duration_s / 60).clip(upper=120),
        "boosted medians",
        ("start_station", "end_station", "subscription_type"),
        ("start_docks", "end_docks", "city"),
        91,
        timezone=_PACIFIC,
    ),
    "bikes-casual": Task(
        "bike_trips",
        "the rider has no subscription",
        lambda f: (f.subscription_type == "Customer").astype(float),
        "logistic on ranks",
        ("duration_s",),
        ("start_docks", "end_docks", "city", "start_station"),
        91,
        28,
        _PACIFIC,
    ),
    "taxi-toll": Task(
        "green_taxi",
        "a toll is due",
        lambda f: _band(f.tolls_amount, 0),
        "boosted trees",
        ("trip_distance", "dropoff_zone", "pickup_zone"),
        _TRIP,
        91,
    ),
    "air-dust": Task("beijing_air", "PM2.5", lambda f: f.PM2_5, "boosted means", ("PM10", "CO"), _WEATHER, 365, 56),
}
# Run only by name, to check that what was learnt on the others carries over.
HELD_OUT = ("bikes-casual", "taxi-toll", "air-dust")


def digest(*parts):
    """Of tables by their values, and of anything else by its text."""
    texts = [
        [list(part), pd.util.hash_pandas_object(part).to_numpy().tobytes()] if isinstance(part, pd.DataFrame) else part
        for part in parts
    ]
    return hashlib.blake2b(repr(texts).encode(), digest_size=8).hexdigest()


def kept(name, key, work):
    path = RESULTS / f"{name}-{key}.pickle"
    if not path.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        replace_file(path, pickle.dumps(work()), durable=False)
    return pickle.loads(path.read_bytes())


@cache
def code():
    """Results are kept under this digest, so that a change to streamdrift or a benchmark measures them again."""
    folders = Path(streamdrift.__file__).parent, Path(__file__).parent
    return digest(*(path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))))


class Deployment:
    """A trained model and its log. `past` is the reference, and `future` all that follows, with the truth in `y`."""

    def __init__(self, task, log):
        self.task, self.inputs = task, [*task.major, *task.minor]
        log = log.assign(y=task.truth(log))[["ts", *self.inputs, "y"]].dropna(subset="y").reset_index(drop=True)
        log = log.astype(dict.fromkeys(log.select_dtypes("number"), "float64")).assign(id=log.index)
        trained = log.ts.iloc[0].floor("D") + task.train_days * DAY
        self.start = trained + task.reference_days * DAY
        learner, early = LEARNERS[task.learner](), log[log.ts < trained]
        self.classes = early.y.nunique() if hasattr(learner, "predict_proba") else 0
        self.outputs = {0: ["prediction"], 2: ["p"]}.get(self.classes) or [f"p_{k}" for k in range(self.classes)]
        key = digest(early, joblib.hash(learner))
        self.model = kept("model", key, lambda: learner.fit(early[self.inputs], early.y))
        later = log[log.ts >= trained].astype({"y": int if self.classes else float})
        later = kept("scored", digest(key, later), lambda: self.scored(later))
        self.past, self.future = later[later.ts < self.start], later[later.ts >= self.start]

    def scored(self, rows):
        """The rows with the model's outputs."""
        if not self.classes:
            return rows.assign(prediction=self.model.predict(rows[self.inputs]))
        scores = self.model.predict_proba(rows[self.inputs])[:, -len(self.outputs) :]
        return rows.assign(**dict(zip(self.outputs, scores.T, strict=True)))

    def fit(self, past, timezone):
        output = {"probabilities": self.outputs} if self.classes else {"prediction": "prediction"}
        return streamdrift.fit(past, time="ts", id="id", label="y", timezone=timezone, **output)

    @cached_property
    def reference(self):
        return self.fit(self.past, self.task.timezone)

    @cached_property
    def usual(self):
        return self.quality(self.past)

    def said(self, rows):
        scores = rows[self.outputs].to_numpy()
        if self.classes > 2:
            return scores.argmax(axis=1)
        return (scores[:, 0] >= 0.5).astype(int) if self.classes else scores[:, 0]

    def quality(self, rows):
        """Every metric, by scikit-learn. One that the rows leave undefined is NaN. Of two classes, 1 is positive."""
        y, said, scores = rows.y.to_numpy(), self.said(rows), rows[self.outputs].to_numpy()
        if not self.classes:
            return {"mae": metrics.mean_absolute_error(y, said), "rmse": metrics.root_mean_squared_error(y, said)}
        scores = scores[:, 0] if self.classes == 2 else scores
        average, undefined = ("binary", np.nan) if self.classes == 2 else ("macro", 0.0)
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            y, said, average=average, zero_division=undefined
        )
        complete = len(np.unique(y)) == self.classes
        return {
            "accuracy": metrics.accuracy_score(y, said),
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "roc_auc": metrics.roc_auc_score(y, scores, multi_class="ovr") if complete else np.nan,
            "log_loss": metrics.log_loss(y, scores, labels=range(self.classes)),
        }

    @cached_property
    def judged_by(self):
        if not self.classes:
            return ("mae",)
        return ("precision", "recall") if self.classes == 2 and self.past.y.mean() < RARE else ("accuracy",)

    def _running(self, rows):
        """Each metric that harm is judged by, over the first 1, 2, 3 ... rows."""
        y, said, count = rows.y.to_numpy(), self.said(rows), np.arange(1, len(rows) + 1)
        sums = {
            "accuracy": (y == said, count),
            "precision": (y * said, said.cumsum()),
            "recall": (y * said, y.cumsum()),
            "mae": (np.abs(y - said), count),
        }
        with np.errstate(invalid="ignore"):
            return {metric: sums[metric][0].cumsum() / sums[metric][1] for metric in self.judged_by}

    def losses(self, rows, past=None):
        """The true loss over the first 1, 2, 3 ... rows, in limits: above 1 the model is harmed.

        It is NaN until the rows define a metric.
        """
        usual, losses = self._running(self.past if past is None else past), []
        for metric, values in self._running(rows).items():
            lost = values / usual[metric][-1] - 1 if metric == "mae" else usual[metric][-1] - values
            losses.append(lost / LIMITS[metric])
        return np.fmax.reduce(losses)


@cache
def deployed(folder, name):
    return Deployment(TASKS[name], pd.read_parquet(folder / "logs" / f"{TASKS[name].log}.parquet"))


def parse(parser, days):
    """The arguments that the benchmarks on these models share."""
    parser.add_argument("tasks", nargs="*", help=f"some of: {', '.join(TASKS)}; without, all but the last three")
    parser.add_argument("--data", type=Path, required=True, help="a folder that holds logs/*.parquet")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--days", type=int, default=days, help="how much of each stream to replay")
    parser.add_argument("--dump", type=Path, help="write the rows behind the tables to this CSV file")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"there is no task {min(unknown)}")
    options.tasks = options.tasks or [name for name in TASKS if name not in HELD_OUT]
    return options


def gathered(options, part, trial, *arguments):
    """The rows of `trial` for every task and seed, from an earlier run of the same code where there was one."""
    found = []
    for name, seed in product(options.tasks, options.seeds):
        deployment, rng = deployed(options.data, name), np.random.default_rng([seed, *name.encode()])
        key = digest(code(), deployment.past, deployment.future, seed, options.days, *arguments)
        rows = kept(f"{part}-{name}", key, lambda d=deployment, r=rng: trial(d, options.days, r, *arguments))
        found.append(rows.assign(task=name, seed=seed))
    return pd.concat(found, ignore_index=True)


def percent(marks):
    return f"{np.mean(marks):.1%}" if len(marks) else "-"
