import json

import pytest

from tests.promises.scenarios import CASES, FOLDER, write_lines
from tests.support.commands import streamdrift
from tests.support.orders import lines, orders

GATE = ("--min-effect", "0.1", "--fail-on-drift")


def test_the_gate_passes_a_quiet_batch_and_fails_a_faulty_one(here):
    done = streamdrift("compare", "orders.sdref", "quiet.jsonl", *GATE)
    assert done.out.startswith("No drift found with an effect of 0.1 or more")
    done = streamdrift("compare", "orders.sdref", "faulty.jsonl", *GATE, "--report", "gate.html", status=1)
    assert "amount: " in done.out
    assert "against the reference as a whole" in done.out
    assert "Drift with an effect of 0.1 or more" in (here / "gate.html").read_text()
    # A sixth of the amounts are tenfold.
    for first in ("orders.sdref", "before.jsonl"):
        done = streamdrift("compare", first, "faulty.jsonl", "--min-effect", "0.2", "--fail-on-drift", "--json")
        result = json.loads(done.out)
        assert not result["drift"]
        assert result["pvalue"] < 1e-6
        assert result["min_effect"] == 0.2
    streamdrift("compare", "orders.sdref", "faulty.jsonl", *GATE, "--mute", "amount")
    streamdrift("compare", "orders.sdref", "faulty.jsonl", *GATE, "--since", "2024-03-01T04:30", "--time", "ts")


def test_the_options_of_the_reference_are_the_defaults(here):
    streamdrift("fit", "before.jsonl", "-o", "lax", "--time", "ts", "--min-effect", "0.3", "--mute", "weight")
    result = json.loads(streamdrift("compare", "lax", "faulty.jsonl", "--fail-on-drift", "--json").out)
    assert result["min_effect"] == 0.3
    assert result["against"] == "reference"
    assert {each.get("reason") for each in result["signals"] if each["column"] == "weight"} == {"muted"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("quiet.jsonl orders.sdref", 2, "can only come first"),
        ("orders.sdref quiet.jsonl --private amount", 2, "another value of --private"),
        ("orders.sdref quiet.jsonl --test mmd --ignore weight", 2, "another value of --ignore, --test"),
        ("orders.sdref quiet.jsonl --mute amuont", 2, "amuont"),
        ("orders.sdref quiet.jsonl --min-effect 10", 2, "--min-effect"),
        ("orders.sdref quiet.jsonl --model net.pt2", 2, "fitted without a model"),
        ("absent.sdref quiet.jsonl", 3, "Cannot read the reference absent.sdref"),
        ("orders.sdref quiet.jsonl --where country=ES", 3, "0 usable records"),
        ("orders.sdref torn.jsonl", 3, "100 records of 300 could not be used"),
    ],
)
def test_what_cannot_be_judged_is_an_error_and_no_pass(here, arguments, status, message):
    (here / "torn.jsonl").write_text(lines(orders(12_000, 200)) + '{"amount": \n' * 100)
    assert message in streamdrift("compare", *arguments.split(), "--fail-on-drift", status=status).err


@pytest.mark.parametrize(
    "folder",
    [
        *(f"reference-1-state-1/{name}" for name in ("alpha", "images", "no-time", "hop-in-rows")),
        pytest.param("reference-2-state-2/model", marks=pytest.mark.torch),
        "reference-3-state-3/text",
        "reference-4-state-4/kafka",
    ],
)
def test_a_reference_of_an_earlier_release_serves(folder, tmp_path):
    case = CASES[(FOLDER / folder).name]
    for rows, status in ((case.lines()[:200], 0), (case.lines()[200:500], 1)):
        batch = write_lines(tmp_path / "batch.jsonl", rows)
        streamdrift("compare", FOLDER / folder / "reference.sdref", batch, *GATE, *case.running.split(), status=status)
