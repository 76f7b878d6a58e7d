"""What reaches on-call and the ticket queue, from snapshots made by hand, through Prometheus and Alertmanager."""

import contextlib
import json
from dataclasses import replace

import pytest

from streamdrift.core.answers import Answer
from streamdrift.core.results import Incident, Snapshot
from streamdrift.exporter import Server, Status
from tests.support.alerting import DEPLOY, drawn, panels
from tests.support.breaks import AMOUNT, COUNTRY, opened, still_open, within
from tests.support.commands import until
from tests.support.quality import LOG_LOSS, NOON, RECALL

pytestmark = pytest.mark.servers

DRIFTED = Snapshot("orders", incident=Incident("i", 9, None, 1, None, 0, (AMOUNT,)), breaks_ready=True)


@pytest.fixture
def show(alerting):
    """Makes a monitor, which has drifted and is warming up, ready, with a break for each of the signals."""
    statuses = [Status(replace(DRIFTED, breaks_ready=False))]

    def show(*signals):
        breaks = tuple(still_open(opened(signal.kind, 100, signal)) for signal in signals)
        statuses[:] = [Status(replace(DRIFTED, breaks=breaks))]

    with contextlib.closing(Server("127.0.0.1:0", lambda: list(statuses), str)) as server:
        alerting.start(f"http://127.0.0.1:{server.port}")
        yield show


def annotated(alerting, name):
    listed = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["annotations"]["list"]
    targets = [{"expr": each["expr"], "legendFormat": each["titleFormat"]} for each in listed if each["name"] == name]
    return drawn(alerting, {"title": name, "targets": targets}, monitor="orders")


def summaries(alerts):
    return [alert["annotations"]["summary"] for alert in alerts]


def test_drift_pages_until_breaks_are_ready_and_then_each_break_does_each_time(show, alerting):
    amount, country = "Break in orders: amount (distribution)", "Break in orders: country (missing)"
    assert summaries(until(alerting.pages)) == ["Drift in orders: amount"]
    show()
    assert summaries(until(alerting.tickets)) == ["Drift in orders: amount"]
    assert summaries(until(lambda: alerting.pages("resolved"))) == ["Drift in orders: amount"]
    alerting.notifications.clear()

    for signals, pages, resolved in (([AMOUNT], 1, 0), ([AMOUNT, COUNTRY], 2, 0), ([COUNTRY], 2, 1)):
        show(*signals)
        until(lambda: (len(alerting.pages()), len(alerting.pages("resolved"))) == (pages, resolved))  # noqa: B023
    show(COUNTRY, AMOUNT)
    until(lambda: alerting.pages()[2:])
    assert (summaries(alerting.pages()), summaries(alerting.pages("resolved"))) == ([amount, country, amount], [amount])


def test_a_verdict_that_changes_pages_nobody_again_and_the_dashboard_shows_it_with_the_models_quality(alerting):
    def status(verdict):
        broken = replace(still_open(opened("b", 100, AMOUNT)), verdict=verdict)
        model = {"verdict": verdict, "quality": (RECALL, LOG_LOSS), "rows": 1000, "last_window_time": NOON}
        model["answers"] = Answer("a", "mute", column="age"), Answer("b", "mark", note="v42", since=NOON)
        return [Status(replace(DRIFTED, breaks=(broken,), **model))]

    def description():
        alerts = alerting.api("alerts")["alerts"]
        return next(each["annotations"]["description"] for each in alerts if "kind" in each["labels"])

    statuses = status("harmful")
    with contextlib.closing(Server("127.0.0.1:0", lambda: statuses, str)) as server:
        alerting.start(f"http://127.0.0.1:{server.port}")
        until(lambda: alerting.pages()[1:])
        assert "Its verdict so far is harmful." in description()
        (verdicts,) = (each for each in panels(of_model=False) if each["title"] == "Verdicts of open breaks")
        assert drawn(alerting, verdicts, monitor="orders") == {"orders amount distribution: harmful": 1}
        (harm,) = (each for each in alerting.pages() if each["labels"]["alertname"] == "StreamdriftHarmfulDrift")
        assert "recall is 0.7 when last measured and an estimated 0.5 for" in harm["annotations"]["description"]
        (answers,) = (each for each in panels(of_model=False) if each["title"] == "Answers in force")
        assert drawn(alerting, answers, monitor="orders") == {"orders expected period": 0, "orders mutes": 1}
        assert annotated(alerting, "Deploys") == {"Deploy v42": 1000 * NOON.timestamp()}
        lines = {"measured": 0.7, "estimate": 0.5, "reference": 0.8, "limit": 0.75}
        bands = {"measured low": 0.65, "measured high": 0.74, "estimate low": 0.4, "estimate high": 0.6}
        assert [drawn(alerting, each, model="orders", metric="recall") for each in panels(of_model=True)] == [
            lines | bands,
            {"measured": 380, "estimate": 400},
            {"orders": 7200},
            {"orders": 400},
        ]

        statuses = status("unknown")
        until(lambda: "Its verdict so far is unknown." in description())
        alerting.settle()
        assert (len(alerting.pages()), alerting.pages("resolved")) == (2, [])

        statuses = [Status(replace(statuses[0].snapshot, expected=True))]
        assert [each["labels"]["alertname"] for each in until(lambda: alerting.pages("resolved"))] == [
            "StreamdriftBreak"
        ]
        assert annotated(alerting, "Expected periods") == {"Expected period": 1}


def test_each_segment_pages_by_name_and_a_break_that_spreads_does_not_page_again(alerting):
    france, germany = (still_open(within(opened(each, 100, AMOUNT), country=each)) for each in ("FR", "DE"))
    breaks = [france, germany]

    def statuses():
        return [Status(Snapshot("orders", breaks=tuple(breaks), breaks_ready=True))]

    with contextlib.closing(Server("127.0.0.1:0", statuses, str)) as server:
        alerting.start(f"http://127.0.0.1:{server.port}")
        until(lambda: alerting.pages()[1:])
        names = "country=DE", "country=FR"
        assert sorted(summaries(alerting.pages())) == [f"Break in orders, {x}: amount (distribution)" for x in names]
        assert len(alerting.notifications) == 2
        (panel,) = (each for each in panels(of_model=False) if each["title"] == "Breaks by column and segment")
        assert drawn(alerting, panel, monitor="orders") == {f"orders amount distribution in {x}": 1 for x in names}

        breaks[0] = replace(france, segment=None)
        until(lambda: "has since spread" in str(alerting.api("alerts")))
        alerting.settle(3)
        assert len(alerting.notifications) == 2
