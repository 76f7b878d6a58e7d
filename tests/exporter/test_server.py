import contextlib
import gzip
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from streamdrift.core.errors import ServiceError, SettingsError
from streamdrift.core.ports import Health
from streamdrift.core.results import Snapshot
from streamdrift.exporter import Server, Status
from tests.support.commands import until


@pytest.fixture
def statuses():
    return [Status(Snapshot("orders", rows=7))]


@pytest.fixture
def server(statuses):
    def page(name):
        if name == "broken":
            raise RuntimeError("a secret")
        return "<p>the report</p>" if name == "orders" else None

    server = Server("127.0.0.1:0", lambda: statuses, page)
    yield server
    server.close()


def request(server, path, method="GET", **headers):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=20)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_metrics_are_served_plain_and_compressed(server):
    status, body = request(server, "/metrics")
    assert status == 200
    assert b'streamdrift_records_total{monitor="orders"} 7.0' in body
    assert gzip.decompress(request(server, "/metrics", **{"Accept-Encoding": "gzip"})[1]) == body


@pytest.mark.parametrize(
    ("monitors", "healthy", "ready"),
    [
        ([], 200, 503),
        ([{"health": Health(up=False)}], 200, 200),
        ([{"learning": True}], 200, 200),
        ([{}, {"ready": False}], 200, 503),
        ([{}, {"failed": True, "ready": False}], 200, 200),
        ([{"failed": True}], 503, 503),
    ],
)
def test_probes_follow_the_monitors_and_not_the_broker(server, statuses, monitors, healthy, ready):
    statuses[:] = [Status(Snapshot(f"m{index}"), **fields) for index, fields in enumerate(monitors)]
    assert (request(server, "/healthz")[0], request(server, "/readyz")[0]) == (healthy, ready)


def test_one_monitor_is_shown_and_several_are_listed(server, statuses):
    assert request(server, "/") == (200, b"<p>the report</p>")
    statuses.append(Status(Snapshot("<b>&"), learning=True))
    assert b'<a href="?monitor=%3Cb%3E%26">&lt;b&gt;&amp;</a>' in request(server, "/")[1]
    assert request(server, "/?monitor=orders") == (200, b"<p>the report</p>")
    assert b"collecting its reference" in request(server, "/?monitor=%3Cb%3E%26")[1]
    assert request(server, "/?monitor=other")[0] == 404


def test_a_failing_page_costs_only_that_page(server, statuses):
    statuses[:] = [Status(Snapshot("broken"))]
    status, body = request(server, "/")
    assert (status, b"secret" in body) == (500, False)
    assert request(server, "/metrics")[0] == 200


def test_nothing_else_is_served(server):
    assert request(server, "/state.sqlite")[0] == 404
    assert request(server, "/", method="POST")[0] == 501


def test_a_page_has_its_headers_and_head_has_no_body(server):
    with socket.create_connection(("127.0.0.1", server.port), 20) as client:
        client.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
        head, body = client.makefile("rb").read().decode().split("\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.splitlines()[1:])
    assert (body, headers["Content-Length"]) == ("", str(len("<p>the report</p>")))
    assert (headers["Server"], headers["Refresh"], headers["Cache-Control"]) == ("streamdrift", "60", "no-store")
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")


@contextlib.contextmanager
def silent_clients(server, count):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 20)) for _ in range(count)]


def test_silent_clients_do_not_hold_up_a_scrape(server):
    with silent_clients(server, 60):
        assert request(server, "/metrics")[0] == 200


def test_a_silent_client_is_dropped(monkeypatch, statuses):
    monkeypatch.setattr("streamdrift.exporter.connections._IDLE_SECONDS", 0)
    with (
        contextlib.closing(Server("127.0.0.1:0", lambda: statuses, str)) as server,
        silent_clients(server, 1) as clients,
    ):
        assert clients[0].recv(1) == b""


@pytest.mark.parametrize(("open_files", "most"), [(40, 8), (256, 32)])
@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /metrics HT", b"GET / HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc", b"GET / HTTP/1.1\r\n\r\n" * 9],
    ids=["nothing", "half a head", "half a body", "requests whose answers are never read"],
)
def test_stuck_clients_take_few_descriptors_and_lock_no_one_out(monkeypatch, statuses, open_files, most, sent):
    sysconf, page = os.sysconf, b"x" * 5_000_000
    monkeypatch.setattr(os, "sysconf", lambda name: open_files if name == "SC_OPEN_MAX" else sysconf(name))
    with contextlib.closing(Server("127.0.0.1:0", lambda: statuses, lambda _: page)) as server:
        before = len(os.listdir("/dev/fd"))
        with silent_clients(server, most + 25) as clients:
            for client in clients[-12:]:
                client.sendall(sent)
            assert [request(server, path)[0] for path in ("/healthz", "/metrics")] == [200, 200]
            assert len(os.listdir("/dev/fd")) - before - len(clients) <= most


def test_more_scrapes_at_once_than_connections_are_all_answered(monkeypatch, statuses):
    monkeypatch.setattr("streamdrift.exporter.connections._MOST_CONNECTIONS", 8)
    with contextlib.closing(Server("127.0.0.1:0", lambda: statuses, str)) as server, contextlib.ExitStack() as stack:
        clients = []
        for _ in range(40):
            clients += stack.enter_context(silent_clients(server, 1))
            clients[-1].sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        assert all(client.makefile("rb").read().endswith(b"ok\n") for client in clients)


def test_a_crowd_of_readers_does_not_hold_up_a_probe(statuses):
    drawn = threading.Event()
    server = Server("127.0.0.1:0", lambda: statuses, lambda _: drawn.wait(60) and "the report")
    with contextlib.closing(server), ThreadPoolExecutor(20) as pool:
        readers = [pool.submit(request, server, "/") for _ in range(20)]
        until(lambda: sum(each.done() for each in readers) == 14, 15)
        assert request(server, "/healthz")[0] == 200
        drawn.set()
        assert sorted(each.result()[0] for each in readers) == [200] * 6 + [503] * 14
        assert request(server, "/") == (200, b"the report")


def test_a_busy_monitor_hides_neither_another_nor_the_list(statuses):
    statuses.append(Status(Snapshot("busy")))
    asked, drawn = threading.Event(), threading.Event()

    def page(name):
        if name == "busy":
            asked.set()
            drawn.wait(60)
        return name

    with contextlib.closing(Server("127.0.0.1:0", lambda: statuses, page)) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(request, server, "/?monitor=busy")
        assert asked.wait(20)
        assert (request(server, "/?monitor=orders"), request(server, "/")[0]) == ((200, b"orders"), 200)
        drawn.set()
        assert waiting.result() == (200, b"busy")


def test_closing_frees_the_port_though_a_client_is_connected(server):
    client = HTTPConnection("127.0.0.1", server.port, timeout=20)
    client.request("GET", "/healthz")
    client.getresponse().read()
    server.close()
    with contextlib.closing(Server(f"127.0.0.1:{server.port}", list, str)) as again:
        assert request(again, "/healthz")[0] == 200


def test_a_port_in_use_is_a_clear_error(server):
    with pytest.raises(ServiceError, match=rf"127.0.0.1:{server.port}: another process uses that port.*--listen"):
        Server(f"127.0.0.1:{server.port}", list, str)


@pytest.mark.parametrize("listen", ["9464", "localhost", "localhost:70000", "http://a:1", "::1:9464", "a/b:1", ""])
def test_a_wrong_address_names_the_flag(listen):
    with pytest.raises(SettingsError, match="--listen"):
        Server(listen, list, str)
