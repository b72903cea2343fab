"""What can be told of the deployment without starting it."""

import json
import re
import runpy
from importlib.metadata import version
from itertools import combinations
from urllib.parse import urlsplit

import pytest
import yaml

from streamnb.config import load_config
from tests.deploy.files import DASHBOARD, DEPLOY, alerts, panels, read_yaml, services
from tests.programs import ROOT, output

_RELEASE = r":v?\d+\.\d+\.\d+|^postgres:\d+\.\d+"  # PostgreSQL's versions have two parts.


def test_prometheus_accepts_its_config_and_the_alerts_pass_their_tests():
    output("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    output("promtool", "test", "rules", DEPLOY / "prometheus/alerts.test.yml")


def test_each_alert_is_tested_both_quiet_and_firing():
    tested = {
        (case["alertname"], "exp_alerts" in case)
        for test in read_yaml("prometheus/alerts.test.yml")["tests"]
        for case in test["alert_rule_test"]
    }
    assert tested == {(name, fires) for name in alerts() for fires in (False, True)}


def test_each_alert_has_impact_diagnosis_and_remedy_in_the_runbook():
    runbook = (ROOT / "docs/runbook.md").read_text(encoding="utf-8")
    entries = dict(re.findall(r"^## (Streamnb\w+)\n(.*?)(?=^## |\Z)", runbook, re.M | re.S))
    assert list(entries) == list(alerts())
    for name, entry in entries.items():
        assert re.findall(r"\*\*(\w+)\.\*\*", entry) == ["Impact", "Diagnosis", "Remedy"], name
    assert set(re.findall(r"_([A-Z][a-z ]+)_", runbook)) <= set(panels())


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # Files are provisioned as v1.
def test_the_dashboard_is_not_stale():
    rendered = runpy.run_path(str(DEPLOY / "grafana/dashboard.py"))["render"]()
    stale = DASHBOARD.read_text(encoding="utf-8") != rendered
    assert not stale, "run `make dashboard`"


def test_each_panel_says_what_it_shows_of_one_model():
    for title, panel in panels().items():
        assert panel["description"].endswith("."), title
        assert panel["fieldConfig"]["defaults"]["unit"], title
        assert panel["type"] == "stat" or panel["options"]["legend"]["showLegend"], title
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"]) > 0
        for target in panel["targets"]:
            assert target["legendFormat"], title
            assert target["expr"].count("streamnb_") == len(
                re.findall(r'{model="\$(model|against)"', target["expr"])
            )


def test_no_two_panels_share_an_id_a_title_or_a_place():
    def cells(panel):
        x, y, w, h = map(panel["gridPos"].get, "xywh")
        return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}

    for one, other in combinations(json.loads(DASHBOARD.read_text())["panels"], 2):
        assert one["id"] != other["id"]
        assert one["title"] != other["title"]
        assert not cells(one) & cells(other)


def test_compose_publishes_on_loopback_only_and_pins_and_checks_what_it_runs():
    for name, service in services(COMPOSE_PROFILES="postgres").items():
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}, name
        assert "network_mode" not in service, name
        assert "build" in service or re.search(_RELEASE, service["image"]), name
        assert "healthcheck" in service or name == "producer"


def test_the_profile_postgres_has_the_login_that_its_command_gives():
    [url] = re.findall(r"STORE_URL=(\S+)", (ROOT / "docker-compose.yml").read_text())
    stack, given = services(COMPOSE_PROFILES="postgres", STORE_URL=url), urlsplit(url)
    login = {"POSTGRES_USER": given.username, "POSTGRES_PASSWORD": given.password}
    assert (stack[given.hostname]["environment"], given.path) == (login, f"/{given.username}")
    for name in ("worker", "server"):
        assert stack[name]["environment"]["STREAMNB_STORE__URL"] == url
        assert given.hostname in stack[name]["depends_on"]
    assert given.hostname not in services()


def test_compose_workers_can_be_scaled_and_prometheus_finds_them():
    worker = services()["worker"]
    assert not {"ports", "container_name"} & set(worker)
    [job] = read_yaml("prometheus/prometheus.yml")["scrape_configs"]
    found, server = job["dns_sd_configs"]
    assert (server["names"], server["port"]) == (
        ["server"],
        services()["server"]["ports"][0]["target"],
    )
    assert (found["names"], found["type"]) == (["worker"], "A")
    assert str(found["port"]) == worker["environment"]["STREAMNB_METRICS__PORT"]


def test_grafana_is_given_the_files_that_it_is_told_of():
    grafana = services()["grafana"]
    mounts = {volume["target"]: volume["source"] for volume in grafana["volumes"]}
    [provider] = read_yaml("grafana/provisioning/dashboards/streamnb.yml")["providers"]
    folder = provider["options"]["path"]
    assert mounts[folder] == str(DASHBOARD.parent)
    assert mounts["/etc/grafana/provisioning"] == str(DEPLOY / "grafana/provisioning")
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home == f"{folder}/{DASHBOARD.name}"


def built(folder):
    manifests = yaml.safe_load_all(output("kustomize", "build", DEPLOY / folder))
    return {
        "server " * (manifest["metadata"]["name"] == "streamnb-server") + manifest["kind"]: manifest
        for manifest in manifests
    }


@pytest.fixture(scope="module")
def cluster():
    return built("kubernetes")


def test_kubernetes_selects_and_probes_the_workers(cluster):
    pod = cluster["Deployment"]["spec"]["template"]
    for kind in ("Deployment", "PodDisruptionBudget"):
        assert cluster[kind]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    [worker] = pod["spec"]["containers"]
    assert worker["image"].endswith(f":{version('streamnb')}")
    for kind, path in [("startup", "/healthz"), ("liveness", "/healthz"), ("readiness", "/readyz")]:
        assert worker[f"{kind}Probe"]["httpGet"] == {"path": path, "port": "metrics"}
    assert "Secret" not in cluster


def test_kubernetes_leads_to_the_servers_and_scrapes_them_and_the_workers(cluster):
    pods = [cluster[name]["spec"]["template"] for name in ("Deployment", "server Deployment")]
    service, [server] = cluster["server Service"]["spec"], pods[1]["spec"]["containers"]
    assert service["selector"] == pods[1]["metadata"]["labels"] != pods[0]["metadata"]["labels"]
    port = load_config(DEPLOY / "kubernetes/base/streamnb.toml").serve.port
    assert server["ports"] == [{"name": service["ports"][0]["targetPort"], "containerPort": port}]
    assert (
        pods[1]["spec"]["volumes"][0]["configMap"]["name"]
        == cluster["ConfigMap"]["metadata"]["name"]
    )
    [scraped] = cluster["PodMonitor"]["spec"]["selector"]["matchExpressions"]
    assert scraped["values"] == [pod["metadata"]["labels"][scraped["key"]] for pod in pods]


def test_kubernetes_agrees_with_the_config_that_it_mounts(cluster):
    path = DEPLOY / "kubernetes/base/streamnb.toml"
    config = load_config(path)
    assert cluster["ConfigMap"]["data"] == {path.name: path.read_text()}
    [worker] = cluster["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert worker["ports"] == [{"name": "metrics", "containerPort": config.metrics.port}]
    [trigger] = cluster["ScaledObject"]["spec"]["triggers"]
    assert trigger["metadata"]["consumerGroup"] == config.group_id
    assert [trigger["metadata"]["topic"]] == config.kafka.input_topics


def test_the_number_of_workers_is_left_to_keda_where_it_is_used(cluster):
    assert "replicas" not in cluster["Deployment"]["spec"]
    assert built("kubernetes/base")["Deployment"]["spec"]["replicas"] == 2
