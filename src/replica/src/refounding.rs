//! Backups, and the start of a new group from one, or from the data folder of a member that has lost its majority.

use std::path::PathBuf;
use std::{fs, io};

use bytes::Bytes;
use openraft::storage::RaftLogStorage;
use openraft::vote::RaftLeaderId;
use openraft::{EntryPayload, Membership, RaftLogReader, StoredMembership};

use crate::folder::{self, Folder};
use crate::log::Log;
use crate::snapshot::{Checkpoint, Chunks};
use crate::types::{self, LogId, SnapshotMeta, Vote};
use crate::{Batch, Machine, Replica, Settings, StateDb};

const REPLAYED_AT_ONCE: u64 = 16;

/// A consistent copy of the state, in parts.
pub struct Backup {
    chunks: Chunks,
    _checkpoint: Checkpoint,
}

impl Backup {
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        self.chunks.next().await?.map(|chunk| types::encode(&chunk).map(Bytes::from)).transpose()
    }
}

impl<M: Machine> Replica<M> {
    /// It holds all that this member has applied.
    pub async fn backup(&self) -> io::Result<Backup> {
        let (_, checkpoint) = self.applier.checkpoint(false).await?;
        folder::mark_format(&checkpoint.path())?;
        Ok(Backup { chunks: checkpoint.chunks()?, _checkpoint: checkpoint })
    }
}

pub enum Source {
    /// The parts of a [`Backup`]. One that is not whole ends in an error.
    Backup(Box<dyn Iterator<Item = io::Result<Bytes>>>),
    Folder {
        path: PathBuf,
        salvage: bool,
    },
}

/// Fills an unused data folder, all at once or not at all. Its member is then the one voter of a new group.
pub async fn refound<M: Machine>(
    settings: &Settings,
    source: Source,
    open: impl FnOnce(StateDb) -> M,
    adapt: impl FnOnce(&mut M) -> io::Result<()>,
) -> io::Result<()> {
    let folder = Folder::open(settings.folder.clone())?;
    if folder.state()?.exists() {
        return Err(io::Error::other(format!(
            "{} is in use already, and what it holds would be lost",
            settings.folder.display()
        )));
    }
    let mut log = Log::open(&folder.log())?;
    let (id, copy) =
        (folder.identity(&settings.cluster, &settings.me.name)?, Checkpoint::new(&folder, Default::default())?);
    let survivor = match source {
        Source::Backup(parts) => {
            for part in parts {
                copy.receive(types::decode(&part?)?).await?;
            }
            folder::check_format(&copy.path())?;
            fs::remove_file(copy.path().join(folder::FORMAT_FILE))?;
            None
        }
        Source::Folder { path, salvage } => {
            folder::check_format(&path)?;
            let old = Folder::open(path)?;
            if old.cluster()? == settings.cluster {
                return Err(io::Error::other("the new cluster needs a configuration of its own, from `quorun init`"));
            }
            StateDb::open(&old.state()?)?.checkpoint(&copy.path())?;
            Some((old, salvage))
        }
    };

    let db = StateDb::open(&copy.path())?;
    let mut machine = open(db.clone());
    let leader = RaftLeaderId::new(1, id);
    let (start, members) = (LogId::new(leader, 1), [(id, settings.me.clone())].into());
    let members =
        Membership::new::<std::collections::BTreeMap<_, _>>(vec![[id].into()], members).map_err(io::Error::other)?;
    let progress =
        SnapshotMeta { last_log_id: Some(start), last_membership: StoredMembership::new(Some(start), members) };
    let write = |machine: &mut M| {
        let mut batch = Batch::default();
        machine.take_writes(&mut batch);
        db.write(batch, &progress)
    };

    // Any entry of its log may have been acknowledged.
    if let Some((old, salvage)) = survivor {
        let (mut log, first) =
            (Log::open_as(&old.log(), salvage)?, db.progress()?.last_log_id.map_or(0, |last| last.index + 1));
        log.check_follows(first.saturating_sub(1))?;
        let end = log.get_log_state().await?.last_log_id.map_or(0, |last| last.index + 1);
        for from in (first..end).step_by(REPLAYED_AT_ONCE as usize) {
            for entry in log.try_get_log_entries(from..end.min(from + REPLAYED_AT_ONCE)).await? {
                if let EntryPayload::Normal(round) = entry.payload {
                    machine.apply(round.stamp, &round.commands())?;
                }
            }
            write(&mut machine)?;
        }
    }
    adapt(&mut machine)?;
    write(&mut machine)?;
    db.flush()?;
    drop((machine, db));
    log.save_vote(&Vote::new(1, id)).await?;
    folder.adopt_state(&copy.path())
}
