//! The state's RocksDB.
//!
//! It has no write-ahead log. Each batch carries the index that it reaches, and after a crash the Raft log supplies
//! the rest. So the Raft log may be purged only up to what has been flushed here.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{io, iter, thread};

use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions, DB, DBCompressionType, LiveFile, Options,
    ReadOptions, WriteBatch, WriteOptions,
};
use xxhash_rust::xxh3::Xxh3;

use crate::types::{self, SnapshotMeta};

/// The one key that is the replica's own. The machine's keys start with a byte above 0.
const PROGRESS: &[u8] = &[0];
const WORTH_COMPACTING: u64 = 4 << 20;

pub struct Batch {
    writes: WriteBatch,
    ranges: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Default for Batch {
    /// With room for a usual write, since growing copies it again and again.
    fn default() -> Self {
        Self { writes: WriteBatch::with_capacity_bytes(4 << 20), ranges: Vec::new() }
    }
}

impl Batch {
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.writes.put(key, value);
    }

    pub fn delete(&mut self, key: impl AsRef<[u8]>) {
        self.writes.delete(key);
    }

    pub fn delete_range(&mut self, start: Vec<u8>, end: Vec<u8>) {
        self.writes.delete_range(&start, &end);
        self.ranges.push((start, end));
    }
}

#[derive(Clone)]
pub struct StateDb(Arc<DB>);

type Row = io::Result<(Vec<u8>, Vec<u8>)>;

impl StateDb {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&Cache::new_lru_cache(32 << 20));
        tables.set_bloom_filter(10.0, false);
        // Indexes and filters go through the cache too, in parts, so that memory does not grow with the backlog.
        tables.set_cache_index_and_filter_blocks(true);
        tables.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
        tables.set_partition_filters(true);
        tables.set_pin_top_level_index_and_filter(true);

        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&tables);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(16 << 20);
        options.set_max_write_buffer_number(3);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(true);
        options.set_max_open_files(512);
        options.set_keep_log_file_num(2);
        // For what `reclaim` misses: a few large rows that were deleted among many small ones that stay.
        options.set_periodic_compaction_seconds(24 * 3600);
        Ok(Self(Arc::new(DB::open(&options, path).map_err(crate::storage_fault)?)))
    }

    /// Reads all of a database that is not in use, which checks its checksums.
    pub(crate) fn check(path: &Path) -> io::Result<()> {
        let mut options = Options::default();
        options.set_max_open_files(64);
        let db = Self(Arc::new(DB::open_for_read_only(&options, path, false).map_err(crate::storage_fault)?));
        db.scan(&[0], &[u8::MAX]).try_for_each(|row| row.map(drop))
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.0.get(key).map_err(crate::storage_fault)
    }

    /// The rows from `start` up to, and without, `end`. It moves only when asked for the next.
    pub fn scan(&self, start: &[u8], end: &[u8]) -> impl Iterator<Item = Row> + use<'_> {
        self.rows(start, end, false)
    }

    pub fn scan_back(&self, start: &[u8], end: &[u8]) -> impl Iterator<Item = Row> + use<'_> {
        self.rows(start, end, true)
    }

    fn rows(&self, start: &[u8], end: &[u8], back: bool) -> impl Iterator<Item = Row> + use<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(start..end);
        let mut rows = self.0.raw_iterator_opt(options);
        if back {
            rows.seek_to_last()
        } else {
            rows.seek(start)
        }
        let mut started = false;
        iter::from_fn(move || {
            if std::mem::replace(&mut started, true) && rows.valid() {
                if back { rows.prev() } else { rows.next() }
            }
            let row = rows.item().map(|(key, value)| (key.to_vec(), value.to_vec()));
            rows.status().map(|()| row).map_err(crate::storage_fault).transpose()
        })
    }

    pub(crate) fn property(&self, name: &str) -> u64 {
        self.0.property_int_value(name).ok().flatten().unwrap_or(0)
    }

    pub(crate) fn progress(&self) -> io::Result<SnapshotMeta> {
        Ok(types::read(&self.0, PROGRESS)?.unwrap_or_default())
    }

    pub(crate) fn write(&self, mut batch: Batch, progress: &SnapshotMeta) -> io::Result<()> {
        batch.put(PROGRESS, types::encode(progress)?);
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        self.0.write_opt(batch.writes, &options).map_err(io::Error::other)?;

        // Nothing else would make RocksDB give back the disk under a deleted range.
        let bounds = batch.ranges.iter().map(|(start, end)| rocksdb::Range::new(start, end)).collect::<Vec<_>>();
        let sized = batch.ranges.iter().zip(self.0.get_approximate_sizes(&bounds));
        let large: Vec<_> =
            sized.filter(|(_, bytes)| *bytes > WORTH_COMPACTING).map(|(range, _)| range.clone()).collect();
        if !large.is_empty() {
            let db = self.0.clone();
            let compact = move || large.into_iter().for_each(|(start, end)| db.compact_range(Some(start), Some(end)));
            thread::Builder::new().name("compact".to_owned()).spawn(compact)?;
        }
        Ok(())
    }

    /// Makes all that has been written durable.
    pub(crate) fn flush(&self) -> io::Result<()> {
        self.0.flush().map_err(io::Error::other)
    }

    /// Gives back the disk of deleted rows, once they are about a third of all. So the cost for each deletion is the
    /// same with any backlog. RocksDB's own trigger looks at single files, and each flush of a busy queue would make
    /// it rewrite a backlog that lies still.
    pub(crate) fn reclaim(&self) -> io::Result<()> {
        let files = self.0.live_files().map_err(io::Error::other)?;
        let sum = |count: fn(&LiveFile) -> u64| files.iter().map(count).sum::<u64>();
        if 4 * sum(|file| file.num_deletions) > sum(|file| file.num_entries) {
            let mut options = CompactOptions::default();
            options.set_exclusive_manual_compaction(false);
            options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
            self.0.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
        }
        Ok(())
    }

    /// Flushes, and links the files into a new folder.
    pub(crate) fn checkpoint(&self, path: &Path) -> io::Result<()> {
        Checkpoint::new(&self.0).and_then(|checkpoint| checkpoint.create_checkpoint(path)).map_err(io::Error::other)
    }

    /// Hashes the machine's rows as they are when this returns, on another thread.
    pub(crate) fn hash(&self, done: impl FnOnce(io::Result<u128>) + Send + 'static) -> io::Result<()> {
        let (db, (pinned, is_pinned)) = (self.clone(), mpsc::channel::<()>());
        thread::Builder::new().name("verify".to_owned()).spawn(move || {
            let mut rows = db.scan(&[1], &[u8::MAX]);
            drop(pinned);
            let hash = rows.try_fold(Xxh3::new(), |mut hash, row| {
                let (key, value) = row?;
                [key, value].iter().for_each(|part| {
                    hash.update(&(part.len() as u64).to_be_bytes());
                    hash.update(part);
                });
                io::Result::Ok(hash)
            });
            done(hash.map(|hash| hash.digest128()));
        })?;
        is_pinned.recv().ok();
        Ok(())
    }
}
