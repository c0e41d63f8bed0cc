//! A member's background duties: following the leadership, keeping the log short, and giving disk back.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;

use crate::types::{Leader, Types};
use crate::{Machine, Replica};

const CHECK_EVERY: Duration = Duration::from_millis(500);
const RECLAIM_EVERY: Duration = Duration::from_secs(30);
/// A few bytes of log can delete a whole backlog. Its disk returns only once the state has been flushed.
const SNAPSHOT_AT_LEAST_EVERY: Duration = Duration::from_secs(60);

const WHEN_SHORT_OF_DISK: Duration = Duration::from_secs(3);

impl<M: Machine> Replica<M> {
    /// While it is, disk is given back as soon as can be.
    pub fn set_short_of_disk(&self, is_short: bool) {
        self.is_short_of_disk.store(is_short, Ordering::Relaxed);
    }

    fn interval(&self, usual: Duration) -> Duration {
        if self.is_short_of_disk.load(Ordering::Relaxed) { WHEN_SHORT_OF_DISK } else { usual }
    }
    pub(crate) async fn watch_leader(&self) -> Fatal<Types> {
        let mut server = self.raft.server_metrics();
        loop {
            let now = server.borrow_and_update().clone();
            let leader = now.current_leader.map(|member| Leader { term: now.vote.leader_id.term, member });
            if self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader) {
                let name = leader.and_then(|leader| self.members().remove(&leader.member)).map(|member| member.name);
                let name = name.or(leader.map(|leader| format!("member {}", leader.member)));
                tracing::info!(
                    term = now.vote.leader_id.term,
                    "the leader is {}",
                    name.as_deref().unwrap_or("unknown")
                );
                metrics::gauge!("quorun_raft_term").set(now.vote.leader_id.term as f64);
                metrics::gauge!("quorun_raft_has_leader").set(u8::from(leader.is_some()));
                metrics::gauge!("quorun_raft_is_leader").set(u8::from(now.current_leader == Some(self.id)));
            }
            if server.changed().await.is_err() {
                return Fatal::Stopped;
            }
        }
    }

    pub(crate) async fn reclaim_disk_forever(&self) -> io::Error {
        loop {
            let since = Instant::now();
            while since.elapsed() < self.interval(RECLAIM_EVERY) {
                tokio::time::sleep(WHEN_SHORT_OF_DISK).await;
            }
            if self.is_short_of_disk.load(Ordering::Relaxed) {
                self.log.reclaim_disk().await;
            }
            if let Err(error) = self.applier.reclaim_disk().await {
                return error;
            }
        }
    }

    /// The log keeps one whole interval behind the last snapshot, so that a member that lags a little needs none. It
    /// is not purged while a snapshot is on its way, or the receiver would need the next one at once, without end.
    pub(crate) async fn keep_log_short(&self) -> Fatal<Types> {
        let (mut snapshot_bytes, mut snapshot_time) = (0, Instant::now());
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let now = self.raft.data_metrics().borrow_watched().clone();
            let grown = self.applier.applied_bytes() - snapshot_bytes;
            let is_due = grown >= self.settings.snapshot_bytes
                || (grown > 0 && snapshot_time.elapsed() >= self.interval(SNAPSHOT_AT_LEAST_EVERY));
            if !is_due || self.applier.is_sending_snapshot() {
                continue;
            }
            (snapshot_bytes, snapshot_time) = (snapshot_bytes + grown, Instant::now());
            let done = async {
                if let Some(previous) = now.snapshot {
                    self.raft.trigger().purge_log(previous.index).await?;
                }
                self.raft.trigger().snapshot().await
            };
            if let Err(fatal) = done.await {
                return fatal;
            }
        }
    }
}
