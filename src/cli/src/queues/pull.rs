//! `quorun queue pull`: the command line as a queue's own scheduler.

use std::io;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use quorun_api::{Delivery, QueueName, ShowQueue, limits};
use quorun_sdk::Connection;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::output::{Output, count};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  quorun queue pull EXPORT --single -- sh -c 'cat >> export.jsonl'")]
pub struct Pull {
    queue: QueueName,
    /// Remove each unit as it succeeds. Without this, all are removed or all stay, and 1,000 units or 4 MiB are the most
    #[arg(long)]
    single: bool,
    /// At most this many units [default: with --single, until the queue is empty]
    #[arg(long, value_name = "N")]
    max: Option<u32>,
    /// Gets each delivery as JSON on stdin. Any exit code but 0 is a failure
    #[arg(last = true, required = true)]
    argv: Vec<String>,
}

impl Pull {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        // Without --single there is one pull, whose units are all removed or all stay.
        let (pulls, at_once) = if self.single {
            (self.max.unwrap_or(u32::MAX), 1)
        } else {
            (1, self.max.unwrap_or(limits::BATCH_UNITS.most as u32))
        };
        let mut done = 0;
        for _ in 0..pulls {
            let Some(pull) = quorun.pull(&self.queue, at_once).await? else { break };
            for delivery in &pull.deliveries {
                ensure!(pull.has_lease(), "the lease was lost, so unit {} and those pulled with it stay", delivery.tid);
                if let Err(error) = self.handle(delivery, output).await {
                    let failed = format!(
                        "unit {} failed, and stays in the queue; {} done and removed",
                        delivery.tid,
                        count(done, "unit")
                    );
                    pull.finish(0).await?;
                    return Err(error.context(failed));
                }
            }
            let units = pull.deliveries.len();
            pull.finish(units).await?;
            done += units as u64;
        }
        if !output.json {
            let left = quorun.call(ShowQueue { queue: self.queue }).await?.depth;
            crate::output::note(format!("pulled {}; {left} left", count(done, "unit")));
            return Ok(());
        }
        output.say(&json!({ "done": done }), "")
    }

    async fn handle(&self, delivery: &Delivery, output: Output) -> Result<()> {
        let mut command = Command::new(&self.argv[0]);
        command.args(&self.argv[1..]).envs(delivery.variables()).stdin(Stdio::piped()).kill_on_drop(true);
        if output.json {
            command.stdout(io::stderr());
        }
        let mut child = command.spawn().with_context(|| format!("cannot start {}", self.argv[0]))?;
        let (mut stdin, input) = (child.stdin.take().context("no pipe")?, serde_json::to_string(delivery)? + "\n");
        // The program need not read its input.
        let (_, status) = tokio::join!(async move { stdin.write_all(input.as_bytes()).await }, child.wait());
        let status = status?;
        ensure!(status.success(), "{status}");
        Ok(())
    }
}
