//! Why a request was not carried out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::DefinitionKey;

/// A refusal changes nothing, except that [`RefusalKind::Unavailable`] and [`RefusalKind::OutcomeUnknown`] leave
/// open whether the request took effect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
    /// The next step, usually a command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// For a request with several definitions, what is wrong with which.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mistakes: Vec<(DefinitionKey, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    Invalid,
    TooLarge,
    NotFound,
    /// The request is well formed, but the present state does not allow it.
    Conflict,
    Denied,
    /// A disk is at its reserve, or the client at its quota.
    Full,
    /// What a query waits for has not happened yet.
    NotYet,
    /// No node answered, or it has no majority, or it is busy.
    Unavailable,
    OutcomeUnknown,
}

impl Refusal {
    pub fn new(kind: RefusalKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, mistakes: Vec::new() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(RefusalKind::Invalid, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(RefusalKind::NotFound, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(RefusalKind::Conflict, message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(RefusalKind::Denied, message)
    }

    pub fn not_yet(message: impl Into<String>) -> Self {
        Self::new(RefusalKind::NotYet, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(RefusalKind::Unavailable, message)
    }

    /// Refuses as invalid, with the message of the first rule that is broken.
    pub fn first_of<const N: usize>(rules: [(bool, &str); N]) -> Result<(), Self> {
        rules.into_iter().find(|(broken, _)| *broken).map_or(Ok(()), |(_, message)| Err(Self::invalid(message)))
    }

    /// Refuses as the first mistake does, and lists up to a hundred with it.
    pub fn of_mistakes(mistakes: impl IntoIterator<Item = (DefinitionKey, Self)>) -> Result<(), Self> {
        let mistakes: Vec<_> = mistakes.into_iter().take(100).collect();
        let Some((_, first)) = mistakes.first().cloned() else { return Ok(()) };
        Err(Self { mistakes: mistakes.into_iter().map(|(key, mistake)| (key, mistake.message)).collect(), ..first })
    }

    /// Says what it is about.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// Quotes a word for a POSIX shell, so that a hint can be pasted whatever a name holds.
pub fn quoted(word: impl std::fmt::Display) -> String {
    let word = word.to_string();
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=@+,".contains(c)) {
        return word;
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
