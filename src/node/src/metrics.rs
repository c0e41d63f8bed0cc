//! What `/metrics` serves.
//!
//! A node counts its own events as they happen. Figures about a client are read from the state at each scrape, and
//! only by the node that leads the client's scheduler, so a sum over the nodes counts each once.

use anyhow::Result;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use quorun_api::{ClientInfo, DestinationInfo, SchedulerStatus, Totals};

use crate::replicated::Replicated;

const SYNC_BUCKETS: &[f64] = &[0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5];

const NODE_GAUGES: &[(&str, &str)] = &[
    ("quorun_raft_term", "The Raft term that this node knows"),
    ("quorun_raft_has_leader", "1 if this node knows a leader"),
    ("quorun_raft_is_leader", "1 if this node takes itself for the leader"),
    ("quorun_raft_applied_index", "The last log entry that this node has applied"),
    ("quorun_raft_purged_index", "The last log entry that this node has purged"),
];

const NODE_COUNTERS: &[(&str, &str)] = &[
    ("quorun_snapshots_installed_total", "Snapshots that this node has caught up by"),
    ("quorun_connections_refused_total", "Connections that were closed because there were too many"),
    ("quorun_tokens_refused_total", "Connections and HTTP requests refused for their token"),
];

type Reading<T> = (&'static str, &'static str, fn(&T) -> u64);

const CLIENT_GAUGES: &[Reading<ClientInfo>] = &[
    ("quorun_queues", "Queues that hold units", |client| client.queues),
    ("quorun_backlog_units", "Units that are stored and not done", |client| client.units),
    ("quorun_queues_failed", "Queues whose first unit has an error", |client| client.failed_queues),
    ("quorun_parked_units", "Units that are set aside", |client| client.parked_units),
    ("quorun_stopped_patterns", "Queue patterns with a stop", |client| client.stopped_patterns),
    ("quorun_handlers_down", "HTTP handlers that are down and being probed", |client| client.handlers_down),
    ("quorun_jobs", "Jobs that are defined", |client| client.jobs),
    ("quorun_jobs_suspended", "1 if an operator has suspended the jobs", |client| client.jobs_suspended.into()),
    ("quorun_jobs_stuck", "Jobs and runs whose time is not known, as past a calendar's end", |client| {
        client.jobs_stuck
    }),
    ("quorun_runs_ready", "Runs that are due and have not started", |client| client.runs_ready),
    ("quorun_runs_active", "Runs that are running", |client| client.runs_active),
    ("quorun_scheduler_stopped", "1 if an operator has stopped the scheduler", |client| {
        (client.scheduler.status == SchedulerStatus::Stopped).into()
    }),
    ("quorun_scheduler_waiting", "1 if work is ready and finds no room", |client| {
        (client.scheduler.status == SchedulerStatus::Waiting).into()
    }),
];

const CLIENT_COUNTERS: &[Reading<Totals>] = &[
    ("quorun_units_sent_total", "Units committed", |totals| totals.units_sent),
    ("quorun_units_done_total", "Units completed", |totals| totals.units_done),
    ("quorun_attempts_failed_total", "Attempts that ended in an error", |totals| totals.attempts_failed),
    ("quorun_runs_finished_total", "Runs that ended as FINISHED", |totals| totals.runs_finished),
    ("quorun_runs_canceled_total", "Runs that ended as CANCELED", |totals| totals.runs_canceled),
    ("quorun_runs_skipped_total", "Due times that were not run", |totals| totals.runs_skipped),
    ("quorun_runs_started_total", "Runs that have started", |totals| totals.runs_started),
    ("quorun_run_start_delay_seconds_total", "Time that those were READY", |totals| totals.start_delay / 1000),
    ("quorun_runs_overdue_total", "Runs that went past their warn-after", |totals| totals.runs_overdue),
    ("quorun_joins_expired_total", "Predecessors' runs that waited in vain for the others", |totals| {
        totals.joins_expired
    }),
    ("quorun_events_raised_total", "Events raised", |totals| totals.events_raised),
];

const DESTINATION_GAUGES: &[Reading<DestinationInfo>] = &[
    ("quorun_outbound_queues", "Outbound queues that hold units", |it| it.queues),
    ("quorun_outbound_queues_failed", "Outbound queues whose first unit has an error", |it| it.failed_queues),
    ("quorun_outbound_backlog_units", "Units that wait to be sent", |it| it.units),
    ("quorun_outbound_confirms_owed", "TIDs that have yet to be confirmed to it", |it| it.confirms_owed),
    ("quorun_destination_down", "1 if it is down and being probed", |it| it.down.is_some().into()),
    ("quorun_destination_stopped", "1 if an operator has stopped it", |it| {
        (it.status == SchedulerStatus::Stopped).into()
    }),
];

const DESTINATION_COUNTERS: &[Reading<Totals>] = &[
    ("quorun_outbound_units_sent_total", "Units committed to outbound queues", |totals| totals.units_sent),
    ("quorun_outbound_units_done_total", "Units that their destination has taken", |totals| totals.units_done),
    ("quorun_outbound_attempts_failed_total", "Attempts to send that ended in an error", |totals| {
        totals.attempts_failed
    }),
];

/// Every family is served from the start, before its first event.
pub fn install() -> Result<PrometheusHandle> {
    let exporter = PrometheusBuilder::new().set_buckets(SYNC_BUCKETS)?.install_recorder()?;
    for &(name, help) in NODE_GAUGES {
        describe_gauge!(name, help);
        gauge!(name).set(0);
    }
    for &(name, help) in NODE_COUNTERS {
        describe_counter!(name, help);
        counter!(name).absolute(0);
    }
    describe_histogram!("quorun_log_sync_seconds", "Time to write and sync a part of the Raft log");
    histogram!("quorun_log_sync_seconds").record_many(0.0, 0);
    Ok(exporter)
}

pub async fn render(exporter: &PrometheusHandle, cluster: &Replicated) -> String {
    let (node, clients) =
        cluster.replica.peek(|machine| (machine.node_info(&cluster.name, ""), machine.clients())).await;
    let destinations = cluster.replica.peek(|machine| machine.destinations(&cluster.name)).await;
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        describe_gauge!("quorun_work_processes", "This node's work processes");
        describe_gauge!("quorun_work_processes_busy", "This node's work processes that hold work");
        for (kind, usage) in [("dialog", node.dialog), ("background", node.background)] {
            gauge!("quorun_work_processes", "kind" => kind).set(usage.total);
            gauge!("quorun_work_processes_busy", "kind" => kind).set(usage.busy);
        }
        describe_gauge!("quorun_workers", "Workers attached to this node");
        gauge!("quorun_workers").set(node.workers as f64);
        for (name, help, value) in [
            ("quorun_draining", "1 while this node takes no new work", f64::from(node.draining)),
            (
                "quorun_disk_free_bytes",
                "On the data folder's file system",
                crate::lease::free_disk(&cluster.data) as f64,
            ),
            ("quorun_disk_low", "1 while that is below the reserve", f64::from(node.disk_is_low)),
            (
                "quorun_clock_skew_seconds",
                "How far this node's clock is ahead of the cluster's; 0 within 10 s",
                node.clock_skew as f64 / 1000.0,
            ),
        ] {
            describe_gauge!(name, help);
            gauge!(name).set(value);
        }

        for client in clients.iter().filter(|client| client.scheduler.node.as_ref() == Some(&cluster.name)) {
            record(&[("client", client.name.to_string())], (CLIENT_GAUGES, client), (CLIENT_COUNTERS, &client.totals));
            describe_gauge!(
                "quorun_calendar_left_seconds",
                "Until the end of the calendar that ends first; +Inf if none does"
            );
            let left = client.calendar_days_left.map_or(f64::INFINITY, |days| 86_400.0 * f64::from(days));
            gauge!("quorun_calendar_left_seconds", "client" => client.name.to_string()).set(left);
        }
        for (client, destination) in &destinations {
            let labels = [("client", client.to_string()), ("destination", destination.name.to_string())];
            record(&labels, (DESTINATION_GAUGES, destination), (DESTINATION_COUNTERS, &destination.totals));
        }
    });
    exporter.render() + &recorder.handle().render()
}

fn record<T>(
    labels: &[(&'static str, String)],
    (gauges, info): (&[Reading<T>], &T),
    (counters, totals): (&[Reading<Totals>], &Totals),
) {
    for &(name, help, read) in gauges {
        describe_gauge!(name, help);
        gauge!(name, labels).set(read(info) as f64);
    }
    for &(name, help, read) in counters {
        describe_counter!(name, help);
        counter!(name, labels).absolute(read(totals));
    }
}
