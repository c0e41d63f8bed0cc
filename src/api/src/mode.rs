//! Operation modes, which set the nodes' work processes, and the timetable that switches them. Both are for all clients.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::{Date, Name, Refusal, TimeOfDay, limits};

/// What is left out stays as the node's configuration has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperationMode {
    pub name: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dialog: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub background: Option<u32>,
    /// Background work processes that are kept free for class A.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<u32>,
    /// Nodes that differ.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: BTreeMap<Name, Counts>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Counts {
    /// Work processes for units and parallel tasks
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dialog: Option<u32>,
    /// Work processes for jobs
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub background: Option<u32>,
    /// How many of those are kept free for class A
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<u32>,
}

impl Counts {
    pub fn or(self, other: Self) -> Self {
        Self {
            dialog: self.dialog.or(other.dialog),
            background: self.background.or(other.background),
            reserved: self.reserved.or(other.reserved),
        }
    }
}

impl OperationMode {
    pub fn for_all(&self) -> Counts {
        Counts { dialog: self.dialog, background: self.background, reserved: self.reserved }
    }

    pub fn for_node(&self, node: &Name) -> Counts {
        self.nodes.get(node).copied().unwrap_or_default().or(self.for_all())
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        limits::GROUP_NODES.check(self.nodes.len())?;
        self.nodes.keys().map(|node| self.for_node(node)).chain([self.for_all()]).try_for_each(|counts| {
            limits::WORK_PROCESSES.check(counts.dialog.max(counts.background).unwrap_or(0) as usize)?;
            let too_many = counts.background.is_some_and(|background| counts.reserved > Some(background));
            Refusal::first_of([(too_many, "more work processes are reserved than there are for jobs")])
        })
    }
}

/// The mode that begins at each time of a day.
pub type Switches = BTreeMap<TimeOfDay, Name>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timetable {
    /// The default is the default client's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tz: Option<Name>,
    #[serde(default)]
    pub switches: Switches,
    /// Days that have other switches.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exceptions: BTreeMap<Date, Switches>,
}

impl Timetable {
    pub fn on(&self, day: Date) -> &Switches {
        self.exceptions.get(&day).unwrap_or(&self.switches)
    }

    pub fn modes(&self) -> impl Iterator<Item = &Name> {
        self.exceptions.values().chain([&self.switches]).flat_map(Switches::values)
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        limits::SWITCHES.check(self.modes().count() + self.exceptions.len())?;
        Refusal::first_of([(self.switches.is_empty(), "the timetable needs at least one switch for ordinary days")])
    }
}
