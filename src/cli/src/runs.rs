//! `quorun run`.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use quorun_api::{
    AcceptRun, ArchiveRun, CancelRun, CaptureRun, DeleteRuns, ExplainRun, ListRuns, LogEntry, LogSource, Name,
    PrintSpool, ReadLog, RestartRun, Restarted, ResumeRun, RunId, RunInfo, RunStatus, ShowChain, ShowRun, Span,
    StepInfo, Time, gist, limits,
};
use quorun_sdk::Connection;
use serde_json::json;

use crate::jobs::Wait;
use crate::output::{self, Column, Confirm, Output, brief, count, joined, note, optional, printable};

/// How long `run capture` waits to name the process.
const PAUSE_WITHIN: Duration = Duration::from_secs(3);

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List runs, oldest first
    List {
        #[command(flatten)]
        list: ListRuns,
        /// Only the newest, this many
        #[arg(long, value_name = "N")]
        last: Option<usize>,
    },
    /// Show a run and its steps
    Show(ShowRun),
    /// Say why a run has its status, and what would help
    Why(ExplainRun),
    /// Show a run with its predecessors and successors
    Chain(ShowChain),
    /// Print a run's log: the scheduler's messages and the steps' output
    Log {
        id: RunId,
        /// Go on until the run ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Print what a run's steps wrote to stdout, byte for byte
    Spool {
        id: RunId,
        /// Only this step's, by name or number
        #[arg(long)]
        step: Option<Name>,
    },
    /// Hand a run's spool to an external command, in a run of its own
    Print {
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        print: PrintSpool,
    },
    /// Wait until a run has ended, and fail unless it is FINISHED
    Wait { id: RunId },
    /// End a run. An active one gets TERM, and KILL 10 s later
    Cancel(CancelRun),
    /// Let a CANCELED run go on, and reopen the runs that were canceled because of it
    Restart {
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        restart: RestartRun,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Count a CANCELED run as FINISHED, and reopen the runs that were canceled because of it
    Accept {
        #[command(flatten)]
        accept: AcceptRun,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Pause an active run, and show where it is, so that a debugger can attach
    Capture(CaptureRun),
    /// Let a captured run go on
    Resume(ResumeRun),
    /// Exempt a run, with its log and spool, from clean-up
    Archive(ArchiveRun),
    /// Delete ended runs, with their logs and spool
    Delete {
        #[arg(value_name = "ID", required_unless_present = "job")]
        ids: Vec<RunId>,
        /// All the ended runs of this job that are not archived
        #[arg(long, conflicts_with = "ids")]
        job: Option<Name>,
        #[command(flatten)]
        confirm: Confirm,
    },
}

/// The last is for chains.
const COLUMNS: &[Column<RunInfo>] = &[
    ("RUN", |run| run.id.to_string()),
    ("JOB", |run| brief(&run.job)),
    ("STATUS", |run| run.status.to_string()),
    ("NODE", |run| optional(&run.node)),
    ("DUE", |run| optional(&run.due)),
    ("TOOK", |run| took(run.started, run.ended)),
    ("EXIT", |run| optional(&run.exit_code)),
    ("CAUSE", |run| brief(&gist(&optional(&run.cause)))),
    ("AFTER", |run| brief(&joined(&run.after, " "))),
];

const FIELDS: &[Column<RunInfo>] = &[
    ("run", |run| run.id.to_string()),
    ("job", |run| run.job.to_string()),
    ("status", |run| format!("{}{}", run.status, if run.archived { ", archived" } else { "" })),
    ("cause", |run| optional(&run.cause)),
    ("class", |run| run.class.to_string()),
    ("user", |run| run.user.to_string()),
    ("node", |run| optional(&run.node)),
    ("process", |run| {
        optional(
            &run.pid.map(|pid| format!("{pid}, paused, on {}", optional(&run.steps.last().map(|step| &step.node)))),
        )
    }),
    ("argument", |run| optional(&run.argument)),
    ("after runs", |run| joined(&run.after, " ")),
    ("due", |run| optional(&run.due)),
    ("delay", |run| optional(&run.delay.map(Span::rounded))),
    ("started", |run| optional(&run.started)),
    ("ended", |run| optional(&run.ended)),
    ("took", |run| took(run.started, run.ended)),
    ("attempts", |run| optional(&(run.attempts > 1).then_some(run.attempts))),
    ("exit code", |run| optional(&run.exit_code)),
    ("progress", |run| {
        optional(&run.progress.filter(|it| it.total > 0).map(|it| format!("{} of {}", it.done, it.total)))
    }),
    ("steps", |run| if run.steps.is_empty() { String::new() } else { output::table(&run.steps, STEPS) }),
];

const STEPS: &[Column<StepInfo>] = &[
    ("STEP", |step| format!("{} {}", step.number, optional(&step.name))),
    ("NODE", |step| step.node.to_string()),
    ("TOOK", |step| took(Some(step.started), step.ended)),
    ("EXIT", |step| optional(&step.exit_code)),
    ("RUNS", |step| step.what.clone()),
];

fn took(started: Option<Time>, ended: Option<Time>) -> String {
    optional(&started.map(|started| ended.unwrap_or_else(Time::now).since(started).rounded()))
}

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let say = |run: RunInfo, what: &str| output.say(&run, format!("run {} is {what}", run.id));
        let (listed, if_none) = (&COLUMNS[..COLUMNS.len() - 1], "No runs match. Start one with: quorun job submit");
        match self {
            Self::List { list, last: None } => output.list(quorun.list(list), listed, if_none).await,
            Self::List { list, last: Some(last) } => {
                let newest: Vec<_> =
                    quorun.list(ListRuns { newest_first: true, ..list }).take(last).try_collect().await?;
                output.rows(newest.into_iter().rev().collect(), listed, if_none).await
            }
            Self::Show(show) => output.fields(&quorun.call(show).await?, FIELDS),
            Self::Why(explain) => {
                let why = quorun.call(explain).await?;
                output.say(&why, output::with_hint(&why.reason, &why.hint))
            }
            Self::Chain(chain) => {
                let runs = quorun.call(chain).await?;
                if runs.len() == limits::PAGE_ROWS.most {
                    note(format!("note: these are the nearest {}; for more, ask with another of them", runs.len()));
                }
                output.rows(runs, COLUMNS, "").await
            }
            Self::Log { id, follow } if output.json => {
                print_json(quorun, output, ReadLog { id, follow, ..ReadLog::default() }).await
            }
            Self::Log { id, follow } => print_log(quorun, id, follow).await,
            Self::Spool { id, step } => {
                print_spool(quorun, output, ReadLog { id, spool: true, step, ..ReadLog::default() }).await
            }
            Self::Print { wait, print } => {
                wait.follow(quorun, output, "printing in", quorun.call(print).await?.id).await
            }
            Self::Wait { id } => Wait::YES.follow(quorun, output, "waiting for", id).await,
            Self::Cancel(cancel) => {
                let run = quorun.call(cancel).await?;
                let what = if run.status.has_ended() { "CANCELED" } else { "being cancelled" };
                say(run, what)
            }
            Self::Restart { wait, restart, confirm } => {
                if let Ok(RunInfo { id, job, status: RunStatus::Canceled, .. }) =
                    quorun.call(ShowRun { id: restart.id }).await
                    && let Some((later, RunStatus::Finished)) = last_run(quorun, job.clone()).await
                    && later > id
                {
                    confirm.warn(format!("run {later} of {job} has FINISHED since, so this may repeat its work"))?;
                }
                let Restarted { id, step, definition_differs } = quorun.call(restart.clone()).await?;
                if definition_differs && !restart.current {
                    note(
                        "note: the job has changed since this run came due. It goes on as the job was; --current uses it as it is",
                    );
                }
                wait.follow(quorun, output, &format!("from step {step}, restarted"), id).await
            }
            Self::Accept { accept, confirm } => {
                let (id, why) = (accept.id, quorun.call(ExplainRun { id: accept.id }).await);
                if let Some(root) = why.ok().map(|why| why.root).filter(|root| *root != id) {
                    confirm.warn(format!("run {id} is held up by run {root}; once it is accepted, it never runs"))?;
                }
                say(quorun.call(accept).await?, "FINISHED, and its successors go on")
            }
            Self::Capture(capture) => self::capture(quorun, output, capture).await,
            Self::Resume(resume) => say(quorun.call(resume).await?, "going on"),
            Self::Archive(archive) => {
                say(quorun.call(archive.clone()).await?, if archive.undo { "no longer archived" } else { "archived" })
            }
            Self::Delete { mut ids, job, confirm } => {
                if job.is_some() {
                    let runs = quorun.list(ListRuns { job, ..ListRuns::default() });
                    ids = runs
                        .try_filter_map(async |run| Ok((run.status.has_ended() && !run.archived).then_some(run.id)))
                        .try_collect()
                        .await?;
                }
                let runs = count(ids.len() as u64, "run");
                confirm.ask(format!("Delete {runs}, with logs and spool?"))?;
                for some in ids.chunks(limits::DELETED_RUNS.most) {
                    quorun.call(DeleteRuns { ids: some.to_vec() }).await?;
                }
                output.say(&json!({ "deleted": ids.len() }), format!("deleted {runs}"))
            }
        }
    }
}

/// For a warning, so one who may not look gets none.
pub async fn last_run(quorun: &Connection, name: Name) -> Option<(RunId, RunStatus)> {
    let job = quorun.call(quorun_api::ShowJob { name }).await.ok()?;
    job.last_run.zip(job.last_status)
}

async fn capture(quorun: &Connection, output: Output, capture: CaptureRun) -> Result<()> {
    let (id, start, mut run) = (capture.id, std::time::Instant::now(), quorun.call(capture).await?);
    while run.captured && run.pid.is_none() && start.elapsed() < PAUSE_WITHIN {
        tokio::time::sleep(Duration::from_millis(10)).await;
        run = quorun.call(ShowRun { id }).await?;
    }
    output.fields(&run, FIELDS)?;
    if !output.json {
        let mut tail = VecDeque::new();
        let keep = |_: &LogEntry, text: &str| {
            tail.extend(text.lines().map(str::to_owned));
            tail.drain(..tail.len().saturating_sub(10));
            Ok(())
        };
        read_log(quorun, ReadLog { id, ..ReadLog::default() }, keep).await?;
        let pending = if run.pid.is_none() { "A function pauses at its next checkpoint.\n" } else { "" };
        output.say(
            &(),
            format!("\nThe end of its log:\n  {}\n\n{pending}To go on: quorun run resume {id}", joined(tail, "\n  ")),
        )?;
    }
    Ok(())
}

/// A terminal gets no control characters.
fn show(stdout: &mut io::Stdout, text: &str) -> io::Result<()> {
    let text = if stdout.is_terminal() { &printable(&text.replace("\r\n", "\n")) } else { text };
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
}

pub async fn print_log(quorun: &Connection, id: RunId, follow: bool) -> Result<()> {
    let (mut stdout, mut in_line) = (io::stdout(), false);
    let print = |entry: &LogEntry, text: &str| {
        if entry.source <= LogSource::Step {
            write!(stdout, "{}[{}] ", if in_line { "\n" } else { "" }, entry.time)?;
        }
        in_line = !entry.text.ends_with(b"\n");
        show(&mut stdout, text)
    };
    read_log(quorun, ReadLog { id, follow, ..ReadLog::default() }, print).await
}

async fn print_spool(quorun: &Connection, output: Output, read: ReadLog) -> Result<()> {
    let mut stdout = io::stdout();
    match (output.json, stdout.is_terminal()) {
        (true, _) => print_json(quorun, output, read).await,
        (false, true) => read_log(quorun, read, |_, text| show(&mut stdout, text)).await,
        (false, false) => {
            read_log(quorun, read, |entry, _| stdout.write_all(&entry.text)).await.and(Ok(stdout.flush()?))
        }
    }
}

async fn print_json(quorun: &Connection, output: Output, read: ReadLog) -> Result<()> {
    let mut entries = Vec::new();
    let keep = |entry: &LogEntry, text: &str| {
        entries.push(json!({ "time": entry.time, "source": entry.source, "step": entry.step + 1, "text": text }));
        Ok(())
    };
    read_log(quorun, read, keep).await?;
    output.say(&entries, "")
}

/// Gives each entry with its text. A character may be split between two entries of one source.
async fn read_log(
    quorun: &Connection,
    read: ReadLog,
    mut take: impl FnMut(&LogEntry, &str) -> io::Result<()>,
) -> Result<()> {
    let (mut entries, mut decoders) = (pin!(quorun.log(read)), BTreeMap::new());
    while let Some(entry) = entries.try_next().await? {
        // A bad byte becomes a character of three bytes, and a few may be left from the entry before.
        let mut text = String::with_capacity(3 * (entry.text.len() + 4));
        let decoder =
            decoders.entry(entry.source).or_insert_with(|| encoding_rs::UTF_8.new_decoder_without_bom_handling());
        _ = decoder.decode_to_string(&entry.text, &mut text, false);
        take(&entry, &text)?;
    }
    Ok(())
}
