"""What the real Alertmanager sends with the shipped templates. Slack and PagerDuty are a receiver on loopback."""

from datetime import UTC, datetime

import pytest
import yaml

from tests.support.alerting import DEPLOY, Alerting
from tests.support.commands import until

pytestmark = pytest.mark.servers

PAGE, RUNBOOK = "https://ops.example/drift/?monitor=a%26b#break-5be0", "https://ops.example/runbook#streamdriftbreak"
SUMMARY = "Break in orders, country=FR: amount (distribution), median 2,390, against 24 in the 24 hours before"
DESCRIPTION = "amount in country=FR: about 100 times its usual size. Its verdict so far is harmful."


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    with Alerting(tmp_path_factory.mktemp("notifications")) as servers:
        yield servers.start_alertmanager("slack-pagerduty.yml")


@pytest.fixture
def send(alertmanager):
    """Sends alerts of one group, and gives the messages for Slack and for PagerDuty once there are so many."""

    def send(*alerts, messages=2):
        alertmanager.notifications.clear()
        alertmanager.send(alerts)
        until(lambda: len(alertmanager.notifications) >= messages, 30, alertmanager.log)
        return tuple(dict(alertmanager.notifications).get(path) for path in ("/slack", "/pagerduty"))

    return send


def alert(monitor, name="StreamdriftBreak", labels=(), **annotations):
    said = {"summary": SUMMARY, "description": DESCRIPTION, "status_page": PAGE, "runbook": RUNBOOK} | annotations
    return {
        "labels": {"alertname": name, "monitor": monitor, "severity": "critical", **dict(labels)},
        "annotations": said,
    }


def test_a_page_reaches_both_with_its_text_and_links_and_so_does_its_end(send):
    page = alert("orders", labels={"column": "amount", "namespace": "shop"})
    slack, pagerduty = send(page)
    (message,) = slack["attachments"]
    assert [message[key] for key in ("title", "fallback", "text")] == [SUMMARY, SUMMARY, DESCRIPTION]
    assert (message["title_link"], message["color"]) == (PAGE, "danger")
    assert message["fields"][0]["value"].startswith(f"<{PAGE}|Status page> · <{RUNBOOK}|Runbook> · <http://127.0.0.1")
    assert (pagerduty["event_action"], pagerduty["routing_key"]) == ("trigger", "a-key-of-no-service")
    assert pagerduty["payload"].pop("custom_details")["description"] == DESCRIPTION
    named = {"source": "orders", "component": "amount", "group": "shop", "class": "StreamdriftBreak"}
    assert pagerduty["payload"] == {"summary": SUMMARY, "severity": "critical", **named}
    assert pagerduty["links"] == [{"href": PAGE, "text": "Status page"}, {"href": RUNBOOK, "text": "Runbook"}]

    slack, ended = send(page | {"endsAt": datetime.now(UTC).isoformat()})
    (message,) = slack["attachments"]
    assert [message[key] for key in ("title", "color", "title_link")] == [f"Resolved: {SUMMARY}", "good", PAGE]
    assert message["text"] == "The status page says whether it recovered, settled, or was answered."
    assert (ended["event_action"], ended["dedup_key"]) == ("resolve", pagerduty["dedup_key"])


def test_a_users_text_makes_no_link_mention_or_format(send):
    text = "<!channel> <@U1> <http://a|b> R&D &lt; @here @timestamp *a_b*\n{{ . }} $1"
    slack, pagerduty = send(alert("text", summary=text, description=text))
    (message,) = slack["attachments"]
    inert = "&lt;!channel&gt; &lt;@U1&gt; &lt;http://a|b&gt; R&amp;D &amp;lt; @\u2060here @timestamp *a_b* {{ . }} $1"
    assert [message[key] for key in ("title", "fallback", "text")] == [inert] * 3
    assert (message["mrkdwn_in"], slack.get("link_names", False)) == (["fields"], False)
    assert pagerduty["payload"]["summary"] == text.replace("\n", " ")


def test_long_text_is_cut_to_the_fields_limits_and_never_within_an_escape(send):
    slack, pagerduty = send(alert("é" * 999, labels={"column": "é" * 999}, summary="&" * 5000, description="é<" * 9000))
    (message,), payload = slack["attachments"], pagerduty["payload"]
    assert message["title"] == "&amp;" * 199 + "…"
    assert message["text"] == "é&lt;" * 749 + "é…"
    assert [len(payload[key]) for key in ("summary", "source", "component")] == [1000, 255, 255]
    assert len(payload["custom_details"]["description"]) == 4000


def test_an_alert_of_a_dead_monitor_has_its_steps_and_no_link_that_would_not_open(send):
    slack, pagerduty = send(alert("dead", "StreamdriftMonitorDown", status_page="", runbook="docs/runbook.md#a"))
    (message,) = slack["attachments"]
    assert (message["text"], message.get("title_link"), pagerduty.get("links")) == (DESCRIPTION, None, None)
    assert message["fields"][0]["value"].count("|") == 1


def test_tickets_go_to_slack_alone_and_several_in_one_group_are_counted(send):
    tickets = (alert("", "StreamdriftReplicaDown", {"severity": "warning", "instance": each}) for each in "ab")
    slack, pagerduty = send(*tickets, messages=1)
    (message,) = slack["attachments"]
    assert (message["title"], message["color"], pagerduty) == (f"[2 alerts] {SUMMARY}", "warning", None)


def test_both_examples_route_and_inhibit_alike():
    one, other = (yaml.safe_load(each.read_text()) for each in DEPLOY.glob("alertmanager/*.yml"))
    assert (one["route"], one["inhibit_rules"]) == (other["route"], other["inhibit_rules"])
