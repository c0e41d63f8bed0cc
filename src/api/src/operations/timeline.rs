//! Runs on an axis of time: those that have ended, and those that are under way or will come.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, RunId, RunStatus, Span, Start, Time, Timetable};

/// The runs that have ended and were running at some time in a window: the long ones first, and among each, the last to end.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListEnded {
    pub since: Time,
    pub until: Time,
    /// Shorter runs that end on one node in the same span of this length are given as one.
    #[serde(default)]
    pub grain: Span,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<EndedCursor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EndedCursor {
    pub long: bool,
    pub ended: Time,
    pub run: RunId,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EndedRuns {
    pub node: Name,
    pub started: Time,
    pub ended: Time,
    /// The one that ended last.
    pub run: RunId,
    pub job: Name,
    pub runs: u64,
    pub canceled: u64,
}

/// What is running, and what is expected to start before a time.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowForecast {
    pub until: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    pub now: Time,
    pub runs: Vec<Expected>,
    /// There are more than are given.
    pub is_cut: bool,
    /// The last switches of the operation mode, the oldest first.
    pub switches: Vec<(Time, Option<Name>)>,
    /// With its time zone.
    pub timetable: Option<Timetable>,
}

/// A run that is ACTIVE, READY, or waits for a time or for its predecessors.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Expected {
    pub run: RunId,
    pub job: Name,
    pub status: RunStatus,
    /// Where it runs, or must run.
    pub node: Option<Name>,
    /// When it started, or is due. None while it waits for predecessors.
    pub start: Option<Time>,
    /// The median of its job's recent runs.
    pub length: Option<Span>,
    /// For a run that waits, its job's condition, with the time zone that applies.
    pub condition: Option<Start>,
    /// Where an interval is counted from.
    pub anchor: Time,
}
