//! Applies committed entries to the machine, and keeps its state on disk.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot, watch};

use crate::folder::Folder;
use crate::snapshot::{Checkpoint, Snapshot};
use crate::types::{Entry, LogId, Round, SnapshotMeta, Stamp, Types, bytes_of};
use crate::{Batch, StateDb, blocking};
use quorun_faults::crash_point;

/// Entries up to this size are applied on the runtime's own thread, since a change of threads would cost more.
const INLINE_BYTES: usize = 64 << 10;
/// The machine's changes are written once this much log has been applied.
const UNWRITTEN_BYTES: usize = 4 << 20;
const HASHES_KEPT: usize = 16;

/// The deterministic state machine that a [`crate::Replica`] feeds. It holds its changes in memory until asked.
pub trait Machine: Send + 'static {
    type Reply: Send;

    /// Applies one entry, with a reply for each command.
    fn apply(&mut self, stamp: Stamp, commands: &[&Bytes]) -> io::Result<Vec<Self::Reply>>;
    /// Whether it holds so many changes that they should be written now.
    fn is_full(&self) -> bool;
    fn take_writes(&mut self, batch: &mut Batch);
    /// The wall clock of the last entry that it has applied, or 0.
    fn wall(&self) -> u64 {
        0
    }

    /// Starts over from a snapshot.
    fn restore(&mut self, db: StateDb);
}

pub enum Answer<Reply> {
    Reply(Reply),
    /// The index at which the members hash their state.
    Hashing(u64),
}

pub struct Applier<M: Machine> {
    state: Arc<Mutex<State<M>>>,
    shared: Arc<Shared<M>>,
}

pub struct State<M> {
    pub machine: M,
    pub db: StateDb,
    progress: SnapshotMeta,
    unwritten_bytes: usize,
}

struct Shared<M: Machine> {
    folder: Folder,
    waiters: parking_lot::Mutex<HashMap<u64, oneshot::Sender<Answer<M::Reply>>>>,
    applied: watch::Sender<u64>,
    applied_bytes: AtomicU64,
    /// Of the last entry that has been applied.
    wall: AtomicU64,
    /// By log index. None is still being computed.
    hashes: watch::Sender<BTreeMap<u64, Option<Result<u128, String>>>>,
    /// Each checkpoint that is being sent holds a clone.
    transfers: Arc<()>,
    damage: crate::Damage,
}

impl<M: Machine> Clone for Applier<M> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), shared: self.shared.clone() }
    }
}

/// A proposer's place among those who wait for an answer. It gives the place up when it is dropped.
pub struct Waiter<'a, M: Machine> {
    pub id: u64,
    pub answer: oneshot::Receiver<Answer<M::Reply>>,
    applier: &'a Applier<M>,
}

impl<M: Machine> Drop for Waiter<'_, M> {
    fn drop(&mut self) {
        self.applier.abandon(self.id);
    }
}

impl<M: Machine> Applier<M> {
    pub fn open(folder: Folder, machine: impl FnOnce(StateDb) -> M) -> io::Result<Self> {
        let db = StateDb::open(&folder.state()?)?;
        let state = State { machine: machine(db.clone()), progress: db.progress()?, db, unwritten_bytes: 0 };
        let applied = watch::Sender::new(state.index());
        let wall = state.machine.wall().into();
        let (waiters, applied_bytes, hashes, transfers, damage) = Default::default();
        let shared = Shared { wall, damage, folder, waiters, applied, applied_bytes, hashes, transfers };
        Ok(Self { state: Arc::new(Mutex::new(state)), shared: Arc::new(shared) })
    }

    pub async fn lock(&self) -> OwnedMutexGuard<State<M>> {
        self.state.clone().lock_owned().await
    }

    pub fn damage(&self) -> crate::Damage {
        self.shared.damage.clone()
    }

    pub fn folder(&self) -> &Folder {
        &self.shared.folder
    }

    pub fn applied(&self) -> watch::Receiver<u64> {
        self.shared.applied.subscribe()
    }

    /// Since this process started.
    pub fn applied_bytes(&self) -> u64 {
        self.shared.applied_bytes.load(Ordering::Relaxed)
    }

    pub fn wall(&self) -> u64 {
        self.shared.wall.load(Ordering::Relaxed)
    }

    pub fn is_sending_snapshot(&self) -> bool {
        Arc::strong_count(&self.shared.transfers) > 1
    }

    pub async fn reclaim_disk(&self) -> io::Result<()> {
        let db = self.lock().await.db.clone();
        blocking(move || db.reclaim()).await
    }

    pub fn wait(&self) -> Waiter<'_, M> {
        let (id, (sender, answer)) = (fastrand::u64(..), oneshot::channel());
        self.shared.waiters.lock().insert(id, sender);
        Waiter { id, answer, applier: self }
    }

    /// Ends the wait for a proposal, if it is one of this member's.
    pub fn abandon(&self, proposal: u64) {
        self.shared.waiters.lock().remove(&proposal);
    }

    pub async fn hash(&self, index: u64) -> Result<u128, String> {
        let mut applied = self.applied();
        let reached = tokio::time::timeout(Duration::from_secs(10), applied.wait_for(|applied| *applied >= index));
        reached.await.map(drop).map_err(|_| format!("it has not reached index {index}"))?;
        let mut hashes = self.shared.hashes.subscribe();
        let hashes = hashes.wait_for(|hashes| hashes.get(&index) != Some(&None)).await;
        let hash = hashes.ok().and_then(|hashes| hashes.get(&index).cloned().flatten());
        hash.unwrap_or_else(|| Err(format!("it passed index {index} by snapshot; verify again")))
    }

    /// A copy of the state as it is now. While one for a member exists, the log after it is kept.
    pub async fn checkpoint(&self, for_member: bool) -> io::Result<(SnapshotMeta, Checkpoint)> {
        // This flush leaves little for the one that the checkpoint does while entries wait.
        let db = self.lock().await.db.clone();
        blocking(move || db.flush()).await?;
        self.with_written(move |state, shared| {
            let checkpoint =
                Checkpoint::new(&shared.folder, if for_member { shared.transfers.clone() } else { Arc::default() })?;
            state.db.checkpoint(&checkpoint.path())?;
            Ok((state.progress.clone(), checkpoint))
        })
        .await
    }

    /// Runs `work` on the state, with all changes written, on a thread that may block.
    async fn with_written<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State<M>, &Shared<M>) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (mut state, shared) = (self.lock().await, self.shared.clone());
        blocking(move || state.write().and_then(|()| work(&mut state, &shared))).await
    }
}

impl<M: Machine> State<M> {
    fn index(&self) -> u64 {
        self.progress.last_log_id.map_or(0, |last| last.index)
    }

    fn write(&mut self) -> io::Result<()> {
        let mut batch = Batch::default();
        self.machine.take_writes(&mut batch);
        self.unwritten_bytes = 0;
        self.db.write(batch, &self.progress)
    }

    fn apply(&mut self, entry: Entry, shared: &Arc<Shared<M>>) -> io::Result<()> {
        self.progress.last_log_id = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                self.progress.last_membership = StoredMembership::new(Some(entry.log_id), members);
            }
            EntryPayload::Normal(round) => self.apply_round(&round, shared)?,
        }
        shared.applied.send_replace(self.index());
        Ok(())
    }

    fn apply_round(&mut self, round: &Round, shared: &Arc<Shared<M>>) -> io::Result<()> {
        shared.wall.store(round.stamp.wall, Ordering::Relaxed);
        let commands = round.commands();
        let mut replies = self.machine.apply(round.stamp, &commands)?.into_iter();
        if commands.len() < round.proposals.len() {
            self.start_hashing(shared.clone())?;
        }
        let mut waiters = shared.waiters.lock();
        for proposal in &round.proposals {
            let reply = proposal.command.as_ref().and_then(|_| replies.next());
            if let Some(waiter) = waiters.remove(&proposal.id) {
                waiter.send(reply.map_or(Answer::Hashing(self.index()), Answer::Reply)).ok();
            }
        }
        Ok(())
    }

    fn start_hashing(&mut self, shared: Arc<Shared<M>>) -> io::Result<()> {
        let (index, damage) = (self.index(), shared.damage.clone());
        self.write()?;
        let record = move |hash| {
            shared.hashes.send_modify(|hashes| {
                hashes.insert(index, hash);
                if hashes.len() > HASHES_KEPT {
                    hashes.pop_first();
                }
            });
        };
        record(None);
        self.db.hash(move |hash| record(Some(hash.map_err(|error| damage.report(&error)))))
    }
}

impl<M: Machine> RaftStateMachine<Types> for Applier<M> {
    type SnapshotData = Checkpoint;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let progress = self.lock().await.progress.clone();
        Ok((progress.last_log_id, progress.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            // The other members hear of the commit first, and so apply it at the same time.
            tokio::task::yield_now().await;
            let (mut state, bytes) = (self.lock().await, bytes_of(&entry));
            self.shared.applied_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
            state.unwritten_bytes += bytes;
            if bytes <= INLINE_BYTES {
                state.apply(entry, &self.shared)?;
            } else {
                let shared = self.shared.clone();
                state = blocking(move || state.apply(entry, &shared).map(|()| state)).await?;
            }
            responder.into_iter().for_each(|responder| responder.send(()));
            if state.unwritten_bytes > UNWRITTEN_BYTES || state.machine.is_full() {
                blocking(move || state.write()).await?;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, checkpoint: Checkpoint) -> io::Result<()> {
        self.with_written(move |state, shared| {
            crash_point("snapshot-received");
            shared.folder.adopt_state(&checkpoint.path())?;
            crash_point("snapshot-adopted");
            state.db = StateDb::open(&shared.folder.state()?)?;
            state.progress = state.db.progress()?;
            state.machine.restore(state.db.clone());
            shared.wall.store(state.machine.wall(), Ordering::Relaxed);
            shared.applied.send_replace(state.index());
            metrics::counter!("quorun_snapshots_installed_total").increment(1);
            tracing::info!(index = state.index(), "installed a snapshot");
            shared.folder.remove_old_states().map(|()| crash_point("snapshot-installed"))
        })
        .await
    }

    /// The state itself is the current snapshot. No copy is kept, which would hold on to the disk of deleted units.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let (meta, snapshot) = self.checkpoint(true).await?;
        Ok(meta.last_log_id.is_some().then_some(Snapshot { meta, snapshot }))
    }
}

impl<M: Machine> RaftSnapshotBuilder<Types> for Applier<M> {
    type SnapshotData = Checkpoint;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (db, meta) = self.with_written(|state, _| Ok((state.db.clone(), state.progress.clone()))).await?;
        blocking(move || db.flush()).await?;
        crash_point("state-flushed");
        // openraft takes only the position from this. It asks for the current snapshot when it has one to send.
        Ok(Snapshot { meta, snapshot: Checkpoint::new(self.folder(), Arc::default())? })
    }
}
