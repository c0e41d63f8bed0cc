//! `quorun cluster`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use quorun_api::{ClusterInfo, NodeHash, NodeInfo, Refusal, SchedulerInfo, ShowCluster, Span, Usage, VerifyCluster};
use quorun_sdk::Connection;

use crate::output::{self, Column, Output, optional};

const LOOK_EVERY: Duration = Duration::from_millis(25);

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show the leader, the nodes and each client's scheduler
    Status {
        /// First wait, this long at most, until there is a leader and every node is alive
        #[arg(long, value_name = "DURATION")]
        wait: Option<Span>,
    },
    /// Check that all nodes hold the same data
    Verify,
    /// Let go the schedulers, destinations and jobs that a restore has held
    Resume,
}

const NODES: &[Column<NodeInfo>] = &[
    ("NODE", |node| node.name.to_string()),
    ("ADDRESS", |node| node.address.clone()),
    ("ALIVE", |node| if node.alive { "yes" } else { "no" }.to_owned()),
    ("DIALOG", |node| usage(node.dialog)),
    ("BACKGROUND", |node| usage(node.background)),
    ("WORKERS", |node| node.workers.to_string()),
    ("ROLE", |node| if node.voter { "voter" } else { "learner" }.to_owned()),
    ("NOTES", notes),
];

fn notes(node: &NodeInfo) -> String {
    let skew = Span(node.clock_skew.unsigned_abs()).rounded();
    let notes = [
        node.pending.map(|pending| pending.to_string()),
        node.draining.then(|| "draining".to_owned()),
        node.disk_is_low.then(|| "disk below its reserve".to_owned()),
        (node.clock_skew != 0)
            .then(|| format!("clock {skew} {}", if node.clock_skew > 0 { "ahead" } else { "behind" })),
    ];
    output::joined(notes.into_iter().flatten(), ", ")
}

const SCHEDULERS: &[Column<SchedulerInfo>] = &[
    ("CLIENT", |scheduler| scheduler.client.to_string()),
    ("SCHEDULER", |scheduler| scheduler.status.to_string()),
    ("ON NODE", |scheduler| optional(&scheduler.node)),
];

const HASHES: &[Column<NodeHash>] =
    &[("NODE", |node| node.name.to_string()), ("HASH", |node| optional(&node.hash) + &optional(&node.error))];

fn usage(usage: Usage) -> String {
    format!("{}/{}", usage.busy, usage.total)
}

pub fn describe_nodes(status: &ClusterInfo) -> String {
    let leader = status.leader.as_deref().unwrap_or("none that a majority confirms");
    let held = if status.held { "\nIt has been restored, and runs nothing until: quorun cluster resume" } else { "" };
    format!("leader: {leader}{held}\n\n{}", output::table(&status.nodes, NODES))
}

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Status { wait } => {
                let status = match wait {
                    Some(wait) => await_healthy(quorun, wait.into()).await?,
                    None => status(quorun).await?,
                };
                output.say(
                    &status,
                    format!("{}\n\n{}", describe_nodes(&status), output::table(&status.schedulers, SCHEDULERS)),
                )
            }
            Self::Resume => output
                .say(&quorun.call(quorun_api::ResumeCluster {}).await?, "the cluster runs its queues and jobs again"),
            Self::Verify => {
                let verified = output::meanwhile("comparing", quorun.call(VerifyCluster {})).await?;
                let verdict = if verified.agree { "\n\nThe replicas agree" } else { "\n\nCompared" };
                let table = output::table(&verified.nodes, HASHES);
                output.say(&verified, format!("{table}{verdict} at log index {}.", verified.index))?;
                if let Some(silent) = verified.nodes.iter().find(|node| node.hash.is_none()) {
                    bail!("node {} could not be compared: {}", silent.name, optional(&silent.error));
                }
                anyhow::ensure!(verified.agree, "the replicas differ");
                Ok(())
            }
        }
    }
}

/// During an election, a second look finds the new leader.
async fn status(quorun: &Connection) -> Result<ClusterInfo, Refusal> {
    match quorun.call(ShowCluster {}).await? {
        ClusterInfo { leader: None, .. } => match await_status(quorun, Duration::from_secs(2), |_| true).await? {
            Ok(status) | Err(status) => Ok(status),
        },
        status => Ok(status),
    }
}

pub async fn await_healthy(quorun: &Connection, wait: Duration) -> Result<ClusterInfo, Refusal> {
    let is_up = |node: &NodeInfo| node.alive && node.pending.is_none();
    await_status(quorun, wait, |status| status.nodes.iter().all(is_up)).await?.map_err(|status| {
        let dead = output::joined(status.nodes.iter().filter(|node| !is_up(node)).map(|node| &node.name), ", ");
        match status.leader {
            None => Refusal::unavailable(format!("after {}, there is no leader", Span::from(wait))),
            Some(_) => Refusal::not_yet(format!(
                "after {}, these nodes are not alive, or are joining, leaving or stopping: {dead}",
                Span::from(wait)
            )),
        }
    })
}

/// The first status that has a leader and is `good`, or else the last.
pub async fn await_status(
    quorun: &Connection,
    wait: Duration,
    good: impl Fn(&ClusterInfo) -> bool,
) -> Result<Result<ClusterInfo, ClusterInfo>, Refusal> {
    let (start, _spinner) = (Instant::now(), output::spinner("waiting for the cluster"));
    loop {
        let status = quorun.with_patience(wait.saturating_sub(start.elapsed())).call(ShowCluster {}).await?;
        if status.leader.is_some() && good(&status) {
            return Ok(Ok(status));
        }
        if start.elapsed() >= wait {
            return Ok(Err(status));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
