//! Sends a RocksDB checkpoint to another member, in checksummed chunks.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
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

impl Checkpoint {
    pub fn new(folder: &Folder, transfer: Arc<()>) -> io::Result<Self> {
        Ok(Self { folder: folder.scratch()?, _transfer: transfer })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    pub async fn send<Sent>(&self, mut send: impl FnMut(Chunk) -> Sent) -> io::Result<()>
    where
        Sent: Future<Output = io::Result<()>>,
    {
        for entry in fs::read_dir(self.path())? {
            let entry = entry?;
            let (name, file) = (entry.file_name().to_string_lossy().into_owned(), Arc::new(File::open(entry.path())?));
            // An empty file takes one chunk too.
            for offset in (0..entry.metadata()?.len().max(1)).step_by(CHUNK_BYTES as usize) {
                let (file, mut bytes) = (file.clone(), Vec::new());
                let bytes = blocking(move || file.take(CHUNK_BYTES).read_to_end(&mut bytes).map(|_| bytes)).await?;
                send(Chunk { file: name.clone(), offset, checksum: xxh3_64(&bytes), bytes: bytes.into() }).await?;
            }
        }
        Ok(())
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
            file.write_all(&chunk.bytes)
        })
        .await
    }
}
