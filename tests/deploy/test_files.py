"""What can be checked of the deployment kit without a container engine or a cluster."""

import json
import os
import re
import shlex
import subprocess
from fnmatch import fnmatch

import pytest
import yaml

from streamdrift.exporter import runbook
from streamdrift.exporter.metrics import FAMILIES
from tests.support.alerting import DEPLOY, REMEDY
from tests.support.commands import Watch, streamdrift
from tests.support.needs import program
from tests.support.orders import lines, orders

ROOT = DEPLOY.parent
RULES = yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())
RULE_TESTS = sorted(DEPLOY.glob("prometheus/*_test.yml"))
ALERTS = [rule for group in RULES["groups"] for rule in group["rules"] if "alert" in rule]


def output_of(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def test_the_rules_pass_their_promtool_tests():
    output_of(program("promtool", remedy=REMEDY), "test", "rules", *RULE_TESTS)


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: f"{rule['alert']}-{rule['labels']['severity']}")
def test_an_alert_has_a_silent_and_a_firing_test_and_its_documents(rule):
    name, severity = rule["alert"], rule["labels"]["severity"]
    tests = [test for path in RULE_TESTS for test in yaml.safe_load(path.read_text())["tests"]]
    cases = [case for test in tests for case in test.get("alert_rule_test", ()) if case["alertname"] == name]
    assert {"exp_alerts" in case for case in cases} == {False, True}
    assert severity in {alert["exp_labels"]["severity"] for case in cases for alert in case.get("exp_alerts", ())}
    assert rule["annotations"]["runbook"].endswith("/runbook{{ else }}docs/runbook.md{{ end }}#" + name.lower())
    assert f'<h2 id="{name.lower()}">' in runbook.page()
    assert f"\n## {name}\n" in (ROOT / "docs/runbook.md").read_text()
    assert f"(runbook.md#{name.lower()}) | {severity} |" in (ROOT / "docs/alerting.md").read_text()


def test_the_rules_read_only_metrics_that_exist():
    named = set(re.findall(r"(?<![:\w])streamdrift_\w+", (DEPLOY / "prometheus/rules.yml").read_text()))
    assert "streamdrift_drift" in named
    assert named <= {family.name for family in FAMILIES}


def test_alertmanager_routes_by_severity_and_inhibits_only_alerts_that_exist():
    amtool, path = program("amtool", remedy=REMEDY), DEPLOY / "alertmanager/alertmanager.yml"
    output_of(amtool, "check-config", path)
    for severity, receiver in (("critical", "on-call"), ("warning", "tickets")):
        assert (
            output_of(amtool, "config", "routes", "test", f"--config.file={path}", f"severity={severity}").strip()
            == receiver
        )
    assert set(re.findall(r"Streamdrift\w+", path.read_text())) <= {rule["alert"] for rule in ALERTS}


def test_the_compose_file_is_valid_mounts_files_that_exist_and_publishes_on_loopback():
    compose = program("docker-compose", remedy="docker-compose (micromamba install -c conda-forge docker-compose)")
    services = json.loads(output_of(compose, "-f", DEPLOY / "compose/compose.yml", "config", "--format", "json"))[
        "services"
    ]
    mounts = [each for service in services.values() for each in service.get("volumes", ()) if each["type"] == "bind"]
    assert mounts
    assert all((DEPLOY / each["source"]).is_file() for each in mounts)
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("token", "last"), [("", "http://127.0.0.1:9464"), ("hunter2" * 3, "--token=${STREAMDRIFT_TOKEN}")]
)
def test_the_compose_monitor_links_to_its_published_port_and_takes_a_token_only_from_the_environment(token, last):
    compose = program("docker-compose", remedy="docker-compose (micromamba install -c conda-forge docker-compose)")
    command = compose, "-f", DEPLOY / "compose/compose.yml", "config", "--format", "json"
    monitor = json.loads(output_of(*command, env=os.environ | {"STREAMDRIFT_TOKEN": token}))["services"]["streamdrift"]
    # Its output is a Compose file again, in which a dollar is doubled.
    assert monitor["command"][-1].replace("$$", "$") == last
    assert monitor["environment"]["STREAMDRIFT_TOKEN"] == token


def test_the_dockerfile_copies_what_its_context_holds_and_ends_as_the_charts_user():
    steps = [
        shlex.split(line) for line in (DEPLOY / "Dockerfile").read_text().splitlines() if line[:4] in ("COPY", "USER")
    ]
    copied = [name for step in steps if step[0] == "COPY" and not step[1].startswith("--from") for name in step[1:-1]]
    admitted = [line[1:] for line in (DEPLOY / "Dockerfile.dockerignore").read_text().split() if line[0] == "!"]
    assert all((ROOT / name).exists() and any(fnmatch(name, each) for each in admitted) for name in copied)
    pod = rendered({"monitor": {"source": "kafka://kafka:9092/orders"}})["StatefulSet"]["spec"]["template"]["spec"]
    assert steps[-1] == ["USER", str(pod["securityContext"]["runAsUser"])]


def helm(values, status=0):
    executable = program("helm", remedy="Helm (micromamba install -c conda-forge kubernetes-helm)")
    chart = DEPLOY / "helm/streamdrift"
    return output_of(executable, "template", "orders", chart, "-f", "-", input=yaml.safe_dump(values), status=status)


def rendered(values):
    return {each["kind"]: each for each in yaml.safe_load_all(helm(values)) if each}


EVERYTHING = {
    "monitor": {
        "source": "kafka://kafka:9093/orders",
        "answers": "kafka://kafka:9093/answers",
        "kafka": {"sasl_plain_password": "${KAFKA_PASSWORD}"},
    },
    "replicas": 2,
    "token": {"secretName": "drift"},
    "gpu": {"enabled": True},
    "fit": {"volume": {"accessMode": "ReadWriteMany", "storageClass": "shared"}},
    "env": [{"name": "KAFKA_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "kafka", "key": "password"}}}],
    "volumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True},
}
LEARNING = {"monitor": {"source": "kafka://kafka:9092/orders", "learn": "14d"}, "fit": {"enabled": False}}


@pytest.mark.parametrize("values", [{"monitor": {"source": "kafka://kafka:9092/orders"}}, EVERYTHING, LEARNING])
def test_the_chart_renders_valid_objects_whose_mounts_have_volumes(values, tmp_path):
    (path := tmp_path / "objects.yml").write_text(helm(values))
    objects = rendered(values)
    report = output_of(program("kubernetes-validate", remedy='pip install ".[dev]"'), "--strict", path)
    assert report.count("passed for resource") == len(set(objects) - {"ServiceMonitor", "PrometheusRule"})
    for workload in (objects[kind]["spec"] for kind in ("StatefulSet", "Job") if kind in objects):
        pod = workload["template"]["spec"]
        claims = [claim["metadata"] for claim in workload.get("volumeClaimTemplates", ())]
        assert {each["name"] for each in pod["containers"][0]["volumeMounts"]} == {
            each["name"] for each in pod["volumes"] + claims
        }


def test_the_chart_carries_the_rules_and_a_service_monitor_that_finds_its_service():
    objects = rendered(EVERYTHING | {"gpu": {"enabled": False}})
    assert objects["PrometheusRule"]["spec"] == RULES
    service, watcher = objects["Service"], objects["ServiceMonitor"]["spec"]
    assert watcher["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert watcher["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    monitor, job = (objects[kind]["spec"]["template"] for kind in ("StatefulSet", "Job"))
    assert service["spec"]["selector"].items() <= monitor["metadata"]["labels"].items()
    assert not service["spec"]["selector"].items() <= job["metadata"]["labels"].items()
    assert "Set monitor.source" in helm({}, status=1)


def test_only_the_monitor_gets_the_token_and_replicas_with_one_must_share_their_answers():
    pod = rendered(EVERYTHING)["StatefulSet"]["spec"]["template"]["spec"]
    secret = {"name": "STREAMDRIFT_TOKEN", "valueFrom": {"secretKeyRef": {"name": "drift", "key": "token"}}}
    assert [secret in each["env"] for each in pod["initContainers"] + pod["containers"]] == [False, True]
    assert pod["containers"][0]["args"][-1] == "--token=${STREAMDRIFT_TOKEN}"
    assert "Set monitor.answers" in helm(EVERYTHING | {"monitor": {"source": "kafka://kafka:9092/orders"}}, status=1)


def test_with_a_gpu_no_pod_waits_for_another_and_one_of_the_replicas_fits(tmp_path):
    objects = rendered(EVERYTHING)
    pod = objects["StatefulSet"]["spec"]["template"]["spec"]
    (fit,), (monitor,) = pod["initContainers"], pod["containers"]
    assert "Job" not in objects
    assert all(each["resources"]["limits"]["nvidia.com/gpu"] == 1 for each in (fit, monitor))
    (tmp_path / "streamdrift").write_text('#!/bin/sh\nsleep 0.3; echo "$@" >> "$3"')
    (tmp_path / "streamdrift").chmod(0o755)
    program("flock", remedy="flock (apt-get install util-linux)")
    command = [word.replace("/reference/", f"{tmp_path}/") for word in fit["command"] + fit["args"]]
    replicas = [subprocess.Popen(command, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}) for _ in range(2)]
    assert [replica.wait() for replica in replicas] == [0, 0]
    (call,) = (tmp_path / "initial.sdref").read_text().splitlines()
    assert call.endswith("--config /etc/streamdrift/streamdrift.yml --since 14d")


def test_the_charts_job_fits_once_and_its_monitor_then_passes_the_probes(tmp_path):
    (log := tmp_path / "orders.jsonl").write_text(lines(orders(0, 6000)))
    objects = rendered({"monitor": {"source": str(log), "time": "ts"}, "fit": {"args": ["--since", "2024-03-01"]}})
    job, monitor = (objects[kind]["spec"]["template"]["spec"]["containers"][0] for kind in ("Job", "StatefulSet"))

    def local(text):
        return re.sub(r"/(etc/streamdrift|reference|state)/", f"{tmp_path}/", text).replace(
            "0.0.0.0:9464", "127.0.0.1:0"
        )

    (tmp_path / "streamdrift.yml").write_text(local(objects["ConfigMap"]["data"]["streamdrift.yml"]))
    program("streamdrift", remedy="streamdrift on PATH (make test puts it there)")
    fit = [local(word) for word in job["command"] + job["args"]]
    assert "Wrote" in output_of(*fit)
    assert output_of(*fit) == ""
    streamdrift("check", tmp_path / "streamdrift.yml")
    with Watch(*map(local, monitor["args"][1:]), environment={"POD_NAME": "orders-streamdrift-1"}) as watch:
        watch.reaches("records_total", 6000, monitor="orders")
        assert watch.metric("info", url="http://orders-streamdrift-1.orders-streamdrift.default.svc:9464") == 1
        assert {
            watch.get(monitor[f"{kind}Probe"]["httpGet"]["path"])[0] for kind in ("startup", "liveness", "readiness")
        } == {200}
        watch.stop()
