"""quorun and its peers, each as a replicated cluster on loopback with its best fair settings."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from nodes import Nodes

NODES = range(3)
Measured = dict[str, float]


def until(what: str, holds: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except (OSError, subprocess.CalledProcessError):
            pass
        time.sleep(0.05)
    raise TimeoutError(f"after {seconds} s, it is still not so that {what}")


def fetch(url: str, body: object = None) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, None if body is None else json.dumps(body).encode(), timeout=30) as reply:
        return json.load(reply)


def is_listening(port: int) -> bool:
    socket.create_connection(("127.0.0.1", port)).close()
    return True


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


class System(ABC):
    """Runs within a `with`. `env` is added to the environment of its nodes."""

    name: str
    # The seconds after which a workload counts as failed.
    patience = 300

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        self.pids: list[int] = []

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def begin(self, workload: str, seconds: int) -> tuple[subprocess.Popen[str], int]:
        """Starts the load, which prints its result as JSON. Also returns the process of the leader."""

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def measure(self, workload: str, seconds: int, blow: signal.Signals | None = None) -> Measured:
        load, leader = self.begin(workload, seconds)
        if blow:
            # Past the warm-up, and at no fixed place among the sends.
            time.sleep(2 + secrets.randbelow(100) / 1000)
            os.kill(leader, blow)
        try:
            printed = load.communicate(timeout=self.patience)[0]
        finally:
            load.kill()
        if load.returncode:
            raise RuntimeError(f"{self.name} has failed at {workload}")
        measured: Measured = json.loads(printed)
        return measured | {"memory_mib": sum(map(resident_mib, self.pids))}


class Quorun(System):
    name = "quorun"

    def start(self) -> None:
        self.nodes = Nodes(env=self.env)
        self.nodes.start()
        self.pids = self.nodes.pids

    def stop(self) -> None:
        self.nodes.__exit__()

    def begin(self, workload: str, seconds: int) -> tuple[subprocess.Popen[str], int]:
        leader = "abc".index(self.nodes.cli("cluster", "status")["leader"])
        return self.nodes.spawn("--json", "bench", workload, "--seconds", seconds), self.pids[leader]


class Peer(System):
    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env)
        self.folder = Path(tempfile.mkdtemp(prefix="quorun-peer-"))
        self.processes: list[subprocess.Popen[bytes]] = []
        # PostgreSQL refuses to be root, and as root Nomad would take over the machine's control groups.
        shutil.chown(self.folder, "nobody")

    def spawn(self, *command: object, **env: object) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, **self.env, "HOME": str(self.folder)} | {key: str(it) for key, it in env.items()},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user="nobody",
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def run(self, *command: object) -> None:
        if self.spawn(*command).wait():
            raise RuntimeError(f"{command[0]} has failed: {(self.folder / 'log').read_text()[-1000:]}")

    def write(self, name: str, *lines: str) -> Path:
        with (self.folder / name).open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
        return self.folder / name

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def begin(self, workload: str, seconds: int) -> tuple[subprocess.Popen[str], int]:
        command = ["peer-load", self.name.lower(), workload, "--seconds", str(seconds)]
        load = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert load.stdout
        return load, self.pids[int(os.read(load.stdout.fileno(), 2) or 0)]


class RabbitMq(Peer):
    name = "RabbitMQ"

    def start(self) -> None:
        cookie = self.write(".erlang.cookie", secrets.token_hex())
        shutil.chown(cookie, "nobody")
        cookie.chmod(0o400)
        self.spawn("epmd", "-address", "127.0.0.1")
        until("epmd listens", lambda: is_listening(4369))
        members = [f"cluster_formation.classic_config.nodes.{node + 1} = n{node}@localhost" for node in NODES]
        plugins = self.write("plugins", "[].")
        for node in NODES:
            listener = f"listeners.tcp.default = 127.0.0.1:{5672 + node}"
            discovery = "cluster_formation.peer_discovery_backend = classic_config"
            process = self.spawn(
                "rabbitmq-server",
                # With these two the start script becomes the node, and does not stay as its parent.
                RABBITMQ_ALLOW_INPUT=1,
                RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="-noinput",
                RABBITMQ_NODENAME=f"n{node}@localhost",
                RABBITMQ_DIST_PORT=25672 + node,
                RABBITMQ_CONFIG_FILE=self.write(f"n{node}.conf", listener, discovery, *members),
                RABBITMQ_ENABLED_PLUGINS_FILE=plugins,
                RABBITMQ_MNESIA_BASE=self.folder / "data",
                RABBITMQ_LOG_BASE=self.folder / "logs",
            )
            self.pids.append(process.pid)
        until("RabbitMQ listens", lambda: all(is_listening(5672 + node) for node in NODES))


class Nats(Peer):
    name = "NATS"
    patience = 30

    def start(self) -> None:
        routes = [f"nats://127.0.0.1:{6222 + node}" for node in NODES]
        for node in NODES:
            config = {
                "server_name": f"n{node}",
                "listen": f"127.0.0.1:{4222 + node}",
                "http": f"127.0.0.1:{8222 + node}",
                "jetstream": {"store_dir": f"{self.folder}/n{node}"},
                "cluster": {"name": "peers", "listen": f"127.0.0.1:{6222 + node}", "routes": routes},
            }
            self.pids.append(
                self.spawn("nats-server", "-c", self.write(f"n{node}.conf", json.dumps(config, indent=1))).pid
            )
        until("NATS is healthy", lambda: all(fetch(f"http://127.0.0.1:{8222 + node}/healthz") for node in NODES))


class Postgres(Peer):
    """A primary and one synchronous standby."""

    name = "PostgreSQL"
    SETTINGS = (
        "listen_addresses = '127.0.0.1'",
        "unix_socket_directories = ''",
        "max_connections = 300",
        "shared_buffers = 1GB",
        "max_wal_size = 4GB",
        "synchronous_standby_names = '*'",
        # The table is tiny when its statements are planned, and is soon full of dead rows.
        "enable_seqscan = off",
        "enable_bitmapscan = off",
        "autovacuum_naptime = 1s",
        "jit = off",
    )

    def start(self) -> None:
        primary = ["--host=127.0.0.1", "--port=5440", "--username=postgres"]
        self.run("initdb", "n0", "--username=postgres", "--auth=trust", "--no-locale", "--no-sync")
        self.write("n0/postgresql.conf", *self.SETTINGS)
        self.pids.append(self.spawn("postgres", "-D", "n0", "-p", 5440).pid)
        until("PostgreSQL is ready", lambda: subprocess.check_output(["pg_isready", *primary]))
        self.run("pg_basebackup", *primary, "--pgdata=n1", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        self.pids.append(self.spawn("postgres", "-D", "n1", "-p", 5441).pid)
        ask = ["psql", *primary, "-Atc", "SELECT sync_state FROM pg_stat_replication"]
        until("the standby is in sync", lambda: subprocess.check_output(ask) == b"sync\n")

    def stop(self) -> None:
        # Its children would outlive a kill.
        for process in self.processes:
            process.send_signal(signal.SIGQUIT)
            process.wait()
        super().stop()
