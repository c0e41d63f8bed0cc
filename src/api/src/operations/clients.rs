//! Clients: the tenants of a cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::keyword::keywords;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct CreateClient {
    pub name: Name,
}

/// Deletes a client with all its queues, runs and definitions, and cancels its running work.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct DeleteClient {
    pub name: Name,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListClients {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClientInfo {
    pub name: Name,
    pub queues: u64,
    pub units: u64,
    pub failed_queues: u64,
    pub parked_units: u64,
    /// Of the payloads in its inbound queues.
    pub bytes: u64,
    pub quota: crate::Quota,
    pub stopped_patterns: u64,
    pub handlers_down: u64,
    pub jobs: u64,
    pub jobs_suspended: bool,
    /// Jobs and runs that wait for a longer calendar, or the like.
    pub jobs_stuck: u64,
    pub runs_ready: u64,
    pub runs_active: u64,
    /// Until the end of the calendar that ends first.
    pub calendar_days_left: Option<i32>,
    /// Since the client was created.
    pub totals: Totals,
    pub scheduler: SchedulerInfo,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub units_sent: u64,
    pub units_done: u64,
    pub attempts_failed: u64,
    pub runs_finished: u64,
    pub runs_canceled: u64,
    pub runs_skipped: u64,
    pub runs_started: u64,
    pub runs_overdue: u64,
    pub joins_expired: u64,
    pub events_raised: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SchedulerInfo {
    pub client: Name,
    /// The node that leads it.
    pub node: Option<Name>,
    pub status: SchedulerStatus,
}

keywords!("UPPERCASE" SchedulerStatus {
    /// Nothing is running, and nothing waits for a work process.
    Inactive,
    Active,
    /// Work is ready, and no work process is free for it.
    Waiting,
    /// An operator has stopped it.
    Stopped,
});

/// While its scheduler is stopped, a client's queues run only if they are activated by hand.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SwitchScheduler {
    pub on: bool,
}

/// Replaces the quota of a client.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct SetQuota {
    pub name: Name,
    #[cfg_attr(feature = "clap", command(flatten))]
    #[serde(default)]
    pub quota: crate::Quota,
}
