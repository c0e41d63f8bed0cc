//! What the replicated rules ask a scheduler, and what it answers.
//!
//! Nodes may hold different rules for a time zone. So whatever depends on those is worked out by one node, and logged.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::{Calendar, CatchUp, Date, Name, Refusal, Start, Time, Timetable};

/// A start condition, with all that it refers to.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub start: Start,
    pub zone: Name,
    pub calendar: Option<Arc<Calendar>>,
    /// Where an interval is counted from, unless the condition says.
    pub anchor: Time,
}

#[derive(Debug, Clone)]
pub enum Question {
    /// Which times are due after `after` and up to `now`, and which comes next?
    Times { schedule: Schedule, catch_up: CatchUp, after: Time, now: Time },
    /// When may a run start that was triggered at this time?
    Opening { schedule: Schedule, triggered: Time },
    /// Which switch was the last, and when is the next?
    Switch { timetable: Timetable, zone: Name, now: Time },
    /// What it was about has changed.
    Void,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Times(Times),
    /// `date` is the trigger's own.
    Opens {
        at: Time,
        date: Date,
    },
    /// The run is skipped, for this cause.
    Closed(String),
    Switch {
        last: Option<(Time, Name)>,
        next: Option<Time>,
    },
    /// There is no answer until something is mended.
    Stuck(Refusal),
    Void,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Times {
    /// They come before `due`, and are not run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed: Option<Missed>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub due: Vec<Due>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Time>,
    /// Why the next is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Refusal>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Missed {
    pub first: Time,
    pub last: Time,
    pub count: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Due {
    pub time: Time,
    pub date: Date,
    /// It falls on a closed day, and is skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closed: bool,
}
