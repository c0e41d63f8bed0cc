//! `quorun queue`.

mod pull;
mod views;

use std::iter;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use quorun_api::{
    ActivateQueues, Apply, AwaitEmpty, Definition, DefinitionKind, DeleteQueues, ExplainQueue, Filter,
    ListDestinations, ListErrors, ListQueues, ListStops, ListUnits, Operation, ParkFailed, Pattern, Refusal,
    Registration, RestartQueues, RestoreParked, RetryQueues, ShowQueue, Span, StopQueues, Swept, quoted,
};
use quorun_sdk::Connection;
use serde_json::json;

use crate::output::{self, Confirm, Output, count, optional};
use crate::{definitions, units};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Let the queues that match run by themselves, now and in future. Settings that are left out get their defaults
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
    /// Say why a queue is not moving, and what would free it
    Why(ExplainQueue),
    /// List the units of queues, in order
    Units(ListUnits),
    /// Group the failed queues by their cause
    Errors(ListErrors),
    /// Count the queues and their units by registration and status
    Tally,
    /// Clear errors and attempts, so that failed queues run again. Stops stay
    #[command(after_help = "Example:\n  quorun queue retry 'ORDER_*' --error 'no price' --since 2h --dry-run")]
    Retry(RetryQueues),
    /// Start no further unit of these queues, also of future ones, until they are restarted
    #[command(after_help = "Example:\n  quorun queue stop 'ORDER_*' --reason 'database upgrade'")]
    Stop(StopQueues),
    /// List the stops, with who made each and why
    Stops,
    /// Take one off each stop that the pattern covers, clear errors, and activate what is free
    #[command(after_help = "Example:\n  quorun queue restart BILLING --after IMPORT")]
    Restart(RestartQueues),
    /// Clear errors and run the queues, registered or not, until they are empty
    Activate(ActivateQueues),
    /// Set aside the first unit of each failed queue, so that the queue goes on
    Park(ParkFailed),
    /// Put parked units at the back of their queues
    Restore(RestoreParked),
    /// Delete the units of these queues, for good
    Delete {
        #[command(flatten)]
        delete: DeleteQueues,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Take a queue's units, and run a program on each, here
    Pull(pull::Pull),
    /// Wait until the queues are empty
    Wait {
        #[command(flatten)]
        empty: AwaitEmpty,
        /// Fail after this long [default: wait for ever]
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Span>,
    },
}

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let report = |swept: Swept, verb: &str, noun: &str, filter: &Filter| {
            output.say(&swept, views::swept(&swept, verb, noun, filter.dry_run))
        };
        let all = &Filter::default();
        let to = optional(&quorun.destination().map(|name| format!(" --to {}", quoted(name))));
        match self {
            Self::Register(_) | Self::Deregister { .. } | Self::Registrations if !to.is_empty() => {
                bail!(
                    Refusal::invalid("outbound queues need no registration: their destination sets their terms")
                        .hint("quorun destination set --help")
                )
            }
            Self::Register(registration) => {
                let text = format!("registered {}", registration.pattern);
                output.say(&quorun.call(Apply::set(Definition::Registration(registration))).await?, text)
            }
            Self::Deregister { pattern } => {
                let text = format!("deregistered {pattern}");
                output.say(&quorun.call(Apply::remove(DefinitionKind::Registration.key(pattern))).await?, text)
            }
            Self::Registrations => {
                let registrations =
                    definitions::list(quorun, DefinitionKind::Registration, Definition::try_as_registration).await?;
                output
                    .rows(registrations, views::REGISTRATIONS, "No registrations. Add one with: quorun queue register")
                    .await
            }
            Self::List(list) => {
                output
                    .list(quorun.list(list), views::QUEUES, "No queues match. A queue exists while it holds units.")
                    .await
            }
            Self::Show(show) => output.fields(&quorun.call(show).await?, views::QUEUE),
            Self::Why(explain) => {
                let why = quorun.call(explain).await?;
                output.say(&why, output::with_hint(&why.reason, &why.hint))
            }
            Self::Units(list) => {
                let columns = if list.calls { units::COLUMNS } else { &units::COLUMNS[..units::COLUMNS.len() - 1] };
                output.list(quorun.list(list), columns, "No units match.").await
            }
            Self::Errors(ListErrors { pattern, .. }) => {
                let groups = quorun.errors(pattern.clone()).await?;
                output.say(&groups, views::errors(&groups, &pattern, &to))
            }
            Self::Tally => {
                let parts: Vec<_> =
                    futures::TryStreamExt::try_collect(quorun.list(quorun_api::TallyQueues::default())).await?;
                output.rows(quorun_api::Tally::merge(parts), views::TALLIES, "No queue holds a unit.").await
            }
            Self::Stops => output.list(quorun.list(ListStops::default()), views::STOPS, "No stops.").await,
            Self::Stop(stop) => {
                let swept = sweep(quorun, stop.clone()).await?;
                let now = count(swept.changed, "queue");
                output.say(
                    &swept,
                    format!(
                        "stopped {}: {now} now, and any that come\n  to undo: quorun queue restart {}{to}",
                        stop.pattern,
                        quoted(&stop.pattern)
                    ),
                )
            }
            Self::Restart(restart) => report(sweep(quorun, restart).await?, "restarted", "queue", all),
            Self::Activate(activate) => report(sweep(quorun, activate).await?, "activated", "queue", all),
            Self::Retry(retry) => report(sweep(quorun, retry.clone()).await?, "retried", "queue", &retry.filter),
            Self::Park(park) => {
                report(sweep(quorun, park.clone()).await?, "parked the first unit of", "queue", &park.filter)
            }
            Self::Restore(restore) => {
                report(sweep(quorun, restore.clone()).await?, "restored", "unit", &restore.filter)
            }
            Self::Delete { delete, confirm } => {
                if confirm.is_needed() && !delete.filter.dry_run {
                    let filter = Filter { dry_run: true, ..delete.filter.clone() };
                    let units = sweep(quorun, DeleteQueues { filter, ..delete.clone() }).await?.units;
                    confirm.ask(format!("Delete {} of {}, for good?", count(units, "unit"), delete.pattern))?;
                }
                let swept = sweep(quorun, delete.clone()).await?;
                let verb = if delete.parked {
                    "deleted".to_owned()
                } else {
                    format!("deleted {} of", count(swept.units, "unit"))
                };
                report(swept, &verb, if delete.parked { "parked unit" } else { "queue" }, &delete.filter)
            }
            Self::Pull(pull) => pull.run(quorun, output).await,
            Self::Wait { empty, timeout } => {
                let waited = quorun.wait(empty.clone(), timeout.map(Into::into)).await;
                waited.with_context(|| format!("{} did not become empty", empty.pattern))?;
                output.say(&json!({ "empty": true }), format!("{} is empty", empty.pattern))
            }
        }
    }
}

/// The queues of all the destinations that match.
pub async fn list_outbound(quorun: &Connection, output: Output, to: Pattern, list: ListQueues) -> Result<()> {
    let destinations = quorun.call(ListDestinations {}).await?.into_iter().filter(|it| to.matches(&it.name));
    let sides: Vec<_> = destinations.map(|destination| quorun.outbound(destination.name)).collect();
    let columns: Vec<_> = iter::once(views::DESTINATION).chain(views::QUEUES.iter().copied()).collect();
    output
        .list(
            futures::stream::iter(&sides).flat_map(|side| side.list(list.clone())),
            &columns,
            "No outbound queues match.",
        )
        .await
}

/// Carries out an action, and shows its progress until its last step.
async fn sweep(quorun: &Connection, action: impl Operation<Reply = Swept>) -> Result<Swept> {
    let spinner = output::spinner("");
    Ok(quorun.sweep_with_progress(action, |so_far| spinner.set_message(so_far)).await?)
}
