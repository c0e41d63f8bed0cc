//! Runs: looking at them, and acting on one.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::json::Written;
use crate::keyword::keywords;
use crate::{Class, LogSource, Name, Span, Time};

pub type RunId = u64;

keywords!("UPPERCASE" RunStatus {
    /// Not released, or without a start condition.
    Scheduled,
    /// Waiting for its condition.
    Released,
    /// Due, and waiting for a background work process.
    Ready,
    Active,
    Finished,
    /// Failed, or was cancelled.
    Canceled,
    /// Due, and not run.
    Skipped,
});

impl RunStatus {
    pub fn has_ended(self) -> bool {
        self >= Self::Finished
    }
}

/// In the order in which they were made. Their steps are left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ListRuns {
    /// Only runs of this job. A submitted job is named after its program
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Name>,
    /// Only runs that are SCHEDULED, RELEASED, READY, ACTIVE, FINISHED, CANCELED or SKIPPED
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<RunStatus>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub newest_first: bool,
    /// The most rows in a page
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<RunId>,
}

macro_rules! on_a_run {
    ($($(#[$doc:meta])* $name:ident { $($fields:tt)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        #[cfg_attr(feature = "clap", derive(clap::Args))]
        pub struct $name {
            pub id: RunId,
            $($fields)*
        }
    )*};
}

on_a_run! {
    ShowRun {}
    /// Answers once the run has ended.
    AwaitRun {}
    /// Says why a run has its status.
    ExplainRun {}
    /// The runs that it is linked to as predecessor or successor, and theirs, predecessors first. At most the nearest 1,000.
    ShowChain {}
    /// Ends a waiting run at once. An active one gets TERM, and KILL 10 s later.
    CancelRun {}
    /// Lets a CANCELED run go on, and reopens the runs that were canceled because of it.
    RestartRun {
        /// The step to go on from, by name or number [default: the one that failed]
        #[cfg_attr(feature = "clap", arg(long, value_name = "STEP"))]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub from: Option<Name>,
        /// Use the job's definition as it is now, not as it was when the run came due
        #[cfg_attr(feature = "clap", arg(long))]
        #[serde(default, skip_serializing_if = "is_default")]
        pub current: bool,
    }
    /// Counts a CANCELED run as FINISHED, and reopens the runs that were canceled because of it.
    AcceptRun {
        /// For whoever reads its log
        #[cfg_attr(feature = "clap", arg(long, value_name = "TEXT"))]
        pub reason: String,
    }
    /// Pauses an active run, so that a debugger can attach.
    CaptureRun {}
    /// Lets a captured run go on.
    ResumeRun {}
    /// Exempts a run, with its log and spool, from clean-up.
    ArchiveRun {
        /// Take that back
        #[cfg_attr(feature = "clap", arg(long))]
        #[serde(default, skip_serializing_if = "is_default")]
        pub undo: bool,
    }
    /// Hands a run's spool to an external command, in a run of its own.
    PrintSpool {
        /// It gets the spool on stdin
        #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
        pub command: Name,
        /// Only this step's, by name or number
        #[cfg_attr(feature = "clap", arg(long))]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub step: Option<Name>,
    }
}

/// Removes ended runs, with their logs and spool: all of these or none.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteRuns {
    pub ids: Vec<RunId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunInfo {
    pub id: RunId,
    pub job: Name,
    pub status: RunStatus,
    pub class: Class,
    pub user: Name,
    pub node: Option<Name>,
    /// None while it waits for something other than a time. In a chain, the first run's.
    pub due: Option<Time>,
    /// Of its last attempt.
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub exit_code: Option<i32>,
    /// Why it ended as it did, or why it waits.
    pub cause: Option<String>,
    /// From when it became READY until it first started, or until now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<Span>,
    /// The event's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// For a record of missed times, how many it counts, from `due` on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed: Option<u64>,
    /// How often it has started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    /// Its predecessors' runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Vec<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<StepInfo>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub captured: bool,
    /// Of the process that is paused, once it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub archived: bool,
}

/// The last attempt at a step that has started.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepInfo {
    /// From 1.
    pub number: usize,
    pub name: Option<Name>,
    pub what: String,
    pub node: Name,
    pub started: Time,
    pub ended: Option<Time>,
    pub exit_code: Option<i32>,
    /// Its first entry in the log.
    pub log_from: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunReason {
    pub reason: String,
    /// The run at the root of it, which is the run itself unless a predecessor holds it back.
    pub root: RunId,
    /// The command that would free it.
    pub hint: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restarted {
    pub id: RunId,
    /// From 1.
    pub step: usize,
    /// The job's definition has changed since the run came due.
    pub definition_differs: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadLog {
    pub id: RunId,
    /// The number of the first entry, from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: u64,
    /// Begin near the end, if that is later.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tail: bool,
    /// Wait for an entry, unless the run has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follow: bool,
    /// Only the spool of each step's last attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spool: bool,
    /// Only that of this step, by name or number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Name>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogPage {
    /// The number that it began at.
    pub from: u64,
    pub entries: Vec<LogEntry>,
    /// Where the next page starts. None once there is no more, for now or, with `follow`, for good.
    pub next: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogEntry {
    pub time: Time,
    pub source: LogSource,
    /// The step that the run was at, from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: usize,
    /// As the program wrote it, so not always whole lines, nor UTF-8.
    #[serde(serialize_with = "Written::write", deserialize_with = "Written::read")]
    #[schemars(with = "Written")]
    pub text: Bytes,
}
