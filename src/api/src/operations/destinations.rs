//! Destinations, and what one cluster asks of another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Delivery, Failure, FailureKind, Fence, Name, Outcome, SchedulerStatus, SendReply, Task, Tid, Totals, Unit,
};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListDestinations {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DestinationInfo {
    pub name: Name,
    pub target: String,
    pub status: SchedulerStatus,
    /// While it is down and being probed, the last error.
    pub down: Option<String>,
    pub queues: u64,
    pub units: u64,
    pub failed_queues: u64,
    pub parked_units: u64,
    /// TIDs that have yet to be confirmed to it.
    pub confirms_owed: u64,
    pub totals: Totals,
}

/// Checks a destination's address, TLS and credentials, from the node that answers. It sends no unit.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct TestDestination {
    pub name: Name,
}

/// Stores another cluster's units, in order, up to the first that is refused. Their TIDs make it safe to repeat.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiveUnits {
    /// A recent reply to `GetStamp`. With an old one the refusal is `NotYet`.
    pub stamp: u64,
    /// Senders may choose the same TIDs, so each says who it is.
    pub sender: u64,
    pub units: Vec<Unit>,
    /// Its one unit is to be run at once, and tried once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direct: Option<Direct>,
}

/// The sender's attempt. A unit that has failed is run again only for a higher fence.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Direct {
    pub fence: Fence,
    pub attempt: u32,
}

/// Answers once a unit that is run directly has ended: with its failure, or none if it is done.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitOutcome {
    pub sender: u64,
    pub tid: Tid,
}

/// Another cluster will not send these again.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiveConfirms {
    pub sender: u64,
    pub tids: Vec<Tid>,
}

impl ReceiveUnits {
    /// What a task of an outbound queue asks of its destination.
    pub fn of(task: &Task, stamp: u64) -> Self {
        let unit = |Delivery { tid, calls, store_in, .. }| Unit {
            calls,
            queues: store_in.unwrap_or_default(),
            tid: Some(tid),
            ..Unit::default()
        };
        let direct = task.deliveries.first().filter(|first| first.store_in.is_none());
        let direct = direct.map(|first| Direct { fence: task.fence, attempt: first.attempt });
        Self {
            stamp,
            sender: task.sender.unwrap_or_default(),
            units: task.deliveries.iter().cloned().map(unit).collect(),
            direct,
        }
    }
}

impl SendReply {
    /// What a reply to [`ReceiveUnits`] means for the sender's task.
    pub fn outcome(self, fence: Fence) -> Outcome {
        let failure =
            self.refused.map(|refusal| Failure::new(FailureKind::Serious, format!("the target refuses it: {refusal}")));
        Outcome { fence, done: self.committed.len(), failure, ..Outcome::default() }
    }
}
