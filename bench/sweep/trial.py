"""One case at one size, on a cluster of its own: the clock, and the checks."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nodes import TIMEOUT, Nodes

from sweep.interfaces import Cli, Console, Http


class Timing(NamedTuple):
    seconds: float
    items: int
    cpu: float

    @property
    def per_item(self) -> float:
        return self.seconds / self.items


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise RuntimeError(f"expected {wanted!r:.200}, and found {found!r:.200}")


class Trial:
    def __init__(self, nodes: Nodes, size: int) -> None:
        self.nodes, self.size = nodes, size
        self.cli, self.http, self.console = Cli(nodes), Http(nodes), Console(nodes)
        self.programs: tuple[Cli | Http, ...] = (self.cli, self.http)
        self.all: tuple[Cli | Http | Console, ...] = (*self.programs, self.console)
        self.timings: dict[tuple[str, str], Timing] = {}

    def counts(self) -> Counter[str]:
        """What the cluster holds and has done, over all clients."""
        counts = Counter[str]()
        for client in self.http.post("client/list"):
            counts.update(client["totals"] | {name: client[name] for name in ("queues", "units", "jobs")})
        return counts

    @contextmanager
    def timed(self, what: str, way: object, **changes: int) -> Iterator[None]:
        """Times the block, and on until the cluster's counts have changed by exactly `changes`."""
        before = self.counts() if changes else Counter[str]()
        cpu, start = self.nodes.cpu_seconds(), time.perf_counter()
        yield
        end = time.perf_counter()
        while changes and (found := self._since(before, changes)) != changes:
            if end > start + TIMEOUT:
                raise RuntimeError(f"{what}, {way}: expected {changes}, and found {found}")
            time.sleep(max(0.002, (end - start) / 50))
            end = time.perf_counter()
        self.timings[what, str(way)] = Timing(end - start, self.size, self.nodes.cpu_seconds() - cpu)

    def _since(self, before: Counter[str], names: dict[str, int]) -> dict[str, int]:
        now = self.counts()
        return {name: now[name] - before[name] for name in names}

    def bench(self, workload: str, *, payload: int = 256, workers: int = 1, items: int) -> None:
        """Records the time of one unit through the SDK. `quorun bench` itself fails if one is lost or repeated."""
        cpu, seconds = self.nodes.cpu_seconds(), 1 if payload < 1 << 20 else 2
        measured = self.nodes.cli("bench", workload, "--seconds", seconds, "--payload", payload, "--workers", workers)
        if not measured["per_second"]:
            raise RuntimeError(f"bench {workload} completed no unit of {payload} bytes in {seconds} s")
        timing = Timing(1 / measured["per_second"], items, self.nodes.cpu_seconds() - cpu)
        self.timings[f"a unit of `bench {workload}`", "SDK"] = timing
