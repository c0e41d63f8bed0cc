//! `quorun queue pull`: the command line as a queue's own scheduler.

use std::io;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use quorun_api::{Delivery, QueueName, limits};
use quorun_sdk::Connection;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::output::{Output, count};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  quorun queue pull EXPORT --single -- sh -c 'cat >> export.jsonl'")]
pub struct Pull {
    queue: QueueName,
    /// Remove each unit as it succeeds. Without this, a failure leaves all that were taken together (up to 1,000)
    #[arg(long)]
    single: bool,
    /// At most this many units [default: until the queue is empty]
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Gets each delivery as JSON on stdin. Any exit code but 0 is a failure
    #[arg(last = true, required = true)]
    argv: Vec<String>,
}

impl Pull {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let (most, at_once) =
            (self.max.unwrap_or(u64::MAX), if self.single { 1 } else { limits::BATCH_UNITS.most as u64 });
        let mut done = 0;
        while let Some(pull) = quorun.pull(&*self.queue, at_once.min(most - done) as u32).await? {
            for delivery in &pull.deliveries {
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
            crate::output::note(format!("pulled {}", count(done, "unit")));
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
