//! `quorun bench`: measures a cluster through the SDK, with a worker in a process of its own.

mod jobs;
mod load;
mod worker;

use std::time::Duration;

use anyhow::{Result, bail};
use load::{Load, Shape};
use quorun_api::SwitchScheduler;
use quorun_api::{Apply, CreateClient, Definition, DeleteClient, Name, Pattern, Registration};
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
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Workload {
    /// 64 queues, each with one send and one delivery in flight
    Ordered,
    /// The same, with a new queue for every unit
    Keyed,
    /// Producers alone, with 16 sends in flight to each of 64 queues
    Send,
    /// The worker alone, on a backlog in 64 queues, of 20,000 units for each of the seconds
    Drain,
    /// One queue, with one send and one delivery in flight
    Hot,
    /// One queue, with 100 sends in flight and deliveries of up to 100
    HotBatch,
    /// One queue, at 100 units a second
    Latency,
    /// The same, with a new queue for every unit. Kill or freeze the leader meanwhile, and read the longest wait
    Failover,
    /// Producers alone, with a new queue for every unit, until there are 1,000,000
    Many,
    /// 200 runs of `true` at once, again and again
    Jobs,
    /// One run at a time
    JobLatency,
}

#[derive(serde::Serialize)]
struct Measured {
    per_second: f64,
    /// From the send to the handler's start, or from the submit to the program's.
    p50_ms: f64,
    p99_ms: f64,
    longest_ms: f64,
}

impl Measured {
    /// From each one's wait, in microseconds.
    fn of(waits: &hdrhistogram::Histogram<u64>, length: Duration) -> Self {
        let ms = |quantile| waits.value_at_quantile(quantile) as f64 / 1000.0;
        Self {
            per_second: waits.len() as f64 / length.as_secs_f64(),
            p50_ms: ms(0.5),
            p99_ms: ms(0.99),
            longest_ms: ms(1.0),
        }
    }
}

impl Bench {
    pub async fn run(self, profile: Profile, output: Output) -> Result<()> {
        let admin = Connection::lazy(profile.clone())?.with_patience(PATIENCE);
        let (name, stopped): (Name, _) = (format!("bench-{:08x}", fastrand::u32(..)).parse()?, stop_signal()?);
        admin.call(CreateClient { name: name.clone() }).await?;
        let measure = self.measure(&profile, admin.with_client(name.clone()));
        let measured = tokio::select! {
            measured = measure => Some(measured),
            () = stopped => None,
        };
        let deleted = admin.call(DeleteClient { name }).await;
        let Some(measured) = measured.transpose()? else { bail!("interrupted") };
        deleted?;

        let Measured { per_second, p50_ms, p99_ms, longest_ms } = measured;
        let (what, wait) = match self.workload {
            Workload::Jobs | Workload::JobLatency => ("runs", "submit to start"),
            Workload::Send | Workload::Many => ("units", "send to its reply"),
            _ => ("units", "send to start"),
        };
        let waits = format!("p50 {p50_ms:.2} ms, p99 {p99_ms:.2} ms, longest {longest_ms:.0} ms");
        output.say(&measured, format!("{per_second:.0} {what} a second; from {wait}, {waits}"))
    }

    async fn measure(&self, profile: &Profile, quorun: Connection) -> Result<Measured> {
        let (length, without_end) = (Duration::from_secs(self.seconds.into()), Duration::from_secs(1 << 20));
        let (hot, batch) =
            (Shape { producers: 1, ..Shape::ORDERED }, (self.workload == Workload::HotBatch).then_some(100));
        let light = Shape { interval: Duration::from_millis(10), ..hot };
        quorun
            .call(Apply::set(Definition::Registration(Registration { batch, ..Registration::new(Pattern::ALL) })))
            .await?;
        let shape = match self.workload {
            Workload::Jobs => return jobs::run(&quorun, 200, length).await,
            Workload::JobLatency => return jobs::run(&quorun, 1, length).await,
            Workload::Send => return Load::new(&quorun, Shape::BULK, length).fill().await,
            Workload::Many => {
                let shape = Shape { is_keyed: true, units: 1_000_000 / Shape::BULK.producers, ..Shape::BULK };
                return Load::new(&quorun, shape, without_end).fill().await;
            }
            Workload::Drain => {
                let shape = Shape { units: 20_000 * length.as_secs() / Shape::BULK.producers, ..Shape::BULK };
                let mut load = Load::new(&quorun, shape, without_end);
                quorun.call(SwitchScheduler { on: false }).await?;
                load.fill().await?;
                let worker = worker::start(profile, &quorun).await?;
                quorun.call(SwitchScheduler { on: true }).await?;
                return load.drain(worker).await;
            }
            Workload::Ordered => Shape::ORDERED,
            Workload::Keyed => Shape { is_keyed: true, ..Shape::ORDERED },
            Workload::Hot => hot,
            Workload::HotBatch => Shape { in_flight: 100, backlog: 400, ..hot },
            Workload::Latency => light,
            Workload::Failover => Shape { is_keyed: true, ..light },
        };
        let worker = worker::start(profile, &quorun).await?;
        Load::new(&quorun, shape, length).flow(worker).await
    }
}
