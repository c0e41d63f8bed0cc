"""The comparison as a Markdown table, and as a chart."""

from dataclasses import dataclass
from statistics import median

from systems import Measured

# By workload and system.
Results = dict[str, dict[str, list[Measured]]]
SYSTEMS = ["quorun", "RabbitMQ", "PostgreSQL", "NATS", "Nomad"]


@dataclass
class Row:
    workload: str
    field: str = "per_second"

    def values(self, results: Results) -> dict[str, list[float]]:
        return {system: [it[self.field] for it in runs] for system, runs in results.get(self.workload, {}).items()}


RATES = [Row(name) for name in ["ordered", "keyed", "send", "drain", "hot", "hot-batch", "slow-disk", "many", "jobs"]]
ROWS = [
    *RATES,
    Row("many", "memory_mib"),
    *(Row(name, field) for name in ["latency", "job-latency"] for field in ["p50_ms", "p99_ms"]),
    *(Row(name, "longest_ms") for name in ["kill", "freeze"]),
]
UNITS = {"per_second": "a second", "memory_mib": "MiB", "p50_ms": "p50, ms", "p99_ms": "p99, ms", "longest_ms": "ms"}


def figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def table(results: Results) -> str:
    """A cell has the median, half the range as a share of that, and for a peer, how many times better quorun is."""
    lines = [["Workload", *SYSTEMS], ["---"] * (1 + len(SYSTEMS))]
    for row in ROWS:
        values, cells = row.values(results), {}
        for system, runs in values.items():
            cells[system] = f"{figure(median(runs))} ±{(max(runs) - min(runs)) / 2 / median(runs):.0%}"
            if system != "quorun" and "quorun" in values:
                ratio = median(values["quorun"]) / median(runs)
                cells[system] += f" **{figure(round(ratio if row in RATES else 1 / ratio, 1))}x**"
        if cells:
            lines.append([f"`{row.workload}`, {UNITS[row.field]}", *(cells.get(system, "") for system in SYSTEMS)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(results: Results) -> str:
    """Bars for the workloads that all four queue systems run. Each workload has a scale of its own."""
    parts, y = ['<text x="12" y="22">Units a second; each workload has its own scale</text>'], 40
    for row in RATES:
        rates = {system: median(runs) for system, runs in row.values(results).items()}
        if len(rates) < 4:
            continue
        parts.append(f'<text x="12" y="{y + 11}" font-weight="bold">{row.workload}</text>')
        for system, rate in rates.items():
            width, fill = 400 * rate / max(rates.values()), "#2563eb" if system == "quorun" else "#a8b0bc"
            parts += [
                f'<text x="164" y="{y + 11}" text-anchor="end">{system}</text>',
                f'<rect x="170" y="{y}" width="{width:.0f}" height="13" fill="{fill}"/>',
                f'<text x="{176 + width:.0f}" y="{y + 11}">{figure(rate)}</text>',
            ]
            y += 16
        y += 10
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y}" font-family="sans-serif" font-size="12">'
    return "\n".join([frame, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
