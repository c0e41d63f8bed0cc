//! The benchmark's worker. Its handler does nothing but tell the measuring process, over a pipe, what it was given.

use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes};
use quorun_api::ShowCluster;
use quorun_sdk::{Connection, Profile, Worker};
use rustix::time::{ClockId, clock_gettime};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc;

pub const FUNCTION: &str = "bench";
const PAYLOAD_BYTES: usize = 256;
const MARK_BYTES: usize = 24;

/// Identifies a unit. In a payload, `micros` is when it was sent; from the worker, how long it took to start.
pub struct Mark {
    pub stream: u64,
    pub number: u64,
    pub micros: u64,
}

/// A clock that both processes share.
fn micros() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_micros() as u64
}

impl Mark {
    pub fn payload(stream: u64, number: u64) -> Bytes {
        let mut payload = Self { stream, number, micros: micros() }.write(Vec::with_capacity(PAYLOAD_BYTES));
        payload.resize(PAYLOAD_BYTES, 0);
        fastrand::fill(&mut payload[MARK_BYTES..]);
        payload.into()
    }

    fn write(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        [self.stream, self.number, self.micros].into_iter().for_each(|field| bytes.put_u64(field));
        bytes
    }

    fn read(mut bytes: &[u8]) -> Result<Self> {
        Ok(Self { stream: bytes.try_get_u64()?, number: bytes.try_get_u64()?, micros: bytes.try_get_u64()? })
    }
}

pub struct Running {
    _process: Child,
    marks: BufReader<ChildStdout>,
    _profile: NamedTempFile,
}

/// Returns once the worker is attached to every living node.
pub async fn start(profile: &Profile, quorun: &Connection) -> Result<Running> {
    let before = quorun.call(ShowCluster {}).await?.nodes;
    let mut command = Command::new(std::env::current_exe()?);
    // Only its owner can read it.
    let file = NamedTempFile::new()?;
    std::fs::write(&file, toml::to_string(profile)?)?;
    command.arg("bench-worker").env("QUORUN_PROFILE", file.path()).env("QUORUN_CLIENT", &**quorun.client());
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    for _ in 0..100 {
        let now = quorun.call(ShowCluster {}).await?.nodes;
        if now.iter().zip(&before).all(|(now, before)| !now.alive || now.workers > before.workers) {
            break;
        }
        ensure!(process.try_wait()?.is_none(), "the benchmark's worker has ended");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(Running { marks: BufReader::new(process.stdout.take().context("no pipe")?), _process: process, _profile: file })
}

impl Running {
    pub async fn next(&mut self) -> Result<Mark> {
        let mut bytes = [0; MARK_BYTES];
        self.marks.read_exact(&mut bytes).await.context("the benchmark's worker has ended")?;
        Mark::read(&bytes)
    }
}

/// The worker's process. It ends when its stdin closes.
pub async fn work(quorun: &Connection) -> Result<()> {
    let (sender, mut marks) = mpsc::channel(1024);
    let worker = Worker::new(quorun).unit(&[FUNCTION], move |delivery| {
        let (sender, started) = (sender.clone(), micros());
        async move {
            let mark = Mark::read(delivery.calls[0].payload.bytes())?;
            Ok(sender.send(Mark { micros: started.saturating_sub(mark.micros), ..mark }).await?)
        }
    });
    let mut stdout = pipe::Sender::from_owned_fd(std::io::stdout().as_fd().try_clone_to_owned()?)?;
    let tell = async {
        let mut batch = Vec::new();
        while marks.recv_many(&mut batch, 1024).await > 0 {
            stdout.write_all(&batch.drain(..).fold(Vec::new(), |bytes, mark| mark.write(bytes))).await?;
        }
        anyhow::Ok(())
    };
    let closed = async { _ = tokio::io::stdin().read(&mut [0]).await };
    tokio::try_join!(async { Ok(worker.run_until(closed).await?) }, tell).map(drop)
}
