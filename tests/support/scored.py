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


def framed(reference, *others, **settings):
    """The schema of `reference`, and each table as a frame."""
    tables = [table if isinstance(table, pa.Table) else pa.table(table) for table in (reference, *others)]
    schema = infer_schema(tables[0], FitSettings(**settings), Limits())
    return schema, *(schema.apply(Batch.of(table)).frame for table in tables)
