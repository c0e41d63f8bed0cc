//! What a node does about the set of nodes: as the leader it carries out the plans, and when it drains it hands over.

use std::io;
use std::time::Duration;

use quorun_api::{Name, NodeInfo};
use quorun_machine::{Command, Plan};
use quorun_replica::{Member, Priority};
use tokio::time::sleep;

use crate::lease::{Leases, uptime};
use crate::replicated::{RETRY_AFTER, Replicated};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// With a lease this old, the node has no cluster to hand anything to.
const OUT_OF_CONTACT: Duration = Duration::from_secs(2);
/// Nor will what it runs be counted.
const GIVEN_UP: Duration = Duration::from_secs(10);

pub async fn run_forever(cluster: Replicated) -> anyhow::Error {
    let mut problems = Vec::new();
    loop {
        sleep(LOOK_EVERY).await;
        if !cluster.leads() {
            continue;
        }
        let mut now = Vec::new();
        // A new leader may not yet have applied that a plan is done.
        let due = async || cluster.replica.peek(|machine| machine.due_plans()).await;
        let plans = if due().await.is_empty() || cluster.catch_up().await.is_err() { Vec::new() } else { due().await };
        for (name, plan) in plans {
            now.extend(
                advance(&cluster, &name, plan)
                    .await
                    .err()
                    .map(|error| format!("the change to node {name} waits: {error}")),
            );
        }
        now.extend(hand_over(&cluster).await.err().map(|error| format!("cannot hand over: {error}")));
        now.iter().filter(|problem| !problems.contains(*problem)).for_each(|problem| tracing::warn!("{problem}"));
        problems = now;
    }
}

async fn advance(cluster: &Replicated, name: &Name, plan: Plan) -> io::Result<()> {
    let is_done = match plan.clone() {
        Plan::Join { address, voter } => {
            cluster.replica.take_in(Member { name: name.to_string(), address }, voter).await?
        }
        Plan::Leave => cluster.replica.let_go(name).await?,
    };
    if is_done {
        cluster.propose(&Command::Settled(name.clone(), plan), Priority::Normal).await.map_err(io::Error::other)?;
    }
    Ok(())
}

async fn info(cluster: &Replicated, name: &Name) -> NodeInfo {
    cluster.replica.peek(|machine| machine.node_info(name, "")).await
}

async fn hand_over(cluster: &Replicated) -> io::Result<()> {
    if cluster.leads() && info(cluster, &cluster.name).await.draining {
        let mut heirs = Vec::new();
        for name in cluster.replica.members().into_values().filter_map(|member| member.name.parse().ok()) {
            heirs.extend(Some(info(cluster, &name).await).filter(|node| node.alive && !node.draining));
        }
        cluster.replica.hand_over(|name| heirs.iter().any(|heir| *heir.name == *name)).await?;
    }
    Ok(())
}

/// Tells the cluster that the node is stopping, and waits until it runs and leads nothing.
pub async fn wind_down(cluster: &Replicated, leases: &Leases) {
    leases.announce_stop();
    loop {
        let (lease, is_known) = (leases.current(), info(cluster, &cluster.name).await.draining);
        let silence = if lease.serial == 0 { GIVEN_UP } else { uptime().saturating_sub(lease.start) };
        let is_idle = !cluster.replica.peek(|machine| machine.holds_work(&cluster.name)).await;
        if silence >= GIVEN_UP || is_idle && (is_known || silence >= OUT_OF_CONTACT) {
            hand_over(cluster).await.ok();
            return;
        }
        sleep(RETRY_AFTER).await;
    }
}
