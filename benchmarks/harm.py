"""Ranking, estimated accuracy, verdicts and late labels, on real data. docs/benchmarks/harm.md has the results.

python -m benchmarks.harm --data DIR [--nannyml PYTHON] [ranking] [estimate] [verdicts] [labels]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import streamdrift
from benchmarks import models
from benchmarks.estimates import peer
from benchmarks.paper import data as images
from streamdrift.core.ports import Batch
from streamdrift.diagnosis.ranking import rank_records
from streamdrift.diagnosis.season import Season
from streamdrift.encoders import fit_encoders
from streamdrift.settings.values import FitSettings, Limits
from streamdrift.shifts import PAPER_SHIFTS, WARPS, fgsm, paper_shift, warp
from tests.support.schemas import infer_schema

WINDOW = 5000


def kept(name, work):
    """The result of `work`, from an earlier run of the same code if there was one."""
    return models.kept(f"harm-{name}", models.code(), work)


def show(header, rows):
    print("\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows]), "\n")


def framed(settings, *tables):
    schema = infer_schema(tables[0], settings, Limits())
    return schema, *(schema.apply(Batch.of(table)).frame for table in tables)


def pictures(x, **columns):
    return pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(x)), **columns})


def ranking(options):
    def hits(settings, season, column, tables, shifted):
        schema, train, reference, current = framed(settings, *tables)
        encoders = fit_encoders(schema, train, settings)
        ranked = rank_records(schema, reference, current, encoders, season=season, suspects={column})
        return [int(shifted[ranked.order[:20]].sum()), ranked.significant]

    def flights(run, ordered):
        table = pyarrow.csv.read_csv(options.data / "streams" / "nycflights13_flights.csv.gz")
        rng = np.random.default_rng(run)
        rows = np.arange(25_000) + 30_000 * run if ordered else rng.permutation(len(table))[:25_000]
        reference, current = table.take(np.sort(rows[:-WINDOW])), table.take(np.sort(rows[-WINDOW:]))
        shifted = rng.permutation(WINDOW) < WINDOW // 10
        distance = (current["distance"].to_numpy() * np.where(shifted, 1.609, 1)).round()
        current = current.set_column(current.column_names.index("distance"), "distance", pa.array(distance))
        return hits(FitSettings(time="time_hour"), Season("week"), "distance", (reference, reference, current), shifted)

    def mnist(run):
        rng = np.random.default_rng(run)
        x = images.load(options.data, "mnist")["x"][rng.permutation(70_000)[: 3 * WINDOW]]
        train, reference, current = np.split(x, 3)
        shifted = rng.permutation(WINDOW) < WINDOW // 50
        current[shifted] = (warp(current[shifted] / np.float32(255), WARPS["large"], rng) * 255).round()
        return hits(FitSettings(), Season(), "image", map(pictures, (train, reference, current)), shifted)

    cases = {
        "Flights, split at random": lambda run: flights(run, False),
        "Flights, in time order": lambda run: flights(run, True),
        "MNIST": mnist,
    }
    rows = []
    for index, (name, case) in enumerate(cases.items()):
        runs = np.array([kept(f"ranking-{index}-{run}", lambda case=case, run=run: case(run)) for run in range(10)])
        rows.append([name, runs[:, 0].mean(), runs[:, 0].min(), (runs[:, 0] >= 18).sum(), runs[:, 1].sum()])
    show(["Data", "Shifted in the top 20, mean", "Worst run", "Runs with 18 or more", "Runs that reject"], rows)


def census(folder, run, model):
    """The census rows that the model was not trained on, shuffled, with its probability `p` and the label `y`."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    table = pyarrow.csv.read_csv(folder / "streams" / "adult.csv.gz").drop_columns("split")
    table = table.take(np.random.default_rng(run).permutation(len(table)))
    y = np.char.startswith(np.array(table["income"].to_pylist()), ">")
    table, features = table.drop_columns("income"), []
    for column in table.columns:
        values = column.to_numpy()
        if pa.types.is_string(column.type):
            features += [values == level for level in sorted(set(values))]
        else:
            features.append((values - values.mean()) / values.std())
    x, train = np.column_stack(features), 12_000
    learner = HistGradientBoostingClassifier(random_state=run) if model == "trees" else LogisticRegression(max_iter=500)
    p = learner.fit(x[:train], y[:train]).predict_proba(x[train:])[:, 1]
    return table.slice(train).append_column("p", pa.array(p)).append_column("y", pa.array(y[train:].astype(np.int64)))


def covariate_shifts(pool, rng, rows):
    """Windows of which 90% come from one level, or one outer quartile, of one input."""
    for name in pool.column_names[:-2]:
        values = pool[name].to_numpy()
        if values.dtype == object:
            groups = [values == level for level in sorted(set(values))]
        else:
            groups = [values < np.quantile(values, 0.25), values > np.quantile(values, 0.75)]
        for group in (group for group in groups if rows <= group.sum() <= len(pool) - rows):
            parts = [rng.permutation(np.flatnonzero(side)) for side in (group, ~group)]
            yield pool.take(rng.permutation(np.concatenate([parts[0][: rows * 9 // 10], parts[1][: rows // 10]])))


def estimate(options):
    def decided(table):
        return table.select(["p", "y"]).to_pandas().assign(said=lambda rows: (rows.p >= 0.5).astype(int))

    def one(run, model):
        table, figures, parts = census(options.data, run, model), [], []
        reference, past = streamdrift.fit(table[:12_000], probabilities="p", label="y"), decided(table[:12_000])
        for window in covariate_shifts(table[12_000:], np.random.default_rng(run), 2000):
            monitor = streamdrift.Monitor(reference)
            monitor.update(window.drop_columns("y"))
            figures += [each.estimate for each in monitor.snapshot().quality if each.metric == "accuracy"]
            parts.append(decided(window[figures[-1].since_row : figures[-1].row]))
        return pd.DataFrame(each.to_dict() for each in figures).assign(
            true=[np.mean(part.said == part.y) for part in parts],
            none=np.mean(past.said == past.y),
            cbpe=peer(options.nannyml, past, parts, [], ["p"], 2).accuracy if options.nannyml else np.nan,
        )

    rows, suffix = [], "-cbpe" if options.nannyml else ""
    for model in ("trees", "logistic"):
        found = pd.concat(kept(f"estimate-{model}-{run}{suffix}", lambda r=run, m=model: one(r, m)) for run in range(3))
        errors = [100 * (found[name] - found.true).abs().mean() for name in ("none", "cbpe", "value")]
        figures = [f"{each:.2f}" for each in (*errors, errors[2] / errors[1])]
        covered, width = found.true.between(found.low, found.high).mean(), 100 * (found.high - found.low).mean()
        rows.append([model, len(found), round(found.records.mean()), *figures, f"{covered:.0%}", f"{width:.1f}"])
    columns = ["No change", "NannyML CBPE", "streamdrift", "Ratio to CBPE", "Interval covers", "Width"]
    show(["Model", "Windows", "Records in each", *columns], rows)


def digit_classifier(x, y):
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(800, 64), nn.ReLU(), nn.Linear(64, 10))
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(2):
        for rows in torch.randperm(len(x)).split(64):
            optimiser.zero_grad()
            logits = network(torch.from_numpy(x[rows]).permute(0, 3, 1, 2))
            nn.functional.cross_entropy(logits, torch.from_numpy(y[rows])).backward()
            optimiser.step()
    return network.eval()


def verdicts(options):
    def work():
        import torch

        mnist = images.load(options.data, "mnist")
        network = digit_classifier(*images.labelled(mnist, images.train_rows(mnist, "mnist")))
        source, target = (images.labelled(mnist, rows) for rows in images.random_split(mnist, "mnist", 0))

        def logged(x, y):
            x = (x * 255).round().astype(np.uint8)
            with torch.no_grad():
                p = network(torch.from_numpy(x).permute(0, 3, 1, 2) / 255).softmax(1).numpy()
            table = pictures(x, id=np.arange(len(x)), y=y, **{f"p{k}": p[:, k] for k in range(10)})
            return table, float(np.mean(p.argmax(axis=1) == y))

        table, usual = logged(*source)
        settings = {"id": "id", "label": "y", "probabilities": "p*"}
        references = [streamdrift.fit(each, **settings) for each in (table, table.drop_columns("image"))]
        results = []
        for name in PAPER_SHIFTS:
            for share in (0.1, 0.5, 1.0):
                x, y = target if name == "oz+m_img" else (part[:3000] for part in target)
                attack = lambda x, y: fgsm(network, x, y, 0.3, 20)  # noqa: E731
                window, true = logged(*paper_shift(name, x, y, share, np.random.default_rng(0), attack))
                said = [*judged(references[0], window), *judged(references[1], window.drop_columns("image"))]
                results.append([name, share, 100 * (usual - true), *said])
        return {"usual": usual, "results": results}

    found = kept("verdicts", work)
    print(f"Accuracy on the reference: {found['usual']:.1%}\n")
    rows = [[f"`{name}`", f"{share:.0%}", f"{loss:.1f}", *said] for name, share, loss, *said in found["results"]]
    show(["Shift", "Share", "Points lost", "Images", "with 50 labels", "Outputs only", "with 50 labels"], rows)


def judged(reference, window):
    """The verdict on a window, and the verdict once its top 50 records are labelled."""
    monitor = streamdrift.Monitor(reference)
    events = monitor.update(window.drop_columns("y"))
    incident, before = monitor.snapshot().incident, monitor.snapshot().verdict
    if incident is None:
        return "-", "-"
    top = [each for each in events if each.event == "explanation" and each.incident == incident.id][-1]
    monitor.add_labels(window.select(["id", "y"]).take([int(record["id"]) for record in top.details["records"]]))
    return before, monitor.snapshot().verdict


def labels(options):
    def one(run, share):
        table = census(options.data, run, "trees")
        table = table.append_column("id", pa.array(np.arange(len(table))))
        reference = streamdrift.fit(table.slice(0, 12_000), id="id", label="y", probabilities="p")
        monitor, stream, change, delay, step = streamdrift.Monitor(reference), table.slice(12_000), 12_000, 3000, 100
        flipped = (np.random.default_rng(run).random(len(stream)) < share) & (np.arange(len(stream)) >= change)
        truth = pa.table({"id": stream["id"], "y": stream["y"].to_numpy() ^ flipped})
        for start in range(0, len(stream), step):
            events = monitor.update(stream.slice(start, step).drop_columns("y"))
            events += monitor.add_labels(truth.slice(start - delay, step)) if start >= delay else []
            if any(signal.kind == "performance" for event in events for signal in event.signals):
                return [start - delay + step - change, monitor.snapshot().verdict]
        return None

    rows = []
    for share in (0.0, 0.05, 0.2):
        runs = [kept(f"labels-{share}-{run}", lambda run=run, share=share: one(run, share)) for run in range(5)]
        needed = sorted(run[0] for run in runs if run)
        rows.append([f"{share:.0%}", len(needed), needed or "-", ", ".join({run[1] for run in runs if run}) or "-"])
    show(["Labels flipped", "Runs of 5 with an incident", "Labels since the change", "Verdict"], rows)


def main():
    parts = {part.__name__: part for part in (ranking, estimate, verdicts, labels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(parts)}")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--nannyml", help="the absolute path of the Python of an environment that has nannyml")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
