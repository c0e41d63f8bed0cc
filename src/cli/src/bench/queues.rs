//! quorun as the system that the queue workloads measure.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::stream::LocalBoxStream;
use quorun_api::{Apply, AwaitEmpty, Definition, Pattern, Registration};
use quorun_load::{Mark, Measured, Shape, System};
use quorun_sdk::{Connection, NewUnit, Profile};

use super::{counts, worker};

const PATIENCE: Duration = Duration::from_secs(60);

struct Cluster<'a> {
    profile: &'a Profile,
    quorun: Connection,
    workers: u16,
}

pub async fn run(profile: &Profile, quorun: Connection, shape: Shape, workers: u16) -> Result<Measured> {
    let registration = Registration { batch: Some(shape.window.into()), ..Registration::new(Pattern::ALL) };
    quorun.call(Apply::set(Definition::Registration(registration))).await?;
    quorun_load::measure(&Cluster { profile, quorun, workers }, shape).await
}

impl System for Cluster<'_> {
    fn send(&self, _: u32, queue: String, payload: Bytes) -> LocalBoxFuture<'_, Result<()>> {
        let sent = self.quorun.transaction().unit(NewUnit::bytes(worker::FUNCTION, payload).queue(queue)).commit();
        sent.map(|sent| Ok(sent.map(drop)?)).boxed_local()
    }

    async fn consume(&self) -> Result<LocalBoxStream<'_, Result<Mark>>> {
        worker::start(self.profile, &self.quorun, self.workers).await
    }

    async fn check(&self, sent: u64, is_consumed: bool) -> Result<()> {
        if is_consumed {
            self.quorun.wait(AwaitEmpty { pattern: Pattern::ALL }, Some(PATIENCE)).await?;
        }
        let client = counts(&self.quorun).await?;
        let (counted, what) = if is_consumed { (client.totals.units_done, "done") } else { (client.units, "stored") };
        ensure!(counted == sent, "{sent} units were sent, and the cluster counts {counted} as {what}");
        Ok(())
    }
}
