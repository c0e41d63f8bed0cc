//! Submits runs, so many at once, and checks that each is FINISHED once.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{TryStreamExt, future};
use hdrhistogram::Histogram;
use quorun_api::{AwaitRun, ListRuns, ReadLog, RunId, RunInfo, RunStatus, SubmitJob, Time};
use quorun_load::Measured;
use quorun_sdk::Connection;

const WARM_UP: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn run(quorun: &Connection, at_once: usize, length: Duration) -> Result<Measured> {
    let (mut waits, mut total, mut busy) = (Histogram::<u64>::new(3)?, 0, Duration::ZERO);
    let measured_from = Instant::now() + WARM_UP;
    while busy < length {
        let begun = Instant::now();
        let round = if at_once == 1 { vec![alone(quorun).await?] } else { together(quorun, at_once).await? };
        total += round.len() as u64;
        if begun > measured_from {
            busy += begun.elapsed();
            round.into_iter().try_for_each(|micros| waits.record(micros))?;
        }
    }
    let finished = super::counts(quorun).await?.totals.runs_finished;
    ensure!(finished == total, "{total} runs were submitted, and the cluster counts {finished} as finished");
    Ok(Measured::of(waits.len(), busy, &waits))
}

fn program(argv: &[&str]) -> SubmitJob {
    SubmitJob { argv: argv.iter().map(|&word| word.to_owned()).collect(), ..SubmitJob::default() }
}

async fn finished(quorun: &Connection, id: RunId) -> Result<RunInfo> {
    let run = quorun.wait(AwaitRun { id }, Some(PATIENCE)).await?;
    ensure!(run.status == RunStatus::Finished, "run {id} is {}: {}", run.status, run.cause.unwrap_or_default());
    Ok(run)
}

/// The microseconds from the submits until each run got its work process.
async fn together(quorun: &Connection, count: usize) -> Result<Vec<u64>> {
    let begun = Time::now();
    let submitted = future::try_join_all((0..count).map(|_| quorun.call(program(&["true"])))).await?;
    // They end in about this order, so all but the first wait take no time.
    let mut waits = Vec::new();
    finished(quorun, submitted.last().map_or(0, |last| last.id)).await?;
    let listed = quorun.list(ListRuns { from: submitted.first().map(|first| first.id), ..ListRuns::default() });
    for run in listed.try_collect::<Vec<_>>().await? {
        let run = if run.status == RunStatus::Finished { run } else { finished(quorun, run.id).await? };
        waits.push(1000 * run.started.unwrap_or(begun).since(begun).0);
    }
    Ok(waits)
}

/// The microseconds from the submit until the program itself reads the clock, which must agree with this one.
async fn alone(quorun: &Connection) -> Result<u64> {
    let begun = std::time::UNIX_EPOCH.elapsed()?;
    let id = quorun.call(program(&["date", "+%s%N"])).await?.id;
    finished(quorun, id).await?;
    let spool = quorun.call(ReadLog { id, spool: true, ..ReadLog::default() }).await?.entries;
    let nanos: u64 = str::from_utf8(&spool.first().context("`date` has printed nothing")?.text)?.trim().parse()?;
    Ok(Duration::from_nanos(nanos).saturating_sub(begun).as_micros() as u64)
}
