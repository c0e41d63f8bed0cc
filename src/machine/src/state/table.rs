//! A table of any size: its rows are in the store, under the changes that are not yet written.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::sync::Arc;

use itertools::{Either, EitherOrBoth, Itertools};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::key::{self, Key, Range, Sorted};
use super::store::{self, Store, Write};
use super::{ClientId, Stored};

pub struct Table<K, V> {
    tag: u8,
    store: Arc<dyn Store>,
    changes: BTreeMap<Sorted, Change<V>>,
    /// What [`Table::next`] has read of each range that it was asked for. The store stands still until the next write.
    ahead: BTreeMap<Vec<u8>, Ahead>,
    key: PhantomData<K>,
}

const READ_AHEAD: usize = 32;

/// All the stored keys from `start` to the last of them.
#[derive(Default)]
struct Ahead {
    start: Vec<u8>,
    keys: VecDeque<Vec<u8>>,
}

/// A row as it was changed, as it is stored, or both.
type Merged<'a, V> = EitherOrBoth<(&'a Sorted, &'a Change<V>), (Vec<u8>, Vec<u8>)>;

struct Change<V> {
    row: Option<V>,
    /// The store has no row with this key, so removing this one leaves nothing to write.
    new: bool,
}

impl<K: Key, V: Clone + Serialize + DeserializeOwned> Table<K, V> {
    fn key(&self, client: ClientId, key: &K) -> Sorted {
        let mut bytes = key::prefix(self.tag, client);
        key.write(&mut bytes);
        bytes.into()
    }

    pub fn get(&self, client: ClientId, key: &K) -> Option<V> {
        let key = self.key(client, key);
        match self.changes.get(&key) {
            Some(change) => change.row.clone(),
            None => self.store.get(&key).map(|row| store::decode(&*self.store, &key, &row)),
        }
    }

    /// Adds a row that the caller knows does not exist.
    pub fn insert(&mut self, client: ClientId, key: &K, row: V) {
        debug_assert!(self.get(client, key).is_none(), "table {} already has the row", self.tag);
        self.set(client, key, row, true);
    }

    pub fn put(&mut self, client: ClientId, key: &K, row: V) {
        self.set(client, key, row, false);
    }

    fn set(&mut self, client: ClientId, key: &K, row: V, new: bool) {
        self.changes.entry(self.key(client, key)).or_insert(Change { row: None, new }).row = Some(row);
    }

    pub fn remove(&mut self, client: ClientId, key: &K) {
        match self.changes.entry(self.key(client, key)) {
            Entry::Occupied(change) if change.get().new => drop(change.remove()),
            entry => drop(entry.insert_entry(Change { row: None, new: false })),
        }
    }

    fn bounds(&self, client: ClientId, range: &Range) -> (Vec<u8>, Vec<u8>) {
        let prefix = key::prefix(self.tag, client);
        let end = key::successor([&prefix[..], &range.within].concat());
        ([&prefix[..], (&range.within).max(&range.from)].concat().min(end.clone()), end)
    }

    fn changed(&self, start: Vec<u8>, end: Vec<u8>) -> impl DoubleEndedIterator<Item = (&Sorted, &Change<V>)> {
        self.changes.range(Sorted::from(start)..end.into())
    }

    pub fn scan(&self, client: ClientId, range: Range) -> impl Iterator<Item = (K, V)> + use<'_, K, V> {
        let (start, end) = self.bounds(client, &range);
        let stored = (!range.unwritten).then(|| self.store.scan(&start, &end)).into_iter().flatten();
        self.read(self.changed(start, end).merge_join_by(stored, |(changed, _), (key, _)| changed[..].cmp(key)))
    }

    /// The first key of the range, for a caller who will come back for those after it. One seek serves many calls.
    pub fn next(&mut self, client: ClientId, range: Range) -> Option<K> {
        if !range.unwritten {
            let (start, end) = self.bounds(client, &range);
            let ahead = self.ahead.entry(end.clone()).or_default();
            while ahead.keys.pop_front_if(|key| *key < start).is_some() {}
            if ahead.keys.is_empty() || start < ahead.start {
                ahead.keys = self.store.scan(&start, &end).take(READ_AHEAD).map(|(key, _)| key).collect();
            }
            ahead.start.clone_from(&start);
            if let Some(first) = ahead.keys.front().cloned()
                && self.changed(start, [&first[..], &[0]].concat()).next().is_none()
            {
                return Some(self.read_key(&first));
            }
        }
        self.scan(client, range).next().map(|(key, _)| key)
    }

    /// From the last key, or from the range's cursor, to the first.
    pub fn scan_back(&self, client: ClientId, range: Range) -> impl Iterator<Item = (K, V)> + use<'_, K, V> {
        let prefix = key::prefix(self.tag, client);
        let start = [&prefix[..], &range.within].concat();
        let end = key::successor([prefix, range.within.max(range.from)].concat()).min(key::successor(start.clone()));
        let stored = self.store.scan_back(&start, &end);
        self.read(self.changed(start, end).rev().merge_join_by(stored, |(changed, _), (key, _)| key[..].cmp(changed)))
    }

    pub fn scan_either(
        &self,
        client: ClientId,
        range: Range,
        back: bool,
    ) -> impl Iterator<Item = (K, V)> + use<'_, K, V> {
        if back { Either::Left(self.scan_back(client, range)) } else { Either::Right(self.scan(client, range)) }
    }

    /// The keys alone, collected, so that the caller can change the state for each.
    pub fn keys(&self, client: ClientId, range: Range, most: usize) -> Vec<K> {
        self.scan(client, range).take(most).map(|(key, _)| key).collect()
    }

    fn read<'a>(&'a self, merged: impl Iterator<Item = Merged<'a, V>>) -> impl Iterator<Item = (K, V)> {
        merged.filter_map(|rows| match rows {
            EitherOrBoth::Left((key, change)) | EitherOrBoth::Both((key, change), _) => {
                change.row.clone().map(|row| (self.read_key(key), row))
            }
            EitherOrBoth::Right((key, row)) => Some((self.read_key(&key), store::decode(&*self.store, &key, &row))),
        })
    }

    fn read_key(&self, bytes: &[u8]) -> K {
        let key = K::read(&mut &bytes[key::PREFIX_BYTES..]);
        key.unwrap_or_else(|| self.store.damaged(format!("key {} is malformed", bytes.escape_ascii())))
    }
}

impl<K: Key, V: Clone + Serialize + DeserializeOwned> Stored for Table<K, V> {
    fn open(tag: u8, store: &Arc<dyn Store>) -> Self {
        Self { tag, store: store.clone(), changes: BTreeMap::new(), ahead: BTreeMap::new(), key: PhantomData }
    }

    fn unwritten_rows(&self) -> usize {
        self.changes.len()
    }

    fn count_rows(&self) -> usize {
        self.read(self.store.scan(&[self.tag], &[self.tag + 1]).map(EitherOrBoth::Right)).count()
    }

    fn take_writes(&mut self, writes: &mut Vec<Write>) {
        self.ahead.clear();
        writes.extend(std::mem::take(&mut self.changes).into_iter().map(|(key, change)| match change.row {
            Some(row) => Write::put(key.into(), &row),
            None => Write::Delete(key.into()),
        }));
    }

    fn forget_client(&mut self, client: ClientId) {
        let prefix = key::prefix(self.tag, client);
        self.changes.retain(|key, _| !key.starts_with(&prefix));
    }
}
