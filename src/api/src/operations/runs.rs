//! Jobs and their runs.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::keyword::keywords;
use crate::{Name, Span, Time};

pub type RunId = u64;

keywords!("UPPERCASE" RunStatus {
    /// Waiting for a background work process.
    Ready,
    Active,
    Finished,
    /// Failed, or was cancelled.
    Canceled,
});

impl RunStatus {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Canceled)
    }
}

keywords!(#[derive(Default)] "UPPERCASE" Class { A, B, #[default] C });

/// Runs a program once, on the node with most room.
#[derive(Default, Debug, Clone, Serialize, Deserialize)]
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
    /// How long the node may be out of contact before the run is ended [default: 5m]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_after: Option<Span>,
    /// The program and its arguments. There is no shell
    #[cfg_attr(feature = "clap", arg(last = true, required = true))]
    pub argv: Vec<String>,
}

impl SubmitJob {
    pub fn lost_after(&self) -> Span {
        self.lost_after.unwrap_or(Span::minutes(5))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submitted {
    pub id: RunId,
}

#[derive(Default, Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ListRuns {
    /// Only runs of this job. A submitted job is named after its program
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// Only runs that are READY, ACTIVE, FINISHED or CANCELED
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<RunStatus>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<RunId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ShowRun {
    pub id: RunId,
}

/// Answers once the run has ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AwaitRun {
    pub id: RunId,
}

/// Ends a waiting run at once. An active one gets TERM, and KILL 10 s later.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct CancelRun {
    pub id: RunId,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunInfo {
    pub id: RunId,
    pub job: String,
    pub status: RunStatus,
    pub class: Class,
    pub user: Name,
    pub argv: Vec<String>,
    pub node: Option<Name>,
    pub due: Time,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub exit_code: Option<i32>,
    /// Why it was CANCELED, or why it is still READY.
    pub cause: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadLog {
    pub id: RunId,
    /// The number of the first entry, from 0.
    pub from: u64,
    /// Wait for an entry, unless the run has ended.
    pub follow: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogPage {
    pub entries: Vec<LogEntry>,
    /// The run has ended, and these are its last entries.
    pub complete: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    pub time: Time,
    pub source: LogSource,
    /// As the program wrote it, so not always whole lines, nor UTF-8.
    pub text: Bytes,
}

keywords!("lowercase" LogSource { Scheduler, Stdout, Stderr });
