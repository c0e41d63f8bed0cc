"""Runs `ordered` for long, and fails if its last sixth is slower than 90% of its first, or memory or disk has grown."""

import argparse
import json
import subprocess
import sys
import time
from statistics import mean

from nodes import Nodes
from systems import resident_mib

SAMPLES = 180
# Memory and disk go up and down with each flush, so peaks are compared.
MOST_GROWTH = 1.25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    seconds = 60 * parser.parse_args().minutes
    with Nodes() as nodes:

        def sample() -> tuple[float, int, float, int]:
            done = sum(client["totals"]["units_done"] for client in nodes.cli("client", "list"))
            disk = subprocess.run(["du", "-sm", nodes.folder], capture_output=True, check=False).stdout.split()[0]
            return time.monotonic(), done, mean(map(resident_mib, nodes.pids)), int(disk) // len(nodes.pids)

        load, term = (
            nodes.spawn("--json", "bench", "ordered", "--seconds", seconds + 5),
            nodes.cli("cluster", "status")["term"],
        )
        time.sleep(2)
        samples, sixths = [sample()], []
        print("| Until | Units a second | A node's peak memory, MiB | Its peak disk, MiB |\n| --- | --- | --- | --- |")
        for number in range(1, SAMPLES + 1):
            time.sleep(max(0, samples[0][0] + seconds * number / SAMPLES - time.monotonic()))
            samples.append(sample())
            if number % (SAMPLES // 6) == 0:
                times, done, memory, disk = zip(*samples[-SAMPLES // 6 - 1 :])
                sixths.append(((done[-1] - done[0]) / (times[-1] - times[0]), max(memory), max(disk)))
                cells = " | ".join(f"{it:,.0f}" for it in sixths[-1])
                print(f"| {(times[-1] - samples[0][0]) / 60:.0f} min | {cells} |", flush=True)
        print(json.loads(load.communicate()[0]), f"{nodes.cli('cluster', 'status')['term'] - term} elections")

    rate, *sizes = (last / first for first, last in zip(sixths[0], sixths[-1]))
    if rate < 0.9 or max(sizes) > MOST_GROWTH:
        sys.exit("error: it has not stayed level")


if __name__ == "__main__":
    main()
