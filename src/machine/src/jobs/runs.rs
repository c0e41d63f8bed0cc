//! A run's rows, and its end.

use std::collections::BTreeSet;
use std::sync::Arc;

use quorun_api::encoding::is_default;
use quorun_api::{Date, Fence, Job, Name, Occasion, Refusal, RunId, RunInfo, RunStatus, Span, Time};
use serde::{Deserialize, Serialize};

use super::chains::Links;
use super::cleanup::{self, Leftover};
use super::{JobTimer, admission, catalog, chains, log};
use crate::cluster::clients;
use crate::cluster::clock::Elapsed;
use crate::operations::Actor;
use crate::state::{ClientId, State};
use crate::work::lanes::{self, Spot};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub client: ClientId,
    pub info: RunInfo,
    /// The id of its job. A run that was submitted, or records a queue's activation, has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<u64>,
    /// The day of its due time, in the job's zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<Date>,
    /// It was started by hand, so its job's limits do not hold, and it is not skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_hand: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub links: Links,
    /// What it waits for before it may join a lane.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// In a lane: the run while it is READY, or its step while it is ACTIVE.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spot: Option<Spot>,
    /// It counts among its job's turns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_turns: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<Elapsed>,
    /// The step that it is at, from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: usize,
    /// The retries that it has used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retried: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_entries: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_bytes: u64,
    /// The file that takes a function's output past the cap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spilled: Option<String>,
    /// For a run that prints: the run whose spool it gets, and the step, if only one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prints: Option<(RunId, Option<Name>)>,
    /// Its key among the leftovers, while it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leftover: Option<(Elapsed, u64)>,
    /// Its key on the timeline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traced: Option<Time>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// The scheduler has yet to say what day it is, and when the window opens.
    Answer {
        triggered: Time,
    },
    Stuck {
        triggered: Time,
        why: Refusal,
    },
    Window {
        triggered: Time,
        opens: Time,
    },
    /// An earlier run of its job. This is its ticket.
    Turn(u64),
    Pause(Elapsed),
}

/// What an ACTIVE run has.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempt {
    /// Of the claim on its work process, which it has until `seated` ends.
    pub fence: Fence,
    pub seated: bool,
    pub since: Elapsed,
    /// The claims of its step, and of the step's tasks. The run is settled only when none is left.
    pub parts: BTreeSet<Fence>,
    /// How many tasks the step has started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tasks: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_lanes: BTreeSet<lanes::Lane>,
    /// The bytes of output that the step's node has sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub received: u64,
    /// Once it is known, how the step ends. All parts are then asked to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Done,
    Failed(String),
    Lost(String),
    Cancelled(String),
}

pub fn get(state: &State, client: ClientId, id: RunId) -> Result<Run, Refusal> {
    state
        .runs
        .get(client, &id)
        .ok_or_else(|| Refusal::not_found(format!("there is no run {id}")).hint("quorun run list"))
}

/// Its copy of the definition. A job's waiting run has none yet.
pub fn job_of(state: &State, run: &Run) -> Arc<Job> {
    let own = state.run_jobs.get(run.client, &run.info.id);
    own.or_else(|| catalog::definition(state, run.client, &run.info.job))
        .unwrap_or_else(|| Job::new(run.info.job.clone(), Vec::new()).into())
}

pub fn set_job(state: &mut State, run: &mut Run, job: Arc<Job>) {
    run.info.class = job.class;
    state.run_jobs.put(run.client, &run.info.id, job);
}

/// A SCHEDULED run, for the caller to save.
pub fn create(state: &mut State, Actor { client, user }: Actor, name: Name, job: Option<u64>) -> Run {
    let (id, status) = (state.next_run(), RunStatus::Scheduled);
    let (class, node, due, started, ended, exit_code, cause, delay) = Default::default();
    let (argument, missed, attempts, after, steps, progress, captured, pid, archived) = Default::default();
    state.runs_by_job.insert(client, &(name.clone(), id), status);
    state.runs_by_status.insert(client, &(status, id), ());
    let info = RunInfo {
        id,
        job: name,
        status,
        class,
        user: user.clone(),
        node,
        due,
        started,
        ended,
        exit_code,
        cause,
        delay,
        argument,
        missed,
        attempts,
        after,
        steps,
        progress,
        captured,
        pid,
        archived,
    };
    let (date, by_hand, links, hold, spot, in_turns, ready_since) = Default::default();
    let (step, retried, attempt, log_entries, output_bytes, spilled, prints, leftover) = Default::default();
    Run {
        client,
        info,
        job,
        date,
        by_hand,
        links,
        hold,
        spot,
        in_turns,
        ready_since,
        step,
        retried,
        attempt,
        log_entries,
        output_bytes,
        spilled,
        prints,
        leftover,
        traced: None,
    }
}

pub fn save(state: &mut State, run: Run) {
    state.runs.put(run.client, &run.info.id.clone(), run);
}

pub fn set_status(state: &mut State, run: &mut Run, status: RunStatus) {
    let (id, old) = (run.info.id, std::mem::replace(&mut run.info.status, status));
    if old == status {
        return;
    }
    state.runs_by_status.remove(run.client, &(old, id));
    state.runs_by_status.insert(run.client, &(status, id), ());
    state.runs_by_job.put(run.client, &(run.info.job.clone(), id), status);
    clients::update(state, run.client, |client| {
        let change = |counted| i64::from(status == counted) - i64::from(old == counted);
        client.jobs.ready = client.jobs.ready.saturating_add_signed(change(RunStatus::Ready));
        client.jobs.active = client.jobs.active.saturating_add_signed(change(RunStatus::Active));
    });
}

pub fn set_hold(state: &mut State, run: &mut Run, hold: Option<Hold>) {
    let is_stuck = |hold: &Option<Hold>| matches!(hold, Some(Hold::Stuck { .. }));
    catalog::count_stuck(state, run.client, is_stuck(&run.hold), is_stuck(&hold));
    if let Some(Hold::Turn(ticket)) = std::mem::replace(&mut run.hold, hold) {
        state.behind.remove(run.client, &(run.info.job.clone(), ticket));
    }
}

/// Ends a run that has no work process. It is passed on to its successors.
pub fn end(state: &mut State, mut run: Run, status: RunStatus, cause: Option<String>) {
    let (was_queued, was_active) = (matches!(run.hold, Some(Hold::Turn(_))), run.info.status == RunStatus::Active);
    lanes::leave(state, run.client, run.spot.take());
    set_hold(state, &mut run, None);
    set_status(state, &mut run, status);
    log::say(state, &mut run, cause.as_ref().map_or(status.to_string(), |cause| format!("{status}: {cause}")));
    clients::update(state, run.client, |client| match status {
        RunStatus::Finished => client.totals.runs_finished += 1,
        RunStatus::Canceled => client.totals.runs_canceled += 1,
        _ => client.totals.runs_skipped += run.info.missed.unwrap_or(1),
    });
    (run.info.cause, run.info.ended) = (cause, Some(state.clock().wall));
    if status == RunStatus::Canceled {
        let what = format!("is CANCELED: {}", run.info.cause.as_deref().unwrap_or_default());
        super::notifications::tell(state, &mut run, Occasion::Failure, &what);
    }
    cleanup::forget(state, &mut run);
    run.leftover = Some(cleanup::leave(state, run.client, Leftover::Run(run.info.id)));
    admission::leave_turns(state, &mut run, was_queued);
    catalog::record(state, &run);
    if was_active {
        super::timeline::record(state, &mut run);
    }
    run.attempt = None;
    chains::announce(state, &run);
    save(state, run);
}

/// Ends a due time that is not run. Its successors do not hear of it, unless they were reopened to wait for it.
pub fn skip(state: &mut State, mut run: Run, cause: String) {
    run.links.alone |= run.links.successors.is_empty();
    end(state, run, RunStatus::Skipped, Some(cause));
}

/// Makes an ended run a waiting one again, for the caller to save.
pub fn reopen(state: &mut State, run: &mut Run, why: String) {
    log::say(state, run, why);
    cleanup::forget(state, run);
    set_status(state, run, RunStatus::Released);
    (run.info.cause, run.info.ended, run.info.exit_code, run.retried) = (None, None, None, 0);
    chains::announce(state, run);
}

/// Removes a run that has ended, or has never come due.
pub fn erase(state: &mut State, mut run: Run) {
    let (client, id) = (run.client, run.info.id);
    cleanup::forget(state, &mut run);
    super::timeline::forget(state, &run);
    state.runs.remove(client, &id);
    state.run_jobs.remove(client, &id);
    state.runs_by_job.remove(client, &(run.info.job, id));
    state.runs_by_status.remove(client, &(run.info.status, id));
    if run.log_entries > log::ERASED_AT_ONCE {
        JobTimer::EraseLog(id, run.log_entries).after(state, client, Span(0));
    } else {
        log::erase(state, client, id, run.log_entries);
    }
}
