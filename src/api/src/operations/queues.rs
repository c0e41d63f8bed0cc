//! Looking at queues, and pulling from them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::keyword::keywords;
use crate::{Fence, Name, Pattern, QueueName, Span, Tid, Time};

keywords!("UPPERCASE" QueueStatus {
    Running,
    Modify,
    Stop,
    Sysfail,
    Anoretry,
    Cpicerr,
    Aretry,
    Retry,
    Waitupda,
    Vberror,
    Nosend,
    Nosends,
    Waitstop,
    Waiting,
    Ready,
});

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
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
    /// The most rows in a page
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<QueueName>,
}

impl ListQueues {
    pub fn new(pattern: Pattern) -> Self {
        Self { pattern, errors: false, hanging: false, limit: None, from: None }
    }
}

/// A queue that holds no units shows with depth 0.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ShowQueue {
    pub queue: QueueName,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueInfo {
    pub name: QueueName,
    /// Of an outbound queue.
    pub destination: Option<Name>,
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
    /// Units that leave it in a second, over the last minute or so.
    pub rate: Option<f64>,
    /// At that rate, if no more arrive.
    pub drains_in: Option<Span>,
    /// Where it is running.
    pub node: Option<Name>,
    /// Why it has this status, as the rest of a sentence that starts with its name.
    pub reason: String,
}

/// Answers once no queue that matches holds a unit.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct AwaitEmpty {
    /// A queue's name, or a prefix and *
    pub pattern: Pattern,
}

/// Says why a queue is not moving.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ExplainQueue {
    pub queue: QueueName,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    /// One sentence, from the queue to the root.
    pub reason: String,
    /// The queue at the end of the chain, which is the queue itself if it waits for no other.
    pub root: QueueName,
    pub chain: Vec<QueueName>,
    /// The command that would free it.
    pub hint: Option<String>,
}

/// Groups the failed queues of each page. The SDK's `Connection::errors` joins the pages.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ListErrors {
    /// A queue's name, or a prefix and *
    #[cfg_attr(feature = "clap", arg(default_value = "*"))]
    pub pattern: Pattern,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<QueueName>,
}

/// Queues with the same status, function and kind of error.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ErrorGroup {
    pub status: QueueStatus,
    pub function: Option<Name>,
    /// The text, with `#` for what differs from unit to unit: numbers, ids and the queue's name.
    pub error: String,
    pub queues: u64,
    pub units: u64,
    pub example: QueueName,
}

impl ErrorGroup {
    /// Adds up the groups that have one cause. The largest comes first.
    pub fn merge(parts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut groups = BTreeMap::new();
        for part in parts {
            let key = (part.status, part.function.clone(), part.error.clone());
            let group = groups.entry(key).or_insert(Self { queues: 0, units: 0, ..part });
            (group.queues, group.units) = (group.queues + part.queues, group.units + part.units);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.queues));
        groups
    }
}

#[derive(Default, Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListStops {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Pattern>,
}

/// Counts the queues of each page by registration and status. [`Tally::merge`] joins the pages.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TallyQueues {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<QueueName>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub destination: Option<Name>,
    /// None for queues that are not registered.
    pub registration: Option<Pattern>,
    pub status: QueueStatus,
    pub queues: u64,
    pub units: u64,
    /// When their oldest unit was sent, or from when it may start.
    pub oldest: Time,
    pub oldest_queue: QueueName,
}

impl Tally {
    pub fn merge(parts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut tallies = BTreeMap::<_, Self>::new();
        for part in parts {
            let key = (part.destination.clone(), part.registration.clone(), part.status);
            let (queues, units) = tallies.get(&key).map_or((0, 0), |known| (known.queues, known.units));
            let (queues, units) = (queues + part.queues, units + part.units);
            let older = tallies.remove(&key).filter(|known| known.oldest <= part.oldest).unwrap_or(part);
            tallies.insert(key, Self { queues, units, ..older });
        }
        tallies.into_values().collect()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StopInfo {
    pub pattern: Pattern,
    pub user: Name,
    pub time: Time,
    pub reason: Option<String>,
    pub drain: bool,
}

/// Takes a queue's first units under a lease, for the caller to run. [`ReadPull`] gives them.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PullUnits {
    pub queue: QueueName,
    pub max: u32,
    /// The units are free again once this has passed without a [`RenewClaim`].
    pub lease: Span,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pulled {
    /// None if the queue is empty, or has to wait.
    pub fence: Option<Fence>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadPull {
    pub fence: Fence,
}

/// Renews the lease of a pull or an edit.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RenewClaim {
    pub fence: Fence,
}

/// Removes the first `done` of the pulled units. The others stay, and the queue's status does not change.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EndPull {
    pub fence: Fence,
    pub done: usize,
}
