//! Calls to other members. Replication, heartbeats, snapshots and forwarding each have a connection of their own.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use quorun_wire::{ConnectError, Credential, allowance, within};
use tarpc::client::RpcError;

use crate::service::{GroupClient, Reply};
use crate::snapshot::{Checkpoint, Snapshot};
use crate::types::{Member, Proposal, Types, Vote, bytes_of};
use crate::{PATIENCE, Priority};

/// For calls whose work grows with the state.
const LONG: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Peers {
    credential: Credential,
    by_address: Arc<Mutex<HashMap<String, Peer>>>,
}

/// Connects when it is first used, and again after a failure.
#[derive(Clone)]
pub struct Peer {
    address: String,
    credential: Credential,
    client: Arc<Mutex<Option<GroupClient>>>,
}

impl Peers {
    pub fn new(credential: Credential) -> Self {
        Self { credential, by_address: Arc::default() }
    }

    /// The shared connection, for all that is not Raft's own.
    pub fn get(&self, member: &Member) -> Peer {
        self.by_address.lock().entry(member.address.clone()).or_insert_with(|| self.separate(member)).clone()
    }

    fn separate(&self, member: &Member) -> Peer {
        Peer { address: member.address.clone(), credential: self.credential.clone(), client: Arc::default() }
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, _: u64, member: &Member) -> Peer {
        self.separate(member)
    }
}

impl Peer {
    async fn connect(&self) -> io::Result<GroupClient> {
        quorun_wire::connect(&self.address, &self.credential).await.map_err(|error| {
            if let ConnectError::Denied(reason) = &error {
                tracing::warn!("the node at {} refuses this one: {reason}", self.address);
            }
            io::Error::other(format!("cannot reach {}: {error}", self.address))
        })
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

    // These two take a new connection, which shows at once whether the member is there.

    pub async fn reach(&self, index: u64, time: Duration) -> io::Result<()> {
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
        let time = allowance(PATIENCE, request.entries.iter().map(bytes_of).sum());
        self.call(|peer| async move { peer.append(within(time), request).await })
            .await
            .map(Into::into)
            .map_err(unreachable)
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        self.call(|peer| async move { peer.vote(within(PATIENCE), request).await }).await.map_err(unreachable)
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
            let peer = &self.connect().await?;
            snapshot.snapshot.send(|chunk| async { flatten(peer.chunk(within(5 * PATIENCE), chunk).await) }).await?;
            flatten(peer.install(within(LONG), vote, snapshot.meta).await)
        };
        tokio::select! {
            sent = send => sent.map_err(unreachable),
            closed = cancel => Err(closed.into()),
        }
    }
}
