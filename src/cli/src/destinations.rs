//! `quorun destination`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use quorun_api::{
    Definition, DefinitionKind, Destination, DestinationInfo, ListDestinations, Mailer, Name, Remote, SchedulerStatus,
    Secret, Size, SwitchScheduler, Target, Terms, TestDestination, gist,
};
use quorun_sdk::{Connection, Profile};

use crate::definitions;
use crate::handlers::{self, Http};
use crate::output::{Column, Output, brief};

const EXAMPLES: &str = "\
Examples:
  quorun destination set plant --cluster plant.toml --store
  quorun destination set partner --http https://partner.example/units --max-active 4
  quorun destination set mail --smtp smtps://mail.example --from 'Batch <batch@shop.example>' --user batch --password-file pw";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Name another cluster, an HTTP endpoint or an SMTP server. Its secrets are never shown again
    #[command(after_help = EXAMPLES)]
    Set(Box<Set>),
    /// List the destinations, with their backlog and whether they are down
    List,
    /// Check a destination's address, TLS and credentials. It sends no unit
    Test(TestDestination),
    /// Leave a destination alone. Its queues then send only if they are activated by hand
    Stop { name: Name },
    /// Let a destination's queues send by themselves again
    Start { name: Name },
    /// Delete a destination that holds no units
    Delete {
        name: Name,
        #[command(flatten)]
        confirm: crate::output::Confirm,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("kind").required(true).args(["http", "cluster", "smtp"]))]
pub struct Set {
    name: Name,
    /// A quorun cluster, by a profile with its addresses, a token and the client. It may be this one
    #[arg(long, value_name = "PROFILE_FILE")]
    cluster: Option<PathBuf>,
    /// The client there, in place of the profile's
    #[arg(long, value_name = "NAME", requires = "cluster")]
    target_client: Option<Name>,
    /// Have that cluster store every unit, in inbound queues named like the outbound ones, and not run it directly
    #[arg(long, requires = "cluster")]
    store: bool,
    #[command(flatten)]
    http: Http,
    /// smtps://HOST for TLS, smtp://HOST for STARTTLS, or smtp://HOST?tls=none
    #[arg(long, value_name = "URL", requires = "from")]
    smtp: Option<String>,
    /// The mails' sender
    #[arg(long, value_name = "ADDRESS", requires = "smtp")]
    from: Option<String>,
    /// To log in to the SMTP server
    #[arg(long, requires_all = ["smtp", "password_file"])]
    user: Option<String>,
    /// Holds that user's password. - is stdin
    #[arg(long, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// A larger spool is not attached [default: 5MiB]
    #[arg(long, value_name = "SIZE", requires = "smtp")]
    attach_up_to: Option<Size>,
    #[command(flatten)]
    terms: Terms,
}

const COLUMNS: &[Column<DestinationInfo>] = &[
    ("DESTINATION", |it| it.name.to_string()),
    ("STATUS", |it| {
        if it.down.is_some() && it.status != SchedulerStatus::Stopped {
            "DOWN".to_owned()
        } else {
            it.status.to_string()
        }
    }),
    ("QUEUES", |it| it.queues.to_string()),
    ("FAILED", |it| it.failed_queues.to_string()),
    ("UNITS", |it| it.units.to_string()),
    ("TARGET", |it| brief(&it.target)),
    ("ERROR", |it| brief(&gist(it.down.as_deref().unwrap_or_default()))),
];

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let switch = async |name: Name, on, did| {
            output.say(
                &quorun.outbound(name.clone()).call(SwitchScheduler { on }).await?,
                format!("{did} destination {name}"),
            )
        };
        match self {
            Self::Set(set) => {
                let text = format!("destination {} is set", set.name);
                handlers::set_with_secret(quorun, output, Definition::Destination(set.destination()?.into()), text)
                    .await
            }
            Self::List => {
                output
                    .rows(
                        quorun.call(ListDestinations {}).await?,
                        COLUMNS,
                        "No destinations. Add one with: quorun destination set",
                    )
                    .await
            }
            Self::Test(test) => {
                output.findings(&quorun.call(test.clone()).await?, format!("destination {}", test.name))
            }
            Self::Stop { name } => switch(name, false, "stopped").await,
            Self::Start { name } => switch(name, true, "started").await,
            Self::Delete { name, confirm } => {
                confirm.ask_a_person(format!("Delete destination {name}, with any secret that it has?"))?;
                definitions::delete(quorun, output, DefinitionKind::Destination.key(name)).await
            }
        }
    }
}

impl Set {
    fn destination(self) -> Result<Destination> {
        let Self { name, cluster, target_client, store, http, smtp, from, user, password_file, attach_up_to, terms } =
            self;
        let password = password_file.map(|file| quorun_sdk::settings::read_secret(&file).map(Secret)).transpose()?;
        let mailer = smtp.zip(from).map(|(url, from)| Target::Smtp(Mailer { url, from, user, password, attach_up_to }));
        let remote = |Profile { addresses, token, client, tls }| {
            Target::Cluster(Remote { addresses, token: Secret(token), tls, client: target_client.or(client) })
        };
        let target = cluster.map(Profile::read).transpose()?.map(remote).or(mailer).or(http.target()?);
        Ok(Destination { name, store, terms, target: target.context("give one of --cluster, --http and --smtp")? })
    }
}
