"""Times each feature at three sizes, through each interface, and fails if a cost grows faster than its work.

Growth is the time per item at the largest size over that at the middle one. The table goes to stdout, and each single
timing, with the nodes' CPU time, to stderr. A row costs more once it has left a node's memory for RocksDB, so where that
matters, both of those sizes are past it.
"""

import argparse
import signal
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from nodes import Nodes

from sweep.cases import CASES, Case
from sweep.trial import Timing, Trial

MOST_GROWTH = 2

# By feature and interface, a timing for each size.
Rows = dict[tuple[str, str], list[Timing]]


def measure(case: Case, sizes: list[int]) -> Rows:
    rows: Rows = {}
    for size in sizes:
        with Nodes(tls=case.tls) as nodes:
            trial = Trial(nodes, size)
            case.run(trial, size)
        for (what, way), timing in trial.timings.items():
            feature = f"{case.name}: {what}"
            rows.setdefault((feature, way), []).append(timing)
            print(f"{feature}, {way}, {size:,}: {ms(timing.seconds)} ms, CPU {timing.cpu:.2f} s", file=sys.stderr)
    return rows


def growth(timings: list[Timing]) -> float:
    return timings[-1].per_item / timings[-2].per_item if len(timings) > 1 else 0


def ms(seconds: float) -> str:
    return f"{1000 * seconds:,.{0 if seconds >= 0.01 else 1 if seconds >= 0.001 else 3}f}"


def sweep(case: Case, *, smallest: bool, once: bool) -> list[str]:
    """Prints the case's rows, and returns those that grow too fast."""
    sizes = [case.largest // 100, case.largest // 10, case.largest][: 1 if smallest else 3]
    rows = measure(case, sizes)
    if not once and any(growth(timings) > MOST_GROWTH for timings in rows.values()):
        # Noise only ever adds time, so the quicker of two is nearer to the cost.
        for key, again in measure(case, sizes[1:]).items():
            rows[key][1:] = map(min, rows[key][1:], again)
    for (feature, way), timings in rows.items():
        amounts, times = " / ".join(f"{size:,}" for size in sizes), " / ".join(ms(it.seconds) for it in timings)
        grown = "" if smallest else f"{growth(timings):.2f}"
        print(f"| {feature} | {way} | {amounts} {case.unit} | {times} | {grown} |", flush=True)
    return [f"{feature}, {way}" for (feature, way), timings in rows.items() if growth(timings) > MOST_GROWTH]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 bench/sweep", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"all by default: {', '.join(CASES)}")
    parser.add_argument("--smallest", action="store_true", help="only the smallest size, to check the cases")
    parser.add_argument("--once", action="store_true", help="do not time a case again before judging it")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is named {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")
    # Unwinding ends the nodes.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))

    print("| Feature | Interface | Sizes | Times, ms | Growth |\n| --- | --- | --- | --- | --- |", flush=True)
    problems = []
    for name in options.cases or CASES:
        try:
            steep = sweep(CASES[name], smallest=options.smallest, once=options.once)
            problems += [f"{row}: the growth is over {MOST_GROWTH}" for row in steep]
        except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
            problems.append(f"{name}: {error}")
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if problems else 0


sys.exit(main())
