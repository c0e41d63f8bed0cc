//! Renews the node's lease through the log.
//!
//! A renewal counts once this node has applied it, and from when it was sent. The cluster counts from when the leader
//! stamped it, which is later. So the node stops a claim's work before the cluster hands it on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::anyhow;
use quorun_api::{LEVEL, RefusalKind, Time};
use quorun_machine::{Command, Renewal};
use quorun_replica::Priority;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::access::Gate;
use crate::config::Config;
use crate::replicated::{RETRY_AFTER, Replicated};
use crate::work::workers::Workers;

const RENEW_EVERY: Duration = Duration::from_millis(500);

/// A clock that the node and its warden share, and that goes on while the machine is suspended.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// The last renewal that has been applied. Before the first, its serial is 0.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lease {
    pub serial: u64,
    pub start: Duration,
}

#[derive(Clone, Default)]
pub struct Leases {
    current: watch::Sender<Lease>,
    hurry: Arc<Notify>,
    is_stopping: Arc<AtomicBool>,
}

impl Leases {
    pub fn current(&self) -> Lease {
        *self.current.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<Lease> {
        self.current.subscribe()
    }

    /// Ready once the lease is `lost_after` old.
    pub async fn lapse(&self, lost_after: Duration) {
        while let Some(left) = self.current().start.saturating_add(lost_after).checked_sub(uptime()) {
            sleep(left).await;
        }
    }

    pub fn announce_stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.renew_now();
    }

    /// The node has news for the cluster.
    pub fn renew_now(&self) {
        self.hurry.notify_one();
    }
}

pub async fn renew_forever(
    config: Config,
    cluster: Replicated,
    gate: Gate,
    leases: Leases,
    workers: Workers,
) -> anyhow::Error {
    gate.enrol().await;
    let mut disk_is_low = false;
    let (mut incarnation, mut leaders) = (next_incarnation(&cluster).await, cluster.replica.leader());
    loop {
        leaders.mark_unchanged();
        let start = uptime();
        let (serial, workers) = workers.next_renewal();
        let Config { name: node, dialog, background, reserved, os, .. } = config.clone();
        // Once it is low, it needs a tenth more, so that sends are not taken and refused by turns.
        let reserve = config.disk_reserve.0.saturating_add(if disk_is_low { config.disk_reserve.0 / 10 } else { 0 });
        disk_is_low = free_disk(&config.data) < reserve;
        let (replica, member) = (&cluster.replica, cluster.member);
        replica.set_short_of_disk(disk_is_low);
        let renewal = Renewal {
            node,
            member,
            incarnation,
            serial,
            dialog,
            background,
            reserved,
            os,
            workers,
            disk_is_low,
            address: replica.members().remove(&member).map(|member| member.address).unwrap_or_default(),
            voter: replica.voters().contains(&member),
            level: LEVEL,
            stopping: leases.is_stopping.load(Ordering::Relaxed),
            wall: Some(Time::now()),
        };
        match cluster.propose(&Command::Renew(renewal), Priority::Urgent).await {
            Ok(_) => {
                leases.current.send_replace(Lease { serial, start });
                tokio::select! {
                    () = sleep(RENEW_EVERY) => {}
                    () = leases.hurry.notified() => {}
                    _ = leaders.changed() => {}
                }
            }
            Err(refusal) if refusal.kind == RefusalKind::Unavailable => sleep(RETRY_AFTER).await,
            Err(refusal) if refusal.kind == RefusalKind::Denied => {
                return refusal.hint("empty its data folder before you add it again").into();
            }
            // A last renewal of this node's previous process has been committed late.
            Err(_) if leases.current().serial == 0 => incarnation = next_incarnation(&cluster).await,
            Err(_) => return anyhow!("another process has started as node {}", cluster.name),
        }
    }
}

/// In bytes. A disk that cannot be asked counts as full.
pub fn free_disk(folder: &std::path::Path) -> u64 {
    nix::sys::statvfs::statvfs(folder).map_or(0, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()))
}

async fn next_incarnation(cluster: &Replicated) -> u64 {
    while cluster.catch_up().await.is_err() {
        sleep(RETRY_AFTER).await;
    }
    cluster.replica.peek(|machine| machine.incarnation(&cluster.name)).await + 1
}
