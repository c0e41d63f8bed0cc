"""Has Prometheus scrape a busy cluster, and asks it every query of the dashboards.

usage: monitoring.py LISTEN NODE_ADDRESS...
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx

GRAFANA = Path(__file__).parents[4] / "grafana"
sys.path.insert(0, str(GRAFANA))
import dashboards

listen, *nodes = sys.argv[1:]
token = os.environ["QUORUN_TOKEN"]

boards = dashboards.build()
assert boards == {file.name: file.read_text() for file in GRAFANA.glob("dashboards/*")}, "run grafana/dashboards.py"
subprocess.run(["promtool", "test", "rules", GRAFANA / "alerts.test.yml"], check=True)
subprocess.run(["promtool", "check", "config", "--syntax-only", GRAFANA.parent / "cluster/prometheus.yml"], check=True)
rules = (GRAFANA / "alerts.yml").read_text()
alerts = re.findall(r"alert: (\w+)", rules)
assert alerts == re.findall(r"\| (Quorun\w+) \|", (GRAFANA / "runbook.md").read_text())

scrape = {"job_name": "quorun", "authorization": {"credentials": token}, "static_configs": [{"targets": nodes}]}
config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(GRAFANA / "alerts.yml")], "scrape_configs": [scrape]}
Path("prometheus.yml").write_text(json.dumps(config))
command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={listen}"]
prometheus = subprocess.Popen([*command, "--log.level=warn"])


def has_data(query):
    query = query.replace("$client", ".*").replace("$__rate_interval", "10s").replace("$__range", "1m")
    try:
        reply = http.get(f"http://{listen}/api/v1/query", params={"query": query})
    except httpx.ConnectError:
        return False
    assert not reply.is_client_error, (query, reply.text)
    return reply.is_success and any(series["value"][1] != "NaN" for series in reply.json()["data"]["result"])


panels = [panel for board in boards.values() for panel in json.loads(board)["panels"]]
queries = [target["expr"] for panel in panels for target in panel["targets"]]
# Each series that an alert reads is there, and none is served twice.
queries += set(re.findall(r"quorun_\w+", rules)) | {f"count(up == 1) == {len(nodes)}", "count(quorun_jobs) == 1"}
try:
    with httpx.Client() as http:
        deadline = time.monotonic() + 90
        while queries := [query for query in queries if not has_data(query)]:
            assert time.monotonic() < deadline, queries
            time.sleep(1)
        for node in nodes:
            page = http.get(f"http://{node}/metrics", headers={"Authorization": f"Bearer {token}"}).content
            subprocess.run(["promtool", "check", "metrics"], input=page, check=True)
finally:
    prometheus.kill()
