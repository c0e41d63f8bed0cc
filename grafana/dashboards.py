"""Builds the dashboards with Grafana's Foundation SDK. Run it to write them into dashboards/."""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = models.DataSourceRef(type_val="prometheus", uid="${source}")
CLIENT = '{client=~"$client"}'
OWNER = "client, registration, destination"
OWNER_LEGEND = "{{client}} {{registration}}{{destination}}"


def figure(title: str, query: str, unit: str = "short", red_from: float | None = None) -> stat.Panel:
    steps = [models.Threshold(color="text")]
    if red_from is not None:
        steps.append(models.Threshold(value=red_from, color="red"))
    thresholds = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)
    panel = stat.Panel().title(title).datasource(SOURCE).unit(unit).span(4).height(4).thresholds(thresholds)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.with_target(prometheus.Dataquery().expr(query).instant().ref_id("A"))


def graph(title: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    """Each query by its legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(kinds.LegendDisplayMode.LIST)
    panel = timeseries.Panel().title(title).datasource(SOURCE).unit(unit).span(12).height(8).fill_opacity(8).min(0)
    for letter, (name, query) in zip("ABCD", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().expr(query).legend_format(name).range().ref_id(letter))
    return panel.legend(legend.placement(kinds.LegendPlacement.BOTTOM))


def listing(title: str, unit: str, query: str) -> table.Panel:
    target = prometheus.Dataquery().expr(query).instant().format(PromQueryFormat.TABLE).ref_id("A")
    no_time = models.DataTransformerConfig(id_val="organize", options={"excludeByName": {"Time": True}})
    panel = table.Panel().title(title).datasource(SOURCE).unit(unit).span(12).height(8)
    return panel.with_target(target).with_transformation(no_time)


def rate(series: str, by: str) -> str:
    return f"sum by ({by}) (rate(quorun_{series}[$__rate_interval]))"


def quantiles(family: str, by: str, legend: str, labels: str = "") -> dict[str, str]:
    buckets = rate(f"{family}_seconds_bucket{labels}", f"le, {by}")
    return {f"{legend} p{part}": f"histogram_quantile({part / 100}, {buckets}) >= 0" for part in (50, 99)}


def of_clients(series: str, by: str = "client") -> str:
    """For a moment, two nodes may serve the same client."""
    return f"max by ({by}) (quorun_{series}{CLIENT})"


def cluster() -> list[stat.Panel | timeseries.Panel | table.Panel]:
    return [
        figure("Nodes that answer", "count(quorun_raft_term)"),
        figure("Elections in this time", "max(changes(quorun_raft_term[$__range]))", red_from=3),
        figure("Workers", "max(quorun_workers)"),
        figure("Least free disk", "min(quorun_disk_free_bytes)", "bytes"),
        figure("Nodes low on disk", "sum(quorun_disk_low)", red_from=1),
        figure("Worst clock", "max(abs(quorun_clock_skew_seconds))", "s", red_from=10),
        graph("Leader", "short", {"{{node}}": "quorun_raft_is_leader"}),
        graph("Log entries applied", "ops", {"{{node}}": rate("raft_applied_index", "node")}),
        graph(
            "Entries stored and not applied",
            "short",
            {"{{node}}": "quorun_raft_stored_index - quorun_raft_applied_index"},
        ),
        graph("Sync time", "s", quantiles("log_sync", "node", "{{node}}")),
        graph(
            "Work processes in use",
            "percentunit",
            {"{{node}} {{kind}}": "quorun_work_processes_busy / quorun_work_processes"},
        ),
        graph("HTTP requests", "reqps", {"{{code}}": rate("http_requests_total", "code")}),
        graph("RocksDB files", "bytes", {"{{node}} {{database}}": "quorun_rocksdb_files_bytes"}),
        graph("Compaction pending", "bytes", {"{{node}} {{database}}": "quorun_rocksdb_compaction_pending_bytes"}),
        graph("Free disk", "bytes", {"{{node}}": "quorun_disk_free_bytes"}),
        graph(
            "Refusals",
            "ops",
            {
                "{{node}} tokens": rate("tokens_refused_total", "node"),
                "{{node}} connections": rate("connections_refused_total", "node"),
            },
        ),
    ]


def queues() -> list[stat.Panel | timeseries.Panel | table.Panel]:
    statuses = f"{OWNER}, status"
    outbound = "client, destination"
    return [
        figure("Units done", f"sum({rate('units_done_total' + CLIENT, 'client')})", "ops"),
        figure("Backlog", f"sum({of_clients('backlog_units')})"),
        figure("Oldest unit", f"max(quorun_oldest_unit_age_seconds{CLIENT})", "s", red_from=900),
        figure("Queues", f"sum({of_clients('queues')})"),
        figure("Queues in error", f"sum({of_clients('queues_failed')})", red_from=1),
        figure("Parked units", f"sum({of_clients('parked_units')})"),
        graph(
            "Units",
            "ops",
            {f"{{{{client}}}} {what}": rate(f"units_{what}_total{CLIENT}", "client") for what in ("sent", "done")},
        ),
        graph(
            "Attempts",
            "ops",
            {OWNER_LEGEND + " {{outcome}}": rate(f"unit_run_seconds_count{CLIENT}", f"{OWNER}, outcome")},
        ),
        graph("Backlog", "short", {OWNER_LEGEND: f"sum by ({OWNER}) ({of_clients('status_units', statuses)})"}),
        graph("Oldest unit", "s", {OWNER_LEGEND: of_clients("oldest_unit_age_seconds", OWNER)}),
        graph(
            "Queues by status", "short", {"{{status}}": f"sum by (status) ({of_clients('status_queues', statuses)})"}
        ),
        graph("Scheduler waits for room", "short", {"{{client}}": of_clients("scheduler_waiting")}),
        graph("Wait time", "s", quantiles("unit_wait", OWNER, OWNER_LEGEND, CLIENT)),
        graph("Run time", "s", quantiles("unit_run", OWNER, OWNER_LEGEND, CLIENT)),
        graph(
            "Outbound units delivered", "ops", {"{{destination}}": rate(f"outbound_units_done_total{CLIENT}", outbound)}
        ),
        graph("Destination down", "short", {"{{destination}}": of_clients("destination_down", outbound)}),
    ]


def jobs() -> list[stat.Panel | timeseries.Panel | table.Panel]:
    def lately(what: str) -> str:
        return f"sum(increase(quorun_runs_{what}_total{CLIENT}[$__range]))"

    ends = ("finished", "canceled", "skipped")
    by_job = "client, job_name"
    return [
        figure("Active", f"sum({of_clients('runs_active')})"),
        figure("Ready", f"sum({of_clients('runs_ready')})"),
        figure("Longest wait", f"max(quorun_run_ready_longest_seconds{CLIENT})", "s", red_from=300),
        figure("Finished in this time", f"round({lately('finished')})"),
        figure("Canceled in this time", f"round({lately('canceled')})", red_from=1),
        figure("Overdue in this time", f"round({lately('overdue')})", red_from=1),
        graph(
            "Runs ended",
            "opm",
            {f"{{{{client}}}} {end}": "60 * " + rate(f"runs_{end}_total{CLIENT}", "client") for end in ends},
        ),
        graph("Runs", "short", {f"{{{{client}}}} {what}": of_clients(f"runs_{what}") for what in ("active", "ready")}),
        graph("Start delay", "s", quantiles("run_start_delay", "client", "{{client}}", CLIENT)),
        graph("Length of runs", "s", quantiles("run_duration", "client", "{{client}}", CLIENT)),
        listing(
            "Since the last success",
            "s",
            f"topk(100, time() - ({of_clients('job_last_success_timestamp_seconds', by_job)} > 0))",
        ),
        listing("Jobs whose last run failed", "short", f"{of_clients('job_failed', by_job)} == 1"),
        graph(
            "Background work processes in use", "short", {"{{node}}": 'quorun_work_processes_busy{kind="background"}'}
        ),
        graph("Events raised", "opm", {"{{client}}": "60 * " + rate(f"events_raised_total{CLIENT}", "client")}),
    ]


def build() -> dict[str, str]:
    """The JSON of each, by its file's name."""
    built = {}
    for panels in (cluster, queues, jobs):
        name = panels.__name__
        board = dashboard.Dashboard(f"quorun {name}").uid(f"quorun-{name}").tags(["quorun"]).refresh("30s")
        board.time("now-3h", "now").with_variable(dashboard.DatasourceVariable("source").type("prometheus"))
        if panels is not cluster:
            clients = dashboard.QueryVariable("client").datasource(SOURCE).query("label_values(quorun_jobs, client)")
            clients.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED).multi(True).include_all(True).all_value(".*")
            board.with_variable(clients.current(models.VariableOption(text="All", value="$__all", selected=True)))
        for number, panel in enumerate(panels(), 1):
            board.with_panel(panel.id(number))
        built[f"{name}.json"] = JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"
    return built


if __name__ == "__main__":
    for file, text in build().items():
        (Path(__file__).parent / "dashboards" / file).write_text(text)
