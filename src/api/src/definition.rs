//! What administrators define. Run-time state is kept apart, so applying a definition again moves nothing.

use serde::{Deserialize, Serialize};

use crate::{Name, Pattern, Refusal, Span, limits};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, strum::EnumTryAs)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Registration(Registration),
    Handler(Handler),
}

/// Names a definition within its client.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefinitionKey {
    Registration(Pattern),
    Handler(Name),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefinitionKind {
    Registration,
    Handler,
}

impl Definition {
    pub fn key(&self) -> DefinitionKey {
        match self {
            Self::Registration(registration) => DefinitionKey::Registration(registration.pattern.clone()),
            Self::Handler(handler) => DefinitionKey::Handler(handler.name.clone()),
        }
    }

    pub fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Registration(registration) => registration.check(),
            Self::Handler(handler) => handler.check(),
        }
    }
}

/// Lets the queues that match a pattern run by themselves, and says how.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Registration {
    /// A queue's name, or a prefix and *. An exact name beats a prefix, and a longer prefix a shorter one
    pub pattern: Pattern,
    /// How long a queue keeps its work process while others wait [default: 2s]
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
}

impl Registration {
    /// With every setting at its default.
    pub const fn new(pattern: Pattern) -> Self {
        Self { pattern, maxtime: None, attempts: None, pause: None, timeout: None, lost_after: None }
    }

    pub fn maxtime(&self) -> Span {
        self.maxtime.unwrap_or(Span::seconds(2))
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

    fn check(&self) -> Result<(), Refusal> {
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

/// Runs the functions that match its patterns. Workers need no definition: they offer their functions themselves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Handler {
    pub name: Name,
    pub functions: Vec<Pattern>,
    pub target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Target {
    /// A program and its arguments, run with no shell. It gets the delivery on stdin.
    Command(Vec<String>),
}

impl Handler {
    fn check(&self) -> Result<(), Refusal> {
        check_functions(&self.functions)?;
        match &self.target {
            Target::Command(argv) => check_argv(argv),
        }
    }
}

/// Checks the function patterns of a handler or a worker.
pub fn check_functions(functions: &[Pattern]) -> Result<(), Refusal> {
    if functions.is_empty() {
        return Err(Refusal::invalid("a handler needs at least one function"));
    }
    limits::FUNCTION_PATTERNS.check(functions.len())
}

pub fn check_argv(argv: &[String]) -> Result<(), Refusal> {
    if argv.first().is_none_or(String::is_empty) {
        return Err(Refusal::invalid("the program's name is missing"));
    }
    if argv.iter().any(|argument| argument.contains('\0')) {
        return Err(Refusal::invalid("a program's argument cannot hold a zero byte"));
    }
    limits::ARGUMENT_BYTES.check(argv.iter().map(|argument| argument.len() + 1).sum())
}
