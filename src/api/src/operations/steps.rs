//! What a function step does while it runs. Each names the fence of its delivery.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::Written;
use crate::{Call, Failure, Fence, Name, Payload, Progress};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteStep {
    pub fence: Fence,
    pub note: StepNote,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepNote {
    Log(String),
    Spool(
        #[serde(serialize_with = "Written::write", deserialize_with = "Written::read")]
        #[schemars(with = "Written")]
        Bytes,
    ),
    Progress(Progress),
    /// The run is captured, and the process with this id has paused.
    Paused(u32),
    /// From a node: the log is full, and it has put the output into this file.
    Spilled(String),
}

/// Answers unless the run is captured. Once the step should stop, it is refused.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PassCheckpoint {
    pub fence: Fence,
}

/// Answers once the step or the task should stop.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitCancel {
    pub fence: Fence,
}

/// Hands calls to free dialog work processes, one each. Replies with the number of the first; the others follow.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartTasks {
    pub fence: Fence,
    pub calls: Vec<Call>,
    /// The nodes that may run them. The default is the client's group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
}

/// Answers once task `from` has ended, with its result and those of some that follow it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitTasks {
    pub fence: Fence,
    pub from: u64,
}

/// What its handler returned, as JSON.
pub type TaskResult = Result<Payload, Failure>;
