"""Runs quorun and its peers turn by turn on the same workloads, and prints medians, spread and ratios."""

import argparse
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from nomad import Nomad
from report import Results, chart, table
from systems import Measured, Nats, Postgres, Quorun, RabbitMq, System

QUEUES: list[type[System]] = [Quorun, RabbitMq, Postgres, Nats]
ATTEMPTS = 4
BLOWS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}

# Each line runs on a new cluster of each of its systems, since peers are slower while they clean up after a heavy
# workload. What leaves a backlog or a dead node comes last.
PLAN: list[tuple[list[type[System]], list[str]]] = [
    (QUEUES, ["latency", "hot", "hot-batch"]),
    (QUEUES, ["ordered", "keyed", "drain"]),
    (QUEUES, ["send"]),
    ([Quorun, RabbitMq, Nats], ["kill"]),
    ([Quorun, RabbitMq, Nats], ["freeze"]),
    ([Quorun, RabbitMq], ["many"]),
    # NATS does not wait for its syncs.
    ([Quorun, RabbitMq, Postgres], ["slow-disk"]),
    ([Quorun, Nomad], ["job-latency", "jobs"]),
]


def take_turn(system: System, names: list[str], seconds: int) -> dict[str, Measured]:
    taken = {}
    with system:
        for name in names:
            workload = "failover" if name in BLOWS else "ordered" if name == "slow-disk" else name
            taken[name] = system.measure(workload, seconds, BLOWS.get(name))
            print(name, system.name, *(f"{key}={it:.6g}" for key, it in taken[name].items()), file=sys.stderr)
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(name for _, names in PLAN for name in names)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=4, help="of each measurement")
    parser.add_argument("--systems", nargs="+", metavar="NAME", type=str.lower)
    parser.add_argument("--slow-disk", required=True, metavar="LIBRARY", help="slows the syncs when it is preloaded")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()

    results: Results = defaultdict(lambda: defaultdict(list))
    for systems, names in PLAN:
        env = {"LD_PRELOAD": options.slow_disk} if "slow-disk" in names else {}
        systems = [system for system in systems if system.name.lower() in (options.systems or [system.name.lower()])]
        for system in systems * options.rounds:
            chosen = [it for it in names if it in (options.workloads or names) and (it != "keyed" or system is Quorun)]
            for attempt in range(1, ATTEMPTS + 1) if chosen else []:
                try:
                    for name, measured in take_turn(system(env), chosen, max(3, options.seconds)).items():
                        results[name][system.name].append(measured)
                    break
                except (RuntimeError, subprocess.TimeoutExpired) as error:
                    # NATS now and then does not get over the loss of a leader. quorun gets no second chance.
                    if system is Quorun or attempt == ATTEMPTS:
                        raise
                    print(f"{system.name} takes its turn again: {error}", file=sys.stderr)
    print(table(results))
    if options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
