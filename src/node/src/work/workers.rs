//! The workers that are attached to this node.
//!
//! Each renewal lists them, and so renews their claims. A poll only reads the state: it returns the worker's newer
//! claims, with the lease of a renewal that listed it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quorun_api::{Caller, Fence, Name, Offer, Outcome, Polled, Refusal, WorkerId};
use quorun_machine::{Assignment, Command, Reply, Standing};
use quorun_replica::Priority;
use quorun_sdk::service::HOLD;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::TAKE_BYTES;
use crate::lease::{Leases, uptime};
use crate::replicated::{Listener, Replicated};

/// A worker that has not polled for this long is frozen or cut off.
const SILENCE: Duration = Duration::from_secs(2);
const ATTACH_WITHIN: Duration = Duration::from_secs(2);
/// A stopping worker waits for its claims to go, and that rings no bell.
const STOPPING_HOLD: Duration = Duration::from_millis(20);
const MOST_WORKERS: usize = 10_000;

#[derive(Clone)]
pub struct Workers {
    cluster: Replicated,
    leases: Leases,
    roster: Arc<Mutex<Roster>>,
}

#[derive(Default)]
struct Roster {
    /// Of the last renewal that was made.
    serial: u64,
    attached: BTreeMap<WorkerId, Attached>,
}

struct Attached {
    offer: Offer,
    connection: u64,
    /// Every renewal from this serial on lists the offer.
    since: u64,
    polled: Duration,
    bell: Arc<Notify>,
}

/// So no user can poll or report for another's worker.
fn owned(worker: WorkerId, user: &Name) -> WorkerId {
    let hash = Sha256::new().chain_update(worker.to_be_bytes()).chain_update(&**user).finalize();
    hash[..8].iter().fold(0, |id, byte| id << 8 | u64::from(*byte))
}

impl Workers {
    pub fn new(cluster: Replicated, leases: Leases) -> Self {
        Self { cluster, leases, roster: Arc::default() }
    }

    /// The serial and the offers for the next renewal.
    pub fn next_renewal(&self) -> (u64, Vec<Offer>) {
        let (mut roster, now) = (self.roster.lock(), uptime());
        roster.serial += 1;
        roster.attached.retain(|_, worker| now < worker.polled + SILENCE);
        (roster.serial, roster.attached.values().map(|worker| worker.offer.clone()).collect())
    }

    pub fn detach(&self, connection: u64) {
        if self.roster.lock().attached.extract_if(.., |_, worker| worker.connection == connection).count() > 0 {
            self.leases.renew_now();
        }
    }

    pub async fn report(&self, user: &Name, worker: WorkerId, outcomes: Vec<Outcome>) -> Reply {
        let report = Command::Report { worker: Some(owned(worker, user)), user: Some(user.clone()), outcomes };
        self.cluster.propose(&report, Priority::Normal).await
    }

    pub async fn poll(&self, connection: u64, user: &Name, offer: Offer, after: Fence) -> Result<Polled, Refusal> {
        let offer = Offer { worker: owned(offer.worker, user), ..offer };
        let caller = Caller { client: offer.client.clone(), user: user.clone(), to: None };
        let (arrived, id, hold) = (uptime(), offer.worker, if offer.concurrency > 0 { HOLD } else { STOPPING_HOLD });
        let (since, bell) = match self.refresh(connection, &offer) {
            Some(attached) => attached,
            None => self.attach(connection, &caller, offer.clone()).await?,
        };
        if self.leases.current().serial < since {
            timeout(ATTACH_WITHIN, self.leases.watch().wait_for(|lease| lease.serial >= since)).await.ok();
        }

        let rung = bell.notified();
        let look = async || {
            // It may have lost its right since it was attached.
            if let Err(denied) = self.permit(&caller, &offer).await {
                self.detach(connection);
                return Err(denied);
            }
            self.look(id, since, after, arrived).await
        };
        let polled = look().await?;
        if !polled.tasks.is_empty() {
            return Ok(polled);
        }
        timeout(hold, rung).await.ok();
        look().await
    }

    async fn permit(&self, caller: &Caller, offer: &Offer) -> Result<(), Refusal> {
        self.cluster.replica.peek(|machine| machine.permit(caller, "worker.poll", offer)).await
    }

    fn refresh(&self, connection: u64, offer: &Offer) -> Option<(u64, Arc<Notify>)> {
        let mut roster = self.roster.lock();
        let worker = roster.attached.get_mut(&offer.worker).filter(|worker| worker.offer == *offer)?;
        (worker.connection, worker.polled) = (connection, uptime());
        Some((worker.since, worker.bell.clone()))
    }

    async fn attach(&self, connection: u64, caller: &Caller, offer: Offer) -> Result<(u64, Arc<Notify>), Refusal> {
        quorun_api::check_functions(&offer.functions)?;
        self.cluster.catch_up().await?;
        self.permit(caller, &offer).await?;

        let bell = self.cluster.bell(Listener::Holder(Some(offer.worker)));
        let mut roster = self.roster.lock();
        if roster.attached.len() >= MOST_WORKERS {
            return Err(Refusal::unavailable(format!("{} has its limit of {MOST_WORKERS} workers", self.cluster.name)));
        }
        let since = roster.serial + 1;
        roster
            .attached
            .insert(offer.worker, Attached { offer, connection, since, polled: uptime(), bell: bell.clone() });
        self.leases.renew_now();
        Ok((since, bell))
    }

    async fn look(&self, id: WorkerId, since: u64, after: Fence, arrived: Duration) -> Result<Polled, Refusal> {
        // The lease is read first: every claim that the state has afterwards is renewed at least as far.
        let lease = self.leases.current();
        if lease.serial < since || self.roster.lock().attached.get(&id).is_none_or(|worker| worker.since != since) {
            return Err(Refusal::unavailable(format!("{} has no lease for the worker", self.cluster.name)));
        }
        let holder = self.cluster.holder(Some(id));
        let look = self
            .cluster
            .replica
            .peek(|machine| (machine.assignments(&holder, after, TAKE_BYTES), machine.standings(&holder)));
        let (assignments, standings) = look.await;
        let tasks = assignments.into_iter().filter_map(|assignment| match assignment {
            Assignment::Units(task, _) => Some(task),
            Assignment::Program(_) => None,
        });
        Ok(Polled {
            tasks: tasks.collect(),
            stopping: standings
                .iter()
                .filter(|(_, standing)| *standing == Standing::Cancelled)
                .map(|(fence, _)| *fence)
                .collect(),
            held: standings.into_iter().map(|(fence, _)| fence).collect(),
            lease_offset: lease.start.as_millis() as i64 - arrived.as_millis() as i64,
        })
    }
}
