import base64
import json
import os

import pytest
from streamdrift_connectors import open_dead_letters, open_sink

from streamdrift.core.errors import ServiceError
from streamdrift.core.ports import Rejection
from streamdrift.core.results import Event

EVENT = Event("summary", "1f", "orders", details={"rows": 3, "note": "two\nlines"})


def test_an_event_is_one_line_as_soon_as_it_is_written(tmp_path, capsys):
    (tmp_path / "events").write_text("from an earlier run\n")
    for location in (tmp_path / "events", "-"):
        open_sink(location).write(EVENT)
    assert json.loads((tmp_path / "events").read_text()) == json.loads(capsys.readouterr().out) == EVENT.to_dict()


def test_appending_starts_a_fresh_line_after_a_torn_one(tmp_path):
    (tmp_path / "events").write_text('{"event": "inci')
    sink = open_sink(tmp_path / "events", append=True)
    sink.write(EVENT)
    sink.close()
    assert (tmp_path / "events").read_text().splitlines() == ['{"event": "inci', json.dumps(EVENT.to_dict())]


def test_a_rotated_file_is_opened_anew(tmp_path):
    sink = open_sink(tmp_path / "events", append=True)
    sink.write(EVENT)
    (tmp_path / "events").rename(tmp_path / "events.1")
    sink.flush()
    sink.write(EVENT)
    sink.close()
    assert (tmp_path / "events").read_text() == (tmp_path / "events.1").read_text()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's /dev/full")
def test_a_full_disk_fails_the_flush_as_well():
    sink = open_sink("/dev/full")
    for call in (lambda: sink.write(EVENT), sink.flush, sink.close):
        with pytest.raises(ServiceError, match="No space left"):
            call()


def test_a_dead_letter_keeps_reason_position_and_bytes(tmp_path):
    letters = open_dead_letters(tmp_path / "new" / "rejected.jsonl")
    letters.write(Rejection("malformed", 2, 41, "not JSON", b'{"a": '))
    letters.write(Rejection("malformed", 2, 42, "not JSON", b"\xff\x00"))
    letters.close()
    text, binary = map(json.loads, (tmp_path / "new" / "rejected.jsonl").read_text().splitlines())
    assert text == {"reason": "malformed", "detail": "not JSON", "partition": 2, "offset": 41, "payload": '{"a": '}
    assert base64.b64decode(binary["payload_base64"]) == b"\xff\x00"
