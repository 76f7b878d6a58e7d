"""Files through the real command line."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.support.commands import streamdrift


def orders(seed, rows, first):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "ts": pd.Timestamp("2024-03-10") + pd.to_timedelta(np.arange(first, first + rows), "min"),
            "price": rng.choice([0.1, 4.35, 19.99, 1250.5], rows),
            "weight": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(size=rows).round(3)),
            "tier": rng.integers(1, 5, rows),
            "country": rng.choice(["DE", "NA", "US"], rows),
            "paid": rng.random(rows) < 0.7,
        }
    )


LOG = orders(1, 4000, 6000)
LOG.loc[2500:, "country"] = "NA"

WRITERS = {
    "typed.parquet": lambda path: LOG.astype({"price": "f4", "tier": "f8", "country": "category"}).to_parquet(path),
    "log.jsonl.gz": lambda path: LOG.to_json(path, orient="records", lines=True, date_format="iso"),
    "german.csv": lambda path: LOG.rename(columns=str.upper).to_csv(
        path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", na_rep="#N/A", encoding="utf-16", index=False
    ),
    "newest-first.csv": lambda path: LOG[::-1].to_csv(path, date_format="%m/%d/%Y %I:%M %p"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    orders(0, 6000, 0).to_csv(folder / "reference.csv", index=False)
    LOG.to_csv(folder / "clean.csv", index=False)
    streamdrift("fit", folder / "reference.csv", "--time", "ts", "--hop", "2h", "-o", folder / "a.sdref")
    return folder


def replay(log, *options):
    return streamdrift("replay", log, "--reference", log.parent / "a.sdref", "--events", "-", *options).events


def incidents(events):
    kept = [event for event in events if event["event"].startswith("incident") or event["event"] == "summary"]
    return [(e["event"], e["row"], e["time"], [(s["column"], s["kind"]) for s in e["signals"]]) for e in kept]


@pytest.fixture(scope="module")
def expected(folder):
    found = incidents(replay(folder / "clean.csv"))
    assert found[0][0] == "incident_opened"
    assert found[0][1] > 2500
    return found


@pytest.mark.parametrize("name", WRITERS)
def test_a_reference_from_csv_gives_the_same_incidents_on_every_form_of_a_log(folder, expected, name):
    WRITERS[name](folder / name)
    assert incidents(replay(folder / name)) == expected


def test_accepted_and_rejected_records_add_up_to_those_read(folder):
    lines = LOG.to_json(orient="records", lines=True, date_format="iso").splitlines()
    lines[5], lines[900], lines[3000], lines[-1] = "[]", '{"price": 1}', lines[0], lines[-1][:20]
    (folder / "damaged.jsonl").write_text("\n".join(lines))
    summary = replay(folder / "damaged.jsonl", "--dead-letters", folder / "rejected")[-1]
    letters = map(json.loads, (folder / "rejected").read_text().splitlines())
    assert (summary["rows"], summary["rejected"]) == (3996, 4)
    assert {each["offset"]: each["reason"] for each in letters} == {
        5: "malformed",
        900: "time",
        3000: "late",
        3999: "malformed",
    }
