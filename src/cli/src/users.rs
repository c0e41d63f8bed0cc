//! `quorun user`, `quorun token` and `quorun log`.

use std::path::PathBuf;

use anyhow::Result;
use futures::StreamExt;
use quorun_api::{
    DeleteUser, GrantRight, ListAudit, ListSystemLog, ListTokens, ListUsers, Name, Record, RevokeRight, RevokeToken,
    Right, Scope, ShowSelf, Span, TokenInfo, UserInfo,
};
use quorun_node::setup::PrivateFile;
use quorun_sdk::{Connection, Profile};
use serde_json::json;

use crate::output::{Column, Confirm, Output, joined, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Give a user a role in the client, and make it a token, which cannot be had again
    #[command(
        after_help = "Example:\n  quorun user create shop --role producer --queues 'ORDER_*' --profile-out shop.toml"
    )]
    Create {
        name: Name,
        /// viewer, producer, worker, planner, operator, admin or monitor
        #[arg(long)]
        role: Right,
        #[command(flatten)]
        scope: Box<Scope>,
        /// Write a whole profile with the token to this new file
        #[arg(long, value_name = "FILE")]
        profile_out: Option<PathBuf>,
    },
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
    pub async fn run(self, quorun: &Connection, profile: Profile, output: Output) -> Result<()> {
        let user = match self {
            Self::Create { name, role, scope, profile_out } => {
                // The token would carry all that the user may do already.
                let wanted =
                    [quorun_api::Grant { client: quorun.client().clone(), right: role, scope: (*scope).clone() }];
                let users = quorun.call(ListUsers {}).await?;
                if let Some(known) = users.iter().find(|user| user.name == name && user.grants != wanted) {
                    let (grants, user) = (joined(&known.grants, "; "), quorun_api::quoted(&name));
                    let exists = quorun_api::Refusal::conflict(format!("user {name} exists, and has {grants}"));
                    anyhow::bail!(exists.hint(format!("quorun user grant {user} ROLE, or quorun token create {user}")));
                }
                let out = profile_out.map(ProfileFile::create).transpose()?;
                quorun.call(GrantRight { user: name.clone(), right: role, scope: *scope }).await?;
                return hand_over(quorun.create_token(name, None, None).await?, out, profile, output);
            }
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

/// It is made before the token, so that no token is lost to a wrong path.
struct ProfileFile(PrivateFile, PathBuf);

impl ProfileFile {
    fn create(path: PathBuf) -> Result<Self> {
        anyhow::ensure!(
            !path.metadata().is_ok_and(|file| file.len() > 0),
            "{} already exists, and its token would be lost",
            path.display()
        );
        Ok(Self(PrivateFile::create(&path)?, path))
    }
}

fn hand_over(
    (token, info): (String, TokenInfo),
    out: Option<ProfileFile>,
    profile: Profile,
    output: Output,
) -> Result<()> {
    let json = json!({ "id": info.id, "token": token });
    let Some(ProfileFile(mut out, path)) = out else { return output.say(&json, &token) };
    std::io::Write::write_all(&mut out.file, toml::to_string(&Profile { token, ..profile })?.as_bytes())?;
    out.keep()?;
    output.say(&json, format!("wrote the profile {}, with token {} of user {}", path.display(), info.id, info.user))
}

impl TokenVerb {
    pub async fn run(self, quorun: &Connection, profile: Profile, output: Output) -> Result<()> {
        match self {
            Self::Create { user, note, expires_in, out } => {
                let out = out.map(ProfileFile::create).transpose()?;
                hand_over(quorun.create_token(user, note, expires_in).await?, out, profile, output)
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
