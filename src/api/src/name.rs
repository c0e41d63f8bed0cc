//! Names and patterns, checked once when they are made.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

use crate::Refusal;
use crate::limits::{self, Limit};

/// A unit with no queue waits in a nameless queue of its own, shown as this prefix and the unit's number.
const NAMELESS: &str = "*:";

macro_rules! checked_text {
    ($(#[$doc:meta])* $type:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "SmolStr")]
        pub struct $type(SmolStr);

        impl TryFrom<SmolStr> for $type {
            type Error = Refusal;
            fn try_from(text: SmolStr) -> Result<Self, Refusal> {
                $check(text.as_str())?;
                Ok(Self(text))
            }
        }

        impl FromStr for $type {
            type Err = Refusal;
            fn from_str(text: &str) -> Result<Self, Refusal> {
                SmolStr::new(text).try_into()
            }
        }

        impl Deref for $type {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $type {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_text!(
    /// The name of a client, node, function, handler or user.
    Name,
    check_name
);
checked_text!(
    /// The name of a queue.
    QueueName,
    |text: &str| if is_nameless(text) { Ok(()) } else { check_name(text) }
);
checked_text!(
    /// A unit's transaction id, which stays the same at each attempt.
    Tid,
    |text| check_text(text, "TID", &limits::TID_BYTES)
);

fn check_text(text: &str, what: &str, limit: &Limit) -> Result<(), Refusal> {
    limit.check(text.len())?;
    if text.is_empty() {
        return Err(Refusal::invalid(format!("a {what} cannot be empty")));
    }
    if text.chars().any(char::is_control) {
        return Err(Refusal::invalid(format!("the {what} {text:?} holds a control character")));
    }
    Ok(())
}

fn check_name(text: &str) -> Result<(), Refusal> {
    check_text(text, "name", &limits::NAME_BYTES)?;
    if text.contains('*') {
        return Err(Refusal::invalid(format!("{text:?} holds a *, which can only be the last character of a pattern")));
    }
    Ok(())
}

fn is_nameless(text: &str) -> bool {
    text.strip_prefix(NAMELESS).is_some_and(|number| number.parse::<u64>().is_ok())
}

impl Name {
    /// The client that always exists.
    pub const DEFAULT_CLIENT: Name = Name::of("default");
    /// The user whose token `init` and `dev` make.
    pub const ADMIN: Name = Name::of("admin");
    /// The built-in job that removes old runs, and the function of its step.
    pub const CLEANUP: Name = Name::of("quorun.cleanup");
    /// The function that tells a destination about a run.
    pub const NOTIFICATION: Name = Name::of("quorun.notification");
    /// The function of a mail that a job sends.
    pub const MAIL: Name = Name::of("quorun.mail");
    pub const UTC: Name = Name::of("UTC");

    pub(crate) const fn of(valid: &'static str) -> Self {
        Self(SmolStr::new_static(valid))
    }

    /// The nearest name to any text.
    pub fn lossy(text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(limits::NAME_BYTES.most)];
        text.replace(|c: char| c == '*' || c.is_control(), "?").parse().unwrap_or(Self::of("?"))
    }
}

impl From<Name> for QueueName {
    fn from(name: Name) -> Self {
        Self(name.0)
    }
}

impl QueueName {
    pub fn nameless(unit: u64) -> Self {
        Self(format_smolstr!("{NAMELESS}{unit}"))
    }

    pub fn is_nameless(&self) -> bool {
        self.0.starts_with(NAMELESS)
    }
}

/// A name, or a prefix followed by `*`.
///
/// Prefixes sort before exact names, and among the patterns that match one name, a more specific one sorts later.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "SmolStr", into = "SmolStr")]
pub struct Pattern {
    exact: bool,
    stem: SmolStr,
}

impl Pattern {
    pub const ALL: Pattern = Pattern { exact: false, stem: SmolStr::new_inline("") };
    /// `*:*`, the queues of units that name none.
    pub const NAMELESS: Pattern = Pattern { exact: false, stem: SmolStr::new_inline(NAMELESS) };

    /// The exact name, or the prefix.
    pub fn stem(&self) -> &str {
        &self.stem
    }

    pub fn is_exact(&self) -> bool {
        self.exact
    }

    pub fn matches(&self, name: &str) -> bool {
        if self.exact { self.stem == name } else { name.starts_with(self.stem()) }
    }

    /// Whether this matches every name that `other` does.
    pub fn covers(&self, other: &Pattern) -> bool {
        self.matches(&other.stem) && (other.exact || !self.exact)
    }

    /// The same stem as a prefix, cut to at most `bytes`.
    pub fn widened(&self, bytes: usize) -> Pattern {
        Pattern { exact: false, stem: self.stem[..self.stem.floor_char_boundary(bytes)].into() }
    }
}

impl From<&QueueName> for Pattern {
    fn from(name: &QueueName) -> Self {
        Self { exact: true, stem: name.0.clone() }
    }
}

impl From<&Pattern> for Pattern {
    fn from(pattern: &Pattern) -> Self {
        pattern.clone()
    }
}

impl From<&Name> for Pattern {
    fn from(name: &Name) -> Self {
        Self { exact: true, stem: name.0.clone() }
    }
}

impl FromStr for Pattern {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text.strip_suffix('*') {
            Some("") => Ok(Self::ALL),
            Some(NAMELESS) => Ok(Self::NAMELESS),
            Some(prefix) => Ok(Self { exact: false, stem: prefix.parse::<Name>()?.0 }),
            None => Ok(Self::from(&text.parse::<QueueName>()?)),
        }
    }
}

impl TryFrom<SmolStr> for Pattern {
    type Error = Refusal;

    fn try_from(text: SmolStr) -> Result<Self, Refusal> {
        text.parse()
    }
}

impl From<Pattern> for SmolStr {
    fn from(pattern: Pattern) -> Self {
        format_smolstr!("{pattern}")
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.stem, if self.exact { "" } else { "*" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RefusalKind;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn names_are_limited_in_bytes() {
        assert!("x".repeat(255).parse::<Name>().is_ok());
        assert_eq!("é".repeat(128).parse::<Name>().unwrap_err().kind, RefusalKind::TooLarge);
        assert_eq!("x".repeat(129).parse::<Tid>().unwrap_err().kind, RefusalKind::TooLarge);
    }

    #[test]
    fn a_star_only_ends_a_pattern() {
        for bad in ["", "*A", "A*B", "A**", "**", "*17", "*:x", "A\n", "A\u{9b}"] {
            assert!(bad.parse::<Pattern>().is_err(), "{bad:?}");
        }
        for good in ["*", "A*", "A", "*:*", "*:17", "Größe 1"] {
            assert_eq!(pattern(good).to_string(), good);
        }
    }

    #[test]
    fn a_pattern_covers_narrower_ones() {
        assert!(pattern("A*").covers(&pattern("AB*")) && pattern("A*").covers(&pattern("A")));
        assert!(!pattern("A").covers(&pattern("A*")) && !pattern("AB*").covers(&pattern("A*")));
    }
}
