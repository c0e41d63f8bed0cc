//! Sends a RocksDB checkpoint to another member, in checksummed chunks.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use openraft::type_config::alias::SnapshotOf;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use crate::blocking;
use crate::folder::Folder;
use crate::types::Types;

const CHUNK_BYTES: u64 = 1 << 20;

pub type Snapshot = SnapshotOf<Types, Checkpoint>;

/// A copy of the state, which is removed when this is dropped.
pub struct Checkpoint {
    folder: TempDir,
    _transfer: Arc<()>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Chunk {
    file: String,
    offset: u64,
    bytes: Bytes,
    checksum: u64,
}

/// Reads a checkpoint, last file first.
pub struct Chunks {
    files: Vec<PathBuf>,
    offset: u64,
}

impl Chunks {
    /// A file ends with a chunk that is not full, and may be empty.
    pub async fn next(&mut self) -> io::Result<Option<Chunk>> {
        let (Some(path), offset) = (self.files.last().cloned(), self.offset) else { return Ok(None) };
        let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let bytes = blocking(move || {
            let (mut file, mut bytes) = (File::open(path)?, Vec::new());
            file.seek(io::SeekFrom::Start(offset))?;
            file.take(CHUNK_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        })
        .await?;
        self.offset += CHUNK_BYTES;
        if (bytes.len() as u64) < CHUNK_BYTES {
            (_, self.offset) = (self.files.pop(), 0);
        }
        Ok(Some(Chunk { file, offset, checksum: xxh3_64(&bytes), bytes: bytes.into() }))
    }
}

impl Checkpoint {
    pub fn new(folder: &Folder, transfer: Arc<()>) -> io::Result<Self> {
        Ok(Self { folder: folder.scratch()?, _transfer: transfer })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    pub fn chunks(&self) -> io::Result<Chunks> {
        Ok(Chunks {
            files: fs::read_dir(self.path())?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
            offset: 0,
        })
    }

    pub async fn receive(&self, chunk: Chunk) -> io::Result<()> {
        let folder = self.path();
        blocking(move || {
            let name = Path::new(&chunk.file).file_name().ok_or(io::ErrorKind::InvalidFilename)?;
            fs::create_dir_all(&folder)?;
            let mut file = OpenOptions::new().create(true).append(true).open(folder.join(name))?;
            if file.metadata()?.len() != chunk.offset || xxh3_64(&chunk.bytes) != chunk.checksum {
                return Err(io::Error::other(format!("the chunk at {} of {} is damaged", chunk.offset, chunk.file)));
            }
            file.write_all(&chunk.bytes)?;
            quorun_faults::crash_point("snapshot-chunk");
            // Syncing gigabytes only at the end would hold up the log of every member on this disk.
            if (chunk.bytes.len() as u64) < CHUNK_BYTES { file.sync_all() } else { Ok(()) }
        })
        .await
    }
}
