//! A command as a handler: the delivery goes to its stdin, and its exit status is the outcome.

use std::collections::VecDeque;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use quorun_api::{Failure, FailureKind, Outcome, Task, limits};
use quorun_machine::Exit;
use tokio::fs::{self, File};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{Site, Standings, exchange};
use crate::config::Config;
use crate::process::{Child, Launch, os_user};
use crate::work::output::Keeper;

// From sysexits.h.
const DATAERR: i32 = 65;
const UNAVAILABLE: i32 = 69;
const TEMPFAIL: i32 = 75;

const REPLIES: &str = "replies";

/// Between TERM and KILL, at a timeout.
const GRACE: Duration = Duration::from_secs(1);

pub async fn run(site: &Site, task: Task, argv: Vec<String>, standing: Standings) -> Outcome {
    let fence = task.fence;
    let unable =
        |error| Outcome::failed(fence, Failure::unreached(format!("the node cannot run the command: {error}")));
    attempt(site, task, argv, standing).await.unwrap_or_else(unable)
}

async fn attempt(site: &Site, task: Task, argv: Vec<String>, standing: Standings) -> io::Result<Outcome> {
    let (fence, first) = (task.fence, task.deliveries.first().ok_or(io::ErrorKind::InvalidInput)?);
    let reply = site.replies.join(fence.to_string());
    let own = [("QUORUN_NODE", site.cluster.name.to_string()), ("QUORUN_REPLY", reply.display().to_string())];
    let (variables, mut input) = (first.variables().chain(own), exchange::request(&task)?);
    input.push(b'\n');
    let launch =
        Launch::new(fence, argv, variables, task.lost_after).run_as(None, &site.config).map_err(io::Error::other)?;
    let Child { mut stdin, mut stdout, stderr, ended } = site.warden.spawn(launch).await?;

    // A command need not read its input. Every pipe closes once its processes are gone.
    let feed = async move { stdin.write_all(&input).await };
    let drain = async move {
        // A step's stdout is its spool.
        match first.run.as_ref().filter(|run| run.task.is_none()) {
            Some(run) => Keeper { site, fence, run: run.id, discard: &[] }.keep(stdout, tokio::io::empty()).await,
            None => drop(tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await),
        }
    };
    let mut timed_out = false;
    let time_limit = async {
        tokio::time::sleep(task.timeout.into()).await;
        timed_out = true;
        site.warden.stop(fence, GRACE).await;
        std::future::pending().await
    };
    let (exit, stderr) = tokio::select! {
        (exit, stderr, ..) = async { tokio::join!(ended, tail(stderr), feed, drain) } => (exit.unwrap_or(Exit::Lost), stderr),
        never = site.obey(fence, standing) => match never {},
        never = time_limit => never,
    };

    let failure = match exit {
        _ if timed_out => Some(Failure::timed_out(task.timeout)),
        Exit::Lost => Some(Failure::lease_lapsed(task.lost_after)),
        Exit::Code(0) => None,
        Exit::Code(TEMPFAIL) => Some(Failure::new(FailureKind::Temporary, exit.to_string())),
        Exit::Code(UNAVAILABLE) => Some(Failure::unreached(exit.to_string())),
        Exit::Code(DATAERR) => Some(Failure::new(FailureKind::Serious, exit.to_string())),
        _ => Some(Failure::crash(exit.to_string())),
    };
    Ok(exchange::outcome(&task, failure.map(|failure| failure.with_detail(&stderr)), &take_reply(&reply).await?))
}

/// Most commands write no reply. A link must not make the node read what the command itself cannot.
async fn take_reply(path: &Path) -> io::Result<Vec<u8>> {
    let mut reply = Vec::new();
    if path.is_file() {
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).await;
        fs::remove_file(path).await?;
        let file = file?;
        if file.metadata().await?.nlink() > 0 {
            return Err(io::Error::other("its reply is a link to another file"));
        }
        file.take(exchange::REPLY_BYTES as u64 + 1).read_to_end(&mut reply).await?;
    }
    Ok(reply)
}

/// Makes the folder for commands' replies, without those that a killed node has left. Children that run as another
/// user cannot reach into the data folder.
pub fn clear_replies(config: &Config, member: u64) -> anyhow::Result<PathBuf> {
    let user = config.child_user.as_ref().map(|name| os_user(name, config)).transpose().map_err(anyhow::Error::msg)?;
    let folder = if user.is_some() {
        std::env::temp_dir().join(format!("quorun-{REPLIES}-{member}"))
    } else {
        config.data.join(REPLIES)
    };
    std::fs::remove_dir_all(&folder).ok();
    let made = std::fs::DirBuilder::new()
        .mode(0o700)
        .create(&folder)
        .and_then(|()| std::os::unix::fs::lchown(&folder, user.map(|user| user.uid.as_raw()), None));
    made.map(|()| folder).context("cannot make the folder for commands' replies")
}

/// The end of what is written to a pipe.
async fn tail(mut pipe: impl AsyncRead + Unpin) -> Vec<u8> {
    let (mut kept, mut buffer) = (VecDeque::new(), vec![0; 8192]);
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        kept.extend(&buffer[..length]);
        kept.drain(..kept.len().saturating_sub(limits::ERROR_BYTES));
    }
    kept.into()
}
