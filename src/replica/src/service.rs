//! What members ask of each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use quorun_wire::{Admitted, Room};
use serde::{Deserialize, Serialize};
use tarpc::context::Context;
use tokio::sync::Mutex;

use crate::snapshot::{Checkpoint, Chunk, Snapshot};
use crate::standing::Introduction;
use crate::types::{LogId, Proposal, SnapshotMeta, Types, Vote};
use crate::{Machine, Priority, Replica, clocks};

pub type Reply<T> = Result<T, String>;
/// With the member's wall clock.
pub type Timed<T> = Reply<(T, u64)>;

#[tarpc::service]
pub trait Group {
    async fn introduce() -> Reply<Introduction>;
    async fn append(request: AppendEntriesRequest<Types>) -> Timed<Appended>;
    async fn vote(request: VoteRequest<Types>) -> Timed<VoteResponse<Types>>;
    async fn pre_vote(request: VoteRequest<Types>) -> Reply<VoteResponse<Types>>;
    async fn transfer(request: TransferLeaderRequest<Types>) -> Reply<TransferLeaderResponse<Types>>;
    /// A snapshot is made of the chunks sent on its connection.
    async fn chunk(chunk: Chunk) -> Reply<()>;
    async fn install(vote: Vote, meta: SnapshotMeta) -> Reply<SnapshotResponse<Types>>;
    /// Answers once the leader has the proposals in line. Their proposer learns the rest from the log.
    async fn forward(proposals: Vec<(Priority, Proposal)>) -> Reply<()>;
    async fn read_index() -> Reply<u64>;
    /// Answers once it has applied this entry, with the last that it has.
    async fn reach(index: u64) -> Reply<u64>;
    async fn hash(index: u64) -> Reply<u128>;
    /// Whether that member's port refuses it.
    async fn finds_closed(member: u64) -> Reply<bool>;
    /// Something that is between the members' hosts.
    async fn ask(question: Bytes) -> Reply<Bytes>;
}

/// openraft's `AppendResult`, which has no encoding of its own.
#[derive(Debug, Serialize, Deserialize)]
pub enum Appended {
    Upto(Option<LogId>),
    Conflict { at: LogId, hint: Option<Vec<LogId>> },
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(upto) => Self::Upto(upto),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict { at: log_id, hint: hint.map(|hint| hint.log_ids) }
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Upto(upto) => Ok(upto),
            Appended::Conflict { at, hint } => {
                Err(AppendError::Conflict { log_id: at, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

/// Answers the questions of other members' hosts. It may block.
pub type Host = Arc<dyn Fn(Bytes) -> Reply<Bytes> + Send + Sync>;

struct Service<M: Machine> {
    host: Host,
    replica: Arc<Replica<M>>,
    incoming: Arc<Mutex<Option<Checkpoint>>>,
    /// Entries have come over this connection.
    is_leader: Arc<AtomicBool>,
}

impl<M: Machine> Clone for Service<M> {
    fn clone(&self) -> Self {
        Self {
            replica: self.replica.clone(),
            host: self.host.clone(),
            incoming: self.incoming.clone(),
            is_leader: self.is_leader.clone(),
        }
    }
}

pub async fn serve<M: Machine>(replica: Arc<Replica<M>>, connection: Admitted, host: Host) {
    let service = Service { replica, host, incoming: Arc::default(), is_leader: Arc::default() };
    quorun_wire::serve(quorun_wire::requests(connection, Room::default(), service.clone().serve())).await;
    if service.is_leader.load(Ordering::Relaxed) {
        service.replica.leader_hung_up.notify_one();
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl<M: Machine> Group for Service<M> {
    async fn introduce(self, _: Context) -> Reply<Introduction> {
        self.replica.introduce().await.map_err(text)
    }

    async fn append(self, _: Context, request: AppendEntriesRequest<Types>) -> Timed<Appended> {
        self.is_leader.store(true, Ordering::Relaxed);
        Ok((self.replica.raft.append_entries(request).await.map_err(text)?.into(), clocks::own()))
    }

    async fn vote(self, _: Context, request: VoteRequest<Types>) -> Timed<VoteResponse<Types>> {
        Ok((self.replica.raft.vote(request).await.map_err(text)?, clocks::own()))
    }

    async fn pre_vote(self, _: Context, request: VoteRequest<Types>) -> Reply<VoteResponse<Types>> {
        self.replica.raft.pre_vote(request).await.map_err(text)
    }

    async fn transfer(self, _: Context, request: TransferLeaderRequest<Types>) -> Reply<TransferLeaderResponse<Types>> {
        self.replica.raft.handle_transfer_leader(request).await.map_err(text)
    }

    async fn chunk(self, _: Context, chunk: Chunk) -> Reply<()> {
        let mut incoming = self.incoming.lock().await;
        let new = || Checkpoint::new(self.replica.applier.folder(), Arc::default());
        let checkpoint = incoming.take().map_or_else(new, Ok).map_err(text)?;
        incoming.insert(checkpoint).receive(chunk).await.map_err(text)
    }

    async fn install(self, _: Context, vote: Vote, meta: SnapshotMeta) -> Reply<SnapshotResponse<Types>> {
        let snapshot = self.incoming.lock().await.take().ok_or("no chunk has arrived")?;
        self.replica.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.map_err(text)
    }

    async fn forward(self, _: Context, proposals: Vec<(Priority, Proposal)>) -> Reply<()> {
        if self.replica.leader.borrow().is_none_or(|leader| leader.member != self.replica.id) {
            return Err("not the leader".to_owned());
        }
        let push = |(priority, proposal)| self.replica.proposer.push(priority, proposal);
        proposals.into_iter().try_for_each(push).map_err(text)
    }

    async fn read_index(self, _: Context) -> Reply<u64> {
        self.replica.read_index().await.ok_or_else(|| "not the leader".to_owned())
    }

    async fn reach(self, _: Context, index: u64) -> Reply<u64> {
        self.replica.applied().wait_for(|applied| *applied >= index).await.map(|applied| *applied).map_err(text)
    }

    async fn finds_closed(self, _: Context, member: u64) -> Reply<bool> {
        Ok(self.replica.finds_closed(member).await)
    }

    async fn hash(self, _: Context, index: u64) -> Reply<u128> {
        self.replica.applier.hash(index).await
    }

    async fn ask(self, _: Context, question: Bytes) -> Reply<Bytes> {
        tokio::task::spawn_blocking(move || (self.host)(question)).await.map_err(text)?
    }
}
