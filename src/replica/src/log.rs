//! The Raft log and the vote, in a RocksDB of their own.
//!
//! One thread does every write, in order, and syncs once for all that were waiting. The log's tail stays in memory:
//! entries must be readable before they are synced, and openraft reads each back to send and to apply it.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;
use std::{io, iter, thread};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use rocksdb::{DB, DBCompressionType, Direction, IteratorMode, Options, ReadOptions, WriteBatch, WriteOptions};

use crate::blocking;
use crate::types::{self, Entry, LogId, Types, Vote, bytes_of};
use crate::watermark::Watermark;
use quorun_faults::crash_point;

const VOTE: &[u8] = b"vote";
const PURGED: &[u8] = b"purged";
const ENTRY: u8 = 0;
const TAIL_BYTES: usize = 8 << 20;
/// Those in flight stay however large they are. Each member's sender and the applier would read a copy of its own.
const TAIL_ENTRIES: usize = 3;
const APPEND_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub struct Log {
    db: Arc<DB>,
    tail: Arc<Mutex<Tail>>,
    /// Bounded in effect by the entries that openraft has in flight.
    writer: mpsc::Sender<(Write, IOFlushed<Types>)>,
    /// Dropped after `writer`, whose last clone ends the thread.
    _thread: Arc<Joined>,
}

struct Joined(Option<thread::JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(thread::JoinHandle::join);
    }
}

#[derive(Default)]
struct Tail {
    /// The last entries, with every one that is not yet written.
    entries: VecDeque<Entry>,
    bytes: usize,
    vote: Option<Vote>,
}

enum Write {
    Append(Vec<Entry>),
    Vote(Vote),
    TruncateFrom(u64),
    Purge(LogId),
}

fn key(index: u64) -> Vec<u8> {
    iter::once(ENTRY).chain(index.to_be_bytes()).collect()
}

impl Log {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_as(path, false)
    }

    /// To `salvage` is to take a damaged log up to the damage.
    pub fn open_as(path: &Path, salvage: bool) -> io::Result<Self> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_compression_type(DBCompressionType::None);
        options.set_write_buffer_size(8 << 20);
        options.set_keep_log_file_num(2);
        // Entries are purged before they are worth compacting.
        options.set_level_zero_file_num_compaction_trigger(12);
        options.set_level_zero_slowdown_writes_trigger(60);
        options.set_level_zero_stop_writes_trigger(120);
        let mut tables = rocksdb::BlockBasedOptions::default();
        tables.disable_cache();
        options.set_block_based_table_factory(&tables);
        if !salvage {
            // By default it drops all that follows a damaged record, without a word.
            options.set_wal_recovery_mode(rocksdb::DBRecoveryMode::TolerateCorruptedTailRecords);
            options.set_track_and_verify_wals_in_manifest(true);
        }
        let db = Arc::new(DB::open(&options, path).map_err(crate::storage_fault)?);
        let watermark = Watermark::check(path, if salvage { u64::MAX } else { db.latest_sequence_number() })?;
        let tail = Arc::new(Mutex::new(Tail { vote: types::read(&db, VOTE)?, ..Tail::default() }));
        let (writer, writes) = mpsc::channel();
        let shared = (db.clone(), tail.clone());
        let thread = thread::Builder::new().name("raft-log".to_owned());
        let thread = thread.spawn(move || write_all(&shared.0, &shared.1, &watermark, &writes))?;
        Ok(Self { db, tail, writer, _thread: Arc::new(Joined(Some(thread))) })
    }

    /// Gives back the disk of purged entries now. RocksDB would wait for a dozen files.
    pub async fn reclaim_disk(&self) {
        let db = self.db.clone();
        blocking(move || db.compact_range(None::<&[u8]>, None::<&[u8]>)).await;
    }

    /// It must have all that follows the state's last entry.
    pub fn check_follows(&self, applied: u64) -> io::Result<()> {
        match types::read::<LogId>(&self.db, PURGED)?.filter(|purged| applied < purged.index) {
            Some(LogId { index, .. }) => {
                Err(crate::damaged(format!("its state ends at entry {applied}, and its log begins after {index}")))
            }
            None => Ok(()),
        }
    }

    pub fn property(&self, name: &str) -> u64 {
        self.db.property_int_value(name).ok().flatten().unwrap_or(0)
    }

    fn submit(&self, write: Write, done: IOFlushed<Types>) -> io::Result<()> {
        self.writer.send((write, done)).map_err(|_| io::Error::other("the log's writer has stopped"))
    }

    async fn write(&self, write: Write) -> io::Result<()> {
        let (done, synced) = Types::oneshot();
        self.submit(write, IOFlushed::signal(done))?;
        synced.await.map_err(io::Error::other)?
    }

    /// The entries in the range, up to the one that reaches `limit` bytes.
    async fn read(&self, range: Range<u64>, limit: usize) -> io::Result<Vec<Entry>> {
        let (first_cached, cached) = {
            let tail = self.tail.lock();
            let first = tail.entries.front().map_or(u64::MAX, |entry| entry.log_id.index);
            let offset = |index: u64| index.saturating_sub(first).min(tail.entries.len() as u64) as usize;
            let cached = tail.entries.range(offset(range.start)..offset(range.end.max(range.start))).cloned();
            (first, take_bytes(cached.map(Ok), limit)?)
        };
        if range.start >= first_cached {
            return Ok(cached);
        }
        let db = self.db.clone();
        blocking(move || {
            let mut options = ReadOptions::default();
            options.set_iterate_range(key(range.start)..key(range.end.min(first_cached)));
            let rows = db.iterator_opt(IteratorMode::Start, options);
            let stored = rows.map(|row| types::decode(&row.map_err(io::Error::other)?.1));
            take_bytes(stored.chain(cached.into_iter().map(Ok)), limit)
        })
        .await
    }
}

fn take_bytes(entries: impl Iterator<Item = io::Result<Entry>>, limit: usize) -> io::Result<Vec<Entry>> {
    let (mut taken, mut bytes) = (Vec::new(), 0);
    for entry in entries {
        bytes += bytes_of(taken.push_mut(entry?));
        if bytes >= limit {
            break;
        }
    }
    Ok(taken)
}

impl Tail {
    fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.entries.retain(|entry| keep(entry.log_id.index));
        self.bytes = self.entries.iter().map(bytes_of).sum();
    }

    fn trim(&mut self, written: u64) {
        while self.bytes > TAIL_BYTES
            && self.entries.len() > TAIL_ENTRIES
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.log_id.index <= written)
        {
            self.bytes -= bytes_of(&entry);
        }
    }
}

fn write_all(db: &DB, tail: &Mutex<Tail>, watermark: &Watermark, writes: &mpsc::Receiver<(Write, IOFlushed<Types>)>) {
    let latency = metrics::histogram!("quorun_log_sync_seconds");
    while let Ok(first) = writes.recv() {
        let (group, callbacks): (Vec<_>, Vec<_>) = iter::once(first).chain(writes.try_iter()).unzip();
        let start = Instant::now();
        let result =
            write_synced(db, &group).and_then(|last| watermark.raise(db.latest_sequence_number()).map(|()| last));
        latency.record(start.elapsed());
        for callback in callbacks {
            callback.io_completed(result.as_ref().map_err(|error| io::Error::other(error.to_string())).map(drop));
        }
        match result {
            Ok(written) => written.into_iter().for_each(|index| tail.lock().trim(index)),
            // What the disk holds is unknown now, so nothing more may be acknowledged.
            Err(_) => return,
        }
    }
}

/// Returns the index of the last entry that it wrote. Every write but an append is awaited, so none is behind that.
fn write_synced(db: &DB, group: &[Write]) -> io::Result<Option<u64>> {
    let (mut batch, mut last) = (WriteBatch::default(), None);
    for write in group {
        match write {
            Write::Append(entries) => {
                for entry in entries {
                    batch.put(key(*last.insert(entry.log_id.index)), types::encode(entry)?);
                }
            }
            Write::Vote(vote) => batch.put(VOTE, types::encode(vote)?),
            Write::TruncateFrom(index) => {
                batch.delete_range(key(*index), vec![ENTRY + 1]);
                last = None;
            }
            Write::Purge(upto) => {
                batch.put(PURGED, types::encode(upto)?);
                batch.delete_range(key(0), key(upto.index + 1));
            }
        }
    }
    let mut options = WriteOptions::default();
    options.set_sync(!quorun_faults::is_planted("no-sync"));
    db.write_opt(batch, &options).map_err(io::Error::other)?;
    Ok(last)
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, APPEND_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.tail.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = types::read(&self.db, PURGED)?;
        let cached = self.tail.lock().entries.back().map(|entry| entry.log_id);
        let stored = self.db.iterator(IteratorMode::From(&[ENTRY + 1], Direction::Reverse)).next();
        let stored = stored.map(|row| types::decode::<Entry>(&row.map_err(io::Error::other)?.1)).transpose()?;
        let last_log_id = cached.or(stored.map(|entry| entry.log_id)).or(last_purged_log_id);
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(Write::Vote(*vote)).await?;
        self.tail.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, synced: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        let mut tail = self.tail.lock();
        tail.bytes += entries.iter().map(bytes_of).sum::<usize>();
        tail.entries.extend(entries.iter().cloned());
        drop(tail);
        self.submit(Write::Append(entries), synced)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        self.write(Write::TruncateFrom(from)).await?;
        self.tail.lock().retain(|index| index < from);
        Ok(())
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        crash_point("before-purge");
        self.write(Write::Purge(upto)).await?;
        crash_point("after-purge");
        self.tail.lock().retain(|index| index > upto.index);
        Ok(())
    }
}
