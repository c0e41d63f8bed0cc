//! A command as a handler: the delivery goes to its stdin, and its exit status is the outcome.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use quorun_api::{Failure, FailureKind, Outcome, Task, limits};
use quorun_machine::Exit;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{Site, Standings};
use crate::process::{Child, Launch};

// From sysexits.h.
const DATAERR: i32 = 65;
const UNAVAILABLE: i32 = 69;
const TEMPFAIL: i32 = 75;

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
    let variables = [
        ("QUORUN_NODE", site.cluster.name.to_string()),
        ("QUORUN_CLIENT", first.client.to_string()),
        ("QUORUN_TID", first.tid.to_string()),
        ("QUORUN_QUEUE", first.queues.first().map(|queue| queue.name.to_string()).unwrap_or_default()),
        ("QUORUN_ATTEMPT", first.attempt.to_string()),
        ("QUORUN_FENCE", fence.to_string()),
    ];
    let mut input = serde_json::to_vec(first)?;
    input.push(b'\n');
    let launch = Launch::new(fence, argv, variables, task.lost_after);
    let Child { mut stdin, mut stdout, stderr, ended } = site.warden.spawn(launch).await?;

    // A command need not read its input. Every pipe closes once its processes are gone.
    let feed = async move { stdin.write_all(&input).await };
    let drain = async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await };
    let mut timed_out = false;
    let time_limit = async {
        tokio::time::sleep(task.timeout.into()).await;
        timed_out = true;
        site.warden.stop(fence, GRACE).await;
        std::future::pending().await
    };
    let (exit, stderr) = tokio::select! {
        (exit, stderr, ..) = async { tokio::join!(ended, tail(stderr), feed, drain) } => (exit.ok().flatten(), stderr),
        never = site.obey(fence, standing) => match never {},
        never = time_limit => never,
    };

    let failure = match exit {
        _ if timed_out => Failure::timed_out(task.timeout),
        None => Failure::lease_lapsed(task.lost_after),
        Some(Exit::Code(0)) => return Ok(Outcome { fence, done: task.deliveries.len(), ..Outcome::default() }),
        Some(exit @ Exit::Code(TEMPFAIL)) => Failure::new(FailureKind::Temporary, exit.to_string()),
        Some(exit @ Exit::Code(UNAVAILABLE)) => Failure::unreached(exit.to_string()),
        Some(exit @ Exit::Code(DATAERR)) => Failure::new(FailureKind::Serious, exit.to_string()),
        Some(exit) => Failure::crash(exit.to_string()),
    };
    Ok(Outcome::failed(fence, failure.with_detail(&stderr)))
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
