"""Real Prometheus and Alertmanager on loopback, with the shipped rules and routes, and a webhook that keeps pages."""

import contextlib
import json
import re
import string
import subprocess
import threading
import urllib.parse
import urllib.request
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from tests.support.commands import until
from tests.support.needs import program

DEPLOY = Path(__file__).parents[2] / "deploy"
REMEDY = "Prometheus and Alertmanager (apt-get install prometheus prometheus-alertmanager)"

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Alerting(contextlib.ExitStack):
    """Only addresses and intervals differ from the shipped files. `notifications` has each call's path and body."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._prometheus = program("prometheus", remedy=REMEDY)
        self._alertmanager = program("prometheus-alertmanager", "alertmanager", remedy=REMEDY)
        self.notifications = []

    def start_alertmanager(self, example="alertmanager.yml"):
        """Every address that it could call is the webhook's."""
        routes = yaml.safe_load((DEPLOY / "alertmanager" / example).read_text())
        routes["route"] |= {"group_wait": "1s", "group_interval": "1s"}
        routes["templates"] = [str(DEPLOY / "alertmanager" / name) for name in routes.get("templates", ())]
        webhook = f"http://{self._webhook()}"
        routes["global"] = {"slack_api_url": f"{webhook}/slack", "pagerduty_url": f"{webhook}/pagerduty"}
        for receiver in routes["receivers"]:
            for hook in receiver.get("webhook_configs", ()):
                hook["url"] = webhook + urllib.parse.urlsplit(hook["url"]).path
            for service in receiver.get("pagerduty_configs", ()):
                (key := self._folder / "key").write_text("a-key-of-no-service")
                service["routing_key_file"] = str(key)
        flags = f"--storage.path={self._folder / 'alerts'}", "--cluster.listen-address="
        self._alerts = self._serve(self._alertmanager, routes, *flags, "--web.external-url=http://127.0.0.1")
        return self

    def send(self, alerts):
        """To Alertmanager, as Prometheus would."""
        body, headers = json.dumps(alerts).encode(), {"Content-Type": "application/json"}
        _DIRECT.open(urllib.request.Request(f"http://{self._alerts}/api/v2/alerts", body, headers), timeout=30).close()

    def log(self):
        return "\n".join(each.read_text() for each in self._folder.glob("*.log"))

    def start(self, *urls, example="alertmanager.yml"):
        """Scrape the monitors at these addresses."""
        self.start_alertmanager(example)
        config = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [self._alerts]}]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [url.removeprefix("http://") for url in urls]}]
        flags = f"--storage.tsdb.path={self._folder / 'series'}", "--rules.alert.resend-delay=1s"
        self._address = self._serve(self._prometheus, config, *flags)
        until(lambda: len(self.query("streamdrift_drift")) == len(urls))
        return self

    def query(self, expression):
        return self.api("query", query=expression)["result"]

    def api(self, path, **arguments):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(arguments)}"
        with _DIRECT.open(url, timeout=30) as answer:
            return json.load(answer)["data"]

    def pages(self, status="firing"):
        """The alerts that on-call was told of, one for each time."""
        return self._told("/page", status)

    def tickets(self, status="firing"):
        return self._told("/ticket", status)

    def _told(self, receiver, status):
        calls = [body for path, body in self.notifications if path == receiver]
        return [alert for body in calls for alert in body["alerts"] if alert["status"] == status]

    def settle(self, seconds=4):
        """Wait until Prometheus has scraped for long enough that an alert due now would have reached the webhook."""
        latest = "min(timestamp(up))"
        goal = float(self.query(latest)[0]["value"][1]) + seconds
        until(lambda: float(self.query(latest)[0]["value"][1]) >= goal)

    def _serve(self, executable, config, *flags):
        path, log = (self._folder / f"{Path(executable).name}.{suffix}" for suffix in ("yml", "log"))
        path.write_text(yaml.safe_dump(config))
        with log.open("w") as output:
            command = [executable, f"--config.file={path}", "--web.listen-address=127.0.0.1:0", *flags]
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        self.callback(process.wait)
        self.callback(process.kill)
        address = until(lambda: re.search(r'Listening on" .*?address=(\S+)', log.read_text()), explain=log.read_text)[1]
        until(lambda: _answers(f"http://{address}/-/ready"), explain=log.read_text)
        return address

    def _webhook(self):
        notifications = self.notifications

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                notifications.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
                self.send_response(200)
                self.send_header("Content-Length", "2")
                self.end_headers()
                # Slack's answer.
                self.wfile.write(b"ok")

            def log_message(self, *_):
                pass

        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"


def panels(*, of_model):
    """Those in the dashboard's row on model quality, or those above it."""
    listed = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    row = [panel["type"] for panel in listed].index("row")
    return listed[row + 1 :] if of_model else listed[:row]


def drawn(alerting, panel, **variables):
    """The value of each series of a panel by its legend, once every query of it has an answer."""
    series = {}
    for target in panel["targets"]:
        expression = string.Template(target["expr"]).substitute(variables, __rate_interval="1m")
        legend = string.Template(re.sub(r"{({\w+})}", r"$\1", target["legendFormat"]))
        # After one slow scrape every series is stale, until the next.
        for each in until(partial(alerting.query, expression), explain=partial(panel.get, "title")):
            series[legend.safe_substitute(each["metric"])] = float(each["value"][1])
    return series


def check_the_dashboard_and_the_metrics(alerting, watch, monitor):
    """During a break and an incident, every panel that needs no model has something to show."""
    for panel in panels(of_model=False):
        drawn(alerting, panel, monitor=monitor)
    assert {rule["health"] for group in alerting.api("rules")["groups"] for rule in group["rules"]} == {"ok"}
    command = [program("promtool", remedy=REMEDY), "check", "metrics"]
    checked = subprocess.run(command, input=watch.get("/metrics")[1], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def _answers(url):
    try:
        with _DIRECT.open(url, timeout=5):
            return True
    except OSError:
        return False
