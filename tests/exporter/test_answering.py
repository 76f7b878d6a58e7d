import contextlib
import logging
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from streamdrift.core.errors import ServiceError, SettingsError
from streamdrift.core.results import Event, Snapshot
from streamdrift.exporter import Server, Status
from streamdrift.exporter.access import Access
from tests.support.commands import until
from tests.support.web import ask

TOKEN = "open-sesame-0123456789"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
ACCEPT = {"action": "accept"}
FAILURES = {"wrong": SettingsError("No such break."), "later": ServiceError("Disk full."), "bug": KeyError("a secret")}


class Desk:
    """Stands for the monitors, and keeps what reaches them."""

    def __init__(self):
        self.names, self.taken = ["orders"], []

    def statuses(self):
        return [Status(Snapshot(name)) for name in self.names]

    def answer(self, name, fields):
        if fields.get("note") in FAILURES:
            raise FAILURES[fields["note"]]
        self.taken.append((name, fields))
        return [Event("answer", fields["id"], name, details={"note": fields.get("note")})]


@pytest.fixture(scope="module")
def served():
    desk = Desk()
    with contextlib.closing(Server("127.0.0.1:0", desk.statuses, {}.get, answer=desk.answer, token=TOKEN)) as server:
        yield server, desk


@pytest.fixture
def server(served):
    served[1].__init__()
    return served[0]


@pytest.fixture
def desk(served, server):
    return served[1]


def test_an_answer_gets_an_id_and_a_time_and_gives_its_events(server, desk):
    note = '<b>"é"</b>\n'
    got = ask(server, "/answers", ACCEPT | {"note": note}, BEARER)
    [(name, fields)] = desk.taken
    assert (got.status, name, [each["note"] for each in got.json["events"]]) == (200, "orders", [note])
    assert re.fullmatch("[0-9a-f]{16}", fields["id"])
    assert abs((datetime.now(UTC) - datetime.fromisoformat(fields["given"])).total_seconds()) < 600
    assert ask(server, "/answers", ACCEPT | {"id": "mine"}, BEARER).json["events"][0]["id"] == "mine"


@pytest.mark.parametrize("token", [None, ""])
def test_answers_are_off_without_a_token_and_say_how_to_turn_them_on(token):
    desk = Desk()
    with contextlib.closing(Server("127.0.0.1:0", desk.statuses, str, answer=desk.answer, token=token)) as server:
        for got in (ask(server, "/answers", ACCEPT, {"Authorization": "Bearer "}), ask(server, "/sign-in", "")):
            assert (got.status, "--token" in got.json["error"]) == (403, True)
    assert not desk.taken


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/answers", {}),
        (f"/answers?token={TOKEN}&access_token={TOKEN}", {"Cookie": f"token={TOKEN}"}),
        ("/answers?monitor=other", {}),
        *(("/answers", {"Authorization": each}) for each in ("Bearer", TOKEN, f"Basic {TOKEN}", "Bearer \xe9")),
        *(("/answers", {"Authorization": f"Bearer {each}"}) for each in (TOKEN[:-1], TOKEN + "0", TOKEN.upper())),
        *(("/answers", {"Streamdrift-Pass": each}) for each in (TOKEN, ".", "9999999999.", "\xe9.\xe9")),
        ("/answers", {"Streamdrift-Pass": Access("another token").new_pass()}),
        ("/answers", {"Streamdrift-Pass": Access(TOKEN, clock=lambda: 0).new_pass()}),
        ("/answers", {"Streamdrift-Pass": "9" + Access(TOKEN, clock=lambda: 1e9).new_pass()}),
    ],
)
def test_nothing_changes_without_the_token(server, desk, path, headers):
    got = ask(server, path, ACCEPT, headers)
    assert (got.status, desk.taken, got.headers["Www-Authenticate"][:6]) == (401, [], "Bearer")
    assert TOKEN not in got.json["error"]


@pytest.mark.parametrize("method", ["GET", "PUT", "OPTIONS"])
def test_only_a_post_answers_and_no_other_site_is_let_in(server, desk, method):
    got = ask(server, "/answers?action=accept", ACCEPT, BEARER | {"Origin": "http://localhost:1"}, method)
    assert (got.status, got.headers["Allow"], desk.taken) == (405, "POST", [])
    assert not [name for name in got.headers if name.startswith("Access-Control")]


def test_a_pass_is_given_for_the_token_alone_and_works_on_a_replica_for_thirty_days(server, desk):
    assert ask(server, "/sign-in", TOKEN[:-1]).status == 401
    got = ask(server, "/sign-in", TOKEN)
    given = got.json["pass"]
    assert (TOKEN in got.text, "Set-Cookie" in got.headers) == (False, False)
    assert ask(server, "/sign-in", given, {"Streamdrift-Pass": given}).status == 401
    # The proxy in front has a password of its own.
    assert ask(server, "/answers", ACCEPT, {"Streamdrift-Pass": given, "Authorization": "Basic YTpi"}).status == 200
    now = datetime.now(UTC).timestamp()
    assert [Access(TOKEN, lambda days=days: now + days * 86400).is_pass(given) for days in (29, 31)] == [True, False]


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        *((each, 400, "one JSON object") for each in ("", "action=accept", "[]", '{"for": NaN}', b'{"a": "\xff"}')),
        ('{"note": "\\ud800"}', 400, "one JSON object"),
        pytest.param('{"a":' + "[" * 30_000 + "]" * 30_000 + "}", 400, "one JSON object", id="deep"),
        (ACCEPT | {"note": f"it is {TOKEN}"}, 400, "holds the token"),
        (ACCEPT | {"segment": {TOKEN: 1}}, 400, "holds the token"),
        (ACCEPT | {"note": "wrong"}, 400, "No such break."),
        (ACCEPT | {"note": "later"}, 503, "Disk full."),
        (ACCEPT | {"note": "bug"}, 500, "log gives the cause"),
    ],
)
def test_a_failed_answer_has_its_status_and_a_message(server, desk, caplog, body, status, said):
    caplog.set_level(logging.DEBUG)
    got = ask(server, "/answers", body, BEARER)
    assert (got.status, said in got.json["error"], desk.taken) == (status, True, [])
    assert TOKEN not in got.text + caplog.text


@pytest.mark.parametrize(
    ("header", "said"),
    [
        (f"Authorization: Bearer {TOKEN}\r", b"400 Bad Request"),
        (
            f"Authorization: Bearer {TOKEN}\r\nContent-Length: 65536",
            b'{"error": "The body must be under 65,536 bytes."}',
        ),
    ],
)
def test_a_request_that_cannot_be_read_is_not_quoted(server, header, said):
    with socket.create_connection(("127.0.0.1", server.port), 20) as client:
        client.sendall(f"POST /answers HTTP/1.1\r\n{header}\r\n\r\n".encode())
        reply = client.makefile("rb").read()
    assert (said in reply, TOKEN.encode() in reply) == (True, False)


def test_one_of_several_monitors_must_be_named(server, desk):
    desk.names.append("a&b")
    unnamed, unknown = (ask(server, f"/answers{query}", ACCEPT, BEARER) for query in ("", f"?monitor={TOKEN}"))
    assert (unnamed.status, unknown.status, desk.taken) == (400, 404, [])
    assert all("orders, a&b" in each.text and TOKEN not in each.text for each in (unnamed, unknown))
    assert ask(server, "/answers?monitor=a%26b", ACCEPT, BEARER).json["events"][0]["monitor"] == "a&b"


def test_waiting_answers_and_readers_together_do_not_hold_up_a_scrape():
    done = threading.Event()
    wait = {"page": lambda _: done.wait(60) and "the report", "answer": lambda *_: done.wait(60) and []}
    with (
        contextlib.closing(Server("127.0.0.1:0", Desk().statuses, **wait, token=TOKEN)) as server,
        ThreadPoolExecutor(20) as pool,
    ):
        asked = [pool.submit(ask, server, *each) for each in [("/answers", ACCEPT, BEARER), ("/",)] * 10]
        until(lambda: sum(each.done() for each in asked) == 10, 15)
        assert [ask(server, path).status for path in ("/healthz", "/metrics", "/status.json")] == [200] * 3
        done.set()
        assert sorted(each.result().status for each in asked[::2]) == [200] * 4 + [503] * 6
        assert ask(server, "/answers", ACCEPT, BEARER).json == {"events": []}
