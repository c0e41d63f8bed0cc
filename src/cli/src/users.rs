//! `quorun user`, `quorun token` and `quorun log`.

use std::path::PathBuf;

use anyhow::Result;
use futures::StreamExt;
use quorun_api::{
    DeleteUser, GrantRight, ListAudit, ListSystemLog, ListTokens, ListUsers, Name, Record, RevokeRight, RevokeToken,
    ShowSelf, Span, TokenInfo, UserInfo,
};
use quorun_node::setup::PrivateFile;
use quorun_sdk::{Connection, Profile};
use serde_json::json;

use crate::output::{Column, Confirm, Output, joined, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Give a user a role or a right in the client. A user comes to be with the first
    #[command(
        after_help = "Examples:\n  quorun user grant shop producer --queues 'ORDER_*'\n  quorun user grant ann run-command --commands backup\n  quorun token create shop --out shop.toml"
    )]
    Grant(Box<GrantRight>),
    /// Take back a user's grants of a role or a right in the client
    Revoke(RevokeRight),
    /// List the users of all clients
    List,
    /// Show who you are, and what you may do
    #[command(name = "self")]
    Own,
    /// Delete a user, with all its tokens. Its units and jobs no longer start
    Delete {
        #[command(flatten)]
        delete: DeleteUser,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(clap::Subcommand)]
pub enum TokenVerb {
    /// Make a token for a user, and print it. It cannot be had again
    Create {
        user: Name,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        /// When it ends [default: never]
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<Span>,
        /// Write a whole profile with it to this new file, and do not print it
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// List the tokens, by their ids
    List,
    /// End a token, and the connections that it has opened
    Revoke(RevokeToken),
}

#[derive(clap::Subcommand)]
pub enum LogVerb {
    /// Who changed what, and who was denied; newest first
    Audit {
        #[command(flatten)]
        list: ListAudit,
        #[command(flatten)]
        last: Last,
    },
    /// Elections, lost nodes, take-overs and mode switches; newest first
    System(Last),
}

#[derive(clap::Args)]
pub struct Last {
    /// How many entries
    #[arg(long, value_name = "N", default_value_t = 100)]
    last: usize,
}

const USERS: &[Column<UserInfo>] =
    &[("USER", |user| user.name.to_string()), ("GRANTS", |user| joined(&user.grants, "; "))];

const TOKENS: &[Column<TokenInfo>] = &[
    ("ID", |token| token.id.clone()),
    ("USER", |token| token.user.to_string()),
    ("CREATED", |token| token.created.to_string()),
    ("EXPIRES", |token| optional(&token.expires)),
    ("NOTE", |token| optional(&token.note)),
];

const AUDIT: &[Column<Record>] = &[
    ("TIME", |record| record.time.to_string()),
    ("USER", |record| optional(&record.user)),
    ("CLIENT", |record| optional(&record.client)),
    ("WHAT", |record| record.what.clone() + if record.denied { " (denied)" } else { "" }),
    ("DETAIL", |record| record.detail.clone()),
];

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let user = match self {
            Self::Grant(grant) => quorun.call(*grant).await?,
            Self::Revoke(revoke) => quorun.call(revoke).await?,
            Self::Own => quorun.with_client(Name::DEFAULT_CLIENT).call(ShowSelf {}).await?,
            Self::List => return output.rows(quorun.call(ListUsers {}).await?, USERS, "").await,
            Self::Delete { delete, confirm } => {
                confirm.ask(format!("Delete user {}? Its units and jobs will no longer start.", delete.name))?;
                quorun.call(delete.clone()).await?;
                return output.say(&delete, format!("deleted user {}", delete.name));
            }
        };
        let grants = if user.grants.is_empty() { "no rights".to_owned() } else { joined(&user.grants, "; ") };
        output.say(&user, format!("user {} has {grants}", user.name))
    }
}

impl TokenVerb {
    pub async fn run(self, quorun: &Connection, profile: Profile, output: Output) -> Result<()> {
        match self {
            Self::Create { user, note, expires_in, out: None } => {
                let (token, info) = quorun.create_token(user, note, expires_in).await?;
                output.say(&json!({ "id": info.id, "token": token }), &token)
            }
            Self::Create { user, note, expires_in, out: Some(path) } => {
                anyhow::ensure!(!path.exists(), "{} already exists, and its token would be lost", path.display());
                let mut out = PrivateFile::create(&path)?;
                let (token, info) = quorun.create_token(user, note, expires_in).await?;
                std::io::Write::write_all(&mut out.file, toml::to_string(&Profile { token, ..profile })?.as_bytes())?;
                out.keep()?;
                output.say(
                    &info,
                    format!("wrote the profile {}, with token {} of user {}", path.display(), info.id, info.user),
                )
            }
            Self::List => output.rows(quorun.call(ListTokens {}).await?, TOKENS, "No tokens.").await,
            Self::Revoke(revoke) => {
                let token = quorun.call(revoke).await?;
                output.say(&token, format!("revoked token {} of user {}", token.id, token.user))
            }
        }
    }
}

impl LogVerb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Audit { list, last } => output.list(quorun.list(list).take(last.last), AUDIT, "No changes.").await,
            Self::System(Last { last }) => {
                output
                    .list(
                        quorun.list(ListSystemLog::default()).take(last),
                        &[AUDIT[0], AUDIT[3], AUDIT[4]],
                        "Nothing has happened.",
                    )
                    .await
            }
        }
    }
}
