//! Sends a workload's units, and checks that each starts once and in order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::stream::{FuturesOrdered, FuturesUnordered};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use hdrhistogram::Histogram;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use crate::workload::Consumer;
use crate::{Mark, Measured, Shape, System};

const WARM_UP: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(120);
const MOST_BYTES_IN_FLIGHT: usize = 1 << 30;

/// The waits are from the send until the consumer has the unit, or with no consumer, until the send's reply.
pub async fn measure(system: &impl System, shape: Shape) -> Result<Measured> {
    let in_flight = (shape.producers as usize * shape.in_flight).saturating_mul(shape.payload_bytes);
    ensure!(in_flight <= MOST_BYTES_IN_FLIGHT, "with that payload, this workload has more than 1 GiB in flight");
    let new = |_| Producer { room: Semaphore::new(shape.backlog()), sent: Cell::new(0), seen: RefCell::default() };
    let load = Load { system, shape, producers: (0..shape.producers).map(new).collect() };
    if shape.consumer == Consumer::Afterwards {
        load.produce(&Tally::start(shape)?, false).await?;
    }
    if !shape.is_consumed() {
        let tally = Tally::start(shape)?;
        load.produce(&tally, true).await?;
        return load.finish(tally).await;
    }
    // A consumer that finds a backlog begins at once, so its start is part of the time.
    let early = shape.units.map(|_| Tally::start(shape));
    let mut marks = system.consume().await?;
    let tally = early.unwrap_or_else(|| Tally::start(shape))?;
    tokio::select! {
        failed = load.observe(&mut marks, &tally) => failed?,
        done = load.produce(&tally, false).and_then(|()| load.await_all_seen()) => done?,
    }
    load.finish(tally).await
}

/// What happens within the time that is measured.
struct Tally {
    window: Range<Instant>,
    count: Cell<u64>,
    waits: RefCell<Histogram<u64>>,
}

impl Tally {
    fn start(shape: Shape) -> Result<Self> {
        let (now, waits) = (Instant::now(), Histogram::new(3)?.into());
        let window = match shape.units {
            Some(_) => now..now + 1000 * PATIENCE,
            None => now + WARM_UP..now + WARM_UP + shape.length,
        };
        Ok(Self { window, count: Cell::new(0), waits })
    }

    /// A wait that outlasts the time is still a wait.
    fn note(&self, micros: u64) -> Result<()> {
        let now = Instant::now();
        self.count.update(|count| count + u64::from(self.window.contains(&now)));
        if now >= self.window.start {
            self.waits.borrow_mut().record(micros)?;
        }
        Ok(())
    }
}

/// Its units are numbered from 0.
struct Producer {
    room: Semaphore,
    sent: Cell<u32>,
    seen: RefCell<Seen>,
}

/// All numbers below `next`, and those in `early`.
#[derive(Default)]
struct Seen {
    next: u32,
    early: BTreeSet<u32>,
}

impl Seen {
    fn add(&mut self, number: u32, ordered: bool) -> Result<()> {
        ensure!(number >= self.next && self.early.insert(number), "unit {number} was repeated");
        ensure!(number == self.next || !ordered, "unit {number} started before unit {}", self.next);
        while self.early.remove(&self.next) {
            self.next += 1;
        }
        Ok(())
    }
}

struct Load<'a, S> {
    system: &'a S,
    shape: Shape,
    producers: Vec<Producer>,
}

impl<S: System> Load<'_, S> {
    async fn produce(&self, tally: &Tally, is_timed: bool) -> Result<()> {
        let Shape { in_flight, interval, units, payload_bytes, .. } = self.shape;
        let produce = async |(index, producer): (u32, &Producer)| {
            let (mut sending, start) = (FuturesOrdered::new(), Instant::now());
            loop {
                let number = producer.sent.get();
                if sending.len() < in_flight && Some(number) != units && Instant::now() < tally.window.end {
                    if !interval.is_zero() {
                        sleep_until(start + interval * number).await;
                    }
                    // With sends under way, it is their turn first. They may not have left yet.
                    let room = if sending.is_empty() {
                        producer.room.acquire().await.ok()
                    } else {
                        producer.room.try_acquire().ok()
                    };
                    if let Some(room) = room {
                        room.forget();
                        let (queue, payload) =
                            (self.shape.queue(index, number), Mark::payload(index, number, payload_bytes));
                        let (asked, sent) = (Instant::now(), self.system.send(index, queue, payload));
                        sending.push_back(async move { sent.await.map(|()| asked) });
                        producer.sent.set(number + 1);
                        continue;
                    }
                }
                let Some(asked) = sending.try_next().await? else { return anyhow::Ok(()) };
                if is_timed {
                    tally.note(asked.elapsed().as_micros() as u64)?;
                }
            }
        };
        (0..).zip(&self.producers).map(produce).collect::<FuturesUnordered<_>>().try_collect().await
    }

    /// Ends only if something is wrong.
    async fn observe(&self, mut marks: impl Stream<Item = Result<Mark>> + Unpin, tally: &Tally) -> Result<()> {
        loop {
            let next = tokio::time::timeout(PATIENCE, marks.next()).await;
            let next = next.context("no unit has started for two minutes, so some are stuck or lost")?;
            let mark = next.context("the consumer has ended")??;
            let producer = self.producers.get(mark.producer as usize).context("a unit arrived that was never sent")?;
            let added = producer.seen.borrow_mut().add(mark.number, !self.shape.is_keyed);
            added.with_context(|| format!("in queue {}", self.shape.queue(mark.producer, mark.number)))?;
            producer.room.add_permits(1);
            tally.note(mark.micros)?;
        }
    }

    async fn await_all_seen(&self) -> Result<()> {
        while self.producers.iter().any(|producer| producer.seen.borrow().next != producer.sent.get()) {
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    async fn finish(&self, Tally { window, count, waits }: Tally) -> Result<Measured> {
        let length = Instant::now().min(window.end).saturating_duration_since(window.start);
        let sent = self.producers.iter().map(|producer| u64::from(producer.sent.get())).sum();
        self.system.check(sent, self.shape.is_consumed()).await?;
        Ok(Measured::of(count.get(), length, &waits.borrow()))
    }
}

#[test]
fn a_repeat_or_a_jump_is_caught() {
    let check = |numbers: &[u32], ordered| {
        let mut seen = Seen::default();
        numbers.iter().try_for_each(|number| seen.add(*number, ordered)).map_err(|error| error.to_string())
    };
    assert_eq!(check(&[0, 1, 2], true), Ok(()));
    assert_eq!(check(&[1, 0, 2], false), Ok(()));
    assert_eq!(check(&[0, 2], true), Err("unit 2 started before unit 1".to_owned()));
    assert_eq!(check(&[0, 0], true), Err("unit 0 was repeated".to_owned()));
    assert_eq!(check(&[2, 2], false), Err("unit 2 was repeated".to_owned()));
}
