//! `quorun bench`: measures a cluster through the SDK, with workers in a process of their own.

mod jobs;
mod queues;
mod worker;

use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use clap::builder::PossibleValue;
use quorun_api::{CreateClient, DeleteClient, Name};
use quorun_load::{Measured, Shape};
use quorun_sdk::{Connection, Profile, stop_signal};
pub use worker::work;

use crate::PATIENCE;
use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "It fails if a unit is lost, repeated or out of order.")]
pub struct Bench {
    #[arg(ignore_case = true)]
    workload: Workload,
    /// How long to measure, after a second of warm-up
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// The size of each unit
    #[arg(long, value_name = "BYTES", default_value_t = 256, value_parser = clap::value_parser!(u32).range(16..))]
    payload: u32,
    /// How many workers take the units, each with connections of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    workers: u16,
}

#[derive(Clone, Copy)]
enum Workload {
    Queues(quorun_load::Workload),
    Jobs,
    JobLatency,
}

impl ValueEnum for Workload {
    fn value_variants<'a>() -> &'a [Self] {
        let queues = quorun_load::Workload::value_variants().iter().copied().map(Self::Queues);
        queues.chain([Self::Jobs, Self::JobLatency]).collect::<Vec<_>>().leak()
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Queues(workload) => workload.to_possible_value(),
            Self::Jobs => Some(PossibleValue::new("jobs").help("200 runs of `true` at once, again and again")),
            Self::JobLatency => Some(PossibleValue::new("job-latency").help("One run at a time")),
        }
    }
}

impl Bench {
    pub async fn run(self, profile: Profile, output: Output) -> Result<()> {
        let admin = Connection::lazy(profile.clone())?.with_patience(PATIENCE);
        let (name, stopped): (Name, _) = (format!("bench-{:08x}", fastrand::u32(..)).parse()?, stop_signal()?);
        admin.call(CreateClient { name: name.clone() }).await?;
        let measured = tokio::select! {
            measured = self.measure(&profile, admin.with_client(name.clone())) => Some(measured),
            () = stopped => None,
        };
        let deleted = admin.call(DeleteClient { name }).await;
        let Some((measured, what, wait)) = measured.transpose()? else { bail!("interrupted") };
        deleted?;

        let Measured { per_second, p50_ms, p99_ms, longest_ms } = measured;
        let waits = format!("p50 {p50_ms:.2} ms, p99 {p99_ms:.2} ms, longest {longest_ms:.0} ms");
        output.say(&measured, format!("{per_second:.0} {what} a second; from {wait}, {waits}"))
    }

    /// Also says what it has counted, and what it has timed.
    async fn measure(&self, profile: &Profile, quorun: Connection) -> Result<(Measured, &str, &str)> {
        let at_once = match self.workload {
            Workload::Jobs => 200,
            Workload::JobLatency => 1,
            Workload::Queues(workload) => {
                let shape = Shape { payload_bytes: self.payload as usize, ..workload.shape(self.seconds) };
                let wait = if shape.is_consumed() { "send to start" } else { "send to its reply" };
                return Ok((queues::run(profile, quorun, shape, self.workers).await?, "units", wait));
            }
        };
        Ok((jobs::run(&quorun, at_once, Duration::from_secs(self.seconds.into())).await?, "runs", "submit to start"))
    }
}

/// The cluster's own counts for the benchmark's client.
async fn counts(quorun: &Connection) -> Result<quorun_api::ClientInfo> {
    let mut clients = quorun.call(quorun_api::ListClients {}).await?.into_iter();
    clients
        .find(|client| client.name == *quorun.client())
        .ok_or_else(|| anyhow::anyhow!("the benchmark's client is gone"))
}
