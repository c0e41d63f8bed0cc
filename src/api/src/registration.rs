//! Which queues run by themselves, and on what terms.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::keyword::keywords;
use crate::{Name, Pattern, Refusal, Span, limits};

keywords!(#[derive(Default)] "lowercase" Mode {
    #[default]
    Dialog,
    /// In a background work process, recorded as a run.
    Background,
});

keywords!(#[derive(Default)] "lowercase" OnExhausted {
    #[default]
    Block,
    /// Sets the unit aside and goes on, which gives up order for it.
    Park,
});

/// Lets the queues that match a pattern run by themselves, and says how.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Registration {
    /// A queue's name, or a prefix and *. An exact name beats a prefix, and a longer prefix a shorter one
    pub pattern: Pattern,
    /// dialog, or background: in a background work process, recorded as a run
    #[cfg_attr(feature = "clap", arg(long, default_value_t))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// How long a queue keeps its work process while others wait [default: 2s; in background mode, 1m]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maxtime: Option<Span>,
    /// How often a unit is tried; 1 turns retries off [default: 30]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    /// The longest pause between attempts [default: 5m]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Span>,
    /// How long one attempt may take [default: 30m]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// How long a node may be out of contact before its unit is cancelled and taken over [default: 5s]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_after: Option<Span>,
    /// The nodes that may run it [default: the client's group]
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// The user that its units run as [default: their sender]
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    /// The most queues that run at once, over all nodes
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_active: Option<u32>,
    /// The most units that start in a second, over all nodes
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<u32>,
    /// The most units of a queue in one delivery [default: 1]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<u32>,
    /// When attempts run out: block, or park the unit and go on, which gives up order for it
    #[cfg_attr(feature = "clap", arg(long, default_value_t, value_name = "ACTION"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_exhausted: OnExhausted,
}

impl Registration {
    /// With every setting at its default.
    pub const fn new(pattern: Pattern) -> Self {
        Self {
            pattern,
            maxtime: None,
            attempts: None,
            pause: None,
            timeout: None,
            lost_after: None,
            mode: Mode::Dialog,
            group: None,
            user: None,
            max_active: None,
            rate: None,
            batch: None,
            on_exhausted: OnExhausted::Block,
        }
    }

    pub fn maxtime(&self) -> Span {
        self.maxtime.unwrap_or(Span::seconds(if self.mode == Mode::Background { 60 } else { 2 }))
    }

    pub fn attempts(&self) -> u32 {
        self.attempts.unwrap_or(30)
    }

    pub fn pause(&self) -> Span {
        self.pause.unwrap_or(Span::minutes(5))
    }

    pub fn timeout(&self) -> Span {
        self.timeout.unwrap_or(Span::minutes(30))
    }

    pub fn lost_after(&self) -> Span {
        self.lost_after.unwrap_or(Span::seconds(5))
    }

    pub fn batch(&self) -> u32 {
        self.batch.unwrap_or(1)
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        at_least("max-active", self.max_active.unwrap_or(1), 1)?;
        at_least("rate", self.rate.unwrap_or(1), 1)?;
        at_least("batch", self.batch(), 1)?;
        limits::BATCH_UNITS.check(self.batch() as usize)?;
        at_least("attempts", self.attempts(), 1)?;
        at_least("pause", self.pause(), Span(1))?;
        at_least("timeout", self.timeout(), Span(1))?;
        check_lost_after(self.lost_after())
    }
}

/// Leases are renewed twice a second, so a shorter time would cancel work on healthy nodes.
pub fn check_lost_after(lost_after: Span) -> Result<(), Refusal> {
    at_least("lost-after", lost_after, Span::seconds(2))
}

fn at_least<T: PartialOrd + std::fmt::Display>(setting: &str, value: T, least: T) -> Result<(), Refusal> {
    if value < least { Err(Refusal::invalid(format!("{setting} must be at least {least}"))) } else { Ok(()) }
}
