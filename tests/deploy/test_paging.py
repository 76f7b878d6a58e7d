"""The whole path: Apache Kafka, `watch` as a process, Prometheus, Alertmanager, the webhook, and Chromium."""

import os
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from tests.support.alerting import DEPLOY, check_the_dashboard_and_the_metrics
from tests.support.chromium import Chromium, accept
from tests.support.commands import Watch, streamdrift, until
from tests.support.orders import lines

pytestmark = pytest.mark.servers

HOP = 250
SENSORS = [f"sensor{number}" for number in range(10)]


class Stream:
    """A topic of readings, and what its monitors were fitted on."""

    def __init__(self, broker, folder):
        self._broker, self._rng, self.rows = broker, np.random.default_rng(0), 0
        self._topic = broker.create_topic()
        (folder / "before.jsonl").write_text(lines(self._readings(20_000, {})))
        windows = "--hop", f"{HOP}rows", "--window", f"{HOP}rows,{4 * HOP}rows", "--false-alarm-every", "1000000rows"
        streamdrift("fit", folder / "before.jsonl", "-o", folder / "plant.sdref", *windows)
        self.arguments = broker.url(self._topic), "--reference", folder / "plant.sdref", "--name", "plant"
        self.arguments += "--start", "earliest"

    def send(self, hops, offsets, *watches):
        self._broker.produce(self._topic, self._readings(hops * HOP, offsets))
        self.rows += hops * HOP
        for watch in watches:
            watch.reaches("records_total", self.rows)

    def _readings(self, rows, offsets):
        names = [*SENSORS, "pressure"]
        return pa.table({name: self._rng.normal(offsets.get(name, 0), 1, rows).round(4) for name in names}).to_pylist()


@pytest.fixture
def stream(kafka_broker, tmp_path):
    return Stream(kafka_broker, tmp_path)


def test_a_break_pages_its_link_opens_it_and_a_click_accepts_it_for_good(stream, alerting, tmp_path):
    token, shifted = "a-token-for-this-test", {"pressure": 2}
    arguments = *stream.arguments, "--state", tmp_path / "state", "--token", "${TOKEN}"
    with Watch(*arguments, environment={"TOKEN": token}) as watch, Chromium() as browser:
        alerting.start(url := watch.ready().url)
        stream.send(8, {}, watch)
        streamdrift("mark", "--state", tmp_path / "state", "--note", "v42")
        alerting.settle()
        assert alerting.notifications == []

        stream.send(4, shifted, watch)
        (page,), (ticket,) = until(alerting.pages), until(alerting.tickets)
        named = {"alertname": "StreamdriftBreak", "monitor": "plant", "kind": "distribution", "severity": "critical"}
        assert page["labels"] == named | {"column": "pressure"}
        said = page["annotations"]
        figures = r"Break in plant: pressure \(distribution\), median about (\S+), against about (\S+) in the .*"
        # Each median is of 128 records or more, so its standard error is under 0.12.
        assert list(map(float, re.fullmatch(figures, said["summary"]).groups())) == pytest.approx([2, 0], abs=0.4)
        assert "since row 2,000 (as of row 2,250)" in said["description"]
        assert 'It follows the deploy "v42" of row 2,000. Its verdict so far is unknown.' in said["description"]
        drift = {"alertname": "StreamdriftDrift", "monitor": "plant", "fault": "1", "severity": "warning"}
        assert (ticket["labels"], ticket["annotations"]["summary"]) == (drift, "Drift in plant: pressure")
        assert "pressure: " in ticket["annotations"]["description"]
        assert " in the reference" in ticket["annotations"]["description"]
        check_the_dashboard_and_the_metrics(alerting, watch, "plant")

        browser.open(said["runbook"])
        assert browser.text(":target") == "StreamdriftBreak"
        browser.open(ticket["annotations"]["status_page"])
        browser.shows("pressure", ".linked")
        browser.open(said["status_page"])
        browser.shows("since row 2,000 (as of row 2,250)", ".linked")
        assert alerting.pages("resolved") == []
        accept(browser, token)
        # Far less than the ten minutes for which the rules bridge a restart.
        (resolved,) = until(lambda: alerting.pages("resolved"), 60)
        assert (resolved["fingerprint"], resolved["annotations"]["summary"]) == (page["fingerprint"], said["summary"])
        watch.kill()

    with Watch(*arguments, "--listen", url.removeprefix("http://"), environment={"TOKEN": token}) as watch:
        stream.send(8, shifted, watch)
        assert [watch.metric(name) for name in ("breaks_open", "breaks_total")] == [0, 1]
        stream.send(4, shifted | {"sensor3": 4}, watch)
        (second,) = until(lambda: alerting.pages()[1:])
        assert second["labels"] == named | {"column": "sensor3"}
        assert alerting.tickets("resolved") == []
        watch.stop()


def test_two_replicas_page_once_for_a_wide_fault_and_once_more_for_a_second_one(stream, alerting):
    # The columns change together, by amounts so different that they join the incident one after another.
    wide = dict(zip(SENSORS, [3, 2, 1.2, 0.6, 0.5, 0.45, 0.4, 0.35, 0.3, 0.25], strict=True))
    with Watch(*stream.arguments) as one, Watch(*stream.arguments) as other:
        alerting.start(one.ready().url, other.ready().url)
        stream.send(4, {}, one, other)
        # One hop, so that all the effects are those of one window: a longer one that is partly sound dilutes them.
        stream.send(1, wide, one, other)
        (first,) = until(alerting.pages)
        assert first["annotations"]["summary"].startswith("Break in plant: sensor0 (distribution), median ")
        (ticket,) = until(alerting.tickets)
        assert ticket["annotations"]["summary"] == "Drift in plant: sensor0, sensor1, sensor2"
        at_first = one.metric("signal_drift", kind="distribution")

        stream.send(15, wide, one, other)
        alerting.settle()
        assert at_first < one.metric("signal_drift", kind="distribution")
        assert (alerting.pages(), alerting.tickets()) == ([first], [ticket])

        stream.send(3, wide | {"pressure": 1.5}, one, other)
        assert until(lambda: alerting.pages()[1:])[0]["labels"]["column"] == "pressure"
        second = until(lambda: alerting.tickets()[1:])[0]
        assert second["labels"]["fault"] == "2"
        assert "The latest column to change is pressure." in second["annotations"]["description"]

        other.stop()
        alerting.settle()
        assert (len(alerting.notifications), alerting.pages("resolved")) == (4, [])


def test_the_compose_stacks_producer_and_monitor_learn_and_find_the_fault(kafka_broker, tmp_path):
    environment = {"BROKER": kafka_broker.bootstrap, "TOPIC": kafka_broker.create_topic()}
    pace = "--cycle", "6000", "--cycles", "1", "--rate", "1e6"
    subprocess.run([sys.executable, DEPLOY / "compose/producer.py", *pace], env=os.environ | environment, check=True)
    arguments = "--config", DEPLOY / "compose/streamdrift.yml", "--state", tmp_path
    with Watch(*arguments, environment=environment) as watch:
        watch.reaches("signal_drift", 1, monitor="orders", column="amount", kind="distribution")
        watch.reaches("break", 1, monitor="orders", column="amount")
        watch.stop()
