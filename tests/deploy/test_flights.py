"""The main job on real records: a column breaks in a stream that has drifted, and on-call is paged once."""

import pytest

from tests.support.alerting import check_the_dashboard_and_the_metrics
from tests.support.commands import Watch, read_events, streamdrift, until
from tests.support.flights import FIT, flights
from tests.support.orders import lines

pytestmark = pytest.mark.servers

# New destinations open an incident on 9 September, which lasts into October.
BEGINS, FITTED, BREAKS, MENDED, ENDS = "2013-08-05", "2013-09-02", "2013-09-17", "2013-09-18", "2013-09-20"


def test_a_column_that_breaks_during_drift_pages_once_by_name_and_resolves(kafka_broker, alerting, tmp_path):
    between, topic, sent = flights(), kafka_broker.create_topic(), 0
    (tmp_path / "before.jsonl").write_text(lines(between(BEGINS, FITTED)))
    streamdrift("fit", tmp_path / "before.jsonl", "-o", tmp_path / "flights.sdref", *FIT)

    def send(records):
        nonlocal sent
        kafka_broker.produce(topic, records)
        sent += len(records)
        watch.reaches("records_total", sent)

    arguments = kafka_broker.url(topic), "--reference", "flights.sdref", "--name", "flights", "--start", "earliest"
    with Watch(*arguments, "--state", "state", "--events", "events.jsonl", cwd=tmp_path) as watch:
        send(between(FITTED, BREAKS))
        assert [watch.metric(name) for name in ("drift", "breaks_ready", "breaks_open")] == [1, 1, 0]
        alerting.start(watch.url)
        assert until(alerting.tickets)[0]["labels"]["alertname"] == "StreamdriftDrift"

        # For a day, distances come in feet.
        send([each | {"distance": 5280 * each["distance"]} for each in between(BREAKS, MENDED)])
        (page,) = until(alerting.pages, explain=lambda: watch.out)
        named = {"alertname": "StreamdriftBreak", "monitor": "flights", "column": "distance", "severity": "critical"}
        assert named.items() <= page["labels"].items()
        assert page["annotations"]["summary"].startswith("Break in flights: distance")
        assert "distance: about 5,280 times its usual size" in page["annotations"]["description"]
        assert "Break: distance" in watch.get("/")[1]
        check_the_dashboard_and_the_metrics(alerting, watch, "flights")
        assert alerting.pages("resolved") == []

        send(between(MENDED, ENDS))
        (resolved,) = until(lambda: alerting.pages("resolved"), explain=lambda: watch.out)
        alerting.settle()
        assert (alerting.pages(), resolved["fingerprint"]) == ([page], page["fingerprint"])
        assert watch.metric("drift") == 1
        watch.stop()

    (closed,) = (event for event in read_events(tmp_path / "events.jsonl") if event["event"] == "break_closed")
    assert closed["reason"] == "recovered"
    assert closed["break"] in page["annotations"]["description"]
    explained = streamdrift("explain", "--state", tmp_path / "state", closed["break"]).out
    assert "  distance: " in explained
    assert "Example records" in explained
