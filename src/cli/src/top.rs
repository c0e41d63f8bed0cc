//! `quorun top`: the nodes, and what their work processes are running.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use quorun_api::{ClientInfo, ListClients, ListWork, ShowCluster, WorkInfo};
use quorun_sdk::Connection;
use serde_json::json;

use crate::cluster;
use crate::output::{self, Column, Output, brief, optional, printable};

const REFRESH_EVERY: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Top {
    /// Print once. That is the default where the output is no terminal
    #[arg(long)]
    once: bool,
}

const WORK: &[Column<WorkInfo>] = &[
    ("NODE", |work| work.node.to_string()),
    ("KIND", |work| work.kind.to_string()),
    ("CLIENT", |work| work.client.to_string()),
    ("QUEUE", |work| brief(&optional(&work.queue))),
    ("TO", |work| optional(&work.destination)),
    ("RUN", |work| optional(&work.run)),
    ("WHAT", |work| brief(&work.what)),
    ("FOR", |work| work.running_for.rounded().to_string()),
];

/// A client, and the units that it has done a second since the last look.
const CLIENTS: &[Column<(ClientInfo, Option<f64>)>] = &[
    ("CLIENT", |(client, _)| client.name.to_string()),
    ("SCHEDULER", |(client, _)| client.scheduler.status.to_string()),
    ("QUEUES", |(client, _)| client.queues.to_string()),
    ("FAILED", |(client, _)| client.failed_queues.to_string()),
    ("UNITS", |(client, _)| client.units.to_string()),
    ("DONE/S", |(_, rate)| optional(&rate.map(f64::round))),
];

impl Top {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let mut before = (Instant::now(), Vec::<ClientInfo>::new());
        loop {
            let (status, clients, work) =
                tokio::try_join!(quorun.call(ShowCluster {}), quorun.call(ListClients {}), quorun.call(ListWork {}))?;
            let rate = |client: &ClientInfo| {
                let earlier = before.1.iter().find(|earlier| earlier.name == client.name)?;
                Some(
                    client.totals.units_done.saturating_sub(earlier.totals.units_done) as f64
                        / before.0.elapsed().as_secs_f64(),
                )
            };
            let rated: Vec<_> = clients.iter().map(|client| (client.clone(), rate(client))).collect();
            let running = if work.is_empty() { "Nothing is running.".to_owned() } else { output::table(&work, WORK) };
            let text =
                format!("{}\n\n{}\n\n{running}", cluster::describe_nodes(&status), output::table(&rated, CLIENTS));
            if self.once || output.json || !io::stdout().is_terminal() {
                return output.say(
                    &json!({ "leader": status.leader, "nodes": status.nodes, "clients": clients, "work": work }),
                    text,
                );
            }

            let size = rustix::termios::tcgetwinsize(io::stdout())?;
            let cut = |line: &str| line.chars().take(size.ws_col.max(40).into()).collect::<String>();
            let screen = output::joined(printable(&text).lines().take(size.ws_row.max(10).into()).map(cut), "\n");
            write!(io::stdout(), "{CLEAR_SCREEN}{screen}").and_then(|()| io::stdout().flush())?;
            before = (Instant::now(), clients);
            tokio::time::sleep(REFRESH_EVERY).await;
        }
    }
}
