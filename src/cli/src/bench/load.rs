//! Sends a workload's units, and checks that each starts once and in order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use hdrhistogram::Histogram;
use quorun_api::{AwaitEmpty, ListClients, Pattern};
use quorun_sdk::{Connection, NewUnit};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::worker::{FUNCTION, Mark, Running};
use super::{Measured, Workload};

const WARM_UP: Duration = Duration::from_secs(1);
/// How far a producer may be ahead of the worker, so that both run at the same rate.
const BACKLOG: usize = 16;
const LATENCY_INTERVAL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(60);

/// One producer's units, numbered from 0.
struct Stream {
    room: Semaphore,
    sent: Cell<u64>,
    seen: RefCell<Seen>,
}

/// All numbers below `next`, and those in `early`.
#[derive(Default)]
struct Seen {
    next: u64,
    early: BTreeSet<u64>,
}

impl Seen {
    fn add(&mut self, number: u64, ordered: bool) -> Result<()> {
        ensure!(number >= self.next && self.early.insert(number), "unit {number} was repeated");
        ensure!(number == self.next || !ordered, "unit {number} started before unit {}", self.next);
        while self.early.remove(&self.next) {
            self.next += 1;
        }
        Ok(())
    }
}

pub async fn run(quorun: &Connection, mut worker: Running, workload: Workload, length: Duration) -> Result<Measured> {
    let count = if matches!(workload, Workload::Ordered | Workload::Keyed) { 64 } else { 1 };
    let new = |_| Stream { room: Semaphore::new(BACKLOG), sent: Cell::new(0), seen: RefCell::default() };
    let (streams, start): (Vec<_>, _) = ((0..count).map(new).collect(), Instant::now());
    let window = start + WARM_UP..start + WARM_UP + length;
    let mut waits = Histogram::<u64>::new(3)?;

    let produce = async |(index, stream): (usize, &Stream)| {
        while Instant::now() < window.end {
            let number = stream.sent.get();
            if workload == Workload::Latency {
                sleep_until(start + LATENCY_INTERVAL * number as u32).await;
            }
            stream.room.acquire().await?.forget();
            let queue = if workload == Workload::Keyed { format!("Q{index}_{number}") } else { format!("Q{index}") };
            let unit = NewUnit::bytes(FUNCTION, Mark::payload(index as u64, number)).queue(queue);
            quorun.transaction().unit(unit).commit().await?;
            stream.sent.set(number + 1);
        }
        anyhow::Ok(())
    };
    let observe = async {
        loop {
            let mark = timeout(PATIENCE, worker.next()).await.context("no unit has started for a minute")??;
            let stream = streams.get(mark.stream as usize).context("a unit arrived that was never sent")?;
            let added = stream.seen.borrow_mut().add(mark.number, workload != Workload::Keyed);
            added.with_context(|| format!("in queue Q{}", mark.stream))?;
            stream.room.add_permits(1);
            if window.contains(&Instant::now()) {
                waits.record(mark.micros)?;
            }
        }
    };
    tokio::select! {
        failed = observe => return failed,
        sent = async {
            streams.iter().enumerate().map(produce).collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
            check_complete(quorun, &streams).await
        } => sent?,
    }

    Ok(Measured::of(&waits, length))
}

async fn check_complete(quorun: &Connection, streams: &[Stream]) -> Result<()> {
    quorun.wait(AwaitEmpty { pattern: Pattern::ALL }, Some(PATIENCE)).await?;
    let all_seen = async {
        while streams.iter().any(|stream| stream.seen.borrow().next != stream.sent.get()) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(5), all_seen)
        .await
        .context("units were lost: the worker has not seen all that were sent")?;

    let sent: u64 = streams.iter().map(|stream| stream.sent.get()).sum();
    let client = quorun.call(ListClients {}).await?.into_iter().find(|client| client.name == *quorun.client());
    let done = client.map_or(0, |client| client.totals.units_done);
    ensure!(done == sent, "{sent} units were sent, and the cluster counts {done} as done");
    Ok(())
}

#[test]
fn a_repeat_or_a_jump_is_caught() {
    let check = |numbers: &[u64], ordered| {
        let mut seen = Seen::default();
        numbers.iter().try_for_each(|number| seen.add(*number, ordered)).map_err(|error| error.to_string())
    };
    assert_eq!(check(&[0, 1, 2], true), Ok(()));
    assert_eq!(check(&[1, 0, 2], false), Ok(()));
    assert_eq!(check(&[0, 2], true), Err("unit 2 started before unit 1".to_owned()));
    assert_eq!(check(&[0, 0], true), Err("unit 0 was repeated".to_owned()));
    assert_eq!(check(&[2, 2], false), Err("unit 2 was repeated".to_owned()));
}
