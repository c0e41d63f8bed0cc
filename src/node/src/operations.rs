//! The one way in for every operation, whichever interface it came through.

use std::time::Duration;

use quorun_api::encoding::encode;
use quorun_api::{Caller, Change, ClusterInfo, Name, NodeHash, Probe, Query, Refusal, RefusalKind, Request, Verified};
use quorun_machine::{Command, Once, Reply};
use quorun_replica::Priority;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::checks;
use crate::replicated::Replicated;

/// A query that waits looks again no sooner than this, however fast the log moves.
const LOOK_EVERY: Duration = Duration::from_millis(3);
const ANSWER_WITHIN: Duration = Duration::from_millis(500);
const CONFIRM_LEADER_WITHIN: Duration = Duration::from_secs(1);

pub async fn call(cluster: &Replicated, caller: Caller, once: Option<Once>, wait: Duration, request: Request) -> Reply {
    match request {
        Request::Change(change) => {
            Refusal::first_of([(once.is_none() && !change.is_repeatable(), "a change needs a ticket")])?;
            if let Some(refusal) = cluster.replica.peek(|machine| machine.obstacle(&change)).await {
                // An earlier sending of it may be in the log, and only the log can tell.
                let Some(once) = once else { return Err(refusal) };
                return cluster.propose(&Command::Refuse { once, user: caller.user, refusal }, Priority::Normal).await;
            }
            if let Change::WriteStep(_) = change {
                // It may write to this node's disk before it reaches the log.
                cluster.catch_up().await?;
                cluster.replica.peek(|machine| machine.permit(&caller, change.name(), &change)).await?;
            }
            let propose = |change| cluster.propose(&Command::Change { caller, once, change }, Priority::Normal);
            match change {
                Change::WriteStep(write) => crate::work::output::write_step(cluster, write, propose).await,
                change => propose(checks::schedules(change).await?).await,
            }
        }
        Request::Query(query) => self::query(cluster, caller, query, wait).await,
        Request::Probe(probe) => self::probe(cluster, caller, probe).await,
    }
}

async fn probe(cluster: &Replicated, caller: Caller, probe: Probe) -> Reply {
    let confirmed = match probe {
        Probe::ShowCluster(_) => matches!(timeout(CONFIRM_LEADER_WITHIN, cluster.catch_up()).await, Ok(Ok(()))),
        _ => cluster.catch_up().await.map(|()| true)?,
    };
    // Before its first entry a cluster has no users, and only the administrator can have got this far.
    if caller.user != Name::ADMIN || !matches!(probe, Probe::ShowCluster(_)) {
        cluster.replica.peek(|machine| machine.permit(&caller, probe.name(), &probe)).await?;
    }
    Ok(match probe {
        Probe::ShowCluster(_) => encode(&status(cluster, &caller.user, confirmed).await?),
        Probe::CheckJob(check) => encode(&checks::job(cluster, caller, check.name).await?),
        Probe::TestDestination(test) => encode(&checks::destination(cluster, caller, test.name).await?),
        Probe::VerifyCluster(_) => encode(&verify(cluster).await?),
    })
}

pub async fn query(cluster: &Replicated, caller: Caller, query: Query, wait: Duration) -> Reply {
    let (deadline, mut applied) = (Instant::now() + wait, cluster.replica.applied());
    cluster.catch_up().await?;
    loop {
        applied.mark_unchanged();
        let (caller, query, started) = (caller.clone(), query.clone(), Instant::now());
        let reply = cluster.replica.scan(move |machine| machine.query(&caller, query)).await;
        let not_yet = reply.as_ref().is_err_and(|refusal| refusal.kind == RefusalKind::NotYet);
        // Waiting takes at most a tenth of the machine's time.
        let pause = LOOK_EVERY.max(9 * started.elapsed());
        if !not_yet || timeout_at(deadline, async { tokio::join!(sleep(pause), applied.changed()) }).await.is_err() {
            return reply;
        }
    }
}

async fn status(cluster: &Replicated, user: &Name, confirmed: bool) -> Result<ClusterInfo, Refusal> {
    let voters = cluster.replica.voters();
    let leader = cluster.replica.leader().borrow().filter(|_| confirmed).map(|leader| leader.member);
    let (members, answering) = (cluster.replica.members(), cluster.replica.keeping_up(ANSWER_WITHIN).await);
    let info = cluster.replica.peek(|machine| {
        let mut info = ClusterInfo {
            leader: None,
            term: cluster.replica.term(),
            nodes: Vec::new(),
            schedulers: machine.schedulers(user),
            held: machine.is_held(),
        };
        for (id, member) in members {
            let mut node = machine.node_info(&member.name.parse()?, &member.address);
            // The log takes a moment to notice a death, and without a majority it notices nothing.
            node.applied = answering.get(&id).copied();
            node.alive = node.applied.is_some() && (node.alive || !confirmed);
            node.voter = voters.contains(&id);
            info.leader = info.leader.or((Some(id) == leader).then(|| node.name.clone()));
            info.nodes.push(node);
        }
        for (name, address) in machine.invited() {
            if info.nodes.iter().all(|node| node.name != *name) {
                info.nodes.push(machine.node_info(name, address));
            }
        }
        info.nodes.sort_by_key(|node| node.name.clone());
        Ok(info)
    });
    info.await
}

async fn verify(cluster: &Replicated) -> Result<Verified, Refusal> {
    let comparison = cluster.replica.compare().await.map_err(|reason| cluster.unavailable(reason))?;
    let mut nodes = Vec::new();
    for (member, hash) in comparison.hashes {
        let (hash, error) = (hash.as_ref().ok().map(|hash| format!("{hash:032x}")), hash.err());
        nodes.push(NodeHash { name: member.name.parse()?, hash, error });
    }
    nodes.sort_by_key(|node| node.name.clone());
    let agree = nodes.iter().all(|node| node.hash.is_some() && node.hash == nodes[0].hash);
    Ok(Verified { agree, index: comparison.index, nodes })
}
