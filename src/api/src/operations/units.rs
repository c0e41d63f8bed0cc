//! Sending units.

use serde::{Deserialize, Serialize};

use crate::{Refusal, Tid, Unit};

/// Commits transactions in order, up to the first that is refused.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SendUnits {
    pub transactions: Vec<Vec<Unit>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SendReply {
    /// For each committed transaction, its units.
    pub committed: Vec<Vec<Sent>>,
    /// Why the transaction after those was refused. Later ones were not tried.
    pub refused: Option<Refusal>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub tid: Tid,
    /// The TID was known, so nothing changed.
    pub duplicate: bool,
    /// Says so if no registration or no handler covers the unit. It is stored all the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<Uncovered>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Uncovered {
    #[strum(to_string = "no registration covers the queue")]
    NoRegistration,
    #[strum(to_string = "no handler serves the function")]
    NoHandler,
}
