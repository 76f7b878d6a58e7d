import contextlib
import shutil
import sqlite3

import numpy as np
import pytest

from streamdrift.core.errors import InputError, ServiceError
from streamdrift.core.results import Event
from streamdrift.service.store import retention
from streamdrift.service.store.database import Archive, Store
from tests.support.breaks import AMOUNT, COUNTRY, closed, examples, opened, updated

ENDS = [0, 1, 16, 100, 4096, -4096, -100, -1]


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(str(tmp_path / "state"), "orders")) as opened:
        yield opened


def test_what_is_saved_comes_back_after_a_restart(store):
    assert store.load() is None
    event = Event("incident_opened", "e", "orders", "i", details={"note": "é\ud800"})
    store.save({"counts": np.arange(3)}, [event], chunks=[b"a", b"b", b"c"])
    store.save({"counts": np.arange(4)}, [event], chunks_kept=1, chunks=[b"bc"])
    store.close()
    with contextlib.closing(Store(str(store.path.parent), "orders")) as again:
        assert again.load()["counts"].tolist() == [0, 1, 2, 3]
        assert (again.chunks(), again.events()) == ([b"a", b"bc"], [event])


def test_a_second_writer_is_refused_but_a_reader_and_another_monitor_are_not(store):
    store.save({}, [Event("harm", "e", "orders", "i")])
    folder = str(store.path.parent)
    with pytest.raises(ServiceError, match="Another process"):
        Store(folder, "orders")
    Store(folder, "refunds").close()
    with contextlib.closing(Archive(folder, "orders")) as archive:
        assert [event.id for event in archive.events()] == ["e"]


def test_answers_are_kept_apart_from_other_events_and_longer(store, monkeypatch):
    monkeypatch.setattr(retention, "_DROP_ANSWERS", retention._DROP_ANSWERS.replace("10000", "20"))
    store.save({}, [Event(kind, f"{kind}{n}", "orders") for n in range(30) for kind in ("answer", "notice")])
    assert [event.id for event in store.events("answer")] == [f"answer{n}" for n in range(10, 30)]
    assert len(store.events("notice")) == 5


def test_a_full_disk_saves_nothing_and_loses_nothing(store):
    store.save({"row": 1}, chunks=[b"a"])
    store._connection.execute("PRAGMA max_page_count = 20")
    with pytest.raises(ServiceError, match=r"full.*last checkpoint is intact"):
        store.save({"row": 2, "large": bytes(10**6)}, [Event("harm", "e", "orders", "i")], chunks=[b"b"])
    assert (store.load(), store.chunks(), store.events()) == ({"row": 1}, [b"a"], [])


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"not a database" * 100,
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"\x07" * 50, b"\x08" * 50, 1),
        lambda content: bytes(len(content)),
        lambda content: content[:4096].ljust(len(content), b"\0"),
        *(lambda content, end=end: content[:end] for end in ENDS),
    ],
    ids=["overwritten", "cut short", "a few bytes changed", "zeros", "zeros after a page", *map(str, ENDS)],
)
def test_a_damaged_file_is_reported_and_left_as_it_is(store, damage):
    store.save({"panes": b"\x07" * 100_000}, blobs={"reference": b"\x09" * 10_000})
    store.close()
    store.path.write_bytes(damaged := damage(store.path.read_bytes()))
    with (
        contextlib.closing(Store(str(store.path.parent), "orders")) as again,
        pytest.raises(InputError, match=r"orders\.sqlite cannot be used.*move it away"),
    ):
        again.load()
    assert store.path.read_bytes() == damaged


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM blobs WHERE name = 'checkpoint'",
        "DELETE FROM blobs; VACUUM",
        "UPDATE blobs SET content = x''",
        "DROP TABLE events",
        "DROP TABLE blobs; DROP TABLE chunks; DROP TABLE events; PRAGMA application_id = 0; PRAGMA user_version = 0",
    ],
)
def test_a_sound_database_that_has_lost_its_content_is_no_first_run(store, script):
    store.save({"row": 1}, blobs={"reference": b"r"})
    store.close()
    with contextlib.closing(sqlite3.connect(store.path)) as database:
        database.executescript(script)
    with (
        contextlib.closing(Store(str(store.path.parent), "orders")) as again,
        pytest.raises(InputError, match="backup"),
    ):
        again.load()


def test_a_kill_at_any_statement_of_the_first_start_leaves_a_folder_that_opens(tmp_path, monkeypatch):
    """A copy of the folder, taken as a statement begins, is what a kill would leave then."""
    connect, copies = sqlite3.connect, []

    def copy(_):
        copies.append(shutil.copytree(tmp_path / "state", tmp_path / str(len(copies))))

    def traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(copy)
        return database

    with monkeypatch.context() as patch, contextlib.closing(Store(str(tmp_path / "state"), "orders")) as store:
        patch.setattr(sqlite3, "connect", traced)
        store.load()
        # Larger than SQLite's cache, so that pages are written before the commit.
        store.save({"row": 1}, chunks=[bytes(3_000_000)])
    assert any((folder / "orders.sqlite-journal").exists() for folder in copies)
    for folder in copies:
        with contextlib.closing(Store(str(folder), "orders")) as again:
            assert again.load() is None
            again.save({"row": 2})
            assert again.load() == {"row": 2}


def test_another_programs_database_is_not_touched(store):
    with contextlib.closing(sqlite3.connect(store.path)) as database:
        database.execute("CREATE TABLE customers (name)")
    with pytest.raises(InputError, match="another program"):
        store.load()


def test_the_file_stops_growing_however_many_incidents_pass(store):
    def incidents(first, end):
        for number in range(first, end):
            events = [
                Event("harm", f"{number}-{n}", "orders", str(number), details={"x": list(range(300))}) for n in range(8)
            ]
            store.save({}, [Event("incident_opened", str(number), "orders", str(number)), *events])
        return store.path.stat().st_size

    assert incidents(0, 120) * 1.1 > incidents(120, 440)
    assert [event.id for event in store.events() if event.incident in ("339", "400")] == ["400", "400-7"]
    assert [event.id for event in store.events() if event.incident == "439"] == [
        "439",
        *(f"439-{n}" for n in range(3, 8)),
    ]


def test_breaks_are_bounded_apart_from_incidents_and_an_open_one_is_never_dropped(store):
    def breaks(first, end):
        for name in map(str, range(first, end)):
            grown = [each for row in range(8) for each in (updated(name, row, AMOUNT, COUNTRY), examples(name, row))]
            store.save({}, [opened(name, 0, AMOUNT), *grown, closed(name, 9)])
        return store.path.stat().st_size

    def kept(name):
        return [(event.event, event.row) for event in store.events() if event.details.get("break") == name]

    incident = [Event("incident_opened", "i", "orders", "i"), *(Event("harm", f"h{n}", "orders", "i") for n in (1, 2))]
    store.save({}, [*incident, opened("long", 0, AMOUNT), examples("long", 0)])
    assert breaks(0, 120) * 1.1 > breaks(120, 300)
    assert store.events()[:5] == [*incident, opened("long", 0, AMOUNT), examples("long", 0)]
    assert kept("200") == []
    assert kept("201") == [("break_opened", 0), ("break_updated", 7), ("examples", 7), ("break_closed", 9)]

    for name in map(str, range(120)):
        store.save({}, [Event("incident_opened", name, "orders", name)])
    assert len({event.details["break"] for event in store.events() if not event.incident}) == 100
