//! `quorun job` and `quorun run`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use quorun_api::{
    AwaitRun, CancelRun, ListRuns, LogEntry, LogSource, ReadLog, Refusal, RunId, RunInfo, RunStatus, ShowRun,
    SubmitJob, Time, quoted,
};
use quorun_sdk::Connection;
use serde_json::json;

use crate::output::{Column, Output, brief, joined, note, optional, printable};

#[derive(clap::Subcommand)]
pub enum JobVerb {
    /// Run a program once, on the node with most room
    #[command(after_help = "Example:\n  quorun job submit --wait -- sh -c 'df -h | tail -n 3'")]
    Submit {
        /// Show the log until the run ends, and fail unless it is FINISHED
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        job: SubmitJob,
    },
}

#[derive(clap::Subcommand)]
pub enum RunVerb {
    /// List runs, oldest first
    List(ListRuns),
    /// Show a run
    Show(ShowRun),
    /// Print a run's log: the scheduler's messages and the program's output
    Log {
        id: RunId,
        /// Go on until the run ends
        #[arg(long, short)]
        follow: bool,
    },
    /// End a run. An active one gets TERM, and KILL 10 s later
    Cancel(CancelRun),
}

const COLUMNS: &[Column<RunInfo>] = &[
    ("RUN", |run| run.id.to_string()),
    ("JOB", |run| brief(&run.job)),
    ("STATUS", |run| run.status.to_string()),
    ("NODE", |run| optional(&run.node)),
    ("DUE", |run| run.due.to_string()),
    ("TOOK", took),
    ("EXIT", |run| optional(&run.exit_code)),
    ("CAUSE", |run| brief(&optional(&run.cause))),
];

const FIELDS: &[Column<RunInfo>] = &[
    ("run", |run| run.id.to_string()),
    ("job", |run| run.job.clone()),
    ("status", |run| run.status.to_string()),
    ("cause", |run| optional(&run.cause)),
    ("program", |run| joined(run.argv.iter().map(quoted), " ")),
    ("class", |run| run.class.to_string()),
    ("user", |run| run.user.to_string()),
    ("node", |run| optional(&run.node)),
    ("due", |run| run.due.to_string()),
    ("started", |run| optional(&run.started)),
    ("ended", |run| optional(&run.ended)),
    ("took", took),
    ("exit code", |run| optional(&run.exit_code)),
];

fn took(run: &RunInfo) -> String {
    optional(&run.started.map(|started| run.ended.unwrap_or_else(Time::now).since(started).rounded()))
}

impl JobVerb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let Self::Submit { wait, job } = self;
        let submitted @ quorun_api::Submitted { id } = quorun.call(job).await?;
        if !wait {
            return output.say(&submitted, format!("submitted run {id}"));
        }
        if !output.json {
            note(format!("submitted run {id}"));
            // The exit status is the run's, also if the log cannot be shown to its end.
            print_log(quorun, id, true).await.ok();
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

impl RunVerb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::List(list) => {
                output.list(quorun.list(list), COLUMNS, "No runs match. Start one with: quorun job submit").await
            }
            Self::Show(show) => output.fields(&quorun.call(show).await?, FIELDS),
            Self::Log { id, follow } if output.json => {
                let mut entries = Vec::new();
                let keep = |entry: &LogEntry, text: &str| {
                    entries.push(json!({ "time": entry.time, "source": entry.source, "text": text }));
                    Ok(())
                };
                read_log(quorun, id, follow, keep).await?;
                output.say(&entries, "")
            }
            Self::Log { id, follow } => print_log(quorun, id, follow).await,
            Self::Cancel(cancel) => {
                let run = quorun.call(cancel).await?;
                output.say(
                    &run,
                    format!(
                        "run {} is {}",
                        run.id,
                        if run.status.has_ended() { "CANCELED" } else { "being cancelled" }
                    ),
                )
            }
        }
    }
}

async fn print_log(quorun: &Connection, id: RunId, follow: bool) -> Result<()> {
    let (mut stdout, mut in_line) = (io::stdout(), false);
    let print = |entry: &LogEntry, text: &str| {
        if entry.source == LogSource::Scheduler {
            write!(stdout, "{}[{}] ", if in_line { "\n" } else { "" }, entry.time)?;
        }
        in_line = !entry.text.ends_with(b"\n");
        let text = if stdout.is_terminal() { &printable(&text.replace("\r\n", "\n")) } else { text };
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
    };
    read_log(quorun, id, follow, print).await
}

/// Gives each entry with its text. A character may be split between two entries of one source.
async fn read_log(
    quorun: &Connection,
    id: RunId,
    follow: bool,
    mut take: impl FnMut(&LogEntry, &str) -> io::Result<()>,
) -> Result<()> {
    let (mut from, mut decoders) = (0, [(); 3].map(|()| encoding_rs::UTF_8.new_decoder_without_bom_handling()));
    loop {
        let page = quorun.wait(ReadLog { id, from, follow }, None).await?;
        for entry in &page.entries {
            // A bad byte becomes a character of three bytes, and a few may be left from the entry before.
            let mut text = String::with_capacity(3 * (entry.text.len() + 4));
            _ = decoders[entry.source as usize].decode_to_string(&entry.text, &mut text, false);
            take(entry, &text)?;
        }
        from += page.entries.len() as u64;
        if page.complete || page.entries.is_empty() {
            return Ok(());
        }
    }
}
