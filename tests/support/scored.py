"""Records with a model's outputs and true labels, whose relation is known exactly."""

import numpy as np
import pyarrow as pa

from streamdrift.core.ports import Batch
from streamdrift.settings.values import FitSettings, Limits
from tests.support.schemas import infer_schema

OPTIONS = {"id": "id", "probabilities": "p", "label": "y"}


def scored(rows, seed, *, first=0, spread=3.0, centre=0.0, other=0.0, flip=0.0):
    """`x` is the true log odds of `y`. The model ranks perfectly but is overconfident, and ignores `other`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(centre, spread, rows)
    y = (rng.random(rows) < 1 / (1 + np.exp(-x))) ^ (rng.random(rows) < flip)
    ids = np.char.add("r", np.arange(first, first + rows).astype(str))
    columns = {"id": ids, "x": x, "other": rng.normal(other, 1, rows), "p": 1 / (1 + np.exp(-1.5 * x))}
    return pa.table(columns | {"y": y.astype(np.int64)})


def accuracy(table):
    return np.mean((table["p"].to_numpy() >= 0.5) == table["y"].to_numpy())


def true_quality(records):
    """Every metric of a DataFrame with `y`, and `p`, `p_CLASS` or `said`, by scikit-learn."""
    from sklearn import metrics

    y = records["y"]
    if "said" in records:
        said = records["said"]
        return {"mae": metrics.mean_absolute_error(y, said), "rmse": metrics.root_mean_squared_error(y, said)}
    if "p" in records:
        given, average = records["p"], "binary"
        said = (given >= 0.5).astype(int)
    else:
        given, average = records[sorted(name for name in records if name.startswith("p_"))], "macro"
        said = given.idxmax(axis=1).str[2:]
    shares = metrics.precision_recall_fscore_support(y, said, average=average, zero_division=0)
    found = {"accuracy": metrics.accuracy_score(y, said)} | dict(
        zip(("precision", "recall", "f1"), shares, strict=False)
    )
    return found | {
        "roc_auc": metrics.roc_auc_score(y, given, multi_class="ovr"),
        "log_loss": metrics.log_loss(y, given),
    }


def framed(reference, *others, **settings):
    """The schema of `reference`, and each table as a frame."""
    tables = [table if isinstance(table, pa.Table) else pa.table(table) for table in (reference, *others)]
    schema = infer_schema(tables[0], FitSettings(**settings), Limits())
    return schema, *(schema.apply(Batch.of(table)).frame for table in tables)
