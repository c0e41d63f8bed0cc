//! The cluster as a whole.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Fence, Mode, Name, QueueName, RunId, SchedulerInfo, Span, Tid};

/// Answers also without a majority, with what the node knows.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowCluster {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterInfo {
    /// None if the answering node cannot confirm one with a majority.
    pub leader: Option<Name>,
    /// The Raft term that the answering node knows.
    pub term: u64,
    pub nodes: Vec<NodeInfo>,
    pub schedulers: Vec<SchedulerInfo>,
    /// It has been restored, and runs nothing until it is resumed.
    pub held: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeInfo {
    pub name: Name,
    pub address: String,
    pub alive: bool,
    pub voter: bool,
    /// The last entry of the log that it has applied, if it keeps up.
    pub applied: Option<u64>,
    /// It takes no new work.
    pub draining: bool,
    /// What is yet to happen to it.
    pub pending: Option<Pending>,
    pub disk_is_low: bool,
    /// Milliseconds that its clock is ahead of the cluster's, or 0 if that is under 10 s either way.
    pub clock_skew: i64,
    pub dialog: Usage,
    pub background: Usage,
    pub workers: usize,
}

crate::keyword::keywords!("lowercase" Pending { Joining, Promotion, Leaving, Stopping });

/// Of a node's work processes of one kind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub busy: u32,
    pub total: u32,
}

/// Compares the replicas' data at one log index.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifyCluster {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    /// Every node answered, with the same hash.
    pub agree: bool,
    pub index: u64,
    pub nodes: Vec<NodeHash>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeHash {
    pub name: Name,
    pub hash: Option<String>,
    /// Why there is no hash.
    pub error: Option<String>,
}

/// What the work processes are running. Asked in the default client, it covers all clients.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListWork {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkInfo {
    pub node: Name,
    pub kind: Mode,
    pub client: Name,
    pub fence: Fence,
    pub queue: Option<QueueName>,
    pub destination: Option<Name>,
    pub tid: Option<Tid>,
    pub run: Option<RunId>,
    /// The function or the job.
    pub what: String,
    pub running_for: Span,
}
