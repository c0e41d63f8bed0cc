//! `quorun unit` and `quorun tid`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use quorun_api::{
    AbortPrepared, Call, CommitPrepared, ConfirmTids, Decided, DeleteUnit, EndHold, HoldUnit, ListTids, Operation,
    ParkUnit, Payload, RestoreUnit, RetryUnit, ShowUnit, Span, Tid, TidInfo, TraceUnit, UnitInfo, gist,
};
use quorun_sdk::Connection;
use serde_json::json;

use crate::output::{Column, Confirm, Output, brief, count, joined, optional};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show a stored unit, with its calls
    Show(ShowUnit),
    /// Say where a unit is, or how it ended, with its failed attempts and its edits
    Trace(TraceUnit),
    /// Take a unit out of all its queues, for good
    Delete {
        #[command(flatten)]
        delete: DeleteUnit,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Set a unit aside, so that its queues go on
    Park(ParkUnit),
    /// Put a parked unit at the back of its queues
    Restore(RestoreUnit),
    /// Clear a unit's error and attempts. Only this runs a unit on hold again
    Retry(RetryUnit),
    /// Change a waiting unit's payload. Its queues are MODIFY meanwhile
    Edit(Edit),
    /// Let a prepared transaction's units run
    Commit {
        /// Of any of its units
        tid: Tid,
        /// The update's own units, in JSON Lines as for `send --file`. They may name only the same queues
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Remove a prepared transaction's units
    Abort(AbortPrepared),
    /// From a handler, before an effect that must not be repeated: any outcome but done then blocks the queue
    Hold(HoldUnit),
}

#[derive(clap::Args)]
pub struct Edit {
    tid: Tid,
    /// The new payload [default: open it in $VISUAL or $EDITOR]
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    data: Option<String>,
    /// Which call, from 1, if the unit has several
    #[arg(long, value_name = "N")]
    call: Option<usize>,
}

#[derive(clap::Subcommand)]
pub enum TidVerb {
    /// List the TIDs that senders chose, or that handlers hold
    List(ListTids),
    /// Say that these will not be sent again, so that they can leave the table
    Confirm(ConfirmTids),
    /// End the hold on a TID
    End(EndHold),
}

/// The last is for listings with calls.
pub const COLUMNS: &[Column<UnitInfo>] = &[
    ("QUEUE", |unit| brief(&joined(unit.queues.iter().map(|place| &place.name), " "))),
    ("SEQUENCE", |unit| optional(&unit.queues.first().map(|place| place.sequence))),
    ("TID", |unit| unit.tid.to_string()),
    ("STATUS", |unit| unit.status.to_string()),
    ("FUNCTION", |unit| brief(&joined(&unit.functions, " "))),
    ("SENT", |unit| optional(&unit.sent)),
    ("ERROR", |unit| brief(&optional(&unit.error.as_deref().map(gist)))),
    ("CALLS", |unit| brief(&calls(&unit.calls))),
];

const FIELDS: &[Column<UnitInfo>] = &[
    ("TID", |unit| unit.tid.to_string()),
    ("status", |unit| unit.status.to_string()),
    ("destination", |unit| optional(&unit.destination)),
    ("TID table", |unit| optional(&unit.tid_status)),
    ("queues", |unit| {
        joined(unit.queues.iter().map(|place| format!("{} (sequence {})", place.name, place.sequence)), "\n")
    }),
    ("functions", |unit| joined(&unit.functions, " ")),
    ("sender", |unit| optional(&unit.user)),
    ("sent", |unit| optional(&unit.sent)),
    ("not before", |unit| optional(&unit.not_before)),
    ("attempts", |unit| optional(&(unit.attempts > 0).then_some(unit.attempts))),
    ("failures", |unit| {
        let line = |failed: &quorun_api::FailedAttempt| {
            format!(
                "{}. {} {} {}: {}",
                failed.attempt,
                failed.time,
                optional(&failed.node),
                failed.status,
                failed.error
            )
        };
        joined(unit.failures.iter().map(line), "\n")
    }),
    ("node", |unit| optional(&unit.node)),
    ("since", |unit| optional(&unit.ended)),
    ("by", |unit| optional(&unit.ended_by)),
    ("error", |unit| optional(&unit.error)),
    ("edits", |unit| {
        joined(
            unit.edits.iter().map(|edit| format!("{} by {}, from {}", edit.time, edit.user, calls(&edit.before))),
            "\n",
        )
    }),
    ("calls", |unit| calls(&unit.calls)),
];

const TIDS: &[Column<TidInfo>] = &[
    ("TID", |entry| entry.tid.to_string()),
    ("STATUS", |entry| entry.status.to_string()),
    ("DONE", |entry| if entry.done { "yes" } else { "no" }.to_owned()),
    ("CONFIRMED", |entry| if entry.confirmed { "yes" } else { "no" }.to_owned()),
    ("EXPIRES IN", |entry| optional(&entry.expires_in.map(Span::rounded))),
];

fn calls(calls: &[Call]) -> String {
    let line = |call: &Call| match &call.payload {
        Payload::Json(json) => format!("{} {}", call.function, String::from_utf8_lossy(json)),
        Payload::Bytes(bytes) => format!("{} ({})", call.function, count(bytes.len() as u64, "byte")),
    };
    joined(calls.iter().map(line), "\n")
}

/// Carries out a change to one TID, and says so.
async fn change(
    quorun: &Connection,
    output: Output,
    tid: Tid,
    operation: impl Operation<Reply = ()>,
    did: &str,
) -> Result<()> {
    quorun.call(operation).await?;
    output.say(&json!({ "tid": tid }), format!("{did} {tid}"))
}

fn decided(output: Output, decided: Decided, tid: &Tid, how: &str) -> Result<()> {
    let added = if decided.added.is_empty() {
        String::new()
    } else {
        format!(", with {} more", count(decided.added.len() as u64, "unit"))
    };
    output.say(
        &decided,
        format!("the transaction of {tid} {} {how}{added}", if decided.duplicate { "was already" } else { "is" }),
    )
}

impl Verb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::Show(show) => output.fields(&quorun.call(show).await?, FIELDS),
            Self::Trace(trace) => output.fields(&quorun.call(trace).await?, FIELDS),
            Self::Delete { delete, confirm } => {
                confirm.ask(format!("Delete unit {}, for good?", delete.tid))?;
                change(quorun, output, delete.tid.clone(), delete, "deleted unit").await
            }
            Self::Park(park) => change(quorun, output, park.tid.clone(), park, "parked unit").await,
            Self::Restore(restore) => change(quorun, output, restore.tid.clone(), restore, "restored unit").await,
            Self::Retry(retry) => change(quorun, output, retry.tid.clone(), retry, "cleared the error of unit").await,
            Self::Hold(hold) => change(quorun, output, hold.tid.clone(), hold, "holding unit").await,
            Self::Commit { tid, file } => {
                let units = file.map(|file| crate::send::read_transaction(&file)).transpose()?.unwrap_or_default();
                decided(output, quorun.call(CommitPrepared { tid: tid.clone(), units }).await?, &tid, "committed")
            }
            Self::Abort(abort) => decided(output, quorun.call(abort.clone()).await?, &abort.tid, "aborted"),
            Self::Edit(edit) => edit.run(quorun, output).await,
        }
    }
}

impl Edit {
    async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        let mut editing = quorun.edit(&self.tid).await?;
        let changed = self.change(&mut editing.calls).await;
        if matches!(changed, Ok(true)) {
            editing.save().await?
        } else {
            editing.discard().await?
        }
        let changed = changed.context("nothing was changed")?;
        let text = format!("unit {} is {}", self.tid, if changed { "changed" } else { "unchanged" });
        output.say(&json!({ "tid": self.tid, "changed": changed }), text)
    }

    async fn change(&self, calls: &mut [Call]) -> Result<bool> {
        let number = self.call.or((calls.len() == 1).then_some(1)).filter(|number| (1..=calls.len()).contains(number));
        let number = number
            .with_context(|| format!("the unit has {}; choose one with --call", count(calls.len() as u64, "call")))?;
        let payload = match &self.data {
            Some(data) => Payload::Json(data.clone().into()),
            None => in_editor(&calls[number - 1].payload).await?,
        };
        let before = std::mem::replace(&mut calls[number - 1].payload, payload);
        quorun_api::check_calls(calls)?;
        Ok(before != calls[number - 1].payload)
    }
}

async fn in_editor(payload: &Payload) -> Result<Payload> {
    let editor =
        ["VISUAL", "EDITOR"].into_iter().find_map(|name| std::env::var(name).ok().filter(|editor| !editor.is_empty()));
    let editor = editor.context("give --data, or set EDITOR")?;
    let file =
        tempfile::NamedTempFile::with_suffix(if matches!(payload, Payload::Json(_)) { ".json" } else { ".bin" })?;
    std::fs::write(&file, payload.bytes())?;
    // The variable may hold arguments, as git allows.
    let mut command = tokio::process::Command::new("sh");
    let status = command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path()).status().await?;
    ensure!(status.success(), "the editor ended with {status}");
    let saved = std::fs::read(&file)?;
    if let Payload::Bytes(_) = payload {
        return Ok(Payload::Bytes(saved.into()));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&saved);
    ensure!(!malformed, "the file is not UTF-8");
    Ok(Payload::Json(text.trim().to_owned().into()))
}

impl TidVerb {
    pub async fn run(self, quorun: &Connection, output: Output) -> Result<()> {
        match self {
            Self::List(list) => output.list(quorun.list(list), TIDS, "No TIDs match.").await,
            Self::Confirm(confirm) => {
                quorun.call(confirm.clone()).await?;
                output.say(&confirm, format!("confirmed {}", count(confirm.tids.len() as u64, "TID")))
            }
            Self::End(end) => change(quorun, output, end.tid.clone(), end, "ended the hold on").await,
        }
    }
}
