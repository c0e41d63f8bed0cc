//! Carries a program's output into its run's log, and what is past the limit into a file on the node.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use quorun_api::{Fence, LogSource, RunId, limits};
use quorun_machine::{Command, Output};
use quorun_replica::Priority;
use tokio::fs::{self, File};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::Site;

const READ_BYTES: usize = 32 << 10;
/// While the cluster is out of reach, a program can write this many reads ahead. Then its writes wait.
const BUFFERED_READS: usize = 256;
const COMMAND_BYTES: usize = 128 << 10;
/// A program that writes line by line shares a commit among the lines of this time.
const GATHER: Duration = Duration::from_millis(25);

type Piece = (LogSource, Bytes);

pub async fn keep(
    site: &Site,
    fence: Fence,
    run: RunId,
    stdout: impl AsyncRead + Unpin,
    stderr: impl AsyncRead + Unpin,
) {
    let (sender, pieces) = mpsc::channel(BUFFERED_READS);
    tokio::join!(
        read(LogSource::Stdout, stdout, sender.clone()),
        read(LogSource::Stderr, stderr, sender),
        ship(site, fence, run, pieces)
    );
}

async fn read(source: LogSource, mut pipe: impl AsyncRead + Unpin, pieces: mpsc::Sender<Piece>) {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        pieces.send((source, Bytes::copy_from_slice(&buffer[..length]))).await.ok();
    }
}

async fn ship(site: &Site, fence: Fence, run: RunId, mut arriving: mpsc::Receiver<Piece>) {
    let mut offset = 0;
    let mut append = async |pieces: Vec<Piece>| {
        let bytes = pieces.iter().map(|(_, text)| text.len() as u64).sum::<u64>();
        site.cluster.insist(&Command::Output(Output { fence, offset, pieces }), Priority::Bulk).await;
        offset += bytes;
        offset
    };
    loop {
        let Some(first) = arriving.recv().await else { return };
        if append(gather(first, &mut arriving).await).await >= limits::RUN_OUTPUT_BYTES {
            break;
        }
    }

    let Some(first) = arriving.recv().await else { return };
    let path = site.data.join("output").join(format!("run-{run}.log"));
    let note = |text: String| vec![(LogSource::Scheduler, Bytes::from(text + "\n"))];
    append(note(format!(
        "the log is full; the rest of the output is in {} on node {}",
        path.display(),
        site.cluster.name
    )))
    .await;
    if let Err(error) = spill(&path, first, &mut arriving).await {
        append(note(format!("the rest of the output is lost: {error}"))).await;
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
    let mut file = File::create(path).await?;
    file.write_all(&first.1).await?;
    while let Some((_, text)) = arriving.recv().await {
        file.write_all(&text).await?;
    }
    file.flush().await
}
