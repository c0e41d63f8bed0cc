//! Sends a workload's units, and checks that each starts once and in order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::stream::{FuturesOrdered, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use hdrhistogram::Histogram;
use quorun_api::{AwaitEmpty, ListClients, Pattern};
use quorun_sdk::{Connection, NewUnit};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Measured;
use super::worker::{FUNCTION, Mark, Running};

const WARM_UP: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);

/// How the producers send.
#[derive(Clone, Copy)]
pub struct Shape {
    pub producers: u64,
    /// Sends that each has in flight.
    pub in_flight: usize,
    /// How far each may be ahead of the worker, so that both run at the same rate.
    pub backlog: usize,
    /// Each unit gets a queue of its own.
    pub is_keyed: bool,
    /// Between one's sends.
    pub interval: Duration,
    /// Each stops after so many.
    pub units: u64,
}

impl Shape {
    pub const ORDERED: Self =
        Self { producers: 64, in_flight: 1, backlog: 16, is_keyed: false, interval: Duration::ZERO, units: u64::MAX };
    pub const BULK: Self = Self { in_flight: 16, backlog: Semaphore::MAX_PERMITS / 2, ..Self::ORDERED };
}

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

pub struct Load<'a> {
    quorun: &'a Connection,
    shape: Shape,
    streams: Vec<Stream>,
    /// What happens in it is measured.
    window: Range<Instant>,
}

impl<'a> Load<'a> {
    pub fn new(quorun: &'a Connection, shape: Shape, length: Duration) -> Self {
        let new = |_| Stream { room: Semaphore::new(shape.backlog), sent: Cell::new(0), seen: RefCell::default() };
        let start = Instant::now() + WARM_UP;
        Self { quorun, shape, streams: (0..shape.producers).map(new).collect(), window: start..start + length }
    }

    /// Producers and the worker together.
    pub async fn flow(&self, mut worker: Running) -> Result<Measured> {
        let mut waits = Histogram::new(3)?;
        tokio::select! {
            failed = self.observe(&mut worker, &mut waits) => failed?,
            done = async { self.produce().await?;
                self.await_all_done().await } => done?,
        }
        Ok(Measured::of(&waits, self.window.end - self.window.start))
    }

    /// Producers alone, until the time is up or they have sent their units.
    pub async fn fill(&self) -> Result<Measured> {
        let waits = self.produce().await?;
        let measured =
            Measured::of(&waits, Instant::now().min(self.window.end).saturating_duration_since(self.window.start));
        let (sent, stored) = (self.sent(), self.client().await?.units);
        ensure!(stored == sent, "{sent} units were sent, and the cluster holds {stored}");
        Ok(measured)
    }

    /// The worker alone, on what [`Load::fill`] has left, until that is all done.
    pub async fn drain(&mut self, mut worker: Running) -> Result<Measured> {
        let (start, mut waits) = (Instant::now(), Histogram::new(3)?);
        self.window = start..start + 1000 * PATIENCE;
        tokio::select! {
            failed = self.observe(&mut worker, &mut waits) => failed?,
            done = self.await_all_done() => done?,
        }
        Ok(Measured::of(&waits, start.elapsed()))
    }

    /// Returns how long the sends took, in microseconds.
    async fn produce(&self) -> Result<Histogram<u64>> {
        let (Shape { in_flight, is_keyed, interval, units, .. }, waits) =
            (self.shape, RefCell::new(Histogram::new(3)?));
        let produce = async |(index, stream): (u64, &Stream)| {
            let (mut sending, start) = (FuturesOrdered::new(), Instant::now());
            loop {
                let number = stream.sent.get();
                if sending.len() < in_flight && number < units && Instant::now() < self.window.end {
                    if !interval.is_zero() {
                        sleep_until(start + interval * number as u32).await;
                    }
                    stream.room.acquire().await?.forget();
                    let queue = if is_keyed { format!("Q{index}_{number}") } else { format!("Q{index}") };
                    let unit = NewUnit::bytes(FUNCTION, Mark::payload(index, number)).queue(queue);
                    let (asked, sent) = (Instant::now(), self.quorun.transaction().unit(unit).commit());
                    sending.push_back(async move { sent.await.map(|_| asked) });
                    stream.sent.set(number + 1);
                } else if let Some(asked) = sending.next().await.transpose()? {
                    let now = Instant::now();
                    if self.window.contains(&now) {
                        waits.borrow_mut().record((now - asked).as_micros() as u64)?;
                    }
                } else {
                    return anyhow::Ok(());
                }
            }
        };
        (0..).zip(&self.streams).map(produce).collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
        Ok(waits.into_inner())
    }

    /// Ends only if something is wrong.
    async fn observe(&self, worker: &mut Running, waits: &mut Histogram<u64>) -> Result<()> {
        loop {
            let mark = timeout(PATIENCE, worker.next())
                .await
                .context("no unit has started for a minute, so some are stuck or lost")??;
            let stream = self.streams.get(mark.stream as usize).context("a unit arrived that was never sent")?;
            let added = stream.seen.borrow_mut().add(mark.number, !self.shape.is_keyed);
            added.with_context(|| format!("in queue Q{}", mark.stream))?;
            stream.room.add_permits(1);
            if self.window.contains(&Instant::now()) {
                waits.record(mark.micros)?;
            }
        }
    }

    fn sent(&self) -> u64 {
        self.streams.iter().map(|stream| stream.sent.get()).sum()
    }

    async fn client(&self) -> Result<quorun_api::ClientInfo> {
        let clients = self.quorun.call(ListClients {}).await?;
        clients
            .into_iter()
            .find(|client| client.name == *self.quorun.client())
            .context("the benchmark's client is gone")
    }

    async fn await_all_done(&self) -> Result<()> {
        // Waiting in the cluster would take from what is measured.
        while self.streams.iter().any(|stream| stream.seen.borrow().next != stream.sent.get()) {
            sleep(Duration::from_millis(5)).await;
        }
        self.quorun.wait(AwaitEmpty { pattern: Pattern::ALL }, Some(PATIENCE)).await?;
        let (sent, done) = (self.sent(), self.client().await?.totals.units_done);
        ensure!(done == sent, "{sent} units were sent, and the cluster counts {done} as done");
        Ok(())
    }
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
