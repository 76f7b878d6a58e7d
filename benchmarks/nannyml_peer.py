"""NannyML's estimates, at its defaults. Runs in NannyML's own environment, which cannot import streamdrift.

python nannyml_peer.py FOLDER

FOLDER holds reference.parquet and windows.parquet, whose column `window` numbers the chunks, and columns.json.
The estimates go to estimates.parquet there, a row for each window.
"""

import json
import sys
from pathlib import Path

import nannyml
import pandas as pd
from nannyml.chunk import Chunk, Chunker


class Given(Chunker):
    def _split(self, data):
        return [Chunk(str(number), rows) for number, rows in data.groupby("window")]


def main(folder):
    # DLE cannot encode the strings of pandas 3.
    pd.set_option("future.infer_string", False)
    inputs, outputs, classes = json.loads((folder / "columns.json").read_text())
    reference, windows = (pd.read_parquet(folder / f"{name}.parquet") for name in ("reference", "windows"))
    words = dict.fromkeys(reference.select_dtypes(exclude="number"), object)
    shared = {"y_true": "y", "y_pred": "said", "chunker": Given()}
    if classes:
        metrics = ["accuracy", "precision", "recall", "f1", "roc_auc"]
        problem = "classification_binary" if classes == 2 else "classification_multiclass"
        scores = outputs[0] if classes == 2 else dict(enumerate(outputs))
        estimator = nannyml.CBPE(metrics=metrics, y_pred_proba=scores, problem_type=problem, **shared)
    else:
        metrics = ["mae", "rmse"]
        estimator = nannyml.DLE(metrics=metrics, feature_column_names=inputs, **shared)
    found = estimator.fit(reference.astype(words)).estimate(windows.astype(words)).filter(period="analysis").to_df()
    values = {metric: found[metric, "value"].to_numpy(float) for metric in metrics}
    pd.DataFrame(values, index=found["chunk", "key"].to_numpy().astype(int)).to_parquet(folder / "estimates.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
