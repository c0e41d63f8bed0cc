//! `quorun node`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use quorun_api::{
    AddNode, ClusterInfo, DrainNode, Name, NodeInfo, PromoteNode, Refusal, RemoveNode, ReplaceNode, ShowCluster, Span,
    quoted,
};
use quorun_node::config::{Config, Member};
use quorun_node::setup;
use quorun_sdk::Connection;
use serde_json::json;

use crate::cluster;
use crate::output::{Confirm, Output};
use crate::serve::Configured;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Invite a node. It joins once it runs, and votes once it has caught up
    #[command(
        after_help = "Example:\n  quorun node add d=127.0.0.1:7430 --like shop/a/quorun.toml\n  quorun serve --config shop/d/quorun.toml"
    )]
    Add {
        #[arg(value_name = "NAME=HOST:PORT")]
        node: Member,
        /// It only adds work processes, and does not vote
        #[arg(long)]
        learner: bool,
        /// Write its configuration, with the secrets and sizes of this member's
        #[arg(long, value_name = "FILE")]
        like: Option<PathBuf>,
        /// Gets NAME/quorun.toml [default: the folder above that file's]
        #[arg(long, requires = "like")]
        dir: Option<PathBuf>,
    },
    /// Let a learner vote
    Promote(Awaited<PromoteNode>),
    /// Take a node out of the cluster, once what it runs has ended
    Remove {
        #[command(flatten)]
        remove: Awaited<RemoveNode>,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Take in a node with an emptied data folder, or at a new address, in place of the old one
    Replace(Awaited<ReplaceNode>),
    /// Give a node no new work, move its leaderships, and wait for what it runs
    Drain(Awaited<DrainNode>),
    /// Print the administrator's profile, for nodes that were given only a secret
    Profile(Configured),
    /// Fail unless the node on this host runs, as a container's health check needs it
    Health {
        /// And has a majority
        #[arg(long)]
        ready: bool,
        #[command(flatten)]
        config: Configured,
    },
}

#[derive(clap::Args)]
pub struct Awaited<Change: clap::Args> {
    #[command(flatten)]
    change: Change,
    /// How long to wait until it is done. It goes on after that
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: Span,
}

impl Verb {
    pub async fn run(self, connect: impl Fn() -> Result<Connection, Refusal>, output: Output) -> Result<()> {
        let connect = || connect().map(|quorun| quorun.with_client(Name::DEFAULT_CLIENT));
        let has_joined =
            |node: Option<&NodeInfo>, _: &ClusterInfo| node.is_some_and(|node| node.alive && node.pending.is_none());
        match self {
            Self::Add { node, learner, like, dir } => add(&connect()?, output, node, learner, like, dir).await,
            Self::Promote(it) => it.run(&connect()?, output, it.change.name.clone(), "a voter", has_joined).await,
            Self::Replace(it) => it.run(&connect()?, output, it.change.name.clone(), "back", has_joined).await,
            Self::Remove { remove: it, confirm } => {
                confirm.ask(format!("Remove node {} from the cluster?", it.change.name))?;
                it.run(&connect()?, output, it.change.name.clone(), "removed", |node, _| node.is_none()).await
            }
            Self::Drain(it) if it.change.undo => {
                it.run(&connect()?, output, it.change.name.clone(), "in service", |_, _| true).await
            }
            Self::Drain(it) => {
                let is_drained = |node: Option<&NodeInfo>, status: &ClusterInfo| {
                    let has_heir = status.nodes.iter().any(|other| other.voter && other.alive && !other.draining);
                    node.is_none_or(|node| {
                        node.dialog.busy + node.background.busy == 0
                            && !(has_heir && status.leader.as_ref() == Some(&node.name))
                    })
                };
                it.run(&connect()?, output, it.change.name.clone(), "drained", is_drained).await
            }
            Self::Health { ready, config } => {
                let text = setup::ask_health(&config.read()?, if ready { "/readyz" } else { "/healthz" }).await?;
                output.say(&text, &text)
            }
            Self::Profile(config) => {
                let config = config.read()?;
                let token = config.admin_token().context(
                    "the node has only the hash of the administrator's token, which `quorun init` wrote to admin.toml",
                )?;
                // A port that is forwarded from loopback needs TLS too.
                let profile = setup::profile(&Config { tls_always: true, ..config }, token)?;
                output.say(&profile, toml::to_string(&profile)?.trim_end())
            }
        }
    }
}

impl<Change: clap::Args + quorun_api::Operation + Clone> Awaited<Change> {
    async fn run(
        &self,
        quorun: &Connection,
        output: Output,
        name: Name,
        then: &str,
        is_done: impl Fn(Option<&NodeInfo>, &ClusterInfo) -> bool,
    ) -> Result<()> {
        quorun.call(self.change.clone()).await?;
        let is_done = |status: &ClusterInfo| is_done(status.nodes.iter().find(|node| node.name == name), status);
        let late = |_| {
            Refusal::not_yet(format!(
                "after {}, node {name} is not yet {then}; the cluster goes on with that",
                self.timeout
            ))
            .hint("quorun cluster status, and the leader's log")
        };
        output.say(
            &cluster::await_status(quorun, self.timeout.into(), is_done).await?.map_err(late)?,
            format!("node {name} is {then}"),
        )
    }
}

async fn add(
    quorun: &Connection,
    output: Output,
    node: Member,
    learner: bool,
    like: Option<PathBuf>,
    dir: Option<PathBuf>,
) -> Result<()> {
    let members = quorun
        .call(ShowCluster {})
        .await?
        .nodes
        .into_iter()
        .map(|NodeInfo { name, address, .. }| Member { name, address });
    let joining = |like: PathBuf| {
        let dir = dir.unwrap_or(std::path::absolute(&like)?.ancestors().nth(2).unwrap_or("/".as_ref()).to_owned());
        setup::joining(&dir, Config::read(Some(&like))?, members.collect(), node.clone())
    };
    let file = like.map(joining).transpose()?;
    quorun.call(AddNode { name: node.name.clone(), address: node.address.clone(), learner }).await?;
    setup::write_new(file.as_slice()).context("the node is invited, but has no new configuration")?;
    let path = file.map(|(path, _)| path);
    let start =
        path.as_ref().map(|path| format!(":\n  quorun serve --config {}", quoted(path.display()))).unwrap_or_default();
    output.say(
        &json!({ "name": node.name, "config": path }),
        format!(
            "node {} joins once it runs{start}\nAdd {} to the addresses in your profiles.",
            node.name, node.address
        ),
    )
}
