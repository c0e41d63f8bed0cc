//! The benchmark's workers. Their handler does nothing but tell the measuring process, over a pipe, what it was given.

use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::stream::LocalBoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, future, stream};
use quorun_api::ShowCluster;
use quorun_load::Mark;
use quorun_sdk::{Connection, Profile, Worker};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::mpsc;

pub const FUNCTION: &str = "bench";
const ENDED: &str = "the benchmark's worker has ended";

/// Returns once the workers are attached to every living node. Their process ends with the stream.
pub async fn start(
    profile: &Profile,
    quorun: &Connection,
    count: u16,
) -> Result<LocalBoxStream<'static, Result<Mark>>> {
    let before = quorun.call(ShowCluster {}).await?.nodes;
    let mut command = Command::new(std::env::current_exe()?);
    // Only its owner can read it.
    let file = NamedTempFile::new()?;
    std::fs::write(&file, toml::to_string(&Profile { client: Some(quorun.client().clone()), ..profile.clone() })?)?;
    command.args(["bench-worker", &count.to_string()]).env("QUORUN_PROFILE", file.path()).env_remove("QUORUN_CLIENT");
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    for _ in 0..100 {
        let now = quorun.call(ShowCluster {}).await?.nodes;
        if now.iter().zip(&before).all(|(now, before)| !now.alive || now.workers >= before.workers + usize::from(count))
        {
            break;
        }
        ensure!(process.try_wait()?.is_none(), ENDED);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let marks = BufReader::new(process.stdout.take().context("no pipe")?);
    let marks = stream::try_unfold((marks, process, file), |mut running| async move {
        let mut bytes = [0; Mark::BYTES];
        running.0.read_exact(&mut bytes).await.context(ENDED)?;
        Ok(Some((Mark::read(&bytes)?, running)))
    });
    Ok(marks.boxed_local())
}

/// The workers' process. It ends when its stdin closes.
pub async fn work(profile: Profile, count: u16) -> Result<()> {
    let (sender, mut marks) = mpsc::channel(1024);
    let closed = async { _ = tokio::io::stdin().read(&mut [0]).await }.shared();
    let work = move |_| {
        let (profile, sender, closed) = (profile.clone(), sender.clone(), closed.clone());
        let worker = async move {
            let worker = Worker::new(&Connection::lazy(profile)?).unit(&[FUNCTION], move |delivery| {
                let (sender, mark) = (sender.clone(), Mark::arrived(delivery.calls[0].payload.bytes()));
                async move { Ok(sender.send(mark?).await?) }
            });
            worker.run_until(closed).await
        };
        worker.err_into()
    };
    let mut stdout = pipe::Sender::from_owned_fd(std::io::stdout().as_fd().try_clone_to_owned()?)?;
    let tell = async {
        let (mut batch, mut bytes) = (Vec::new(), Vec::new());
        while marks.recv_many(&mut batch, 1024).await > 0 {
            batch.drain(..).for_each(|mark: Mark| mark.write(&mut bytes));
            stdout.write_all(bytes.drain(..).as_slice()).await?;
        }
        anyhow::Ok(())
    };
    let workers = future::try_join_all((0..count).map(work));
    tokio::try_join!(workers, tell).map(drop)
}
