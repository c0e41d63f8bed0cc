//! `quorun bench`: measures a cluster through the SDK, with a worker in a process of its own.

mod jobs;
mod load;
mod worker;

use std::time::Duration;

use anyhow::{Result, bail};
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
    /// One queue, with one send and one delivery in flight
    Hot,
    /// One queue, at 100 units a second
    Latency,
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
}

impl Measured {
    /// From each one's wait, in microseconds.
    fn of(waits: &hdrhistogram::Histogram<u64>, length: Duration) -> Self {
        let ms = |quantile| waits.value_at_quantile(quantile) as f64 / 1000.0;
        Self { per_second: waits.len() as f64 / length.as_secs_f64(), p50_ms: ms(0.5), p99_ms: ms(0.99) }
    }
}

impl Bench {
    pub async fn run(self, profile: Profile, output: Output) -> Result<()> {
        let admin = Connection::lazy(profile.clone())?.with_patience(PATIENCE);
        let (name, stopped): (Name, _) = (format!("bench-{:08x}", fastrand::u32(..)).parse()?, stop_signal()?);
        admin.call(CreateClient { name: name.clone() }).await?;
        let is_jobs = matches!(self.workload, Workload::Jobs | Workload::JobLatency);
        let measure = async {
            let (quorun, length) = (admin.with_client(name.clone()), Duration::from_secs(self.seconds.into()));
            if is_jobs {
                return jobs::run(&quorun, if self.workload == Workload::Jobs { 200 } else { 1 }, length).await;
            }
            quorun.call(Apply::set(Definition::Registration(Registration::new(Pattern::ALL)))).await?;
            let worker = worker::start(&profile, &quorun).await?;
            load::run(&quorun, worker, self.workload, length).await
        };
        let measured = tokio::select! {
            measured = measure => Some(measured),
            () = stopped => None,
        };
        let deleted = admin.call(DeleteClient { name }).await;
        let Some(measured) = measured.transpose()? else { bail!("interrupted") };
        deleted?;

        let Measured { per_second, p50_ms, p99_ms } = measured;
        let (what, from) = if is_jobs { ("runs", "submit") } else { ("units", "send") };
        let text =
            format!("{per_second:.0} {what} a second; from {from} to start, p50 {p50_ms:.2} ms and p99 {p99_ms:.2} ms");
        output.say(&measured, text)
    }
}
