//! The node's work processes: runs what the machine has given to this node, and reports how it ends.

mod command;
pub mod endpoint;
mod exchange;
pub mod mail;
pub mod output;
mod program;
pub mod remote;
pub mod workers;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use quorun_api::{CANCEL_GRACE, Failure, FailureKind, Fence, Outcome, Target, Task};
use quorun_machine::{Assignment, Command, Standing};
use quorun_replica::Priority;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::lease::Leases;
use crate::process::Warden;
use crate::replicated::{Listener, Replicated};

/// How much payload is read from the state in one go.
const TAKE_BYTES: usize = 4 << 20;

/// What a work process needs from its node.
#[derive(Clone)]
struct Site {
    cluster: Replicated,
    leases: Leases,
    warden: Warden,
    http: reqwest::Client,
    remotes: remote::Remotes,
    config: Arc<Config>,
    /// Where commands leave their replies.
    replies: Arc<std::path::Path>,
}

/// With no standing, the claim is gone.
type Standings = watch::Receiver<Option<Standing>>;

pub async fn run_forever(cluster: Replicated, leases: Leases, warden: Warden, config: Config) -> anyhow::Error {
    let site = match command::clear_replies(&config, cluster.member)
        .and_then(|replies| Ok((replies.into(), endpoint::client()?)))
    {
        Ok((replies, http)) => {
            Site { replies, cluster, leases, warden, http, remotes: Default::default(), config: config.into() }
        }
        Err(error) => return error,
    };
    tokio::select! {
        error = follow_claims(&site) => error,
        never = output::tidy_forever(&site) => match never {},
        never = remote::confirm_forever(&site) => match never {},
    }
}

async fn follow_claims(site: &Site) -> anyhow::Error {
    let Site { cluster, leases, .. } = site;
    let (bell, holder, mut lease) = (cluster.bell(Listener::Holder(None)), cluster.holder(None), leases.watch());
    let (mut tasks, mut running, mut last_fence) = (JoinSet::new(), HashMap::<Fence, watch::Sender<_>>::new(), 0);
    // The first renewal frees the claims of the node's previous process. All that are left are this one's.
    lease.wait_for(|lease| lease.serial > 0).await.ok();
    lease.mark_changed();

    loop {
        let rung = bell.notified();
        if lease.has_changed().unwrap_or(false) {
            let start = lease.borrow_and_update().start;
            site.warden.renew(start).await;
        }
        let (new, standings) = cluster
            .replica
            .peek(|machine| (machine.assignments(&holder, last_fence, TAKE_BYTES), machine.standings(&holder)))
            .await;
        let may_have_more = !new.is_empty();
        for assignment in new {
            last_fence = assignment.fence();
            let standing = running.entry(last_fence).or_insert(watch::Sender::new(Some(Standing::Held))).subscribe();
            tasks.spawn(run(site.clone(), assignment, standing));
        }
        let standings: HashMap<_, _> = standings.into_iter().collect();
        running.retain(|fence, sender| {
            let now = standings.get(fence).copied();
            sender.send_if_modified(|known| std::mem::replace(known, now) != now);
            now.is_some()
        });
        while let Some(ended) = tasks.try_join_next() {
            if let Err(panic) = ended {
                return panic.into();
            }
        }
        if !may_have_more {
            tokio::select! {
                () = rung => {}
                _ = lease.changed() => lease.mark_changed(),
            }
        }
    }
}

async fn run(site: Site, assignment: Assignment, standing: Standings) {
    let report = match assignment {
        Assignment::Program(program) => {
            Command::EndStep { fence: program.fence, exit: program::run(&site, *program, standing).await }
        }
        Assignment::Units(task, target) => {
            Command::Report { worker: None, user: None, outcomes: vec![handle(&site, task, target, standing).await] }
        }
    };
    site.cluster.insist(&report, Priority::Normal).await;
}

async fn handle(site: &Site, task: Task, target: Option<Target>, standing: Standings) -> Outcome {
    match target {
        Some(Target::Command(argv)) => command::run(site, task, argv, standing).await,
        Some(Target::Http(endpoint)) => {
            site.bounded(&task, standing, endpoint::post(&site.http, &task, &endpoint)).await
        }
        Some(Target::Cluster(remote)) => {
            site.bounded(&task, standing, site.remotes.deliver(&site.cluster, &task, &remote)).await
        }
        Some(Target::Smtp(mailer)) => site.bounded(&task, standing, mail::send(&task, &mailer)).await,
        None => Outcome::failed(task.fence, Failure::unreached("its handler was deleted")),
    }
}

impl Site {
    /// Runs an exchange with another host, for as long as the task's lease, claim and timeout allow.
    async fn bounded(
        &self,
        task: &Task,
        mut standing: Standings,
        exchange: impl Future<Output = anyhow::Result<Outcome>>,
    ) -> Outcome {
        let failure = tokio::select! {
            biased;
            () = self.leases.lapse(task.lost_after.into()) => Failure::lease_lapsed(task.lost_after),
            _ = standing.wait_for(|standing| matches!(standing, None | Some(Standing::Cancelled))) => {
                Failure::new(FailureKind::Lost, "its claim has ended")
            }
            () = tokio::time::sleep(task.timeout.into()) => Failure::timed_out(task.timeout),
            ended = exchange => match ended {
                Ok(outcome) => return outcome,
                Err(error) => Failure::unreached(format!("{error:#}")),
            },
        };
        Outcome::failed(task.fence, failure)
    }
    /// Has the warden pause or end a child when its standing calls for that. Never returns.
    async fn obey(&self, fence: Fence, mut standing: Standings) -> std::convert::Infallible {
        while changed_from(&mut standing, Standing::Held).await == Some(Standing::Captured) {
            let pid = self.warden.pause(fence).await;
            let tell = async {
                if let Some(pid) = pid {
                    self.cluster.insist(&Command::Paused { fence, pid }, Priority::Normal).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                _ = changed_from(&mut standing, Standing::Captured) => self.warden.resume(fence).await,
                () = tell => {}
            }
        }
        self.warden.stop(fence, CANCEL_GRACE.into()).await;
        standing.wait_for(Option::is_none).await.map(drop).ok();
        self.warden.stop(fence, Duration::ZERO).await;
        std::future::pending().await
    }
}

async fn changed_from(standing: &mut Standings, old: Standing) -> Option<Standing> {
    standing.wait_for(|standing| *standing != Some(old)).await.ok().and_then(|standing| *standing)
}
