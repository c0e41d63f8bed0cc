//! Carries a program's output into its run's log, and what is past the limit into a file on the node.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use quorun_api::{Change, Fence, LogSource, Refusal, RunId, StepNote, WriteStep, limits};
use quorun_machine::{Command, Output, Reply};
use quorun_replica::Priority;
use tokio::fs::{self, File};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::Site;
use crate::replicated::Replicated;

const READ_BYTES: usize = 32 << 10;
/// While the cluster is out of reach, a program can write this many reads ahead. Then its writes wait.
const BUFFERED_READS: usize = 256;
const COMMAND_BYTES: usize = 128 << 10;
/// A program that writes line by line shares a commit among the lines of this time.
const GATHER: Duration = Duration::from_millis(25);

const FOLDER: &str = "output";
const TIDY_EVERY: Duration = Duration::from_secs(600);

type Piece = (LogSource, Bytes);

pub(super) struct Keeper<'a> {
    pub site: &'a Site,
    pub fence: Fence,
    pub run: RunId,

    pub discard: &'a [LogSource],
}

impl Keeper<'_> {
    pub async fn keep(&self, stdout: impl AsyncRead + Unpin, stderr: impl AsyncRead + Unpin) {
        let (sender, pieces) = mpsc::channel(BUFFERED_READS);
        tokio::join!(
            self.read(LogSource::Stdout, stdout, sender.clone()),
            self.read(LogSource::Stderr, stderr, sender),
            self.ship(pieces)
        );
    }

    async fn read(&self, source: LogSource, mut pipe: impl AsyncRead + Unpin, pieces: mpsc::Sender<Piece>) {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
            if !self.discard.contains(&source) {
                pieces.send((source, Bytes::copy_from_slice(&buffer[..length]))).await.ok();
            }
        }
    }

    async fn ship(&self, mut arriving: mpsc::Receiver<Piece>) {
        let (mut offset, room) = (0, self.site.cluster.replica.peek(|machine| machine.output_room(self.fence)).await);
        while offset < room {
            let Some(first) = arriving.recv().await else { return };
            self.append(&mut offset, gather(first, &mut arriving).await).await;
        }

        let Some(first) = arriving.recv().await else { return };
        let (path, place) = spill_file(&self.site.cluster, self.run);
        let note = |text: String| vec![(LogSource::Scheduler, Bytes::from(text + "\n"))];
        self.append(&mut offset, note(format!("the log is full; the rest of the output is in {place}"))).await;
        if let Err(error) = spill(&path, first, &mut arriving).await {
            self.append(&mut offset, note(format!("the rest of the output is lost: {error}"))).await;
        }
    }

    async fn append(&self, offset: &mut u64, pieces: Vec<Piece>) {
        let bytes = pieces.iter().map(|(_, text)| text.len() as u64).sum::<u64>();
        let output = Output { fence: self.fence, offset: *offset, pieces };
        self.site.cluster.insist(&Command::Output(output), Priority::Bulk).await;
        *offset += bytes;
    }
}

/// The path, and how a log names it.
fn spill_file(cluster: &Replicated, run: RunId) -> (PathBuf, String) {
    let path = cluster.data.join(FOLDER).join(format!("run-{run}.log"));
    let place = format!("{} on node {}", path.display(), cluster.name);
    (path, place)
}

/// What a function writes to a full log goes to a file on this node.
pub async fn write_step(cluster: &Replicated, write: WriteStep, propose: impl AsyncFnOnce(Change) -> Reply) -> Reply {
    let fence = write.fence;
    let full = cluster.replica.peek(|machine| machine.run_of(fence).filter(|_| machine.output_room(fence) == 0)).await;
    let (run, text) = match (full, write.note) {
        (Some(run), StepNote::Log(line)) => (run, (line + "\n").into()),
        (Some(run), StepNote::Spool(bytes)) => (run, bytes),
        (_, note) => return propose(Change::WriteStep(WriteStep { fence, note })).await,
    };
    limits::NOTE_BYTES.check(text.len())?;
    let (path, place) = spill_file(cluster, run);
    let reply = propose(Change::WriteStep(WriteStep { fence, note: StepNote::Spilled(place.clone()) })).await?;
    let (_, mut nothing_more) = mpsc::channel(1);
    let spilled = spill(&path, (LogSource::Stdout, text), &mut nothing_more).await;
    spilled
        .map(|()| reply)
        .map_err(|error| Refusal::conflict(format!("the log is full, and {place} cannot be written: {error}")))
}

/// Removes the files of runs that are gone. Never returns.
pub(super) async fn tidy_forever(site: &Site) -> std::convert::Infallible {
    loop {
        let files = std::fs::read_dir(site.config.data.join(FOLDER)).into_iter().flatten().flatten();
        for path in files.map(|file| file.path()).collect::<Vec<_>>() {
            let run = path.file_stem().and_then(|name| name.to_str()?.strip_prefix("run-")?.parse().ok());
            let Some(run) = run else { continue };
            if site.cluster.catch_up().await.is_ok() && !site.cluster.replica.peek(|machine| machine.has_run(run)).await
            {
                fs::remove_file(path).await.ok();
            }
        }
        tokio::time::sleep(TIDY_EVERY).await;
    }
}

async fn gather(first: Piece, arriving: &mut mpsc::Receiver<Piece>) -> Vec<Piece> {
    let (deadline, mut bytes) = (Instant::now() + GATHER, first.1.len());
    let mut pieces = vec![(first.0, BytesMut::from(first.1))];
    while bytes < COMMAND_BYTES
        && let Ok(Some((source, text))) = timeout_at(deadline, arriving.recv()).await
    {
        bytes += text.len();
        match pieces.last_mut() {
            Some((last, joined)) if *last == source => joined.extend_from_slice(&text),
            _ => pieces.push((source, text.into())),
        }
    }
    pieces.into_iter().map(|(source, text)| (source, text.freeze())).collect()
}

async fn spill(path: &Path, first: Piece, arriving: &mut mpsc::Receiver<Piece>) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name("")).await?;
    let mut file = File::options().create(true).append(true).open(path).await?;
    file.write_all(&first.1).await?;
    while let Some((_, text)) = arriving.recv().await {
        file.write_all(&text).await?;
    }
    file.flush().await
}
