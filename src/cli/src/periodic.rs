//! `quorun periodic`.

use anyhow::Result;
use quorun_api::{Definition, DefinitionKind, ListPeriodic, Name, Periodic, PeriodicInfo, ShowPeriodic};
use quorun_sdk::Connection;

use crate::definitions;
use crate::output::{Column, Output, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Define a periodic message, or change it. Its count and its last run stay
    #[command(after_help = "Example:\n  quorun periodic set poll-bank --queue BANK --function fetch --every 15m")]
    Set(Periodic),
    /// Show its count, its last run and what it is waiting for
    Show(ShowPeriodic),
    /// List the periodic messages
    List,
    /// Delete a periodic message. A pending unit stays in its queue
    Delete { name: Name },
}

const COLUMNS: &[Column<PeriodicInfo>] = &[
    ("PERIODIC", |it| it.name.to_string()),
    ("QUEUE", |it| it.queue.to_string()),
    ("EVERY", |it| it.every.to_string()),
    ("RUNS", runs),
    ("LAST RUN", |it| optional(&it.last_run)),
    ("NEXT", next),
];

const FIELDS: &[Column<PeriodicInfo>] = &[
    ("periodic", |it| it.name.to_string()),
    ("queue", |it| it.queue.to_string()),
    ("function", |it| it.function.to_string()),
    ("every", |it| it.every.to_string()),
    ("runs", runs),
    ("last run", |it| optional(&it.last_run)),
    ("next", next),
    ("pending", |it| optional(&it.pending)),
];

fn runs(it: &PeriodicInfo) -> String {
    format!("{}{}", it.run_count, optional(&it.limit.map(|limit| format!(" of {limit}"))))
}

fn next(it: &PeriodicInfo) -> String {
    it.next.map_or(it.reason.clone(), |next| next.to_string())
}

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Set(periodic) => definitions::set(quorun, output, Definition::Periodic(periodic)).await,
            Self::Show(show) => output.fields(&quorun.call(show).await?, FIELDS),
            Self::List => {
                output
                    .list(
                        quorun.list(ListPeriodic::default()),
                        COLUMNS,
                        "No periodic messages. Add one with: quorun periodic set",
                    )
                    .await
            }
            Self::Delete { name } => definitions::delete(quorun, output, DefinitionKind::Periodic.key(name)).await,
        }
    }
}
