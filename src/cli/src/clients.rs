//! `quorun client` and `quorun scheduler`.

use anyhow::Result;
use quorun_api::{
    Apply, ClientInfo, CreateClient, Definition, DefinitionKind, DeleteClient, ListClients, Name, Settings,
    SwitchScheduler,
};
use quorun_sdk::Connection;

use crate::definitions;
use crate::output::{Column, Confirm, Output, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create a client, with its own queues, jobs and scheduler
    Create(CreateClient),
    /// List the clients
    List,
    /// Show the settings of the client that you work in, after changing those that are given
    Set(Settings),
    /// Say the most that a client may hold. What is not given has no limit
    Quota(quorun_api::SetQuota),
    /// Delete a client with all that it holds, and cancel its running work
    Delete {
        #[command(flatten)]
        delete: DeleteClient,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(clap::Subcommand, PartialEq)]
pub enum SchedulerVerb {
    /// Start no further unit in this client, other than of queues that are activated or pulled by hand. Jobs go on
    Stop,
    /// Let registered queues run by themselves again
    Start,
}

const SETTINGS: &[Column<Settings>] = &[
    ("group", |settings| settings.group.as_deref().unwrap_or("DEFAULT").to_owned()),
    ("keep", |settings| settings.keep().to_string()),
    ("keep-for", |settings| settings.keep_for().to_string()),
    ("tid-retention", |settings| settings.tid_retention().to_string()),
    ("tz", |settings| settings.tz().to_string()),
    ("run-retention", |settings| settings.run_retention().to_string()),
    ("polled", |settings| crate::output::joined(settings.polled(), ",")),
    ("timer-interval", |settings| settings.timer_interval().to_string()),
    ("context-user", |settings| optional(&settings.context_user)),
    ("log-retention", |settings| settings.log_retention().to_string()),
];

const COLUMNS: &[Column<ClientInfo>] = &[
    ("CLIENT", |client| client.name.to_string()),
    ("QUEUES", |client| client.queues.to_string()),
    ("FAILED", |client| client.failed_queues.to_string()),
    ("UNITS", |client| client.units.to_string()),
    ("PARKED", |client| client.parked_units.to_string()),
    ("SCHEDULER", |client| client.scheduler.status.to_string()),
    ("ON NODE", |client| optional(&client.scheduler.node)),
    ("QUOTA", |client| describe(client.quota)),
];

fn describe(quorun_api::Quota { units, bytes, queues, jobs, dialog, background }: quorun_api::Quota) -> String {
    let counts = [
        ("units", units),
        ("queues", queues),
        ("jobs", jobs),
        ("dialog", dialog.map(u64::from)),
        ("background", background.map(u64::from)),
    ];
    let counts = counts.into_iter().filter_map(|(what, most)| Some(format!("{} {what}", most?)));
    crate::output::joined(bytes.map(|size| size.to_string()).into_iter().chain(counts), ", ")
}

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        // The others are about all clients, so the one that is chosen need not exist.
        let quorun = if matches!(self, Self::Set(_)) { quorun } else { &quorun.with_client(Name::DEFAULT_CLIENT) };
        match self {
            Self::Set(new) => {
                let known = definitions::find(quorun, DefinitionKind::Settings.key(""), Definition::try_as_settings)
                    .await?
                    .unwrap_or_default();
                let settings = Settings {
                    group: new.group.or(known.group),
                    keep: new.keep.or(known.keep),
                    keep_for: new.keep_for.or(known.keep_for),
                    tid_retention: new.tid_retention.or(known.tid_retention),
                    tz: new.tz.or(known.tz),
                    run_retention: new.run_retention.or(known.run_retention),
                    polled: new.polled.or(known.polled),
                    timer_interval: new.timer_interval.or(known.timer_interval),
                    context_user: new.context_user.or(known.context_user),
                    log_retention: new.log_retention.or(known.log_retention),
                };
                quorun.call(Apply::set(Definition::Settings(settings.clone()))).await?;
                output.fields(&settings, SETTINGS)
            }
            Self::Create(create) => {
                quorun.call(create.clone()).await?;
                output.say(&create, format!("created client {}", create.name))
            }
            Self::Quota(set) => {
                quorun.call(set.clone()).await?;
                let quota = Some(describe(set.quota)).filter(|text| !text.is_empty());
                output.say(&set, format!("the quota of client {} is {}", set.name, quota.as_deref().unwrap_or("none")))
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

impl SchedulerVerb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let scheduler = quorun.call(SwitchScheduler { on: self == Self::Start }).await?;
        let did = if self == Self::Start { "started" } else { "stopped" };
        output.say(&scheduler, format!("{did} the scheduler of client {}", scheduler.client))
    }
}
