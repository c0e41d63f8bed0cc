//! Users, their rights and tokens, and the logs of who did what.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::{Grant, Name, Right, Scope, Span, Time};

/// Gives a user a role or a right in the client. A user comes to be with the first.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct GrantRight {
    pub user: Name,
    /// A role: viewer, producer, worker, planner, operator, admin or monitor. Or a right: view, send, raise, serve, pull,
    /// read-payloads, operate, plan, release, modify, read-logs, read-spool, act-as, run-command, configure or audit
    pub right: Right,
    #[cfg_attr(feature = "clap", command(flatten))]
    #[serde(default)]
    pub scope: Scope,
}

/// Takes back a user's grants of a role or a right in the client, whatever their patterns.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct RevokeRight {
    pub user: Name,
    pub right: Right,
}

/// With all its tokens.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct DeleteUser {
    pub name: Name,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListUsers {}

/// The user who asks.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowSelf {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserInfo {
    pub name: Name,
    pub grants: Vec<Grant>,
}

/// The token is made by whoever asks, and only its hash travels.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateToken {
    pub user: Name,
    /// In lower-case hexadecimal.
    pub sha256: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lifetime: Option<Span>,
}

/// Also ends the connections that it has opened.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct RevokeToken {
    /// As `token list` shows it
    pub id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTokens {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenInfo {
    /// The start of its hash.
    pub id: String,
    pub user: Name,
    pub note: Option<String>,
    pub created: Time,
    pub expires: Option<Time>,
}

/// Who changed what, newest first. A cluster administrator sees all clients from the default one.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ListAudit {
    /// Only what this user did
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u64>,
}

/// What happened to the cluster, newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListSystemLog {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub time: Time,
    /// None in the system log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Name>,
    /// The operation, or the kind of event.
    pub what: String,
    pub detail: String,
    /// The user lacked the right.
    #[serde(default, skip_serializing_if = "is_default")]
    pub denied: bool,
}

/// Opens a session of the console, or a link that opens one. Either ends with the token that it comes from.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenSession {
    /// Of a secret that the caller has made, in lower-case hexadecimal.
    pub sha256: String,
    /// Of one of the caller's tokens, or of a link, which is then used up.
    pub by: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub link: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloseSession {
    pub sha256: String,
}

/// Who asks, and in which client.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Caller {
    pub client: Name,
    pub user: Name,
    /// The destination whose outbound queues are meant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Name>,
}
