//! Sending units, looking at them, and acting on one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::keyword::keywords;
use crate::{Call, Fence, Name, Pattern, Place, QueueStatus, Refusal, Span, Tid, TidStatus, Time, Unit};

/// Commits transactions in order, up to the first that is refused.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendUnits {
    pub transactions: Vec<Vec<Unit>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SendReply {
    /// For each committed transaction, its units.
    pub committed: Vec<Vec<Sent>>,
    /// Why the transaction after those was refused. Later ones were not tried.
    pub refused: Option<Refusal>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sent {
    pub tid: Tid,
    /// The TID was known, so nothing changed.
    pub duplicate: bool,
    /// Says so if no registration or no handler covers the unit. It is stored all the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<Uncovered>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Uncovered {
    #[strum(to_string = "no registration covers the queue")]
    NoRegistration,
    #[strum(to_string = "no handler serves the function")]
    NoHandler,
}

keywords!(#[derive(Default)] "lowercase" Sequence { Before, #[default] After });

/// Stores a transaction's units, and takes their places in their queues. They wait there until it is decided.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrepareUnits {
    pub units: Vec<Unit>,
    /// Where the units that the commit adds go: before the prepared ones, or after.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sequence: Sequence,
    /// Undecided after this, they show VBERROR, and go on waiting. The default is 5 minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
}

/// Frees a prepared transaction, named by any of its TIDs. Committing it again changes nothing.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitPrepared {
    pub tid: Tid,
    /// The update's own. They may name only queues that the prepared units are in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub units: Vec<Unit>,
}

/// Removes a prepared transaction's units. Their TIDs can be used again.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct AbortPrepared {
    /// Of any of its units
    pub tid: Tid,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decided {
    /// It had been decided so before, and nothing changed.
    pub duplicate: bool,
    /// The units that the commit has added.
    pub added: Vec<Sent>,
}

/// Lists the units of the queues that match, in order.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ListUnits {
    /// A queue's name, or a prefix and *
    pub pattern: Pattern,
    /// With their calls
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: bool,
    /// The units that are parked, in place of those that are queued
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub parked: bool,
    /// The most rows in a page
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Place>,
}

/// Shows a unit with its calls.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ShowUnit {
    pub tid: Tid,
}

/// Says where a unit is, or how it ended, with its failed attempts and its edits.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct TraceUnit {
    pub tid: Tid,
}

keywords!("UPPERCASE" UnitStatus {
    Queued,
    /// Its transaction is not yet committed or aborted.
    Prepared,
    Running,
    Parked,
    Done,
    Deleted,
    /// Done or deleted. Only its TID is still known.
    Ended,
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnitInfo {
    pub tid: Tid,
    pub status: UnitStatus,
    /// Its status in the TID table, if it is there.
    pub tid_status: Option<TidStatus>,
    /// Of an outbound unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<Name>,
    pub queues: Vec<Place>,
    pub functions: Vec<Name>,
    pub user: Option<Name>,
    pub sent: Option<Time>,
    pub not_before: Option<Time>,
    pub attempts: u32,
    pub error: Option<String>,
    /// The last few.
    pub failures: Vec<FailedAttempt>,
    /// Where it runs, or ran last.
    pub node: Option<Name>,
    /// When it ended, or was parked.
    pub ended: Option<Time>,
    /// Who deleted or parked it.
    pub ended_by: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: Vec<Call>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub edits: Vec<Edit>,
}

impl UnitInfo {
    /// A unit of which only the TID is still known.
    pub fn ended(tid: Tid) -> Self {
        let (tid_status, queues, functions, user, sent, not_before, attempts) = Default::default();
        let (error, failures, node, ended, ended_by, calls, edits) = Default::default();
        Self {
            tid,
            status: UnitStatus::Ended,
            destination: None,
            tid_status,
            queues,
            functions,
            user,
            sent,
            not_before,
            attempts,
            error,
            failures,
            node,
            ended,
            ended_by,
            calls,
            edits,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedAttempt {
    pub attempt: u32,
    pub time: Time,
    pub node: Option<Name>,
    pub status: QueueStatus,
    /// Shortened to one line.
    pub error: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    pub time: Time,
    pub user: Name,
    /// The calls as they were.
    pub before: Vec<Call>,
}

/// Takes a unit that is not running out of all its queues, for good.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct DeleteUnit {
    pub tid: Tid,
}

/// Sets a unit aside, whole.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ParkUnit {
    pub tid: Tid,
}

/// Puts a parked unit at the back of its queues.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct RestoreUnit {
    pub tid: Tid,
}

/// Clears a unit's error and attempts. Only this runs a unit again that its handler has put on hold.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct RetryUnit {
    pub tid: Tid,
}

/// Locks a waiting unit, which makes its queues MODIFY. Replies with the lock's fence.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BeginEdit {
    pub tid: Tid,
    /// The lock expires once this has passed without a `RenewClaim`.
    pub lease: Span,
}

/// Frees the lock, and with `calls`, replaces the unit's.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EndEdit {
    pub fence: Fence,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Vec<Call>>,
}
