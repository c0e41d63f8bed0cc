//! Replicas agree: a second machine, on RocksDB, writing and restarting at other moments, ends with the same bytes.

use std::sync::Arc;

use quorun_machine::{Machine, Rows, Store, Write};
use rocksdb::{DB, Direction, IteratorMode, WriteBatch};

use crate::rig::Rig;

pub struct Rocks(pub DB);

impl Store for Rocks {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.get(key).unwrap()
    }

    fn scan(&self, start: &[u8], end: &[u8]) -> Rows<'_> {
        let (rows, end) = (self.0.iterator(IteratorMode::From(start, Direction::Forward)), end.to_vec());
        Box::new(
            rows.map(Result::unwrap).map(|(key, row)| (key.into(), row.into())).take_while(move |(key, _)| *key < end),
        )
    }

    fn scan_back(&self, start: &[u8], end: &[u8]) -> Rows<'_> {
        Box::new(self.scan(start, end).collect::<Vec<_>>().into_iter().rev())
    }

    fn damaged(&self, problem: String) -> ! {
        panic!("{problem}")
    }
}

impl Rocks {
    fn write(&self, machine: &mut Machine) {
        let mut batch = WriteBatch::default();
        machine.take_writes().into_iter().for_each(|write| match write {
            Write::Put(key, row) => batch.put(key, row),
            Write::Delete(key) => batch.delete(key),
            Write::DeleteRange(start, end) => batch.delete_range(start, end),
        });
        self.0.write(batch).unwrap();
    }
}

pub fn replay_on_rocksdb(rig: &mut Rig, seed: u64) {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(Rocks(DB::open_default(&folder).unwrap()));
    let (mut machine, mut random) = (Machine::open(store.clone()), fastrand::Rng::with_seed(seed));
    for (stamp, command) in &rig.log {
        machine.apply(*stamp, [command.clone()]);
        if random.u32(..20) == 0 {
            store.write(&mut machine);
            if random.bool() {
                machine = Machine::open(store.clone());
            }
        }
    }
    store.write(&mut machine);
    rig.reopen();
    itertools::assert_equal(store.scan(&[0], &[255]), rig.store.scan(&[0], &[255]));
}
