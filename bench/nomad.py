"""Nomad's three servers and one client, and the job workloads on them."""

import json
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from systems import NODES, Measured, Peer, fetch, until

SERVER = {
    "enabled": True,
    "bootstrap_expect": 3,
    "server_join": {"retry_join": [f"127.0.0.1:{4648 + 10 * node}" for node in NODES], "retry_interval": "1s"},
}
CLIENT = {
    "enabled": True,
    "servers": [f"127.0.0.1:{4647 + 10 * node}" for node in NODES],
    "network_interface": "lo",
    "gc_max_allocs": 5000,
    "gc_disk_usage_threshold": 99,
    "options": {
        "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
        "driver.allowlist": "raw_exec",
    },
}
TASK = {
    "Name": "true",
    "Driver": "raw_exec",
    "Config": {"command": "/bin/true"},
    "Resources": {"CPU": 20, "MemoryMB": 32},
    "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
}
GROUP = {
    "Name": "main",
    "Tasks": [TASK],
    "EphemeralDisk": {"SizeMB": 10},
    "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
    "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
}


def api(path: str, body: object = None) -> Any:
    return fetch(f"http://127.0.0.1:4646/v1/{path}", body)


def submit(job: str) -> tuple[float, str]:
    return time.time(), api(f"job/{job}/dispatch", {})["DispatchedJobID"]


def waited_ms(submitted: float, run: str) -> float:
    (allocation,) = api(f"job/{run}/allocations")
    assert allocation["ClientStatus"] == "complete", allocation
    started: int = next(it["Time"] for it in allocation["TaskStates"]["true"]["Events"] if it["Type"] == "Started")
    return started / 1e6 - submitted * 1000


class Nomad(Peer):
    name = "Nomad"

    def start(self) -> None:
        worker: dict[str, object] = {"client": CLIENT, "plugin": [{"raw_exec": {"config": {"enabled": True}}}]}
        roles: list[dict[str, object]] = [{"server": SERVER} for _ in NODES]
        for node, role in enumerate([*roles, worker]):
            config = {
                "name": f"n{node}",
                "data_dir": f"{self.folder}/n{node}",
                "bind_addr": "127.0.0.1",
                "log_level": "WARN",
                "disable_update_check": True,
                "ports": {"http": 4646 + 10 * node, "rpc": 4647 + 10 * node, "serf": 4648 + 10 * node},
                "advertise": dict.fromkeys(["http", "rpc", "serf"], "127.0.0.1"),
                "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
                **role,
            }
            self.spawn("nomad", "agent", "-config", self.write(f"n{node}.json", json.dumps(config)))
        until(
            "Nomad is ready",
            lambda: len(api("status/peers")) == 3 and [it["Status"] for it in api("nodes")] == ["ready"],
        )

    def measure(self, workload: str, seconds: int, blow: signal.Signals | None = None) -> Measured:
        api("jobs", {"Job": {"ID": workload, "Type": "batch", "ParameterizedJob": {}, "TaskGroups": [GROUP]}})
        runs: list[tuple[float, str]] = []
        start = time.monotonic()
        with ThreadPoolExecutor(8) as pool:
            while time.monotonic() < start + seconds or len(runs) < 20:
                runs.extend(pool.map(submit, [workload] * (200 if workload == "jobs" else 1)))
                until("the runs have ended", lambda: api(f"job/{workload}/summary")["Children"]["Dead"] == len(runs))
        per_second = len(runs) / (time.monotonic() - start)
        cuts = statistics.quantiles([waited_ms(*run) for run in runs], n=100, method="inclusive")
        return {"per_second": per_second, "p50_ms": cuts[49], "p99_ms": cuts[98]}
