"""The alert rules and the dashboard in export/monitoring, against promtool and a real gateway."""

import json
import re
import subprocess
from pathlib import Path

from gateway_helpers import find_free_port, scrape_metrics, synthesize_pcm

ROOT = Path(__file__).parents[2]
MONITORING_DIRECTORY = ROOT / "export/monitoring"


def run_promtool(*argv):
    program = ROOT / ".tools/bin/promtool"
    assert program.exists(), "run `make .tools/bin/promtool`"
    result = subprocess.run(
        [program, *argv], cwd=MONITORING_DIRECTORY, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_fires_when_it_should_and_not_before():
    run_promtool("check", "rules", "--lint-fatal", "alerts.yml")
    run_promtool("test", "rules", "alerts-test.yml")
    alerts = re.findall(r"- alert: (\w+)", (MONITORING_DIRECTORY / "alerts.yml").read_text())
    tested = re.findall(
        r"- alertname: (\w+)", (MONITORING_DIRECTORY / "alerts-test.yml").read_text()
    )
    assert sorted(alerts) == sorted(tested)


def test_the_dashboards_queries_are_valid(tmp_path):
    panels = json.loads((MONITORING_DIRECTORY / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    run_promtool("check", "rules", tmp_path / "rules.yml")


def test_the_files_reference_only_metrics_that_a_gateway_serves(watch, config):
    gateway = watch("--config", config(metrics={"port": (port := find_free_port())}))
    gateway.send_pcm(synthesize_pcm("nn"))
    gateway.wait_for_scored(2)
    served = {name for name, *_ in scrape_metrics(port)}
    for name in ("alerts.yml", "grafana.json"):
        referenced = set(re.findall(r"asd_edge_\w+", (MONITORING_DIRECTORY / name).read_text()))
        assert referenced
        assert referenced <= served
