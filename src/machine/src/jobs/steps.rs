//! An ACTIVE run: it holds a work process and its locks, and goes through its steps.
//!
//! The work process is one claim, which nobody runs. Each step is a claim of its own, on the run's node or its host.

use std::collections::BTreeSet;
use std::fmt;

use quorun_api::{Failure, Fence, Job, Mode, Name, RunId, RunStatus, Span, Step, StepInfo, Submitted};
use serde::{Deserialize, Serialize};

use super::runs::{self, Attempt, Run, Verdict};
use super::{JobTimer, admission, catalog, launches, log, tasks};
use crate::cluster::clients;
use crate::operations::Actor;
use crate::state::{ClientId, State};
use crate::timings::{self, Stage};
use crate::work::claims::{self, Claim, Runner, Work, WorkProcess};
use crate::work::dispatch::Start;
use crate::work::lanes::{self, Lane};
use crate::work::placement;

/// How a child process ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// It is asynchronous, and goes on with this process id.
    Started(u32),
    /// It could not be started, for this reason.
    Failed(String),
    /// The node ended it, since it had lost contact with the cluster.
    Lost,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "ended by signal {signal}"),
            Self::Started(pid) => write!(f, "it goes on by itself, as process {pid}"),
            Self::Failed(reason) => f.write_str(reason),
            Self::Lost => f.write_str("its node had lost contact with the cluster, and ended it"),
        }
    }
}

/// Starts the first run of a lane, if its locks are free. If not, it moves to a lane that waits for them.
pub fn start_run(state: &mut State, client: ClientId, id: RunId, process: WorkProcess) -> Start {
    let Ok(mut run) = runs::get(state, client, id) else { return Start::NoRoom };
    let job = runs::job_of(state, &run);
    if let Some(cause) = admission::lateness(state, &run) {
        runs::end(state, run, RunStatus::Canceled, Some(cause));
        return Start::Stale(1);
    }
    if held_lock(state, client, &job.locks).is_some() {
        run.spot = run.spot.take().map(|spot| lanes::await_locks(state, client, spot, id, &job.locks));
        runs::save(state, run);
        return Start::Stale(1);
    }

    lanes::leave(state, client, run.spot.take());
    job.locks.iter().for_each(|lock| state.locks.of_mut(client).put(lock.clone(), id));
    let node = process.node.clone();
    let fence =
        claims::grant(state, Claim::new(client, Some(process), Runner::Nobody, Work::Run(id), job.lost_after()));
    job.timeout.into_iter().for_each(|timeout| JobTimer::Timeout(id, fence).after(state, client, timeout));
    job.warn_after.into_iter().for_each(|after| JobTimer::Overdue(id, fence).after(state, client, after));
    let since = state.clock().elapsed;
    run.attempt = Some(Attempt {
        fence,
        seated: true,
        since,
        parts: BTreeSet::new(),
        tasks: 0,
        task_lanes: BTreeSet::new(),
        received: 0,
        verdict: None,
    });
    activate(state, &mut run, node);
    begin_step(state, run, &job);
    // A step that cannot start fails at once.
    if state.claims.contains_key(&fence) { Start::Started(fence) } else { Start::Stale(4) }
}

/// One of these locks that is taken, and the run that has it.
pub fn held_lock<'a>(state: &State, client: ClientId, locks: &'a [Name]) -> Option<(&'a Name, RunId)> {
    locks.iter().find_map(|lock| Some((lock, *state.locks.of(client).get(lock)?)))
}

pub fn activate(state: &mut State, run: &mut Run, node: Name) {
    log::say(state, run, format!("started on node {node}"));
    runs::set_status(state, run, RunStatus::Active);
    if run.info.attempts == 0 {
        let delay = run.ready_since.map(|since| state.clock().since(since)).unwrap_or_default();
        run.info.delay = Some(delay);
        clients::update(state, run.client, |client| client.totals.runs_started += 1);
        timings::note(state, run.client, Stage::RunWaited, None, delay);
    }
    let info = &mut run.info;
    (info.node, info.started, info.exit_code, info.attempts) =
        (Some(node), Some(state.clock().wall), None, info.attempts + 1);
}

fn begin_step(state: &mut State, mut run: Run, job: &Job) {
    let (client, id) = (run.client, run.info.id);
    let (Some(step), Some(node), Some(attempt)) = (job.steps.get(run.step), run.info.node.clone(), &mut run.attempt)
    else {
        return finish(state, run, job, Verdict::Done);
    };
    (attempt.verdict, attempt.tasks, attempt.received, run.info.progress) = (None, 0, 0, None);
    attempt.task_lanes.clear();
    let (fence, node) = (attempt.fence, step.host.clone().unwrap_or(node));
    run.info.archived |= step.archive;
    run.info.steps.retain(|earlier| earlier.number <= run.step);
    run.info.steps.push(StepInfo {
        number: run.step + 1,
        name: step.name.clone(),
        what: step.describe(),
        node: node.clone(),
        started: state.clock().wall,
        ended: None,
        exit_code: None,
        log_from: run.log_entries,
    });
    if job.steps.len() > 1 {
        let name = step.name.as_ref().map(|name| format!(", {name}")).unwrap_or_default();
        let message = format!("step {} of {}{name}: {}", run.step + 1, job.steps.len(), step.describe());
        log::say(state, &mut run, message);
    }
    // Its user may have lost a right since the job was defined.
    if let Err(denied) = crate::access::Rights::of(state, Actor { client, user: &run.info.user }).runs(job, step) {
        return decide(state, run, Verdict::Cancelled(denied.message));
    }
    if step.function == Some(Name::CLEANUP) {
        JobTimer::Cleanup(id, fence).after(state, client, Span(0));
        return runs::save(state, run);
    }
    match placement::for_step(state, client, &node, step.function.as_ref()) {
        Ok(runner) => grant_step(state, run, job, node, runner),
        Err(_) => {
            JobTimer::Stalled(id, fence, run.step).after(state, client, job.lost_after());
            run.spot = Some(lanes::join(state, client, Lane::Steps { node, function: step.function.clone() }, id));
            runs::save(state, run);
        }
    }
}

/// Starts a step that has waited for its host or its handler.
pub fn start_step(state: &mut State, client: ClientId, id: RunId, node: &Name, runner: Runner) -> Start {
    let Ok(mut run) = runs::get(state, client, id) else { return Start::NoRoom };
    lanes::leave(state, client, run.spot.take());
    let job = runs::job_of(state, &run);
    grant_step(state, run, &job, node.clone(), runner);
    Start::Stale(1)
}

fn grant_step(state: &mut State, mut run: Run, job: &Job, node: Name, runner: Runner) {
    let what = match launches::resolve(state, &run, job, &node) {
        Ok(what) => what,
        Err(problem) => return decide(state, run, Verdict::Failed(problem.message)),
    };
    let (process, work) = (WorkProcess { node, kind: Mode::Background }, Work::Step(run.info.id, what));
    let fence = claims::grant(state, Claim::new(run.client, Some(process), runner, work, job.lost_after()));
    run.attempt.iter_mut().for_each(|attempt| _ = attempt.parts.insert(fence));
    runs::save(state, run);
}

/// The step's claim has ended.
pub fn step_ended(state: &mut State, client: ClientId, id: RunId, fence: Fence, exit: Option<&Exit>, verdict: Verdict) {
    let Ok(mut run) = runs::get(state, client, id) else { return };
    let code = if let Some(Exit::Code(code)) = exit { Some(*code) } else { None };
    run.info.steps.last_mut().into_iter().for_each(|step| step.exit_code = code);
    (run.info.exit_code, run.info.pid) = (code, None);
    if let Some(exit @ Exit::Started(_)) = exit {
        log::say(state, &mut run, exit.to_string());
    }
    let Some(attempt) = &mut run.attempt else { return };
    attempt.parts.remove(&fence);
    if let (Some(Verdict::Cancelled(cause)), Some(exit)) = (&mut attempt.verdict, exit) {
        *cause += &format!(" ({exit})");
    }
    decide(state, run, verdict);
}

/// The run's node has been out of contact for too long.
pub fn seat_lost(state: &mut State, client: ClientId, id: RunId, cause: String) {
    let Ok(mut run) = runs::get(state, client, id) else { return };
    run.attempt.iter_mut().for_each(|attempt| attempt.seated = false);
    decide(state, run, Verdict::Lost(cause));
}

/// The run, if this attempt is still going on.
pub fn in_attempt(state: &State, client: ClientId, id: RunId, fence: Fence) -> Option<Run> {
    state.runs.get(client, &id).filter(|run| run.attempt.as_ref().is_some_and(|attempt| attempt.fence == fence))
}

pub fn time_out(state: &mut State, client: ClientId, id: RunId, fence: Fence) {
    let Some(run) = in_attempt(state, client, id, fence) else { return };
    let timeout = runs::job_of(state, &run).timeout.unwrap_or_default();
    decide(state, run, Verdict::Failed(Failure::timed_out(timeout).text));
}

pub fn give_up(state: &mut State, client: ClientId, id: RunId, fence: Fence, step: usize) {
    let Some(run) = in_attempt(state, client, id, fence).filter(|run| run.step == step && run.spot.is_some()) else {
        return;
    };
    let waited = runs::job_of(state, &run).lost_after();
    let cause = format!("it could not start for {waited}: {}", super::why::unplaced(state, &run).0);
    decide(state, run, Verdict::Failed(cause));
}

/// Says how the step ends, unless that is decided, and asks what still runs to stop. A user's cancel overrules all, and
/// whatever ends the run overrules a success.
pub fn decide(state: &mut State, mut run: Run, verdict: Verdict) {
    lanes::leave(state, run.client, run.spot.take());
    tasks::withdraw(state, &run);
    let Some(attempt) = &mut run.attempt else { return };
    attempt.verdict = match (attempt.verdict.take(), verdict) {
        (Some(first @ Verdict::Cancelled(_)), _) | (_, first @ Verdict::Cancelled(_)) => Some(first),
        (Some(first @ (Verdict::Failed(_) | Verdict::Lost(_))), _) | (_, first) => Some(first),
    };
    attempt.parts.iter().for_each(|fence| claims::wake_holder(state, *fence));
    settle(state, run);
}

/// Goes on, once the step is decided and all its parts have ended.
pub fn settle(state: &mut State, mut run: Run) {
    let Some(verdict) =
        run.attempt.as_ref().filter(|attempt| attempt.parts.is_empty()).and_then(|it| it.verdict.clone())
    else {
        return runs::save(state, run);
    };
    let job = runs::job_of(state, &run);
    tasks::erase(state, &run);
    run.info.steps.last_mut().into_iter().for_each(|step| step.ended = Some(state.clock().wall));
    if !matches!(verdict, Verdict::Done) {
        return finish(state, run, &job, verdict);
    }
    if let Some(command) = job.steps.get(run.step).and_then(|step| step.print.clone()) {
        let (id, step) = (run.info.id, Name::lossy(&(run.step + 1).to_string()));
        let printing = print(state, Actor { client: run.client, user: &run.info.user }, id, command, Some(step)).id;
        log::say(state, &mut run, format!("run {printing} prints the spool"));
    }
    if let Some(notify) = job.steps.get(run.step).and_then(|step| step.mail.as_ref()) {
        super::notifications::mail_spool(state, &mut run, notify);
    }
    run.step += 1;
    begin_step(state, run, &job);
}

pub fn print(state: &mut State, actor: Actor, run: RunId, command: Name, step: Option<Name>) -> Submitted {
    let job = Job::new(command.clone(), vec![Step { command: Some(command), ..Step::default() }]);
    catalog::submit(state, actor, job, Some((run, step)))
}

/// Gives back the work process and the locks. Then the run ends, or goes on later.
fn finish(state: &mut State, mut run: Run, job: &Job, verdict: Verdict) {
    run.attempt.iter().filter(|attempt| attempt.seated).for_each(|attempt| drop(claims::release(state, attempt.fence)));
    job.locks.iter().for_each(|lock| _ = state.locks.of_mut(run.client).remove(lock));
    (run.info.captured, run.info.pid) = (false, None);
    let in_step = |cause| if job.steps.len() > 1 { format!("step {}: {cause}", run.step + 1) } else { cause };
    match verdict {
        Verdict::Done => runs::end(state, run, RunStatus::Finished, None),
        Verdict::Lost(cause) if job.restartable => {
            let why = format!("{}; the step starts again", in_step(cause));
            admission::again(state, Run { attempt: None, ..run }, None, why);
        }
        Verdict::Failed(cause) if run.retried < job.retries => {
            let retried = run.retried + 1;
            let why = format!("{}; retry {retried} of {} in {}", in_step(cause), job.retries, job.pause());
            admission::again(state, Run { attempt: None, retried, ..run }, Some(job.pause()), why);
        }
        Verdict::Lost(cause) | Verdict::Failed(cause) => {
            let cause = in_step(cause);
            runs::end(state, run, RunStatus::Canceled, Some(cause));
        }
        Verdict::Cancelled(cause) => runs::end(state, run, RunStatus::Canceled, Some(cause)),
    }
}
