//! Small tables, held whole in memory.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use quorun_api::encoding::encode;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::key::{self, Key};
use super::store::{self, Store, Write};
use super::{CLUSTER, ClientId, Stored};

pub trait Row: Clone + Serialize + DeserializeOwned {}
impl<T: Clone + Serialize + DeserializeOwned> Row for T {}

/// Reads as a `BTreeMap`. Its keys are stored in MessagePack, since they are never scanned in order.
pub struct Resident<K, V> {
    prefix: Vec<u8>,
    rows: BTreeMap<K, V>,
    /// The changed keys, and whether the store has each.
    changed: BTreeMap<K, bool>,
}

impl<K, V> Deref for Resident<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}

impl<K: Row + Ord, V: Row> Resident<K, V> {
    fn empty(tag: u8, client: ClientId) -> Self {
        Self { prefix: key::prefix(tag, client), rows: BTreeMap::new(), changed: BTreeMap::new() }
    }

    pub fn put(&mut self, key: K, row: V) {
        let stored = self.rows.insert(key.clone(), row).is_some();
        self.changed.entry(key).or_insert(stored);
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let row = self.rows.get_mut(key)?;
        self.changed.entry(key.clone()).or_insert(true);
        Some(row)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let row = self.rows.remove(key)?;
        if !*self.changed.entry(key.clone()).or_insert(true) {
            self.changed.remove(key);
        }
        Some(row)
    }
}

impl<K: Row + Ord, V: Row> Stored for Resident<K, V> {
    fn open(tag: u8, store: &Arc<dyn Store>) -> Self {
        let mut table = PerClient::open(tag, store);
        table.clients.remove(&CLUSTER).unwrap_or(table.empty)
    }

    fn unwritten_rows(&self) -> usize {
        self.changed.len()
    }

    fn count_rows(&self) -> usize {
        self.rows.len()
    }

    fn take_writes(&mut self, writes: &mut Vec<Write>) {
        for key in std::mem::take(&mut self.changed).into_keys() {
            let bytes = [&self.prefix[..], &encode(&key)].concat();
            writes.push(match self.rows.get(&key) {
                Some(row) => Write::put(bytes, row),
                None => Write::Delete(bytes),
            });
        }
    }

    fn forget_client(&mut self, _: ClientId) {}
}

/// A resident table for each client.
pub struct PerClient<K, V> {
    tag: u8,
    clients: BTreeMap<ClientId, Resident<K, V>>,
    empty: Resident<K, V>,
}

impl<K: Row + Ord, V: Row> PerClient<K, V> {
    pub fn of(&self, client: ClientId) -> &BTreeMap<K, V> {
        self.clients.get(&client).unwrap_or(&self.empty)
    }

    pub fn of_mut(&mut self, client: ClientId) -> &mut Resident<K, V> {
        self.clients.entry(client).or_insert_with(|| Resident::empty(self.tag, client))
    }

    pub fn iter(&self) -> impl Iterator<Item = (ClientId, &K, &V)> {
        self.clients.iter().flat_map(|(client, rows)| rows.iter().map(|(key, row)| (*client, key, row)))
    }
}

impl<K: Row + Ord, V: Row> Stored for PerClient<K, V> {
    fn open(tag: u8, store: &Arc<dyn Store>) -> Self {
        let mut table = Self { tag, clients: BTreeMap::new(), empty: Resident::empty(tag, CLUSTER) };
        for (key, row) in store.scan(&[tag], &[tag + 1]) {
            let mut rest = &key[1..];
            let client = ClientId::read(&mut rest).unwrap_or_else(|| store.damaged(format!("table {tag}: short key")));
            table.of_mut(client).rows.insert(store::decode(&**store, &key, rest), store::decode(&**store, &key, &row));
        }
        table
    }

    fn unwritten_rows(&self) -> usize {
        self.clients.values().map(Resident::unwritten_rows).sum()
    }

    fn count_rows(&self) -> usize {
        self.iter().count()
    }

    fn take_writes(&mut self, writes: &mut Vec<Write>) {
        self.clients.values_mut().for_each(|rows| rows.take_writes(writes));
    }

    fn forget_client(&mut self, client: ClientId) {
        self.clients.remove(&client);
    }
}
