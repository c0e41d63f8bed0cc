//! A backup's file: a line with its format, parts that each follow their length, an empty part, and the SHA-256 of all.

use std::io::{self, Read, Write};
use std::iter;
use std::time::Duration;

use bytes::Bytes;
use quorun_wire::within;
use sha2::{Digest, Sha256};

use crate::link::no_answer;
use crate::{Connection, Error};

const START: &[u8; 16] = b"quorun backup 1\n";
const LARGEST_PART: u32 = 16 << 20;
const PART_TIME: Duration = Duration::from_secs(120);

impl Connection {
    /// Writes a copy of all that the cluster has acknowledged, secrets too, and returns its size.
    pub async fn backup(&self, mut out: impl Write) -> Result<u64, Error> {
        let (mut hash, mut size) = (Sha256::new(), 0);
        let unwritten = |error| Error::invalid(format!("cannot write the backup: {error}"));
        let mut write = |bytes: &[u8]| {
            hash.update(bytes);
            size += bytes.len() as u64;
            out.write_all(bytes).map_err(unwritten)
        };
        // All parts come from the node that has the copy.
        let node = parking_lot::Mutex::new(None);
        let begin = |client: crate::service::QuorunClient, context| {
            *node.lock() = Some(client.clone());
            async move { client.begin_backup(context).await }
        };
        self.link.request_within(self.patience, || PART_TIME, begin).await?;
        let node = node.into_inner().ok_or_else(|| Error::unavailable("no node has answered"))?;
        write(START)?;
        loop {
            let part = node.read_backup(within(PART_TIME)).await.map_err(no_answer)??;
            write(&(part.len() as u32).to_be_bytes())?;
            write(&part)?;
            if part.is_empty() {
                break;
            }
        }
        out.write_all(&hash.finalize()).and_then(|()| out.flush()).map_err(unwritten)?;
        Ok(size + Sha256::output_size() as u64)
    }
}

/// The parts of a backup. Unless the file is whole, the last is an error.
pub fn read(mut file: impl Read) -> impl Iterator<Item = io::Result<Bytes>> {
    let (mut hash, mut is_first) = (Sha256::new(), true);
    let mut next = move || {
        let mut take = |length: usize, hash: &mut Sha256| {
            let mut bytes = vec![0; length];
            file.read_exact(&mut bytes).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => io::Error::other("it is cut short"),
                _ => error,
            })?;
            hash.update(&bytes);
            io::Result::Ok(bytes)
        };
        if std::mem::take(&mut is_first) && take(START.len(), &mut hash)? != START {
            return Err(io::Error::other("it is no backup, or is from a newer version of quorun"));
        }
        match take(4, &mut hash)?.into_iter().fold(0, |length, byte| length << 8 | u32::from(byte)) {
            0 if hash.clone().finalize()[..] == take(Sha256::output_size(), &mut hash)? => Ok(None),
            length @ 1..=LARGEST_PART => Ok(Some(take(length as usize, &mut hash)?.into())),
            _ => Err(io::Error::other("it is damaged")),
        }
    };
    let mut has_failed = false;
    iter::from_fn(move || (!has_failed).then(|| next().inspect_err(|_| has_failed = true).transpose())?)
}

#[test]
fn any_damage_or_cut_is_an_error() {
    let mut whole = [&START[..], &[0, 0, 0, 3], b"abc", &[0, 0, 0, 1], b"d", &[0; 4]].concat();
    whole.extend(Sha256::digest(&whole));
    let parts = |file: &[u8]| read(file).collect::<io::Result<Vec<_>>>();
    assert_eq!(parts(&whole).expect("it is whole"), ["abc", "d"]);
    for at in 0..whole.len() {
        assert!(parts(&whole[..at]).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut damaged = whole.clone();
            damaged[at] ^= 1 << bit;
            assert!(parts(&damaged).is_err(), "bit {bit} at {at}");
        }
    }
}
