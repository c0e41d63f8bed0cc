//! Tells a log that has been cut short from one whose last write was torn by a power loss. Both look the same to
//! RocksDB, and a member that has forgotten what it acknowledged must not vote.
//!
//! After each sync, the log's sequence number is written to a file. That needs no sync of its own: whatever survives of
//! it is never ahead of a sound log.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

pub struct Watermark(File);

fn encode(sequence: u64) -> [u8; 16] {
    (u128::from(sequence) << 64 | u128::from(xxh3_64(&sequence.to_be_bytes()))).to_be_bytes()
}

impl Watermark {
    /// `found` is the log's sequence number as it was opened.
    pub fn check(folder: &Path, found: u64) -> io::Result<Self> {
        let (file, mut bytes) =
            (File::options().read(true).write(true).create(true).truncate(false).open(folder.join("SYNCED"))?, [0; 16]);
        file.read_at(&mut bytes, 0)?;
        let synced = (u128::from_be_bytes(bytes) >> 64) as u64;
        if bytes == encode(synced) && found < synced {
            return Err(crate::damaged(format!("its log has been cut short, and lacks {} writes", synced - found)));
        }
        Ok(Self(file))
    }

    pub fn raise(&self, sequence: u64) -> io::Result<()> {
        self.0.write_all_at(&encode(sequence), 0)
    }
}
