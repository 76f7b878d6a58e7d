import pytest

from tests.support.commands import streamdrift
from tests.support.orders import FIT, lines, orders


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A folder with reference data, its reference, a quiet log, and a log with a fault that ends."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "before.jsonl").write_text(lines(orders(0, 12_000)))
    (folder / "quiet.jsonl").write_text(lines(orders(12_000, 3000)))
    (folder / "faulty.jsonl").write_text(lines(orders(12_000, 9000, faults=[(13_500, 15_000)])))
    streamdrift("fit", folder / "before.jsonl", "-o", folder / "orders.sdref", *FIT)
    return folder


@pytest.fixture
def here(shop, tmp_path, monkeypatch):
    """A working folder of the test's own, with copies of the shop's files."""
    for path in shop.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)
    return tmp_path
