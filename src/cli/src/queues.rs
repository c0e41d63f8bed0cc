//! `quorun queue`.

use anyhow::{Context, Result};
use quorun_api::{
    ActivateQueues, Apply, AwaitEmpty, Definition, DefinitionKey, DefinitionKind, ListDefinitions, ListQueues, Pattern,
    QueueInfo, Registration, ShowQueue, Span,
};
use quorun_sdk::Connection;
use serde_json::json;

use crate::output::{Column, Output, brief, count, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Let the queues that match run by themselves, now and in future
    #[command(after_help = "Example:\n  quorun queue register 'ORDER_*' --attempts 10 --timeout 2m")]
    Register(Registration),
    /// Remove a registration. Its queues keep their units
    Deregister { pattern: Pattern },
    /// List the registrations
    Registrations,
    /// List the queues that hold units
    List(ListQueues),
    /// Show a queue's status, and its first unit
    Show(ShowQueue),
    /// Clear errors and run the queues, registered or not, until they are empty
    Activate(ActivateQueues),
    /// Wait until the queues are empty
    Wait {
        #[command(flatten)]
        empty: AwaitEmpty,
        /// Fail after this long [default: wait for ever]
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Span>,
    },
}

const REGISTRATIONS: &[Column<Registration>] = &[
    ("PATTERN", |registration| registration.pattern.to_string()),
    ("MAXTIME", |registration| registration.maxtime().to_string()),
    ("ATTEMPTS", |registration| registration.attempts().to_string()),
    ("PAUSE", |registration| registration.pause().to_string()),
    ("TIMEOUT", |registration| registration.timeout().to_string()),
    ("LOST AFTER", |registration| registration.lost_after().to_string()),
];

const COLUMNS: &[Column<QueueInfo>] = &[
    ("QUEUE", |queue| queue.name.to_string()),
    ("STATUS", |queue| queue.status.to_string()),
    ("DEPTH", |queue| queue.depth.to_string()),
    ("AGE", |queue| optional(&queue.age.map(Span::rounded))),
    ("WHY", |queue| brief(queue.error.as_ref().unwrap_or(&queue.reason))),
];

const FIELDS: &[Column<QueueInfo>] = &[
    ("queue", |queue| queue.name.to_string()),
    ("status", |queue| queue.status.to_string()),
    ("why", |queue| queue.reason.clone()),
    ("depth", |queue| queue.depth.to_string()),
    ("first TID", |queue| optional(&queue.first_tid)),
    ("function", |queue| optional(&queue.first_function)),
    ("age", |queue| optional(&queue.age.map(Span::rounded))),
    ("node", |queue| optional(&queue.node)),
    ("attempts", |queue| queue.attempts.to_string()),
    ("retry in", |queue| optional(&queue.retry_in.map(Span::rounded))),
    ("error", |queue| optional(&queue.error)),
];

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Register(registration) => {
                let text = format!("registered {}", registration.pattern);
                output.say(&quorun.call(Apply::set(Definition::Registration(registration))).await?, text)
            }
            Self::Deregister { pattern } => {
                let text = format!("deregistered {pattern}");
                output.say(&quorun.call(Apply::remove(DefinitionKey::Registration(pattern))).await?, text)
            }
            Self::Registrations => {
                let definitions = quorun.call(ListDefinitions { kind: DefinitionKind::Registration }).await?;
                let registrations = definitions.into_iter().filter_map(Definition::try_as_registration).collect();
                output.rows(registrations, REGISTRATIONS, "No registrations. Add one with: quorun queue register").await
            }
            Self::List(list) => {
                output.list(quorun.list(list), COLUMNS, "No queues match. A queue exists while it holds units.").await
            }
            Self::Show(show) => output.fields(&quorun.call(show).await?, FIELDS),
            Self::Activate(activate) => {
                let swept = quorun.sweep(activate).await?;
                output.say(&swept, format!("activated {}", count(swept.changed, "queue")))
            }
            Self::Wait { empty, timeout } => {
                let waited = quorun.wait(empty.clone(), timeout.map(Into::into)).await;
                waited.with_context(|| format!("{} did not become empty", empty.pattern))?;
                output.say(&json!({ "empty": true }), format!("{} is empty", empty.pattern))
            }
        }
    }
}
