"""Where alerts lead: the monitor's outside address, and the runbook that it serves."""

import contextlib
import http.client
import re
import socket

import pytest

from streamdrift.core.errors import SettingsError
from streamdrift.core.results import Snapshot
from streamdrift.exporter import Server, Status, runbook
from streamdrift.exporter.server import _own_url
from streamdrift.settings.parsers import web_address


def serving(**options):
    return contextlib.closing(Server("127.0.0.1:0", lambda: [Status(Snapshot("orders"))], "Of {}".format, **options))


def get(server, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.getheader("Location") or reply.read().decode()


def test_without_an_outside_address_alerts_link_to_where_the_monitor_listens():
    with serving() as server:
        assert (
            f'streamdrift_info{{monitor="orders",url="http://127.0.0.1:{server.port}"}}' in get(server, "/metrics")[1]
        )


@pytest.mark.parametrize(
    ("bound", "host"), [("0.0.0.0", socket.gethostname()), ("::", socket.gethostname()), ("::1", "[::1]")]
)
def test_a_monitor_on_every_interface_goes_by_the_machines_name(bound, host):
    class Listener:
        def getsockname(self):
            return bound, 9464

    assert _own_url(Listener()) == f"http://{host}:9464"


@pytest.mark.parametrize("prefix", ["/ml/drift", "/caf%C3%A9", "/metrics"])
def test_a_proxy_may_take_the_path_of_the_outside_address_off_or_leave_it_on(prefix):
    with serving(external_url=f"https://ops.example{prefix}/") as server:
        for start in ("", prefix):
            assert f'url="https://ops.example{prefix}"' in get(server, f"{start}/metrics")[1]
            assert "Of orders" in get(server, f"{start}/?monitor=orders")[1]
            assert get(server, f"{start}/runbook") == (200, runbook.page())
        if prefix != "/metrics":
            assert get(server, f"{prefix}?monitor=orders") == (302, f"{prefix}/?monitor=orders")


@pytest.mark.parametrize(
    "url",
    [
        "ops.example",
        "ftp://a",
        "http://",
        "http://me:hunter2@a",
        "http://a/?b",
        "http://a/#b",
        "http://a:70000",
        "http://a/b|c>",
    ],
)
def test_an_address_that_would_make_no_link_is_refused_and_not_repeated(url):
    with pytest.raises(SettingsError, match="--external-url takes an address such as") as refused:
        web_address(url, "--external-url")
    assert "hunter2" not in str(refused.value)


def test_every_link_of_the_runbook_opens():
    page = runbook.page()
    anchors = {f"#{each}" for each in re.findall(r'<h\d id="([^"]+)"', page)}
    assert "#streamdriftbreak" in anchors
    assert set(re.findall(r'<a href="([^"]+)"', page)) <= anchors | {"./"}
    assert "<table>" in page
    assert "](" not in page
