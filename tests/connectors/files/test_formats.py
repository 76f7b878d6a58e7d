"""A new format needs its reader and one entry in the table, and nothing else."""

import json
from contextlib import closing

import pyarrow as pa
import pytest
from streamdrift_connectors import open_source
from streamdrift_connectors.codecs.base import Decoded
from streamdrift_connectors.codecs.text import as_text
from streamdrift_connectors.files.formats import FORMATS
from streamdrift_connectors.files.interface import Format
from streamdrift_connectors.files.text import line_end

from streamdrift.core.errors import SettingsError
from tests.support.reading import read
from tests.support.sources import drain, numbers


def octets(file, skip, reading):
    """After a signature, each byte is a record."""
    yield Decoded.of(pa.table({"n": pa.array(list(file.read()[4 + skip :]), pa.int64())}))


class Pairs:
    """Lines such as n=1 shop=a."""

    def __init__(self, reading):
        self._reading = reading

    def begin(self, data, last):
        return 0

    def cut(self, data, last):
        return len(data) if last else line_end(data)

    def parse(self, block, last):
        text, doubt = as_text(block, self._reading.encoding)
        rows = [dict(pair.split("=") for pair in line.split()) for line in text.splitlines()]
        return Decoded.of(pa.Table.from_pylist(rows), self._reading.notices("encoding", [doubt]))

    def state(self):
        return {}


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(FORMATS, "octets", Format((".oct",), rows=octets, signatures=(b"OCT\0",)))
    monkeypatch.setitem(FORMATS, "pairs", Format((".pairs",), syntax=Pairs, lines=True))


def test_it_is_found_by_suffix_by_signature_and_by_option(tmp_path):
    for name, content, options in [
        ("a.pairs", b"n=1\nn=2", {}),
        ("b.PAIRS.1", "n=1\nn=2\n".encode("utf-16"), {}),
        ("c.csv", b"n=1\nn=2\n", {"format": "pairs"}),
        ("d.csv", b"OCT\0\1\2", {}),
    ]:
        (tmp_path / name).write_bytes(content)
        assert numbers(read(tmp_path / name, **options).batches) == [1, 2]


def test_a_folder_lists_it_beside_other_formats(tmp_path):
    for name, content in {"1.csv": b"n\n1\n", "2.pairs": b"n=2\n", "3.oct": b"OCT\0\3", "notes.txt": b"none"}.items():
        (tmp_path / name).write_bytes(content)
    assert numbers(read(tmp_path).batches) == [1, 2, 3]


@pytest.mark.parametrize("word", ["xls", "document"])
def test_a_wrong_format_offers_it(word):
    with pytest.raises(SettingsError, match=r"Choose from: csv, tsv, .*images, octets, pairs\."):
        read("-", format=word)


def test_it_is_followed_across_a_restart(tmp_path):
    (tmp_path / "1.oct").write_bytes(b"OCT\0\7")
    (tmp_path / "2.pairs").write_text("n=8\nn=")
    with closing(open_source(tmp_path, follow=True, start="latest")) as source:
        source.open(None)
        position = json.loads(json.dumps(source.position()))
    with (tmp_path / "2.pairs").open("a") as file:
        file.write("1\n")
    (tmp_path / "3.oct").write_bytes(b"OCT\0\2\3")
    with closing(open_source(tmp_path, follow=True)) as source:
        source.open(position)
        assert numbers(drain(source, 3)) == [1, 2, 3]
