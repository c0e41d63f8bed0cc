//! Why a run has its status, and the way out.

use itertools::Itertools;
use quorun_api::{ExplainRun, Fence, Mode, Name, On, Refusal, RunInfo, RunReason, RunStatus, quoted};

use super::runs::{self, Hold, Run, Verdict};
use super::{catalog, tasks};
use crate::jobs::planning;
use crate::operations::{Actor, Answers};
use crate::state::{ClientId, State, key};
use crate::work::dispatch;
use crate::work::lanes::Lane;
use crate::work::placement::Shortage;

/// How far a chain of runs that hold each other back is followed.
const LONGEST_CHAIN: usize = 100;

/// The reason, and the command that would help.
pub type Cause = (String, Option<String>);

fn hinted(reason: impl Into<String>, hint: impl Into<String>) -> Cause {
    (reason.into(), Some(hint.into()))
}

/// For a run that has not ended, or none if it is simply running.
pub fn waiting(state: &State, run: &Run) -> Option<Cause> {
    let (id, job) = (run.info.id, quoted(&run.info.job));
    Some(match (&run.hold, &run.attempt) {
        (Some(Hold::Answer { .. }), _) => ("it is due, and waits for its client's scheduler".to_owned(), None),
        (Some(Hold::Stuck { why, .. }), _) => (why.message.clone(), why.hint.clone()),
        (Some(Hold::Window { opens, .. }), _) => {
            (format!("it is due, and its job's window or calendar holds it until {opens}"), None)
        }
        (Some(Hold::Turn(_)), _) => {
            hinted("an earlier run of its job has not ended", format!("quorun run list --job {job}"))
        }
        (Some(Hold::Pause(end)), _) => hinted(
            format!("it failed, and is retried in {}", state.clock().until(*end).rounded()),
            format!("quorun run log {id}"),
        ),
        _ if run.spot.is_some() => unplaced(state, run),
        (_, Some(attempt)) => match &attempt.verdict {
            Some(Verdict::Done) => ("its step is done, and its parallel tasks are being ended".to_owned(), None),
            Some(Verdict::Failed(cause) | Verdict::Lost(cause) | Verdict::Cancelled(cause)) => {
                (format!("it is being ended: {cause}"), None)
            }
            None if run.info.captured => hinted("it is captured", format!("quorun run resume {id}")),
            None => silent(state, attempt.parts.iter().chain([&attempt.fence]))?,
        },
        _ if run.info.status <= RunStatus::Released => condition(state, run),
        _ => return None,
    })
}

fn silent<'a>(state: &State, fences: impl Iterator<Item = &'a Fence>) -> Option<Cause> {
    let claim = fences.filter_map(|fence| state.claims.get(fence)).find(|claim| claim.is_notably_silent(state))?;
    let (who, left) = (
        if claim.runner.worker().is_some() { "its worker on node" } else { "node" },
        state.clock().until(claim.expires()),
    );
    Some(hinted(
        format!("{who} {} has gone silent, and counts as lost in {}", claim.node()?, left.rounded()),
        "quorun cluster status",
    ))
}

/// For a run, or its step, that is in a lane.
pub fn unplaced(state: &State, run: &Run) -> Cause {
    run.spot.as_ref().map(|spot| lacking(state, run.client, &spot.lane)).unwrap_or_default()
}

fn lacking(state: &State, client: ClientId, lane: &Lane) -> Cause {
    let (node, group) = match lane {
        Lane::Runs { node, group, .. } => (node.as_ref(), group.as_ref()),
        Lane::Steps { node, .. } => (Some(node), None),
        Lane::Tasks { group, .. } => (None, group.as_ref()),
        Lane::Units { .. } => (None, None),
    };
    let place = node
        .map(|node| format!(" on node {node}"))
        .or(group.map(|group| format!(" in group {group}")))
        .unwrap_or_default();
    match (dispatch::shortage(state, client, lane), node) {
        (Some(Shortage::Suspended), _) => hinted("the client's jobs are suspended", "quorun job resume"),
        (Some(Shortage::Lock(lock, holder)), _) => {
            hinted(format!("run {holder} holds lock {lock}"), format!("quorun run show {holder}"))
        }
        (Some(Shortage::Quota(kind)), _) => {
            hinted(format!("the client is at its quota of {kind} work processes"), "quorun client list")
        }
        (Some(Shortage::Node), Some(node))
            if state.nodes.get(node).is_some_and(|it| it.alive && it.is_draining(state)) =>
        {
            hinted(format!("node {node} is draining"), format!("quorun node drain {} --undo", quorun_api::quoted(node)))
        }
        (Some(Shortage::Node), None) if state.nodes.values().any(|it| it.alive && it.is_draining(state)) => {
            hinted(format!("each node{place} is draining, or not alive"), "quorun cluster status")
        }
        (Some(Shortage::Node), Some(node)) => hinted(format!("node {node} is not alive"), "quorun cluster status"),
        (Some(Shortage::Node), None) => hinted(format!("no node{place} is alive"), "quorun cluster status"),
        (Some(Shortage::Handler(function)), _) => hinted(
            format!("no handler and no worker{place} serves function {function}"),
            format!("start a worker, or: quorun handler set NAME --function {} -- PROGRAM", quoted(&function)),
        ),
        (Some(Shortage::HandlerDown(handler)), _) => {
            hinted(format!("handler {handler} is down"), "quorun queue errors")
        }
        (Some(Shortage::Worker), _) => {
            hinted("the workers for its function are busy", "start more workers, or raise their concurrency")
        }
        (Some(Shortage::Reserve(Mode::Background)), _) => {
            hinted(format!("the free background work processes{place} are kept for class A"), "quorun top")
        }
        (Some(Shortage::Reserve(Mode::Dialog)), _) => {
            hinted(format!("the free dialog work processes{place} are kept for queues"), "quorun top")
        }
        (Some(Shortage::WorkProcess(kind)), _) => {
            hinted(format!("no {kind} work process{place} is free"), "quorun top")
        }
        _ => ("it is about to start".to_owned(), None),
    }
}

/// For a run that waits for its job's condition.
fn condition(state: &State, run: &Run) -> Cause {
    let (job, name) = (runs::job_of(state, run), quoted(&run.info.job));
    let is_filled = |job: &Name| run.links.places.iter().any(|place| place.job == *job && place.status.is_some());
    let missing = job.start.predecessors().map(|(job, _)| job).filter(|job| !is_filled(job)).take(10).join(", ");
    let own = catalog::of_run(state, run).filter(|_| !run.links.reopened);
    match own.as_ref().map(|own| (own.released, &own.plan)) {
        Some((false, _)) => hinted("its job is not released", format!("quorun job release {name}")),
        _ if !job.start.has_condition() => hinted("its job has no start condition", format!("quorun job start {name}")),
        _ if !missing.is_empty() => {
            hinted(format!("it waits for {missing}"), format!("quorun run chain {}", run.info.id))
        }
        Some((_, planning::Plan { stuck: Some(why), .. })) => {
            (format!("its next time is not known: {why}"), why.hint.clone())
        }
        _ if job.start.is_timed() && super::is_suspended(state, run.client) => {
            hinted("the client's jobs are suspended", "quorun job resume")
        }
        _ => match (&job.start.after_event, &job.start.at_mode, run.info.due) {
            (Some(event), ..) => {
                let argument = job.start.argument.as_ref();
                let (with, option) = argument
                    .map(|it| (format!(" with argument {it}"), format!(" --argument {}", quoted(it))))
                    .unwrap_or_default();
                hinted(
                    format!("it waits for event {event}{with}"),
                    format!("quorun event raise {}{option}", quoted(event)),
                )
            }
            (_, Some(mode), _) => hinted(format!("it waits for mode {mode} to become active"), "quorun mode show"),
            (.., Some(due)) => (format!("it is due at {due}"), None),
            _ => ("its next time is being worked out".to_owned(), None),
        },
    }
}

pub fn explain(state: &State, mut run: Run) -> RunReason {
    let mut sentences = Vec::new();
    loop {
        let RunInfo { id, job, status, cause, node, .. } = &run.info;
        let running = || match tasks::first_waiting(state, &run).map(|lane| lacking(state, run.client, &lane)) {
            Some((reason, hint)) => (format!("its parallel tasks wait, since {reason}"), hint),
            None => hinted(
                format!("it is running on node {}", node.as_deref().unwrap_or_default()),
                format!("quorun run log {id} --follow"),
            ),
        };
        let (reason, hint) = match status {
            RunStatus::Canceled => (
                cause.clone().unwrap_or_default(),
                Some(format!("quorun run log {id}, and then: quorun run restart {id}")),
            ),
            RunStatus::Finished | RunStatus::Skipped => (cause.clone().unwrap_or("it ended well".to_owned()), None),
            _ => waiting(state, &run).unwrap_or_else(running),
        };
        sentences.push(format!("run {id} of {job} is {status}: {reason}"));
        match held_by(state, &run).filter(|_| sentences.len() < LONGEST_CHAIN) {
            Some(predecessor) => run = predecessor,
            None => return RunReason { reason: sentences.join("\n"), root: *id, hint },
        }
    }
}

/// The predecessor's run that keeps this one from running, or that it waits for.
fn held_by(state: &State, run: &Run) -> Option<Run> {
    let places = &run.links.places;
    if run.links.held_back {
        let objecting = places.iter().find(|place| place.objection() == Some(run.info.status))?;
        return state.runs.get(run.client, &objecting.run);
    }
    if run.info.status != RunStatus::Released || run.hold.is_some() {
        return None;
    }
    let awaited = |(job, _): (&Name, On)| match places.iter().find(|place| place.job == *job) {
        Some(place) => place.status.is_none().then_some(place.run),
        None => {
            let mut recent = state.runs_by_job.scan_back(run.client, key::Range::under(job)).take(LONGEST_CHAIN);
            let open = recent.find(|(_, status)| matches!(status, RunStatus::Ready | RunStatus::Active));
            open.map(|((_, id), _)| id).or_else(|| state.jobs.get(run.client, job)?.waiting)
        }
    };
    state.runs.get(run.client, &runs::job_of(state, run).start.predecessors().find_map(awaited)?)
}

impl Answers for ExplainRun {
    fn answer(self, state: &State, actor: Actor) -> Result<RunReason, Refusal> {
        Ok(explain(state, runs::get(state, actor.client, self.id)?))
    }
}
