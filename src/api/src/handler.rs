//! What runs a function, other than a worker.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Mailer, Name, Pattern, Refusal, Remote, limits};

/// Runs the functions that match its patterns. Workers need no definition: they offer their functions themselves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Handler {
    pub name: Name,
    pub functions: Vec<Pattern>,
    pub target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Target {
    /// A program and its arguments, run with no shell. It gets the delivery on stdin.
    Command(Vec<String>),
    Http(Endpoint),
    /// Only for a destination.
    Cluster(Remote),
    /// Only for a destination.
    Smtp(Mailer),
}

/// Gets each delivery as the body of a POST, signed as Standard Webhooks specifies.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// `whsec_` and a key in base64. With none, a handler that is set again keeps the one that it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

/// Text that is stored and used, and never shown again.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::HIDDEN)
    }
}

impl Secret {
    /// Stands for a header's value, or a URL's query, in listings.
    const HIDDEN: &str = "(hidden)";

    pub(crate) fn is_hidden(&self) -> bool {
        self.0 == Self::HIDDEN
    }

    fn hide(&mut self) {
        self.0 = Self::HIDDEN.to_owned();
    }

    fn keep(&mut self, known: Option<&Self>) {
        *self = known.filter(|_| self.is_hidden()).unwrap_or(self).clone();
    }

    pub fn signing_key(key: &[u8]) -> Self {
        Self(format!("whsec_{}", BASE64_STANDARD.encode(key)))
    }
}

impl Endpoint {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.0.len());
        let secret = self.secret.as_ref().map(|secret| &secret.0);
        limits::ENDPOINT_BYTES.check(self.url.len() + headers.sum::<usize>() + secret.map_or(0, String::len))?;

        let url = self.url.parse::<http::Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let Some(authority) = url.as_ref().and_then(http::Uri::authority).filter(|it| !it.host().is_empty()) else {
            return Err(Refusal::invalid("the URL must be a whole one, that starts with http:// or https://"));
        };
        if self.url.ends_with(Secret::HIDDEN) {
            return Err(Refusal::invalid("the URL is from a listing, which hides its query"));
        }
        if authority.as_str().contains('@') {
            return Err(Refusal::invalid("a URL is shown in listings, so it cannot hold a user or a password")
                .hint("give them as --header 'Authorization: Basic …'"));
        }
        for (name, Secret(value)) in &self.headers {
            let name =
                http::HeaderName::try_from(name).map_err(|_| Refusal::invalid("a header's name is malformed"))?;
            if value == Secret::HIDDEN {
                return Err(Refusal::invalid(format!("the value of header {name} is from a listing, which hides it")));
            }
            if http::HeaderValue::try_from(value).is_err() {
                return Err(Refusal::invalid(format!("the value of header {name} is malformed")));
            }
        }
        let key = |secret: &String| BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok();
        if secret.and_then(key).is_none_or(|key| key.len() < 24) {
            return Err(Refusal::invalid("an HTTP endpoint needs a secret: whsec_ and at least 24 bytes in base64"));
        }
        Ok(())
    }
}

impl Target {
    /// Fills in what is left out, or hidden as in a listing, from the target as it is known. A hidden value is kept only
    /// for the same address, so that it cannot be sent elsewhere by one who does not know it.
    pub fn keep_secrets(&mut self, known: &Target) {
        match (self, known) {
            (Self::Http(new), Self::Http(known)) => {
                new.secret = new.secret.take().or(known.secret.clone());
                if new
                    .url
                    .strip_suffix(Secret::HIDDEN)
                    .is_some_and(|start| start.ends_with('?') && known.url.starts_with(start))
                {
                    new.url = known.url.clone();
                }
                new.headers
                    .iter_mut()
                    .filter(|_| new.url == known.url)
                    .for_each(|(name, value)| value.keep(known.headers.get(name)));
            }
            (Self::Cluster(new), Self::Cluster(known)) if new.addresses == known.addresses => {
                new.token.keep(Some(&known.token))
            }
            (Self::Smtp(new), Self::Smtp(known)) if new.url == known.url => {
                new.password.iter_mut().for_each(|password| password.keep(known.password.as_ref()));
            }
            _ => {}
        }
    }

    pub fn hide_secrets(&mut self) {
        match self {
            Self::Command(_) => {}
            Self::Cluster(remote) => remote.token.hide(),
            Self::Smtp(mailer) => mailer.password.iter_mut().for_each(Secret::hide),
            Self::Http(endpoint) => {
                endpoint.secret = None;
                if let Some(query) = endpoint.url.find('?') {
                    endpoint.url.replace_range(query + 1.., Secret::HIDDEN);
                }
                endpoint.headers.values_mut().for_each(Secret::hide);
            }
        }
    }
}

/// As a listing has it.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Command(argv) => f.write_str(&argv.iter().map(crate::quoted).collect::<Vec<_>>().join(" ")),
            Self::Http(endpoint) => write!(f, "POST {}", endpoint.url),
            Self::Cluster(Remote { addresses, client, .. }) => {
                write!(f, "client {} at {}", client.as_ref().unwrap_or(&Name::DEFAULT_CLIENT), addresses.join(", "))
            }
            Self::Smtp(mailer) => f.write_str(&mailer.url),
        }
    }
}

impl Handler {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        check_functions(&self.functions)?;
        match &self.target {
            Target::Command(argv) => check_argv(argv),
            Target::Http(endpoint) => endpoint.check(),
            Target::Cluster(_) | Target::Smtp(_) => Err(Refusal::invalid("a handler is a command or an HTTP endpoint")),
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
    check_arguments(argv)
}

pub(crate) fn check_arguments(argv: &[String]) -> Result<(), Refusal> {
    if argv.iter().any(|argument| argument.contains('\0')) {
        return Err(Refusal::invalid("a program's argument cannot hold a zero byte"));
    }
    limits::ARGUMENT_BYTES.check(argv.iter().map(|argument| argument.len() + 1).sum())
}
