//! What the log holds, and openraft's types for it.

use std::{fmt, io};

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::applier::Applier;

openraft::declare_raft_types!(pub Types: D = Round, R = (), Node = Member);

pub type Raft<M> = openraft::Raft<Types, Applier<M>>;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;
pub type MemberId = u64;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub address: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leader {
    pub term: u64,
    pub member: MemberId,
}

/// The leader's monotonic clock and the voters' wall clock when an entry was made, in milliseconds.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Stamp {
    pub leader: Leader,
    pub monotonic: u64,
    pub wall: u64,
}

/// One log entry: all the proposals that were waiting, so that they share one sync.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Round {
    pub stamp: Stamp,
    pub proposals: Vec<Proposal>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Proposal {
    /// Random. The member that proposed it knows it by this when it applies it, so no reply has to travel.
    pub id: u64,
    /// With none, every member hashes its state.
    pub command: Option<Bytes>,
}

impl Round {
    pub fn commands(&self) -> Vec<&Bytes> {
        self.proposals.iter().filter_map(|proposal| proposal.command.as_ref()).collect()
    }
}

impl Proposal {
    pub fn bytes(&self) -> usize {
        self.command.as_ref().map_or(0, Bytes::len) + 64
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} proposals", self.proposals.len())
    }
}

/// About what an entry takes, in memory or on disk.
pub fn bytes_of(entry: &Entry) -> usize {
    let proposals = if let EntryPayload::Normal(round) = &entry.payload { &round.proposals[..] } else { &[] };
    proposals.iter().map(Proposal::bytes).sum::<usize>() + 256
}

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(io::Error::other)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Reads a value that has a key to itself.
pub fn read<T: DeserializeOwned>(db: &rocksdb::DB, key: &[u8]) -> io::Result<Option<T>> {
    db.get(key).map_err(io::Error::other)?.map(|bytes| decode(&bytes)).transpose()
}
