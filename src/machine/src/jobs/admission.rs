//! The way of a due run into a lane: its job's window, its overlap policy, its deadline, and the pause before a retry.

use quorun_api::planning::Answer;
use quorun_api::{Group, Name, Overlap, RunId, RunStatus, Span, Time};
use serde::{Deserialize, Serialize};

use super::planning::{self, Subject};
use super::runs::{self, Hold, Run};
use super::{JobTimer, catalog, log};
use crate::state::{ClientId, State};
use crate::work::lanes::{self, Lane};

/// A job's runs that are READY or ACTIVE.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Turns {
    open: u64,
    /// How many of those are in `behind`.
    queued: u64,
    /// None of them has a lower ticket.
    first: u64,
}

/// For a run that something other than a time has triggered.
pub fn arrive(state: &mut State, mut run: Run) {
    if run.date.is_some() && !runs::job_of(state, &run).start.has_limits() {
        return pass(state, run);
    }
    runs::set_status(state, &mut run, RunStatus::Released);
    ask(state, run, state.clock().wall);
}

fn ask(state: &mut State, mut run: Run, triggered: Time) {
    planning::ask(state, run.client, Subject::Run(run.info.id));
    runs::set_hold(state, &mut run, Some(Hold::Answer { triggered }));
    runs::save(state, run);
}

pub fn ask_again(state: &mut State, client: ClientId, id: RunId) {
    match state.runs.get(client, &id) {
        Some(run @ Run { hold: Some(Hold::Stuck { triggered, .. }), .. }) => ask(state, run, triggered),
        Some(run @ Run { hold: Some(Hold::Window { triggered, .. }), .. }) => ask(state, run, triggered),
        _ => {}
    }
}

pub fn take_answer(state: &mut State, client: ClientId, id: RunId, answer: Answer) {
    let Some(mut run @ Run { hold: Some(Hold::Answer { triggered }), .. }) = state.runs.get(client, &id) else {
        return;
    };
    let hold = match answer {
        Answer::Closed(cause) => return runs::skip(state, run, cause),
        Answer::Stuck(why) => Hold::Stuck { triggered, why },
        Answer::Opens { at, date } => {
            run.date.get_or_insert(date);
            if at <= triggered.max(state.clock().wall) {
                return pass(state, run);
            }
            JobTimer::Opens(id).at(state, client, at);
            Hold::Window { triggered, opens: at }
        }
        _ => return ask(state, run, triggered),
    };
    set_deadline(state, &run);
    runs::set_hold(state, &mut run, Some(hold));
    runs::save(state, run);
}

pub fn opens(state: &mut State, client: ClientId, id: RunId) {
    let is_open = |run: &Run| matches!(run.hold, Some(Hold::Window { opens, .. }) if opens <= state.clock().wall);
    state.runs.get(client, &id).filter(is_open).into_iter().for_each(|run| pass(state, run));
}

fn pass(state: &mut State, run: Run) {
    let overlaps = !run.by_hand && has_open_run(state, run.client, &run.info.job);
    admit(state, run, overlaps);
}

pub fn has_open_run(state: &State, client: ClientId, job: &Name) -> bool {
    state.turns.get(client, job).is_some()
}

/// Makes a run READY, unless it `overlaps` another and its job skips then.
pub fn admit(state: &mut State, mut run: Run, overlaps: bool) {
    let (client, job) = (run.client, runs::job_of(state, &run));
    if overlaps && job.overlap() == Overlap::Skip {
        return runs::skip(state, run, "overlap: an earlier run has not ended".to_owned());
    }
    if let Some(cause) = lateness(state, &run) {
        return runs::end(state, run, RunStatus::Canceled, Some(cause));
    }
    set_deadline(state, &run);
    runs::set_hold(state, &mut run, None);
    runs::set_status(state, &mut run, RunStatus::Ready);
    run.ready_since = Some(state.clock().elapsed);
    super::notifications::watch_start(state, &mut run, &job);
    if run.job.is_some() {
        let mut turns =
            state.turns.get(client, &job.name).unwrap_or(Turns { first: state.last_number(), ..Turns::default() });
        if turns.open > 0 && job.overlap() != Overlap::Allow {
            let ticket = state.next_number();
            state.behind.insert(client, &(job.name.clone(), ticket), run.info.id);
            (run.hold, turns.queued) = (Some(Hold::Turn(ticket)), turns.queued + 1);
        }
        (run.in_turns, turns.open) = (true, turns.open + 1);
        state.turns.put(client, &job.name, turns);
    }
    if run.hold.is_some() { runs::save(state, run) } else { line_up(state, run) }
}

/// Puts a READY run into the lane for its class, its target, and the function that it begins with.
pub fn line_up(state: &mut State, mut run: Run) {
    let job = runs::job_of(state, &run);
    let function = job.steps.get(run.step).and_then(|step| step.function.clone()).filter(|name| *name != Name::CLEANUP);
    let group = job.group.clone().filter(|name| !Group::is_default(name));
    let lane = |function| Lane::Runs {
        class: job.class,
        node: job.node.clone(),
        group: group.clone(),
        function,
        locks: Vec::new(),
    };
    // Past the limit on lanes, it takes a work process first, and its step then waits for the function.
    let lane =
        Some(lane(function)).filter(|own| lanes::has_room_for(state, run.client, own)).unwrap_or_else(|| lane(None));
    runs::set_hold(state, &mut run, None);
    run.spot = Some(lanes::join(state, run.client, lane, run.info.id));
    runs::save(state, run);
}

/// The run has ended, so the next of its job may go. `was_queued` if it was still waiting for its own turn.
pub fn leave_turns(state: &mut State, run: &mut Run, was_queued: bool) {
    let (client, job) = (run.client, run.info.job.clone());
    let Some(mut turns) = std::mem::take(&mut run.in_turns).then(|| state.turns.get(client, &job)).flatten() else {
        return;
    };
    (turns.open, turns.queued) = (turns.open - 1, turns.queued - u64::from(was_queued));
    if turns.open == 0 {
        return state.turns.remove(client, &job);
    }
    let first =
        (turns.open == turns.queued).then(|| state.behind.scan(client, state.numbered(&job, turns.first)).next());
    if let Some(((_, ticket), id)) = first.flatten() {
        (turns.queued, turns.first) = (turns.queued - 1, ticket + 1);
        state.runs.get(client, &id).into_iter().for_each(|next| line_up(state, next));
    }
    state.turns.put(client, &job, turns);
}

/// Only a run's first start has one. A restart by hand is meant to be late.
fn deadline(state: &State, run: &Run) -> Option<Time> {
    let waits = run.info.attempts == 0 && !run.by_hand && !run.links.reopened;
    Some(runs::job_of(state, run).not_after.filter(|_| waits)?.for_run_due(run.info.due?))
}

fn set_deadline(state: &mut State, run: &Run) {
    deadline(state, run)
        .into_iter()
        .for_each(|time| JobTimer::NotAfter(run.info.id).at(state, run.client, time.plus(Span(1))));
}

/// Why a waiting run may no longer start.
pub fn lateness(state: &State, run: &Run) -> Option<String> {
    if run.job.is_some() && catalog::of_run(state, run).is_none() && !run.by_hand {
        return Some("its job was deleted".to_owned());
    }
    deadline(state, run).filter(|time| *time < state.clock().wall).map(|time| format!("it could not start by {time}"))
}

pub fn too_late(state: &mut State, client: ClientId, id: RunId) {
    let Some(run) = state.runs.get(client, &id).filter(|run| run.info.status <= RunStatus::Ready) else { return };
    lateness(state, &run).into_iter().for_each(|cause| runs::end(state, run.clone(), RunStatus::Canceled, Some(cause)));
}

/// The run goes on from its step after the pause. It keeps its turn, and has given up its work process and its locks.
pub fn again(state: &mut State, mut run: Run, pause: Option<Span>, why: String) {
    log::say(state, &mut run, why);
    runs::set_status(state, &mut run, RunStatus::Ready);
    let Some(pause) = pause else { return line_up(state, run) };
    run.hold = Some(Hold::Pause(state.clock().after(pause)));
    JobTimer::Retry(run.info.id).after(state, run.client, pause);
    runs::save(state, run);
}

pub fn pause_ends(state: &mut State, client: ClientId, id: RunId) {
    let is_over = |run: &Run| matches!(run.hold, Some(Hold::Pause(end)) if end <= state.clock().elapsed);
    state.runs.get(client, &id).filter(is_over).into_iter().for_each(|run| line_up(state, run));
}
