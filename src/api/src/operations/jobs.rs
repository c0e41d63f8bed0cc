//! Jobs, and what starts them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::{Class, Name, Pattern, RunId, RunStatus, Span, Tid, Time};

/// Runs a program once, on the node with most room.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct SubmitJob {
    /// A, B or C. Runs of class A start first
    #[cfg_attr(feature = "clap", arg(long, default_value_t))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub class: Class,
    /// Run only on this node
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    /// Run only on these nodes
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// How long it may take
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// Never run at the same time as another job with this lock. May be repeated
    #[cfg_attr(feature = "clap", arg(long = "lock", value_name = "NAME"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub locks: Vec<Name>,
    /// How long the node may be out of contact before the run is ended [default: 5m]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_after: Option<Span>,
    /// The program and its arguments. There is no shell
    #[cfg_attr(feature = "clap", arg(last = true, required = true))]
    pub argv: Vec<String>,
}

/// Runs a job now, whatever its condition and its limits. Its schedule does not move.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct StartJob {
    pub name: Name,
    /// Do not start its successors
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    /// What its steps get as the event's argument
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    pub id: RunId,
}

macro_rules! over_jobs {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            pub pattern: Pattern,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub from: Option<Name>,
        }

        impl $name {
            pub fn new(pattern: Pattern) -> Self {
                Self { pattern, from: None }
            }
        }
    )*};
}

// Those that change jobs do so a page at a time, and reply with the names of the jobs that changed.
over_jobs! {
    /// Lets jobs start by their conditions, from now on.
    ReleaseJobs
    /// Makes jobs SCHEDULED. Runs that are already due go on.
    WithdrawJobs
    ListJobs
}

/// Deletes a page of jobs. Active runs go on, and ended ones stay.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteJobs {
    pub pattern: Pattern,
    /// Only check. A dry run of all pages first keeps a refusal from coming part of the way through.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Name>,
}

/// While a client's jobs are suspended, no run starts. Active ones go on.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SuspendJobs {
    pub suspended: bool,
}

/// Right after a change, it waits until the job's next time is known.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ShowJob {
    pub name: Name,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobInfo {
    pub name: Name,
    /// RELEASED, or SCHEDULED if it is not released or has no condition.
    pub status: RunStatus,
    pub released: bool,
    pub owner: Name,
    pub class: Class,
    /// Its condition, in words.
    pub start: String,
    /// The time zone that applies.
    pub tz: Name,
    pub next: Option<Time>,
    /// The run that waits for its condition.
    pub waiting_run: Option<RunId>,
    pub last_run: Option<RunId>,
    pub last_status: Option<RunStatus>,
    /// Why it cannot come due, or soon will not.
    pub warning: Option<String>,
    pub statistics: Statistics,
}

/// They outlast the runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Statistics {
    pub finished: u64,
    pub canceled: u64,
    pub skipped: u64,
    pub last_success: Option<Time>,
    /// How long the last 20 FINISHED runs took, the newest last.
    pub lengths: Vec<Span>,
}

impl Statistics {
    /// The median of the recent lengths.
    pub fn expected_length(&self) -> Option<Span> {
        let mut lengths = self.lengths.clone();
        lengths.sort();
        lengths.get(lengths.len() / 2).copied()
    }
}

/// Tries a job's condition, targets and programs, without running it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct CheckJob {
    pub name: Name,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub ok: bool,
    pub text: String,
}

/// Starts the jobs that wait for the event. It is durable once it is acknowledged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct RaiseEvent {
    pub name: Name,
    /// Starts the jobs that wait for this argument or for any. Their steps get it
    #[cfg_attr(feature = "clap", arg(long, allow_hyphen_values = true))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// Raising it again with the same key changes nothing
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Tid>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Raised {
    pub id: u64,
    pub event: Name,
    pub argument: Option<String>,
    pub key: Option<Tid>,
    pub time: Time,
    pub user: Name,
    pub runs: Vec<RunId>,
    /// The key was known, and this is the earlier raise.
    pub duplicate: bool,
}

/// The events that were raised, oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ListRaised {
    /// Only this event
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub newest_first: bool,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u64>,
}

/// Makes a mode the active one, until the timetable's next switch. Work that is running goes on.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct SwitchMode {
    /// [default: none, so that each node has what its configuration says]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowMode {}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModeInfo {
    pub active: Option<Name>,
    pub since: Option<Time>,
    /// None if the timetable switched.
    pub by: Option<Name>,
    pub next_switch: Option<Time>,
}
