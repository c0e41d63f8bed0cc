//! Calls to other members. Replication, heartbeats, snapshots and forwarding each have a connection of their own.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use quorun_wire::{ConnectError, Credential, Trust, allowance, within};
use tarpc::client::RpcError;

use crate::clocks::Clocks;
use crate::service::{GroupClient, Reply, Timed};
use crate::snapshot::{Checkpoint, Snapshot};
use crate::standing::Introduction;
use crate::types::{Member, Proposal, Types, Vote, bytes_of};
use crate::{MemberId, PATIENCE, Priority};

/// For calls whose work grows with the state.
const LONG: Duration = Duration::from_secs(3600);
/// That allows for a link of 64 KB a second.
const MOST_SLOWNESS: u32 = 6;

#[derive(Clone)]
pub struct Peers {
    secret: String,
    trust: Trust,
    pub clocks: Clocks,
    damage: crate::Damage,
    shared: Arc<Mutex<HashMap<(MemberId, String), Connection>>>,
}

type Connection = Arc<Mutex<Option<GroupClient>>>;

/// Connects when it is first used, and again after a failure. Its host name is resolved each time.
#[derive(Clone)]
pub struct Peer {
    peers: Peers,
    id: MemberId,
    address: String,
    client: Connection,
    /// How often the time for entries has been doubled, since they did not get there in it.
    slowness: u32,
}

impl Peers {
    pub fn new(secret: String, trust: Trust, damage: crate::Damage) -> Self {
        Self { secret, trust, damage, clocks: Clocks::default(), shared: Arc::default() }
    }

    /// The shared connection, for all that is not Raft's own.
    pub fn get(&self, id: MemberId, member: &Member) -> Peer {
        let client = self.shared.lock().entry((id, member.address.clone())).or_default().clone();
        Peer { peers: self.clone(), id, address: member.address.clone(), client, slowness: 0 }
    }

    /// Asks whichever node has this name and address.
    pub async fn introduce(&self, member: &Member) -> io::Result<Introduction> {
        let found = flatten(self.connect(&member.address, None).await?.introduce(within(PATIENCE)).await)?;
        if found.name == member.name {
            Ok(found)
        } else {
            Err(io::Error::other(format!("node {} is at {}", found.name, member.address)))
        }
    }

    async fn connect(&self, address: &str, member: Option<MemberId>) -> io::Result<GroupClient> {
        quorun_wire::connect(address, &Credential::Peer { secret: self.secret.clone(), member }, Some(&self.trust))
            .await
            .map_err(|error| {
                if member.is_some() && !matches!(error, ConnectError::Unreachable(_)) {
                    tracing::warn!("this node and the one at {address} do not accept each other: {error}");
                }
                io::Error::other(format!("cannot reach {address}: {error}"))
            })
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, id: MemberId, member: &Member) -> Peer {
        Peer { client: Connection::default(), ..self.get(id, member) }
    }
}

impl Peer {
    async fn connect(&self) -> io::Result<GroupClient> {
        self.peers.connect(&self.address, Some(self.id)).await
    }

    /// A call of Raft's, whose answer comes with the member's clock.
    async fn timed<T, Called>(&self, call: impl FnOnce(GroupClient) -> Called) -> Rpc<T>
    where
        Called: Future<Output = Result<Timed<T>, RpcError>>,
    {
        let (answer, wall) = self.call(call).await.map_err(unreachable::<RPCError<Types>>)?;
        self.peers.clocks.note(self.id, wall);
        Ok(answer)
    }

    async fn call<T, Called>(&self, call: impl FnOnce(GroupClient) -> Called) -> io::Result<T>
    where
        Called: Future<Output = Result<Reply<T>, RpcError>>,
    {
        let known = self.client.lock().clone();
        let client = match known {
            Some(client) => client,
            None => {
                let client = self.connect().await?;
                self.client.lock().insert(client).clone()
            }
        };
        flatten(call(client).await.inspect_err(|_| *self.client.lock() = None))
    }

    pub async fn forward(&self, proposals: Vec<(Priority, Proposal)>) -> bool {
        let time = allowance(PATIENCE, proposals.iter().map(|(_, proposal)| proposal.bytes()).sum());
        self.call(|peer| async move { peer.forward(within(time), proposals).await }).await.is_ok()
    }

    pub async fn read_index(&self) -> Option<u64> {
        self.call(|peer| async move { peer.read_index(within(PATIENCE / 2)).await }).await.ok()
    }

    pub async fn finds_closed(&self, member: MemberId) -> bool {
        self.call(|peer| async move { peer.finds_closed(within(PATIENCE), member).await }).await.unwrap_or(false)
    }

    // These two take a new connection, which shows at once whether the member is there.

    pub async fn reach(&self, index: u64, time: Duration) -> io::Result<u64> {
        tokio::time::timeout(time, async { flatten(self.connect().await?.reach(within(time), index).await) }).await?
    }

    pub async fn ask(&self, question: Bytes, time: Duration) -> io::Result<Bytes> {
        tokio::time::timeout(time, async { flatten(self.connect().await?.ask(within(time), question).await) }).await?
    }

    pub async fn hash(&self, index: u64) -> Result<u128, String> {
        let hash = async { flatten(self.connect().await?.hash(within(LONG), index).await) };
        hash.await.map_err(|error| error.to_string())
    }
}

fn flatten<T>(reply: Result<Reply<T>, RpcError>) -> io::Result<T> {
    reply.map_err(io::Error::other)?.map_err(io::Error::other)
}

fn unreachable<E: From<Unreachable<Types>>>(error: io::Error) -> E {
    Unreachable::new(&error).into()
}

type Rpc<T> = Result<T, RPCError<Types>>;

// openraft's own time limits are one heartbeat, which a loaded member often misses. These are longer.
impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Checkpoint;

    async fn append_entries(&mut self, request: AppendEntriesRequest<Types>, _: RPCOption) -> Rpc<AppendResult<Types>> {
        let (start, bytes) = (Instant::now(), request.entries.iter().map(bytes_of).sum());
        let (usual, time) = (allowance(PATIENCE, bytes), allowance(PATIENCE, bytes << self.slowness));
        let appended = self.timed(|peer| async move { peer.append(within(time), request).await }).await;
        match &appended {
            Ok(_) if start.elapsed() < usual => self.slowness = self.slowness.saturating_sub(1),
            Err(_) if start.elapsed() >= time => self.slowness = MOST_SLOWNESS.min(self.slowness + 1),
            _ => {}
        }
        appended.map(Into::into)
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        self.timed(|peer| async move { peer.vote(within(PATIENCE), request).await }).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        self.call(|peer| async move { peer.pre_vote(within(PATIENCE), request).await }).await.map_err(unreachable)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        self.call(|peer| async move { peer.transfer(within(PATIENCE), request).await }).await.map_err(unreachable)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            let (peer, mut chunks) = (self.connect().await?, snapshot.snapshot.chunks()?);
            // Damage here must not spread to a member that would take it for the truth.
            let path = snapshot.snapshot.path();
            crate::blocking(move || crate::StateDb::check(&path))
                .await
                .inspect_err(|error| drop(self.peers.damage.report(error)))?;
            while let Some(chunk) = chunks.next().await? {
                flatten(peer.chunk(within(15 * PATIENCE), chunk).await)?;
            }
            flatten(peer.install(within(LONG), vote, snapshot.meta).await)
        };
        tokio::select! {
            sent = send => sent.map_err(unreachable),
            closed = cancel => Err(closed.into()),
        }
    }
}
