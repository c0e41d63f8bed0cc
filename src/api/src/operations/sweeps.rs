//! Actions on all the queues that match a pattern.
//!
//! They proceed in bounded steps, and except for a stop, never touch what arrived after the command. A wildcard skips
//! and counts the queues that it cannot change. With an exact name, that is a refusal.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::{Pattern, QueueName, StopInfo, Time};

/// The unit in hand finishes, and no other starts. Stops are counted, and hold for queues that do not exist yet.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct StopQueues {
    /// A queue's name, or a prefix and *
    pub pattern: Pattern,
    /// Let the units that are there now still run
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: bool,
    /// For whoever finds the stop
    #[cfg_attr(feature = "clap", arg(long, value_name = "TEXT"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl StopQueues {
    pub fn new(pattern: Pattern) -> Self {
        Self { pattern, drain: false, reason: None }
    }
}

/// Takes one off each stop that the pattern covers, clears errors, and activates what is free.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct RestartQueues {
    /// A queue's name, or a prefix and *
    pub pattern: Pattern,
    /// Take all those stops off, other people's too
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// Leave the queues READY until they are activated
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_activate: bool,
    /// Hold the queues until this one is empty
    #[cfg_attr(feature = "clap", arg(long, value_name = "QUEUE"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<QueueName>,
    /// Or until that one is stopped
    #[cfg_attr(feature = "clap", arg(long, requires = "after"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub till_stop: bool,
}

impl RestartQueues {
    pub fn new(pattern: Pattern) -> Self {
        Self { pattern, force: false, no_activate: false, after: None, till_stop: false }
    }
}

/// Clears errors and runs the queues, registered or not, until they are empty.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ActivateQueues {
    /// A queue's name, or a prefix and *
    pub pattern: Pattern,
    /// Also replace a running activation, which can run its unit twice
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
}

impl ActivateQueues {
    pub fn new(pattern: Pattern) -> Self {
        Self { pattern, force: false }
    }
}

/// Narrows an action to some of the queues that match.
#[derive(Default, PartialEq, Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Filter {
    /// Only those whose error holds this text, in any letter case
    #[cfg_attr(feature = "clap", arg(long, value_name = "TEXT"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Only those that failed since then: a time, or how long ago, such as 15m
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME", value_parser = Time::or_ago))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// Only those that failed before then
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME", value_parser = Time::or_ago))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// At most this many
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    /// Count them, and change nothing
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
}

macro_rules! filtered_actions {
    ($($(#[$doc:meta])* $name:ident { $($fields:tt)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        #[cfg_attr(feature = "clap", derive(clap::Args))]
        pub struct $name {
            /// A queue's name, or a prefix and *
            pub pattern: Pattern,
            $($fields)*
            #[cfg_attr(feature = "clap", command(flatten))]
            #[serde(default, skip_serializing_if = "is_default")]
            pub filter: Filter,
        }
    )*};
}

filtered_actions! {
    /// Clears errors and attempts. It never touches a stop.
    RetryQueues {}
    /// Sets aside the first unit of each failed queue, so that the queue goes on.
    ParkFailed {}
    /// Puts parked units at the back of their queues, in the order in which they were sent.
    RestoreParked {}
    /// Deletes the units of whole queues. A running queue is left alone.
    DeleteQueues {
        /// Only the first unit of each
        #[cfg_attr(feature = "clap", arg(long))]
        #[serde(default, skip_serializing_if = "is_default")]
        pub first: bool,
        /// Their parked units, in place of the queued ones
        #[cfg_attr(feature = "clap", arg(long, conflicts_with = "first"))]
        #[serde(default, skip_serializing_if = "is_default")]
        pub parked: bool,
    }
}

/// What an action did. One that covers many queues goes on in steps after its first reply.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Swept {
    /// Queues, or for an action on parked units, units.
    pub changed: u64,
    /// Those that matched, and that the action could not change.
    pub skipped: u64,
    /// Why the first of those was skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped_because: Option<String>,
    /// The units that were deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub units: u64,
    /// The stops that a restart took off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifted: u64,
    /// Some of the stops that still hold queues that match, after a restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stops: Vec<StopInfo>,
    /// While the action goes on, what to give to [`AwaitSweep`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<u64>,
}

/// Answers once an action on many queues has ended. Until then, the refusal says how far it is.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitSweep {
    pub sweep: u64,
}
