//! Looking at queues, and operating them by pattern.

use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::keyword::keywords;
use crate::{Name, Pattern, QueueName, Span, Tid, Time};

keywords!("UPPERCASE" QueueStatus {
    Running,
    Sysfail,
    Anoretry,
    Cpicerr,
    Aretry,
    Waiting,
    Ready,
});

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ListQueues {
    /// A queue's name, or a prefix and *
    #[cfg_attr(feature = "clap", arg(default_value = "*"))]
    pub pattern: Pattern,
    /// Only queues whose first unit has an error
    #[cfg_attr(feature = "clap", arg(long, conflicts_with = "hanging"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub errors: bool,
    /// Only queues that are blocked or wait for another
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub hanging: bool,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<QueueName>,
}

impl ListQueues {
    pub fn new(pattern: Pattern) -> Self {
        Self { pattern, errors: false, hanging: false, from: None }
    }
}

/// A queue that holds no units shows with depth 0.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ShowQueue {
    pub queue: QueueName,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QueueInfo {
    pub name: QueueName,
    pub status: QueueStatus,
    pub depth: u64,
    /// The stops that cover the queue.
    pub stops: u32,
    pub waiting_for: Option<QueueName>,
    pub error: Option<String>,
    /// The attempts that the first unit has spent, with one that is running.
    pub attempts: u32,
    pub retry_in: Option<Span>,
    pub first_tid: Option<Tid>,
    pub first_function: Option<Name>,
    pub first_sent: Option<Time>,
    /// Of the first unit.
    pub age: Option<Span>,
    /// Where it is running.
    pub node: Option<Name>,
    /// Why it has this status, in a sentence.
    pub reason: String,
}

/// Answers once no queue that matches holds a unit.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct AwaitEmpty {
    /// A queue's name, or a prefix and *
    pub pattern: Pattern,
}

/// Clears errors and runs the queues, registered or not, until they are empty.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ActivateQueues {
    /// A queue's name, or a prefix and *
    pub pattern: Pattern,
}

/// What an action on queues did. One that covers many queues goes on in steps after its first reply.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Swept {
    pub changed: u64,
    /// Queues that matched, and that the action could not change.
    pub skipped: u64,
    /// While the action goes on, what to give to [`AwaitSweep`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<u64>,
}

/// Answers once an action on many queues has ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AwaitSweep {
    pub sweep: u64,
}
