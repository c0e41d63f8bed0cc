//! One member of a Raft group, on openraft and RocksDB. Commands are opaque bytes to it.
//!
//! A command is answered once a majority has it on disk, synced, and this member has applied it.

mod applier;
mod clocks;
mod damage;
mod folder;
mod linger;
mod log;
mod membership;
mod network;
mod proposer;
mod refounding;
mod service;
mod snapshot;
mod standing;
mod state_db;
mod succession;
#[cfg(test)]
mod tests;
mod types;
mod upkeep;
mod watermark;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use applier::Machine;
use applier::{Answer, Applier};
use bytes::Bytes;
use damage::{Damage, damaged, storage_fault};
use futures::future;
use network::Peers;
use openraft::async_runtime::WatchReceiver;
use openraft::{ReadPolicy, SnapshotPolicy};
pub use proposer::Priority;
use proposer::Proposer;
use quorun_wire::{Admitted, Trust};
pub use refounding::{Backup, Source, refound};
pub use service::Host;
pub use state_db::{Batch, StateDb};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use types::Raft;
pub use types::{Leader, Member, MemberId, Stamp};

/// How long a proposal or a read waits for a leader and its majority.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Settings {
    /// Tells this group's data folders from another's.
    pub cluster: String,
    pub me: Member,
    /// Those whom a node asks while it belongs to no group.
    pub founders: Vec<Member>,
    /// A sole founder waits this long, in case its folder was emptied and a group that it had grown into calls.
    pub alone_after: Duration,
    pub folder: PathBuf,
    pub secret: String,
    pub trust: Trust,
    /// After this many bytes of log, the state is flushed and the log before the previous flush is purged.
    pub snapshot_bytes: u64,
}

/// Why a proposal or a read got no answer. A proposal may still take effect.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Unavailable {
    #[error("the node has no contact with a leader and a majority")]
    NoMajority,
    #[error("the leader changed")]
    LeaderChanged,
    #[error("the node is busy")]
    Busy,
}

/// Each member's hash of its state at one log index.
pub struct Comparison {
    pub index: u64,
    pub hashes: Vec<(Member, Result<u128, String>)>,
}

pub struct Replica<M: Machine> {
    id: MemberId,
    raft: Raft<M>,
    log: log::Log,
    applier: Applier<M>,
    proposer: Proposer,
    peers: Peers,
    leader: watch::Sender<Option<Leader>>,
    settings: Settings,
    outsider: watch::Sender<Option<String>>,
    /// A caller has expected another member here.
    mistaken: Notify,
    leader_hung_up: Notify,
    is_short_of_disk: AtomicBool,
}

impl<M: Machine> Replica<M> {
    /// Opens or creates the data folder. Nothing happens until [`Replica::run`] is polled.
    pub async fn open(settings: Settings, machine: impl FnOnce(StateDb) -> M) -> io::Result<Self> {
        let folder = folder::Folder::open(settings.folder.clone())?;
        let log = log::Log::open(&folder.log())?;
        let id = folder.identity(&settings.cluster, &settings.me.name)?;
        let applier = Applier::open(folder, machine)?;
        let peers = Peers::new(settings.secret.clone(), settings.trust.clone(), applier.damage());
        log.check_follows(*applier.applied().borrow())?;
        let config = openraft::Config {
            heartbeat_interval: 100,
            heartbeat_min_interval: Some(50),
            // Stalls under full load reach 400 ms, and an election begins after the lease (the maximum) plus a timeout.
            election_timeout_min: 300,
            election_timeout_max: 600,
            enable_pre_vote: Some(true),
            // Until `keep_standing` has seen that the folder is where the group expects it.
            enable_elect: false,
            enable_leader_restore: Some(false),
            backoff: Some("20ms 50ms 100ms ...200ms".to_owned()),
            install_snapshot_timeout: 24 * 3_600_000,
            // `upkeep` does both, by bytes.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX / 2,
            ..Default::default()
        };
        let config = Arc::new(config.validate().map_err(io::Error::other)?);
        let raft =
            Raft::new(id, config, peers.clone(), log.clone(), applier.clone()).await.map_err(io::Error::other)?;
        let (leader, mistaken, is_short_of_disk) = Default::default();
        let outsider = watch::Sender::new(Some("it is starting".to_owned()));
        Ok(Self {
            id,
            raft,
            log,
            applier,
            proposer: Proposer::new(),
            peers,
            leader,
            settings,
            outsider,
            mistaken,
            leader_hung_up: Notify::new(),
            is_short_of_disk,
        })
    }

    /// Runs until the member has been removed, or with an error, until it must stop. A storage fault is such a reason.
    pub async fn run(&self) -> io::Result<()> {
        let (damage, linger) = (self.applier.damage(), linger::Linger::new()?);
        let stopped = tokio::select! {
            error = damage.found() => return Err(error),
            never = self.propose_forever(linger) => match never {},
            never = self.succeed_forever() => match never {},
            error = self.reclaim_disk_forever() => return Err(error),
            ended = self.keep_standing() => return ended,
            stopped = self.watch_leader() => stopped,
            stopped = self.keep_log_short() => stopped,
        };
        let fault = self.raft.metrics().borrow_watched().running_state.clone();
        Err(io::Error::other(format!("replication stopped: {}", fault.err().unwrap_or(stopped))))
    }

    pub fn id(&self) -> MemberId {
        self.id
    }

    /// Serves another member, which has shown the secret, until it hangs up.
    pub async fn serve_peer(self: Arc<Self>, connection: Admitted, host: Host) {
        service::serve(self, connection, host).await;
    }

    pub async fn propose(&self, command: Bytes, priority: Priority) -> Result<M::Reply, Unavailable> {
        match self.submit(Some(command), priority).await? {
            Answer::Reply(reply) => Ok(reply),
            Answer::Hashing(_) => unreachable!("a command is answered by the machine"),
        }
    }

    /// Waits until this member has applied all that was committed before the call.
    pub async fn catch_up(&self) -> Result<(), Unavailable> {
        let caught_up = async {
            let index = match self.await_leader().await.member {
                leader if leader == self.id => self.read_index().await,
                leader => self.peer(leader)?.read_index().await,
            }?;
            self.applied().wait_for(|applied| *applied >= index).await.ok().map(drop)
        };
        timeout(PATIENCE, caught_up).await.ok().flatten().ok_or(Unavailable::NoMajority)
    }

    /// Looks at the machine as this member has it. The look must be quick.
    pub async fn peek<T>(&self, look: impl FnOnce(&M) -> T) -> T {
        look(&self.applier.lock().await.machine)
    }

    /// Like [`Replica::peek`], on a thread that may block.
    pub async fn scan<T: Send + 'static>(&self, look: impl FnOnce(&M) -> T + Send + 'static) -> T {
        let state = self.applier.lock().await;
        blocking(move || look(&state.machine)).await
    }

    /// The members that answer within `time`, and by then have applied what this one has. Each with its last entry.
    pub async fn keeping_up(&self, time: Duration) -> BTreeMap<MemberId, u64> {
        let index = *self.applied().borrow();
        let ask = async |(id, member): (MemberId, Member)| {
            Some((id, if id == self.id { index } else { self.peers.get(id, &member).reach(index, time).await.ok()? }))
        };
        future::join_all(self.members().into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    /// Asks the [`Host`] of a member, which may be this one.
    pub async fn ask(&self, member: &str, question: Bytes, time: Duration) -> io::Result<Bytes> {
        let (id, member) =
            self.members().into_iter().find(|(_, known)| known.name == member).ok_or(io::ErrorKind::NotFound)?;
        self.peers.get(id, &member).ask(question, time).await
    }

    /// Has every member hash its state at the same log index.
    pub async fn compare(&self) -> Result<Comparison, Unavailable> {
        // A member that is about to get a snapshot would never apply the entry.
        self.keeping_up(PATIENCE).await;
        let Answer::Hashing(index) = self.submit(None, Priority::Normal).await? else {
            unreachable!("a request to hash is answered with its index")
        };
        let hash = async |(id, member): (MemberId, Member)| {
            let hash = if id == self.id {
                self.applier.hash(index).await
            } else {
                self.peers.get(id, &member).hash(index).await
            };
            (member, hash)
        };
        Ok(Comparison { index, hashes: future::join_all(self.members().into_iter().map(hash)).await })
    }

    /// A numeric property of each RocksDB, by the database's name.
    pub async fn rocksdb(&self, property: &str) -> [(&'static str, u64); 2] {
        let state = self.applier.lock().await.db.property(property);
        [("log", self.log.property(property)), ("state", state)]
    }

    /// The last entry that this member has stored, and the last that it has purged.
    pub fn log_extent(&self) -> (u64, u64) {
        let metrics = self.raft.data_metrics();
        let now = metrics.borrow_watched();
        (now.last_log.map_or(0, |last| last.index), now.purged.map_or(0, |purged| purged.index))
    }

    pub fn term(&self) -> u64 {
        self.raft.server_metrics().borrow_watched().vote.leader_id.term
    }

    /// The index of the last applied entry.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.applier.applied()
    }

    /// Whom this member takes for the leader. A cut-off leader still names itself.
    pub fn leader(&self) -> watch::Receiver<Option<Leader>> {
        self.leader.subscribe()
    }

    pub fn members(&self) -> BTreeMap<MemberId, Member> {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        membership.nodes().map(|(id, member)| (*id, member.clone())).collect()
    }

    fn peer(&self, id: MemberId) -> Option<network::Peer> {
        Some(self.peers.get(id, self.members().get(&id)?))
    }

    async fn await_leader(&self) -> Leader {
        let mut leaders = self.leader();
        let leader = leaders.wait_for(Option::is_some).await.map(|leader| *leader);
        leader.ok().flatten().expect("the replica holds the sender")
    }

    /// On the leader: confirms with a majority that it still leads, and returns what a reader must have applied.
    async fn read_index(&self) -> Option<u64> {
        Some(self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?.read_log_id().index())
    }
}

/// Runs work that may block on a thread of its own.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_runtime_is_ending)) => future::pending().await,
    }
}
