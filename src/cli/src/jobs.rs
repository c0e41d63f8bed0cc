//! `quorun job`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use futures::TryStreamExt;
use quorun_api::{
    Apply, AwaitRun, CheckJob, Definition, DefinitionKind, DeleteJobs, Job, JobInfo, ListJobs, Name, Pattern, Refusal,
    ReleaseJobs, RunId, RunStatus, ShowJob, Span, StartJob, Step, SubmitJob, Submitted, SuspendJobs, WithdrawJobs,
};
use quorun_schedule::Zone;
use quorun_sdk::Connection;
use serde_json::json;

use crate::output::{Column, Confirm, Output, brief, count, joined, note, optional};
use crate::{definitions, runs, schedule};

const EXAMPLES: &str = "\
Examples:
  quorun job create backup --cron '30 2 * * *' --tz Europe/Berlin -- /opt/shop/backup --full
  quorun job create close --workday 3 --time 06:00 --calendar de --function close-books --variant last-month
  quorun job create report --after-job close --after-job stock --command report
A job of several steps is written in TOML, for `quorun apply`.";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Run a program once, on the node with most room
    #[command(after_help = "Example:\n  quorun job submit --wait -- sh -c 'df -h | tail -n 3'")]
    Submit {
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        job: SubmitJob,
    },
    /// Define a job of one step, or replace it
    #[command(after_help = EXAMPLES)]
    Create(Box<Create>),
    /// Run a job now, whatever its condition. Its schedule does not move
    Start {
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        start: StartJob,
        #[command(flatten)]
        confirm: crate::output::Confirm,
    },
    /// List the jobs
    List {
        /// A job's name, or a prefix and *
        #[arg(default_value = "*")]
        pattern: Pattern,
    },
    /// Show a job, its next time and its run-time statistics
    Show(ShowJob),
    /// Try a job's condition, targets and programs, without running it
    Check(CheckJob),
    /// Let jobs start by their conditions, from now on
    Release { pattern: Pattern },
    /// Make jobs SCHEDULED, so that they do not come due. Runs that are already due go on
    Withdraw { pattern: Pattern },
    /// Delete jobs. Active runs go on, and ended ones stay
    Delete {
        pattern: Pattern,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Start no run in this client, for maintenance. Active ones go on
    Suspend,
    /// End the suspension. Timed jobs catch up as their policy says
    Resume,
}

#[derive(clap::Args)]
pub struct Wait {
    /// Show the log until the run ends, and fail unless it is FINISHED
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("runs").args(["function", "command", "program"]).required(true).multiple(true))]
pub struct Create {
    #[command(flatten)]
    job: Job,
    /// Store this file's closed days as a calendar with its name, and use that
    #[arg(long, value_name = "FILE.ics", conflicts_with = "calendar")]
    calendar_file: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Step")]
    step: Step,
    /// A variable for its environment. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("it must be NAME=VALUE")
}

const COLUMNS: &[Column<JobInfo>] = &[
    ("JOB", |job| job.name.to_string()),
    ("STATUS", |job| job.status.to_string()),
    ("STARTS", |job| brief(&job.start)),
    ("NEXT", next),
    ("LAST RUN", last_run),
    ("WARNING", |job| optional(&job.warning)),
];

const FIELDS: &[Column<JobInfo>] = &[
    ("job", |job| job.name.to_string()),
    ("status", |job| format!("{}{}", job.status, if job.released { "" } else { ", not released" })),
    ("starts", |job| job.start.clone()),
    ("time zone", |job| job.tz.to_string()),
    ("next", next),
    ("warning", |job| optional(&job.warning)),
    ("class", |job| job.class.to_string()),
    ("owner", |job| job.owner.to_string()),
    ("waiting run", |job| optional(&job.waiting_run)),
    ("last run", last_run),
    ("last success", |job| optional(&job.statistics.last_success)),
    ("so far", |JobInfo { statistics: it, .. }| {
        format!("{} finished, {} canceled, {} skipped", it.finished, it.canceled, it.skipped)
    }),
    ("takes about", |job| optional(&job.statistics.expected_length().map(Span::rounded))),
];

/// In the job's own zone.
fn next(job: &JobInfo) -> String {
    optional(&job.next.map(|time| Zone::named(&job.tz).map_or_else(|_| time.to_string(), |zone| zone.show(time))))
}

fn last_run(job: &JobInfo) -> String {
    optional(&job.last_run.zip(job.last_status).map(|(id, status)| format!("{id} {status}")))
}

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let report = |did: &str, names: Vec<Name>| {
            let which = if names.is_empty() { String::new() } else { format!(": {}", brief(&joined(&names, ", "))) };
            output.say(&json!({ "changed": names.len() }), format!("{did} {}{which}", count(names.len() as u64, "job")))
        };
        match self {
            Self::Submit { wait, job } => wait.follow(quorun, output, "submitted", quorun.call(job).await?.id).await,
            Self::Start { wait, start, confirm } => {
                if let Some((id, quorun_api::RunStatus::Canceled)) =
                    crate::runs::last_run(quorun, start.name.clone()).await
                {
                    confirm.warn(format!(
                        "its last run is CANCELED, and this begins anew; to go on with that: quorun run restart {id}"
                    ))?;
                }
                wait.follow(quorun, output, "started", quorun.call(start).await?.id).await
            }
            Self::Create(create) => create.run(quorun, output).await,
            Self::List { pattern } => {
                output
                    .list(
                        quorun.list(ListJobs::new(pattern)),
                        COLUMNS,
                        "No jobs match. Add one with: quorun job create",
                    )
                    .await
            }
            Self::Show(show) => output.fields(&quorun.wait(show, Some(crate::PATIENCE)).await?, FIELDS),
            Self::Check(check) => output.findings(&quorun.call(check.clone()).await?, format!("job {}", check.name)),
            Self::Release { pattern } => {
                report("released", quorun.list(ReleaseJobs::new(pattern)).try_collect().await?)
            }
            Self::Withdraw { pattern } => {
                report("withdrew", quorun.list(WithdrawJobs::new(pattern)).try_collect().await?)
            }
            Self::Delete { pattern, confirm } => {
                let delete = |dry_run| {
                    quorun.list(DeleteJobs { pattern: pattern.clone(), dry_run, from: None }).try_collect::<Vec<_>>()
                };
                let doomed = delete(true).await?;
                if !doomed.is_empty() {
                    confirm.ask(format!(
                        "Delete {}: {}?",
                        count(doomed.len() as u64, "job"),
                        brief(&joined(doomed.iter().take(80), ", "))
                    ))?;
                }
                report("deleted", delete(false).await?)
            }
            Self::Suspend | Self::Resume => {
                let suspend = SuspendJobs { suspended: matches!(self, Self::Suspend) };
                quorun.call(suspend.clone()).await?;
                let did = if suspend.suspended { "suspended" } else { "resumed" };
                output.say(&suspend, format!("{did} the jobs of client {}", quorun.client()))
            }
        }
    }
}

impl Create {
    async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let Self { mut job, calendar_file, mut step, env } = self;
        if step.command.is_some() {
            step.arguments = std::mem::take(&mut step.program);
        }
        job.steps = vec![Step { env: env.into_iter().collect(), ..step }];
        let calendar = calendar_file.map(|file| schedule::calendar_of(&mut job.start, &file)).transpose()?;
        let (name, set) =
            (job.name.clone(), calendar.map(Definition::Calendar).into_iter().chain([job.into()]).collect());
        let mut applied = quorun.call(Apply { set, ..Apply::default() }).await?;
        [&mut applied.created, &mut applied.changed]
            .into_iter()
            .for_each(|keys| keys.retain(|key| key.kind == DefinitionKind::Job));

        let job = quorun.wait(ShowJob { name }, Some(crate::PATIENCE)).await?;
        let mut text = format!(
            "{} job {}, {}: it starts {}",
            definitions::what_happened(&applied),
            job.name,
            job.status,
            job.start
        );
        text.extend(job.next.map(|_| format!("\n  next: {} ({})", next(&job), job.tz)));
        text.extend(job.warning.as_ref().map(|warning| format!("\n  warning: {warning}")));
        output.say(&job, text)
    }
}

impl Wait {
    pub const YES: Self = Self { wait: true };

    /// Says what was done to a run, and with `--wait`, how it ends.
    pub async fn follow(self, quorun: &Connection, output: Output, did: &str, id: RunId) -> Result<()> {
        if !self.wait {
            return output.say(&Submitted { id }, format!("{did} run {id}"));
        }
        // The run goes on through an outage, so the wait does too.
        let quorun = &quorun.with_patience(Span::days(1).into());
        if !output.json {
            note(format!("{did} run {id}"));
            // The exit status is the run's, also if the log cannot be shown to its end.
            runs::print_log(quorun, id, true).await.ok();
        }
        let run = quorun.wait(AwaitRun { id }, None).await?;
        if output.json {
            output.say(&run, "")?;
        }
        if run.status != RunStatus::Finished {
            let failure = format!("run {id} is {}: {}", run.status, optional(&run.cause));
            bail!(Refusal::conflict(failure).hint(format!("quorun run show {id}")));
        }
        Ok(())
    }
}
