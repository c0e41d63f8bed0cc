//! `quorun client`.

use anyhow::Result;
use quorun_api::{ClientInfo, CreateClient, DeleteClient, ListClients};
use quorun_sdk::Connection;

use crate::output::{Column, Confirm, Output, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create a client, with its own queues, jobs and scheduler
    Create(CreateClient),
    /// List the clients
    List,
    /// Delete a client with all that it holds, and cancel its running work
    Delete {
        #[command(flatten)]
        delete: DeleteClient,
        #[command(flatten)]
        confirm: Confirm,
    },
}

const COLUMNS: &[Column<ClientInfo>] = &[
    ("CLIENT", |client| client.name.to_string()),
    ("QUEUES", |client| client.queues.to_string()),
    ("UNITS", |client| client.units.to_string()),
    ("SCHEDULER", |client| client.scheduler.status.to_string()),
    ("ON NODE", |client| optional(&client.scheduler.node)),
];

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        // These are about all clients, so the one that is chosen need not exist.
        let quorun = quorun.with_client(quorun_api::Name::DEFAULT_CLIENT);
        match self {
            Self::Create(create) => {
                quorun.call(create.clone()).await?;
                output.say(&create, format!("created client {}", create.name))
            }
            Self::List => output.rows(quorun.call(ListClients {}).await?, COLUMNS, "").await,
            Self::Delete { delete, confirm } => {
                confirm.ask(format!("Delete client {} with all its queues, runs and definitions?", delete.name))?;
                quorun.call(delete.clone()).await?;
                output.say(&delete, format!("deleted client {}", delete.name))
            }
        }
    }
}
