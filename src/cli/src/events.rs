//! `quorun event`.

use anyhow::Result;
use quorun_api::{Definition, DefinitionKind, Event, ListRaised, Name, RaiseEvent, Raised};
use quorun_sdk::Connection;

use crate::definitions;
use crate::output::{Column, Output, brief, joined, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Define an event, so that jobs can wait for it
    Define(Event),
    /// Start the jobs that wait for an event
    #[command(after_help = "Example:\n  quorun event raise file-arrived --argument /in/bank.csv --key bank-2027-03-01")]
    Raise(RaiseEvent),
    /// List the defined events
    List,
    /// List the raised events, with the runs that each started
    History(ListRaised),
    /// Delete an event that no job waits for
    Delete { name: Name },
}

const EVENTS: &[Column<Event>] =
    &[("EVENT", |event| event.name.to_string()), ("DESCRIPTION", |event| optional(&event.description))];

const HISTORY: &[Column<Raised>] = &[
    ("TIME", |raised| raised.time.to_string()),
    ("EVENT", |raised| raised.event.to_string()),
    ("ARGUMENT", |raised| brief(&optional(&raised.argument))),
    ("USER", |raised| raised.user.to_string()),
    ("RUNS", |raised| brief(&joined(&raised.runs, " "))),
];

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Define(event) => definitions::set(quorun, output, Definition::Event(event)).await,
            Self::Raise(raise) => {
                let raised = quorun.call(raise).await?;
                let did = if raised.duplicate { "was already raised with that key" } else { "is raised" };
                let runs = match &raised.runs[..] {
                    [] => "no released job waits for it".to_owned(),
                    [only] => format!("it started run {only}"),
                    runs => format!("it started runs {}", brief(&joined(runs, ", "))),
                };
                output.say(&raised, format!("event {} {did}; {runs}", raised.event))
            }
            Self::List => {
                let events = definitions::list(quorun, DefinitionKind::Event, Definition::try_as_event).await?;
                output.rows(events, EVENTS, "No events. Add one with: quorun event define").await
            }
            Self::History(list) => output.list(quorun.list(list), HISTORY, "None has been raised.").await,
            Self::Delete { name } => definitions::delete(quorun, output, DefinitionKind::Event.key(name)).await,
        }
    }
}
