"""A cluster of three nodes on loopback, for the benchmarks. It runs the `quorun` that is on PATH."""

import json
import os
import random
import shlex
import signal
import socket
import ssl
import subprocess
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

NAMES = ("a", "b", "c")
TIMEOUT = 120


def free_ports(count: int) -> int:
    """The first of `count` free ports in a row, below those that the kernel gives to outgoing connections."""
    for first in random.sample(range(20_000, 32_000, count), 100):
        try:
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return first
    raise RuntimeError(f"found no {count} free ports in a row")


class Nodes:
    """Runs within a `with`, which at its end removes the data. `env` is added to the nodes' environment."""

    def __init__(self, *, env: Mapping[str, str] | None = None, tls: bool = False) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="quorun-bench-")
        self._processes: list[subprocess.Popen[bytes]] = []
        # The caller's own QUORUN_ADDRESS or QUORUN_DATA would point the benchmark at a real cluster.
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("QUORUN_")}
        self._node_env = {**self._env, **(env or {})}
        self.folder = Path(self._temporary.name)
        self.profile = self.folder / "admin.toml"

        first = free_ports(2 * len(NAMES))
        ports = range(first, first + 2 * len(NAMES), 2)
        self.urls = [f"{'https' if tls else 'http'}://127.0.0.1:{port + 1}" for port in ports]
        nodes = [f"--node={name}=127.0.0.1:{port}" for name, port in zip(NAMES, ports)]
        self.output("init", self.folder, *nodes, *(["--tls-always"] if tls else []))

        profile = tomllib.loads(self.profile.read_text())
        self.token: str = profile["token"]
        self.tls = ssl.create_default_context(cadata=profile["tls"]["ca"]) if tls else None
        if self.tls:
            # The certificates are for the name `quorun`. Only these nodes have one from this authority.
            self.tls.check_hostname = False

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(kill=True)
        self._temporary.cleanup()

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def config(self, name: str) -> Path:
        return self.folder / name / "quorun.toml"

    def start(self) -> None:
        """Starts the nodes on whatever their folders hold, and waits until the cluster is whole."""
        for name in NAMES:
            with (self.folder / f"{name}.log").open("ab") as log:
                serve = ["quorun", "serve", "--config", str(self.config(name))]
                self._processes.append(subprocess.Popen(serve, stderr=log, env=self._node_env, cwd=self.folder))
        self.output("cluster", "status", "--wait", "60s")

    def stop(self, *, kill: bool = False) -> None:
        """Ends the nodes, and keeps their data."""
        for process in self._processes:
            process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
        for process in self._processes:
            process.wait(TIMEOUT)
        self._processes.clear()

    def cpu_seconds(self) -> float:
        """What the nodes have used since their start, without the programs that they ran."""
        stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self.pids]
        return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")

    def output(self, *arguments: object, stdin: bytes = b"") -> bytes:
        """Runs a command against this cluster, and returns what it prints."""
        command = ["quorun", *map(str, arguments)]
        env = self._env | {"QUORUN_PROFILE": str(self.profile)}
        done = subprocess.run(command, input=stdin, env=env, capture_output=True, timeout=TIMEOUT, check=False)
        if done.returncode:
            raise RuntimeError(f"{shlex.join(command)[:200]}: {done.stderr.decode().strip()}")
        return done.stdout

    def spawn(self, *arguments: object) -> subprocess.Popen[str]:
        """Starts a command against this cluster, with a pipe from its output."""
        env = self._env | {"QUORUN_PROFILE": str(self.profile)}
        return subprocess.Popen(["quorun", *map(str, arguments)], env=env, stdout=subprocess.PIPE, text=True)

    def cli(self, *arguments: object, stdin: bytes = b"") -> Any:
        """Runs a command against this cluster, and returns its JSON."""
        return json.loads(self.output("--json", *arguments, stdin=stdin))
