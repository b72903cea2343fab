"""The deployment's files, as their own programs read them."""

import json
import os

import yaml

from tests.programs import ROOT, output
from tests.servers.support import unavailable

DEPLOY = ROOT / "deploy"
DASHBOARD = DEPLOY / "grafana/dashboards/streamnb.json"


def read_yaml(path):
    return yaml.safe_load((DEPLOY / path).read_text(encoding="utf-8"))


def services(**variables):
    if output("docker-compose", "version", "--short").startswith("1."):
        unavailable("this test needs docker-compose 2 or newer: install it, as from conda-forge")
    printed = output("docker-compose", "config", "--format=json", env=os.environ | variables)
    return json.loads(printed)["services"]


def panels():
    board = json.loads(DASHBOARD.read_text(encoding="utf-8"))
    return {panel["title"]: panel for panel in board["panels"] if panel["type"] != "row"}


def query_of(title, index, model, against):
    query = panels()[title]["targets"][index]["expr"]
    query = query.replace("$model", model).replace("$against", against)
    return query.replace("$window", "30m").replace("$__range", "30m")


def alerts():
    groups = read_yaml("prometheus/alerts.yml")["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}
