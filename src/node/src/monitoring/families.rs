//! Every family of metrics, with its meaning and how it is read. A name that ends in `_total` is a counter.

use std::collections::BTreeMap;
use std::fmt::Write;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use quorun_api::{ClientInfo, DestinationInfo, JobInfo, NodeInfo, RunStatus, SchedulerStatus, Tally, Time, Usage};

use super::census::Census;

pub struct NodeView {
    pub info: NodeInfo,
    pub applied: u64,
    /// The last entry that is stored, and the last that is purged.
    pub log: (u64, u64),
    pub free_disk: u64,
}

pub struct ClientView<'a> {
    pub info: &'a ClientInfo,
    pub destinations: Vec<&'a DestinationInfo>,
    pub census: Option<&'a Census>,
}

type Family<How> = (&'static str, &'static str, How);
type Readings<T> = &'static [Family<fn(&T) -> f64>];

/// Set where it happens. Each with its labels beside `node`.
const EVENTS: &[Family<&str>] = &[
    ("quorun_raft_term", "The Raft term that this node knows", ""),
    ("quorun_raft_has_leader", "1 if this node knows a leader", ""),
    ("quorun_raft_is_leader", "1 if this node takes itself for the leader", ""),
    ("quorun_snapshots_installed_total", "Snapshots that this node has caught up by", ""),
    ("quorun_connections_refused_total", "Connections that were closed because there were too many", ""),
    ("quorun_tokens_refused_total", "Connections and HTTP requests refused for their token", ""),
    ("quorun_http_requests_total", "HTTP requests answered", ", code"),
];

const HISTOGRAMS: &[Family<&str>] = &[
    ("quorun_log_sync_seconds", "Time to write and sync a part of the Raft log", ""),
    (
        "quorun_unit_wait_seconds",
        "From the sending of a unit to its first attempt",
        ", client, registration or destination",
    ),
    ("quorun_unit_run_seconds", "Length of an attempt at a unit", ", client, registration or destination, outcome"),
    ("quorun_run_start_delay_seconds", "Time that a run was READY before it first started", ", client"),
    ("quorun_run_duration_seconds", "Length of a run's last attempt", ", client"),
];

pub const ROCKSDB: &[Family<&str>] = &[
    ("quorun_rocksdb_files_bytes", "Size of the table files", "rocksdb.total-sst-files-size"),
    ("quorun_rocksdb_memtables_bytes", "Size of the tables in memory", "rocksdb.size-all-mem-tables"),
    ("quorun_rocksdb_cache_bytes", "Size of the cached blocks, up to 32 MiB", "rocksdb.block-cache-usage"),
    (
        "quorun_rocksdb_compaction_pending_bytes",
        "What compaction has yet to rewrite",
        "rocksdb.estimate-pending-compaction-bytes",
    ),
    ("quorun_rocksdb_writes_stopped", "1 while writes wait for compaction", "rocksdb.is-write-stopped"),
];

const NODE: Readings<NodeView> = &[
    ("quorun_raft_applied_index", "The last log entry that this node has applied", |it| it.applied as f64),
    ("quorun_raft_stored_index", "The last log entry that this node has stored", |it| it.log.0 as f64),
    ("quorun_raft_purged_index", "The last log entry that this node has purged", |it| it.log.1 as f64),
    ("quorun_workers", "Workers attached to this node", |it| it.info.workers as f64),
    ("quorun_draining", "1 while this node takes no new work", |it| it.info.draining.into()),
    ("quorun_disk_free_bytes", "Free on the data folder's file system", |it| it.free_disk as f64),
    ("quorun_disk_low", "1 while the free disk is below the reserve", |it| it.info.disk_is_low.into()),
    ("quorun_clock_skew_seconds", "How far this node's clock is ahead of the cluster's; 0 within 10 s", |it| {
        it.info.clock_skew as f64 / 1000.0
    }),
];

const WORK_PROCESSES: Readings<Usage> = &[
    ("quorun_work_processes", "This node's work processes", |it| it.total.into()),
    ("quorun_work_processes_busy", "This node's work processes that hold work", |it| it.busy.into()),
];

const CLIENT: Readings<ClientInfo> = &[
    ("quorun_units_sent_total", "Units committed to inbound queues", |it| it.totals.units_sent as f64),
    ("quorun_units_done_total", "Inbound units completed", |it| it.totals.units_done as f64),
    ("quorun_attempts_failed_total", "Attempts at inbound units that ended in an error", |it| {
        it.totals.attempts_failed as f64
    }),
    ("quorun_queues", "Inbound queues that hold units", |it| it.queues as f64),
    ("quorun_queues_failed", "Inbound queues whose first unit has an error", |it| it.failed_queues as f64),
    ("quorun_backlog_units", "Inbound units that are stored and not done", |it| it.units as f64),
    ("quorun_backlog_bytes", "The size of the inbound backlog", |it| it.bytes as f64),
    ("quorun_parked_units", "Units that are set aside", |it| it.parked_units as f64),
    ("quorun_stopped_patterns", "Queue patterns with a stop", |it| it.stopped_patterns as f64),
    ("quorun_handlers_down", "HTTP handlers that are down and being probed", |it| it.handlers_down as f64),
    ("quorun_scheduler_stopped", "1 if an operator has stopped the scheduler", |it| {
        (it.scheduler.status == SchedulerStatus::Stopped).into()
    }),
    ("quorun_scheduler_waiting", "1 if work is ready and finds no room", |it| {
        (it.scheduler.status == SchedulerStatus::Waiting).into()
    }),
    ("quorun_jobs", "Jobs that are defined", |it| it.jobs as f64),
    ("quorun_jobs_suspended", "1 if an operator has suspended the jobs", |it| it.jobs_suspended.into()),
    ("quorun_jobs_stuck", "Jobs and runs whose time is not known, as past a calendar's end", |it| it.jobs_stuck as f64),
    ("quorun_runs_ready", "Runs that are due and have not started", |it| it.runs_ready as f64),
    ("quorun_runs_active", "Runs that are running", |it| it.runs_active as f64),
    ("quorun_runs_started_total", "Runs that have started", |it| it.totals.runs_started as f64),
    ("quorun_runs_finished_total", "Runs that ended as FINISHED", |it| it.totals.runs_finished as f64),
    ("quorun_runs_canceled_total", "Runs that ended as CANCELED", |it| it.totals.runs_canceled as f64),
    ("quorun_runs_skipped_total", "Due times that were not run", |it| it.totals.runs_skipped as f64),
    ("quorun_runs_overdue_total", "Runs that went past their warn-after", |it| it.totals.runs_overdue as f64),
    ("quorun_joins_expired_total", "Predecessors' runs that waited in vain for the others", |it| {
        it.totals.joins_expired as f64
    }),
    ("quorun_events_raised_total", "Events raised", |it| it.totals.events_raised as f64),
    ("quorun_calendar_left_seconds", "Until the end of the calendar that ends first; +Inf if none does", |it| {
        it.calendar_days_left.map_or(f64::INFINITY, |days| 86_400.0 * f64::from(days))
    }),
];

const DESTINATION: Readings<DestinationInfo> = &[
    ("quorun_outbound_units_sent_total", "Units committed to outbound queues", |it| it.totals.units_sent as f64),
    ("quorun_outbound_units_done_total", "Units that their destination has taken", |it| it.totals.units_done as f64),
    ("quorun_outbound_attempts_failed_total", "Attempts to send that ended in an error", |it| {
        it.totals.attempts_failed as f64
    }),
    ("quorun_outbound_queues", "Outbound queues that hold units", |it| it.queues as f64),
    ("quorun_outbound_queues_failed", "Outbound queues whose first unit has an error", |it| it.failed_queues as f64),
    ("quorun_outbound_backlog_units", "Units that wait to be sent", |it| it.units as f64),
    ("quorun_outbound_confirms_owed", "TIDs that have yet to be confirmed to the destination", |it| {
        it.confirms_owed as f64
    }),
    ("quorun_destination_down", "1 if the destination is down and being probed", |it| it.down.is_some().into()),
    ("quorun_destination_stopped", "1 if an operator has stopped the destination", |it| {
        (it.status == SchedulerStatus::Stopped).into()
    }),
];

const CENSUS: Readings<Census> = &[
    ("quorun_census_age_seconds", "Since the count began that the families below come from", |it| {
        seconds_since(it.begun)
    }),
    ("quorun_run_ready_longest_seconds", "The longest that a run has been READY without starting", |it| {
        it.longest_ready.0 as f64 / 1000.0
    }),
];

/// With the time of the count.
const TALLY: Readings<(Option<Tally>, Time)> = &[
    ("quorun_status_queues", "Queues with this status", |(it, _)| it.as_ref().map_or(0.0, |it| it.queues as f64)),
    ("quorun_status_units", "Units in queues with this status", |(it, _)| {
        it.as_ref().map_or(0.0, |it| it.units as f64)
    }),
    ("quorun_oldest_unit_age_seconds", "Age of the oldest unit in queues with this status", |(it, counted)| {
        it.as_ref().map_or(0.0, |it| counted.since(it.oldest).0 as f64 / 1000.0)
    }),
];

const JOB: Readings<JobInfo> = &[
    ("quorun_job_last_success_timestamp_seconds", "When a run of the job last FINISHED; 0 if none has", |it| {
        it.statistics.last_success.map_or(0.0, |time| time.0 as f64 / 1000.0)
    }),
    ("quorun_job_failed", "1 if the job's last run is CANCELED", |it| {
        (it.last_status == Some(RunStatus::Canceled)).into()
    }),
];

fn seconds_since(time: Time) -> f64 {
    Time::now().since(time).0 as f64 / 1000.0
}

/// Each family's name, type, labels and meaning.
fn all() -> Vec<(&'static str, &'static str, String, &'static str)> {
    fn of<How>(
        families: &[Family<How>],
        labels: impl Fn(&How) -> String,
    ) -> Vec<(&'static str, &'static str, String, &'static str)> {
        let kind = |name: &str| match name {
            _ if HISTOGRAMS.iter().any(|(histogram, ..)| *histogram == name) => "histogram",
            _ if name.ends_with("_total") => "counter",
            _ => "gauge",
        };
        families.iter().map(|(name, help, how)| (*name, kind(name), labels(how), *help)).collect()
    }
    [
        of(EVENTS, |more| format!("node{more}")),
        of(NODE, |_| "node".into()),
        of(WORK_PROCESSES, |_| "node, kind".into()),
        of(ROCKSDB, |_| "node, database".into()),
        of(HISTOGRAMS, |more| format!("node{more}")),
        of(CLIENT, |_| "client".into()),
        of(DESTINATION, |_| "client, destination".into()),
        of(CENSUS, |_| "client".into()),
        of(TALLY, |_| "client, registration or destination, status".into()),
        of(JOB, |_| "client, job_name".into()),
    ]
    .concat()
}

/// As a table in Markdown.
pub fn reference() -> String {
    let row = |(name, kind, labels, help)| format!("| `{name}` | {kind} | {labels} | {help} |\n");
    "| Family | Type | Labels | Meaning |\n| --- | --- | --- | --- |\n".to_owned()
        + &all().into_iter().map(row).collect::<String>()
}

pub fn describe() {
    for (name, kind, _, help) in all() {
        match kind {
            "histogram" => describe_histogram!(name, help),
            "counter" => describe_counter!(name, help),
            _ => describe_gauge!(name, help),
        }
    }
}

/// A node's own families are served before their first event.
pub fn begin() {
    describe();
    EVENTS.iter().filter(|(.., labels)| labels.is_empty()).for_each(|(name, ..)| set(name, &[], 0.0));
    set("quorun_http_requests_total", &[("code", "200".to_owned())], 0.0);
    drop(metrics::histogram!("quorun_log_sync_seconds"));
}

/// Declares the families that have no series on this node now.
pub fn with_the_rest(mut page: String) -> String {
    let served: Vec<_> =
        page.lines().filter_map(|line| Some(line.strip_prefix("# TYPE ")?.split_once(' ')?.0.to_owned())).collect();
    for (name, kind, _, help) in all().into_iter().filter(|(name, ..)| !served.iter().any(|served| served == name)) {
        writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}").ok();
    }
    page
}

fn set(name: &'static str, labels: &[(&'static str, String)], value: f64) {
    if name.ends_with("_total") {
        counter!(name, labels).absolute(value as u64)
    } else {
        gauge!(name, labels).set(value)
    }
}

fn record<T>(readings: Readings<T>, labels: &[(&'static str, String)], subject: &T) {
    readings.iter().for_each(|(name, _, read)| set(name, labels, read(subject)));
}

pub fn record_node(node: &NodeView) {
    record(NODE, &[], node);
    for (kind, usage) in [("dialog", node.info.dialog), ("background", node.info.background)] {
        record(WORK_PROCESSES, &[("kind", kind.to_owned())], &usage);
    }
}

pub fn record_client(ClientView { info, destinations, census }: &ClientView) {
    let client = || ("client", info.name.to_string());
    record(CLIENT, &[client()], info);
    destinations.iter().for_each(|it| record(DESTINATION, &[client(), ("destination", it.name.to_string())], it));
    let Some(census) = census else { return };
    record(CENSUS, &[client()], census);
    census.jobs.iter().for_each(|job| record(JOB, &[client(), ("job_name", job.name.to_string())], job));

    // Each registration and destination has a series for READY even while it has no queue.
    let registered =
        census.registrations.iter().map(ToString::to_string).chain([String::new()]).map(|it| ("registration", it));
    let owners = registered.chain(destinations.iter().map(|it| ("destination", it.name.to_string())));
    let mut tallies: BTreeMap<_, _> = owners.map(|owner| ((owner, quorun_api::QueueStatus::Ready), None)).collect();
    for tally in &census.tallies {
        let inbound = || ("registration", tally.registration.as_ref().map(ToString::to_string).unwrap_or_default());
        let owner = tally.destination.as_ref().map_or_else(inbound, |name| ("destination", name.to_string()));
        tallies.insert((owner, tally.status), Some(tally.clone()));
    }
    for ((owner, status), tally) in tallies {
        record(TALLY, &[client(), owner, ("status", status.to_string())], &(tally, census.begun));
    }
}
