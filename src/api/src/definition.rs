//! What administrators define. Run-time state is kept apart, so applying a definition again moves nothing.

use serde::{Deserialize, Serialize};

use crate::keyword::keywords;
use crate::{Handler, Name, Pattern, Refusal, Registration, Span, limits};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, strum::EnumTryAs)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Registration(Registration),
    Handler(Handler),
    Group(Group),
    Settings(Settings),
}

/// Names a definition within its client.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefinitionKey {
    Registration(Pattern),
    Handler(Name),
    Group(Name),
    Settings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefinitionKind {
    Registration,
    Handler,
    Group,
    Settings,
}

impl Definition {
    pub fn key(&self) -> DefinitionKey {
        match self {
            Self::Registration(registration) => DefinitionKey::Registration(registration.pattern.clone()),
            Self::Handler(handler) => DefinitionKey::Handler(handler.name.clone()),
            Self::Group(group) => DefinitionKey::Group(group.name.clone()),
            Self::Settings(_) => DefinitionKey::Settings,
        }
    }

    pub fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Registration(registration) => registration.check(),
            Self::Handler(handler) => handler.check(),
            Self::Group(group) => group.check(),
            Self::Settings(_) => Ok(()),
        }
    }
}

/// A named set of nodes, for all clients.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Group {
    pub name: Name,
    #[cfg_attr(feature = "clap", arg(required = true))]
    pub nodes: Vec<Name>,
}

impl Group {
    /// `DEFAULT` is all nodes, and is never stored or listed.
    pub fn is_default(name: &Name) -> bool {
        name.eq_ignore_ascii_case("DEFAULT")
    }

    fn check(&self) -> Result<(), Refusal> {
        if Self::is_default(&self.name) {
            return Err(Refusal::invalid("the group DEFAULT is always all nodes"));
        }
        if self.nodes.is_empty() {
            return Err(Refusal::invalid("a group needs at least one node"));
        }
        limits::GROUP_NODES.check(self.nodes.len())
    }
}

keywords!("lowercase" Keep { Errors, All, None });

/// A client's own settings.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Settings {
    /// The nodes that run its queues, unless a registration names others [default: DEFAULT, all nodes]
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// Which ended units `unit trace` remembers: errors, all or none [default: errors]
    #[cfg_attr(feature = "clap", arg(long, value_name = "WHICH"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<Keep>,
    /// For how long [default: 7d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_for: Option<Span>,
    /// How long a chosen TID is recognised after its unit has ended [default: 7d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tid_retention: Option<Span>,
}

impl Settings {
    pub const DEFAULT: Self = Self { group: None, keep: None, keep_for: None, tid_retention: None };

    pub fn keep(&self) -> Keep {
        self.keep.unwrap_or(Keep::Errors)
    }

    pub fn keep_for(&self) -> Span {
        self.keep_for.unwrap_or(Span::days(7))
    }

    pub fn tid_retention(&self) -> Span {
        self.tid_retention.unwrap_or(Span::days(7))
    }
}
