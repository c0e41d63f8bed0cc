//! Changes to the set of nodes. Each is recorded at once, and the leader carries it out when it safely can.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::encoding::is_default;

/// It joins once it runs at that address, and votes once it has caught up.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddNode {
    pub name: Name,
    pub address: String,
    /// It only adds work processes, and never votes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub learner: bool,
}

/// Lets a learner vote.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct PromoteNode {
    pub name: Name,
}

/// It leaves once what it runs has ended.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct RemoveNode {
    pub name: Name,
}

/// Takes in whichever node of that name now runs at its address, in place of one that is gone.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ReplaceNode {
    pub name: Name,
    /// If it has moved
    #[cfg_attr(feature = "clap", arg(long, value_name = "HOST:PORT"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

/// It takes no new work, and hands over its leaderships. That lasts through restarts.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct DrainNode {
    pub name: Name,
    /// Let it take work again
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub undo: bool,
}

/// Records that a backup is taken. `Connection::backup` does that, and fetches it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BeginBackup {}

/// Lets go the schedulers, destinations and jobs that a restore has held.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeCluster {}
