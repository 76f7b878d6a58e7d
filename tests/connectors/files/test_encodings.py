# ruff: noqa: RUF001
import gzip
import json
import os
import threading
from contextlib import closing

import pytest
from streamdrift_connectors import open_source
from streamdrift_connectors.codecs.json import JsonDecoder
from streamdrift_connectors.files import text

from streamdrift.core.errors import InputError
from streamdrift.settings.values import ReadSettings
from tests.support.reading import read
from tests.support.sources import drain

WESTERN = ["Köln", "città", "São Paulo", "Ærø", "señor", "ÉTÉ", "Š", "5€", "£5", "20°C", "“it’s” – so", "Þórshöfn"]
OTHERS = {"cp1251": "Москва", "shift_jis": "東京都", "cp1250": "Łódź", "gbk": "北京"}
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
FORMS = {
    "log.csv": lambda cities: "n,city\n" + "\n".join(f"{n},{city}" for n, city in enumerate(cities)),
    "log.jsonl": lambda cities: "\n".join(json.dumps({"city": city}, ensure_ascii=False) for city in cities),
    "array.json": lambda cities: json.dumps([{"city": city} for city in cities], ensure_ascii=False),
    "document.json": lambda cities: json.dumps({"city": cities}, ensure_ascii=False),
}


@pytest.fixture
def read_bytes(tmp_path):
    def run(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content)
        return read(tmp_path / name, **options)

    return run


def cities(found):
    return found.table["city"].to_pylist()


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_one_western_word_is_read_rightly_and_only_a_guess_is_told(read_bytes, name, encoding):
    for word in WESTERN:
        for written in ([word, "Oslo", "Bern"], [*["Oslo"] * 30, word]):
            found = read_bytes(FORMS[name](written).encode(encoding), name)
            assert cities(found) == written
            assert ("--encoding" in found.notices) == (encoding == "cp1252")


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_after_many_blocks(read_bytes, monkeypatch, name, encoding):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**16)
    written = [*["Oslo"] * 40_000, "Köln", "Oslo"]
    assert cities(read_bytes(gzip.compress(FORMS[name](written).encode(encoding)), f"{name}.gz")) == written


def test_a_name_may_hold_the_only_accent(read_bytes):
    found = read_bytes("n,città\n1,Roma\n".encode("cp1252"))
    assert found.rows == [{"n": "1", "città": "Roma"}]
    assert "Windows-1252" in found.notices


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("encoding", OTHERS)
def test_another_script_gets_a_notice_that_names_the_option_which_reads_it(read_bytes, name, encoding):
    written = ["Oslo", OTHERS[encoding]] * 20
    content = FORMS[name](written).encode(encoding)
    assert "--encoding" in read_bytes(content, name).notices
    named = read_bytes(content, name, encoding=encoding)
    assert (cities(named), named.notices) == (written, "")


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_a_line_cut_within_a_letter_spoils_no_other(read_bytes, name):
    *lines, last = FORMS[name](["Köln"] * 40).encode().split(b"\n")
    cut = b"K\xc3" if name == "log.csv" else b'{"city": "K\xc3'
    found = read_bytes(b"\n".join([*lines, cut, last]), name)
    assert (cities(found), found.notices) == (["Köln"] * 40, "")
    assert [each.payload for each in found.rejected] == [cut]


def test_a_record_that_its_encoding_breaks_is_rejected_with_the_option(read_bytes):
    content = FORMS["log.jsonl"](["Oslo", "表"]).encode("shift_jis")
    assert ["--encoding" in each.detail for each in read_bytes(content, "log.jsonl").rejected] == [True]
    assert cities(read_bytes(content, "log.jsonl", encoding="shift_jis")) == ["Oslo", "表"]


def test_a_row_that_its_encoding_splits_is_rejected_with_the_option(read_bytes):
    content = ("n|city\n" + "1|Oslo\n" * 50 + "2|ポート\n").encode("shift_jis")
    assert ["--encoding" in each.detail for each in read_bytes(content).rejected] == [True]
    assert cities(read_bytes(content, encoding="shift_jis"))[-1] == "ポート"


@pytest.mark.parametrize("block_bytes", [200, 2**22])
def test_a_stray_byte_in_a_file_that_has_shown_utf8_costs_one_letter(read_bytes, monkeypatch, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    found = read_bytes(FORMS["log.csv"](["Köln"] * 60).encode() + b"\n60,K\xc3\n61,K\xc3\xb6ln\n")
    assert cities(found) == [*["Köln"] * 60, "K\ufffd", "Köln"]
    assert "replaced; check --encoding" in found.notices


def test_a_stray_byte_in_the_first_row_with_an_accent_costs_one_letter_too(read_bytes):
    found = read_bytes(b"n,city\n0,Os\xfflo\n" + "1,Köln\n2,Zürich\n".encode())
    assert cities(found) == ["Os\ufffdlo", "Köln", "Zürich"]
    assert "replaced; check --encoding" in found.notices


def test_letters_of_windows_1252_that_happen_to_be_utf8_do_not_outvote_the_rest(read_bytes):
    written = ["Köln", "„Fuß“", "Zürich"]
    assert cities(read_bytes(FORMS["log.csv"](written).encode("cp1252"))) == written


def test_a_replacement_character_that_was_written_is_no_cause_for_a_notice(read_bytes):
    assert read_bytes("n,city\n1,K\ufffdln\n".encode()).notices == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_beats_the_option(read_bytes, encoding):
    assert cities(read_bytes("n,city\n1,Köln\n".encode(encoding), encoding="cp1251")) == ["Köln"]


def test_utf16_may_be_named_without_its_byte_order(read_bytes):
    assert cities(read_bytes("n,city\n1,Köln\n".encode("utf-16-be"), encoding="utf-16")) == ["Köln"]


def test_bytes_that_are_no_text_are_refused(read_bytes):
    with pytest.raises(InputError, match="not text"):
        read_bytes(bytes(range(256)) * 4, "log")


def test_each_message_has_its_own_encoding():
    payloads = [json.dumps({"city": "Köln"}, ensure_ascii=False).encode(name) for name in ("utf-8", "cp1252")] * 20
    decoded = JsonDecoder().decode(payloads)
    assert cities(decoded) == ["Köln"] * 40
    assert [(notice.kind, "--encoding" in notice.message) for notice in decoded.notices] == [("encoding", True)]
    named = JsonDecoder(encoding="cp1251").decode(['{"city": "Москва"}'.encode("cp1251")] * 40)
    assert (cities(named), named.notices) == (["Москва"] * 40, [])


def taken(source, count):
    return [city for batch in drain(source, count) if len(batch) for city in cities(batch)]


def test_a_followed_pipe_may_bring_its_first_accent_later(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    received = threading.Event()

    def write():
        with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            pipe.write(b"n,city\n1,Oslo\n")
            received.wait(30)
            pipe.write("2,Köln\n".encode("cp1252"))

    (writer := threading.Thread(target=write)).start()
    with closing(open_source(tmp_path / "pipe", follow=True)) as source:
        source.open(None)
        assert taken(source, 1) == ["Oslo"]
        received.set()
        assert taken(source, 1) == ["Köln"]
    writer.join()


@pytest.mark.parametrize(
    ("encoding", "saved", "byte"), [("cp1252", "utf-8", 14), ("utf-16", "utf-16", 15), ("cp1252", "cp1252", 15)]
)
def test_a_position_that_a_release_saved_goes_on(tmp_path, encoding, saved, byte):
    (path := tmp_path / "log.csv").write_bytes("n,city\n1,Köln\n2,Zürich\n".encode(encoding))
    names = ["n", "city"]
    syntax = {"delimiter": ",", "names": names, "header": names, "pads": True, "quantities": True, "decimals": {}}
    mark = {"format": "csv", "byte": byte, "encoding": saved, "syntax": syntax}
    with closing(open_source(path)) as source:
        source.open({"records": 1, "place": 0, "file": str(path), "mark": mark, "before": None})
        assert source.read(0).table.to_pylist() == [{"n": "2", "city": "Zürich"}]
        assert source.position()["mark"] == mark | {"byte": byte + (9 if saved == "utf-8" else 10)}


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_the_option_takes_effect_on_a_restart_with_the_same_state(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(FORMS[name](["Омск"]).encode("cp1251") + b"\n")
    with closing(open_source(path, follow=True)) as source:
        source.open(None)
        assert len(taken(source, 1)) == 1
        position = json.loads(json.dumps(source.position()))
    path.write_bytes(FORMS[name](["Омск", "Москва"]).encode("cp1251") + b"\n")
    with closing(open_source(path, ReadSettings(encoding="cp1251"), follow=True)) as source:
        source.open(position)
        assert taken(source, 1) == ["Москва"]
