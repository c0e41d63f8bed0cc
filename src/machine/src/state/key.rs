//! Keys as bytes that sort as their values do.

use quorun_api::{DefinitionKey, DefinitionKind, Name, Pattern, QueueName, RunStatus, Tid};

use super::ClientId;

pub trait Key: Sized {
    fn write(&self, bytes: &mut Vec<u8>);
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

impl Key for u64 {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.to_be_bytes());
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self::from_be_bytes(bytes.split_off(..8)?.try_into().ok()?))
    }
}

/// Text holds no zero byte, so one can end it.
macro_rules! text_keys {
    ($($text:ty),*) => {$(
        impl Key for $text {
            fn write(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.as_bytes());
                bytes.push(0);
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let text = bytes.split_off(..bytes.iter().position(|byte| *byte == 0)?)?;
                bytes.split_off_first();
                str::from_utf8(text).ok()?.parse().ok()
            }
        }
    )*};
}

text_keys!(Name, QueueName, Tid, String);

impl Key for DefinitionKind {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.as_ref().to_owned().write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        String::read(bytes)?.parse().ok()
    }
}

impl Key for DefinitionKey {
    fn write(&self, bytes: &mut Vec<u8>) {
        (self.kind, self.name.to_string()).write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(DefinitionKind::read(bytes)?.key(String::read(bytes)?))
    }
}

impl Key for RunStatus {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.as_ref().to_owned().write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        String::read(bytes)?.parse().ok()
    }
}

impl<A: Key, B: Key> Key for (A, B) {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.0.write(bytes);
        self.1.write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::read(bytes)?, B::read(bytes)?))
    }
}

pub const PREFIX_BYTES: usize = 9;

pub fn prefix(tag: u8, client: ClientId) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(48);
    bytes.push(tag);
    client.write(&mut bytes);
    bytes
}

/// A whole key. It sorts as its bytes do, but most comparisons end at a number that needs no pointer followed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Sorted {
    /// The first bytes of the client and the row's own key. Keys of different tables are never compared.
    head: u128,
    bytes: Vec<u8>,
}

impl From<Vec<u8>> for Sorted {
    fn from(bytes: Vec<u8>) -> Self {
        let mut head = [0; 16];
        head.iter_mut().zip(bytes.iter().skip(1)).for_each(|(head, byte)| *head = *byte);
        Self { head: u128::from_be_bytes(head), bytes }
    }
}

impl From<Sorted> for Vec<u8> {
    fn from(key: Sorted) -> Self {
        key.bytes
    }
}

impl std::ops::Deref for Sorted {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The keys of one client that start with some bytes, from a cursor on.
#[derive(Default)]
pub struct Range {
    pub(super) within: Vec<u8>,
    pub(super) from: Vec<u8>,
    /// The store is known to have none of them.
    pub(super) unwritten: bool,
}

impl Range {
    pub fn all() -> Self {
        Self::default()
    }

    /// The keys whose first part is `first`.
    pub fn under(first: &impl Key) -> Self {
        let mut range = Self::all();
        first.write(&mut range.within);
        range
    }

    /// The keys whose first part is a name that matches.
    pub fn matching(pattern: &Pattern) -> Self {
        let within = pattern.stem().bytes().chain(pattern.is_exact().then_some(0)).collect();
        Self { within, ..Self::all() }
    }

    /// Starts at a known key. Without one, the store may have to step over many deleted rows.
    pub fn from<'a, K: Key + 'a>(mut self, key: impl Into<Option<&'a K>>) -> Self {
        key.into().inspect(|key| key.write(&mut self.from));
        self
    }
}

/// The least key above all that start with `prefix`, which starts with a tag below 255.
pub fn successor(mut prefix: Vec<u8>) -> Vec<u8> {
    while let Some(last) = prefix.pop() {
        if last < u8::MAX {
            prefix.push(last + 1);
            break;
        }
    }
    prefix
}
