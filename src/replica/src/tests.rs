//! openraft's conformance suites, and the data folder's refusals.

use std::io;

use bytes::Bytes;
use openraft::entry::RaftEntry;
use openraft::testing::log::{ApplicationStoreBuilder, ApplicationSuite, StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use tempfile::TempDir;

use crate::applier::Applier;
use crate::folder::Folder;
use crate::log::Log;
use crate::types::{Entry, Proposal, Round, Types};
use crate::{Batch, Leader, Machine, Stamp, StateDb};

/// Joins all commands into one value.
struct Joiner(Vec<u8>);

impl Machine for Joiner {
    type Reply = ();

    fn apply(&mut self, _: Stamp, commands: &[&Bytes]) -> io::Result<Vec<()>> {
        Ok(commands.iter().map(|command| self.0.extend_from_slice(command)).collect())
    }

    fn is_full(&self) -> bool {
        false
    }

    fn take_writes(&mut self, batch: &mut Batch) {
        batch.put(b"joined", &self.0);
    }

    fn restore(&mut self, db: StateDb) {
        self.0 = db.get(b"joined").unwrap().unwrap();
    }
}

struct Builder;

impl StoreBuilder<Types, Log, Applier<Joiner>, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, Log, Applier<Joiner>), StorageError<Types>> {
        let temp = TempDir::new().unwrap();
        let folder = Folder::open(temp.path().to_owned()).unwrap();
        Ok((temp, Log::open(&folder.log()).unwrap(), Applier::open(folder, |_| Joiner(Vec::new())).unwrap()))
    }
}

impl ApplicationStoreBuilder<Types, Log, Applier<Joiner>, TempDir> for Builder {
    type State = Vec<u8>;

    fn entries(&self) -> Vec<Entry> {
        let stamp = Stamp { leader: Leader { term: 1, member: 1 }, monotonic: 0, wall: 0 };
        let entry = |(index, text): (u64, &'static str)| {
            let round = Round { stamp, proposals: vec![Proposal { id: index, command: Some(text.into()) }] };
            Entry::new(openraft::testing::log_id::<Types>(1, 1, index), EntryPayload::Normal(round))
        };
        (0..).zip(["a", "b", "c"]).map(entry).collect()
    }

    fn expected_responses(&self) -> Vec<()> {
        vec![(); 3]
    }

    fn expected_state(&self) -> Vec<u8> {
        b"abc".to_vec()
    }

    async fn read_state(&self, applier: &mut Applier<Joiner>) -> io::Result<Vec<u8>> {
        Ok(applier.lock().await.machine.0.clone())
    }
}

#[tokio::test]
async fn the_storage_suite_passes() {
    Suite::test_all(Builder).await.unwrap();
}

#[tokio::test]
async fn the_application_suite_passes() {
    ApplicationSuite::test_all(&Builder).await.unwrap();
}

#[test]
fn a_folder_in_use_or_of_another_format_is_refused() {
    let temp = TempDir::new().unwrap();
    let open = || Folder::open(temp.path().to_owned());
    let first = open().unwrap();
    assert_eq!(open().err().unwrap().to_string(), "another node is using it");
    drop(first);
    std::fs::write(temp.path().join("FORMAT"), "2\n").unwrap();
    assert!(open().err().unwrap().to_string().starts_with("it has format \"2\""));
}
