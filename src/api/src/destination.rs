//! Where outbound queues send their units.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::{encode, is_default};
use crate::keyword::keywords;
use crate::{Name, Pattern, Refusal, Registration, Secret, Size, Span, Target, check_mail_address, limits};

/// Has outbound queues of its own. They work as inbound ones do, with the destination as their one handler.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    pub name: Name,
    /// A cluster stores every unit, in inbound queues that are named like its outbound ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub store: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub terms: Terms,
    pub target: Target,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Terms {
    /// The most queues that send at once [default: 10]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_active: Option<u32>,
    /// The most units that are sent in a second
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<u32>,
    /// How often a unit is tried; 1 turns retries off [default: no limit]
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
    /// How long a node may be out of contact before another takes over [default: 5s]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_after: Option<Span>,
    /// The nodes that may send [default: the client's group]
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
}

/// A client of another quorun cluster, or of this one.
#[derive(Debug, Clone, Hash, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remote {
    /// Only these are used, whatever addresses that cluster has for itself.
    pub addresses: Vec<String>,
    pub token: Secret,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<crate::Tls>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Name>,
}

/// An SMTP server. It takes units that hold a [`Mail`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mailer {
    /// `smtps://HOST` for TLS, `smtp://HOST` for STARTTLS, or `smtp://HOST?tls=none` for a relay that is trusted.
    pub url: String,
    pub from: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
    /// A larger spool is not attached [default: 5MiB]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attach_up_to: Option<Size>,
}

keywords!("lowercase" Security { Tls, StartTls, None });

impl Mailer {
    /// The host, the port and how the connection is protected. Only on loopback is that not at all by default.
    pub fn server(&self) -> Result<(String, u16, Security), Refusal> {
        let invalid = || {
            Refusal::invalid("the URL must be smtps://HOST[:PORT], smtp://HOST[:PORT] or smtp://HOST[:PORT]?tls=none")
        };
        let url = self
            .url
            .parse::<http::Uri>()
            .ok()
            .filter(|url| !self.url.contains('@') && url.path().len() <= 1)
            .ok_or_else(invalid)?;
        let host = url.host().filter(|host| !host.is_empty()).ok_or_else(invalid)?.trim_matches(['[', ']']);
        let (port, security) = match (url.scheme_str(), url.query()) {
            (Some("smtps"), None) => (465, Security::Tls),
            (Some("smtp"), Some("tls=none")) => (25, Security::None),
            (Some("smtp"), None) if is_loopback(host) => (25, Security::None),
            (Some("smtp"), None | Some("tls=required")) => (587, Security::StartTls),
            _ => return Err(invalid()),
        };
        Ok((host.to_owned(), url.port_u16().unwrap_or(port), security))
    }

    pub fn attach_up_to(&self) -> u64 {
        self.attach_up_to.map_or(5 << 20, |size| size.0)
    }

    fn check(&self) -> Result<(), Refusal> {
        let (host, _, security) = self.server()?;
        check_mail_address(&self.from)?;
        limits::ENDPOINT_BYTES.check(encode(self).len())?;
        Refusal::first_of([
            (self.user.is_some() != self.password.is_some(), "a user and a password go together"),
            (self.password.as_ref().is_some_and(Secret::is_hidden), "the password is from a listing, which hides it"),
            (
                self.password.is_some() && security == Security::None && !is_loopback(&host),
                "a password is not sent without TLS",
            ),
            (self.attach_up_to() > 15 << 20, "the limit for an attachment is 15MiB"),
        ])
    }
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// Checks that an address has the form `HOST:PORT`, and returns the two.
pub fn split_address(address: &str) -> Result<(&str, u16), Refusal> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let parts = parts.filter(|(host, port)| !host.is_empty() && !host.contains('/') && *port != 0);
    parts.ok_or_else(|| Refusal::invalid(format!("{address:?} is not an address of the form HOST:PORT")))
}

impl Destination {
    /// The terms on which its queues run. Only a cluster takes several units at once, and only those that it stores.
    pub fn registration(&self) -> Registration {
        let Terms { max_active, rate, attempts, pause, timeout, lost_after, group } = self.terms.clone();
        let batch = self.is_cluster().then_some(limits::BATCH_UNITS.most as u32);
        let (max_active, attempts) = (max_active.or(Some(10)), attempts.or(Some(u32::MAX)));
        Registration {
            max_active,
            rate,
            attempts,
            pause,
            timeout,
            lost_after,
            group,
            batch,
            ..Registration::new(Pattern::ALL)
        }
    }

    pub fn is_mail(&self) -> bool {
        matches!(self.target, Target::Smtp(_))
    }

    /// None unless it is a cluster.
    pub fn target_client(&self) -> Option<Name> {
        if let Target::Cluster(remote) = &self.target {
            Some(remote.client.clone().unwrap_or(Name::DEFAULT_CLIENT))
        } else {
            None
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.target, Target::Cluster(_))
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        self.registration().check()?;
        Refusal::first_of([(self.store && !self.is_cluster(), "only a cluster can store units")])?;
        match &self.target {
            Target::Command(_) => {
                Err(Refusal::invalid("a destination is a cluster, an HTTP endpoint or an SMTP server"))
            }
            Target::Http(endpoint) => endpoint.check(),
            Target::Smtp(mailer) => mailer.check(),
            Target::Cluster(remote) => {
                limits::ENDPOINT_BYTES.check(encode(remote).len())?;
                remote.addresses.iter().try_for_each(|address| split_address(address).map(drop))?;
                Refusal::first_of([
                    (remote.addresses.is_empty(), "a cluster needs at least one address"),
                    (remote.token.is_hidden(), "the token is from a listing, which hides it"),
                ])
            }
        }
    }
}
