//! The ordered key-value store under the tables.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Bound;

use parking_lot::Mutex;
use quorun_api::encoding;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub type Rows<'a> = Box<dyn Iterator<Item = (Vec<u8>, Vec<u8>)> + 'a>;

/// Reads cannot fail: a replica that cannot read its state must stop, not go on differently from the others.
pub trait Store: Send + Sync {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>>;
    /// The rows from `start` up to, and without, `end`.
    fn scan(&self, start: &[u8], end: &[u8]) -> Rows<'_>;
    /// The same rows, from the last.
    fn scan_back(&self, start: &[u8], end: &[u8]) -> Rows<'_>;
    fn damaged(&self, problem: String) -> !;
}

pub enum Write {
    Put(Vec<u8>, Vec<u8>),
    Delete(Vec<u8>),
    DeleteRange(Vec<u8>, Vec<u8>),
}

impl Write {
    pub(super) fn put(key: Vec<u8>, row: &impl Serialize) -> Self {
        Self::Put(key, encoding::to_vec(row))
    }
}

pub(super) fn decode<T: DeserializeOwned>(store: &dyn Store, key: &[u8], bytes: &[u8]) -> T {
    encoding::decode(bytes).unwrap_or_else(|error| store.damaged(format!("row {}: {error}", key.escape_ascii())))
}

/// For tests and simulations.
#[derive(Default)]
pub struct MemoryStore(Mutex<BTreeMap<Vec<u8>, Vec<u8>>>);

impl MemoryStore {
    pub fn write(&self, writes: Vec<Write>) {
        let mut rows = self.0.lock();
        for write in writes {
            match write {
                Write::Put(key, value) => drop(rows.insert(key, value)),
                Write::Delete(key) => drop(rows.remove(&key)),
                Write::DeleteRange(start, end) => rows.retain(|key, _| !(&start..&end).contains(&key)),
            }
        }
    }
}

impl Store for MemoryStore {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.lock().get(key).cloned()
    }

    fn scan(&self, start: &[u8], end: &[u8]) -> Rows<'_> {
        let (mut start, end) = (Bound::Included(start.to_vec()), end.to_vec());
        Box::new(iter::from_fn(move || {
            let rows = self.0.lock();
            let (key, value) = rows.range((start.clone(), Bound::Unbounded)).next().filter(|(key, _)| **key < end)?;
            start = Bound::Excluded(key.clone());
            Some((key.clone(), value.clone()))
        }))
    }

    fn scan_back(&self, start: &[u8], end: &[u8]) -> Rows<'_> {
        let (start, mut end) = (start.to_vec(), end.to_vec());
        Box::new(iter::from_fn(move || {
            let rows = self.0.lock();
            let (key, value) = rows.range(..end.clone()).next_back().filter(|(key, _)| **key >= start)?;
            end = key.clone();
            Some((key.clone(), value.clone()))
        }))
    }

    fn damaged(&self, problem: String) -> ! {
        panic!("{problem}")
    }
}
