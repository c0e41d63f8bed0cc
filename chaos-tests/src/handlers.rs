//! The application: a worker, and the program of the jobs' steps.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use quorun_sdk::{Connection, Delivery, HandlerError, NewUnit, Profile, Worker};

use crate::history::{Attempt, Event, Receipt, Recorder, Sign, UnitId, now};

/// Records the end of an attempt, also when its future is dropped.
struct Running {
    recorder: Recorder,
    unit: UnitId,
    fence: u64,
    is_done: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.recorder.record(&Event::Ended { unit: self.unit, fence: self.fence, at: now(), is_done: self.is_done });
    }
}

fn receipt(unit: Option<UnitId>, delivery: &Delivery) -> NewUnit {
    NewUnit::new("receipt", &Receipt { unit, fence: delivery.fence }).queue("LEDGER")
}

async fn handle(recorder: Recorder, delivery: &Delivery, unit: UnitId) -> Result<NewUnit, HandlerError> {
    let Delivery { tid, queues: places, fence, attempt: number, .. } = delivery.clone();
    recorder.record(&Event::Began(Attempt {
        unit,
        tid,
        places,
        fence,
        number,
        worker: std::process::id(),
        began: now(),
    }));
    let mut running = Running { recorder, unit, fence, is_done: false };
    // A few take longer than a lease.
    let millis = match fastrand::u32(..5000) {
        0 => 2500,
        1..25 => 150,
        other => u64::from(other % 3),
    };
    tokio::time::sleep(Duration::from_millis(millis)).await;
    running.is_done = fastrand::u8(..200) > 0;
    if running.is_done { Ok(receipt(Some(unit), delivery)) } else { Err("bad luck".into()) }
}

pub async fn work(folder: &Path) -> Result<()> {
    let recorder = Recorder::open(folder, &format!("worker-{}", std::process::id()))?;
    let ledger = recorder.clone();
    let worker = Worker::new(&Connection::lazy(Profile::find(None)?)?)
        .function("work", move |delivery, unit: UnitId| {
            let recorder = recorder.clone();
            async move { handle(recorder, &delivery, unit).await }
        })
        .function("beat", async |delivery, (): ()| Ok(receipt(None, &delivery)))
        .function("ballast", async |_, _: serde::de::IgnoredAny| Ok(()))
        .batch(&["receipt"], move |deliveries| {
            let record = |delivery: Delivery| {
                let receipt = delivery.calls[0].payload.parse()?;
                ledger.record(&Event::Receipt(delivery.tid, delivery.queues[0].sequence, receipt));
                Ok(())
            };
            std::future::ready(deliveries.into_iter().try_for_each(record))
        });
    Ok(worker.run().await?)
}

/// It can be killed at any time, so it gives signs of life, and its last one counts as its end.
pub fn step(folder: &Path) -> Result<()> {
    let (recorder, variable) = (Recorder::open(folder, "steps")?, std::env::var);
    let (node, run, fence) =
        (variable("QUORUN_NODE")?, variable("QUORUN_RUN")?.parse()?, variable("QUORUN_RUN_FENCE")?.parse()?);
    for _ in 0..if fastrand::u8(..40) == 0 { 80 } else { 4 } {
        recorder.record(&Event::Sign(Sign { node: node.clone(), run, fence, at: now() }));
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
