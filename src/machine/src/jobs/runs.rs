//! The life of a run: READY, ACTIVE, and then FINISHED or CANCELED.

use quorun_api::{
    CancelRun, Fence, Name, Refusal, RunId, RunInfo, RunStatus, Span, SubmitJob, Submitted, Time, limits,
};
use serde::{Deserialize, Serialize};

use super::log;
use crate::cluster::{clients, nodes};
use crate::operations::{Actor, Changes};
use crate::state::{ClientId, State};
use crate::work::claims::{self, Claim, Runner, Work, WorkProcess};
use crate::work::lanes::{self, Lane, Spot};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub client: ClientId,
    pub info: RunInfo,
    lost_after: Span,
    pub spot: Option<Spot>,
    claim: Option<Fence>,
    /// Who asked to cancel it while it was active.
    cancelled_by: Option<Name>,
    pub log_entries: u64,
    pub output_bytes: u64,
}

/// What a node needs to run a run.
#[derive(Debug, Clone)]
pub struct Program {
    pub fence: Fence,
    pub lost_after: Span,
    pub client: Name,
    pub run: RunId,
    pub job: String,
    pub due: Time,
    pub argv: Vec<String>,
}

/// How a child process ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// It could not be started, or the node ended it, for this reason.
    Failed(String),
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "ended by signal {signal}"),
            Self::Failed(reason) => f.write_str(reason),
        }
    }
}

pub fn get(state: &State, client: ClientId, id: RunId) -> Result<Run, Refusal> {
    state
        .runs
        .get(client, &id)
        .ok_or_else(|| Refusal::not_found(format!("there is no run {id}")).hint("quorun run list"))
}

pub fn save(state: &mut State, run: Run) {
    state.runs.put(run.client, &run.info.id.clone(), run);
}

/// A READY run that is in no lane yet.
pub fn create(state: &mut State, Actor { client, user }: Actor, name: String, job: SubmitJob) -> Run {
    let lost_after = job.lost_after();
    let info = RunInfo {
        id: state.next_run(),
        job: name,
        status: RunStatus::Ready,
        class: job.class,
        user: user.clone(),
        argv: job.argv,
        node: None,
        due: state.clock().wall,
        started: None,
        ended: None,
        exit_code: None,
        cause: None,
    };
    Run { client, info, lost_after, spot: None, claim: None, cancelled_by: None, log_entries: 0, output_bytes: 0 }
}

impl Changes for SubmitJob {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Submitted, Refusal> {
        quorun_api::check_argv(&self.argv)?;
        quorun_api::check_lost_after(self.lost_after())?;
        self.node.iter().try_for_each(|node| nodes::check_known(state, node))?;

        let name = self.argv[0].rsplit('/').next().unwrap_or_default();
        let name = name[..name.floor_char_boundary(limits::NAME_BYTES.most)].to_owned();
        let lane = Lane::Runs { class: self.class, node: self.node.clone() };
        let mut run = create(state, actor, name, self);
        let id = run.info.id;
        run.spot = Some(lanes::join(state, actor.client, lane, id));
        save(state, run);
        Ok(Submitted { id })
    }
}

pub fn start(state: &mut State, client: ClientId, id: RunId, process: WorkProcess) -> Option<Fence> {
    let mut run = get(state, client, id).ok()?;
    lanes::leave(state, client, run.spot.take());
    let node = process.node.clone();
    let claim = Claim::new(client, Some(process), Runner::Program, Work::Run(id), run.lost_after);
    let fence = claims::grant(state, claim);
    activate(state, Run { claim: Some(fence), ..run }, node);
    Some(fence)
}

pub fn activate(state: &mut State, mut run: Run, node: Name) {
    log::say(state, &mut run, format!("started on node {node}"));
    run.info = RunInfo { status: RunStatus::Active, node: Some(node), started: Some(state.clock().wall), ..run.info };
    save(state, run);
}

pub fn program(state: &State, claim: &Claim, fence: Fence, id: RunId) -> Option<Program> {
    let RunInfo { job, due, argv, .. } = state.runs.get(claim.client, &id)?.info;
    let client = state.clients.get(&claim.client)?.name.clone();
    Some(Program { fence, lost_after: claim.lost_after, client, run: id, job, due, argv })
}

pub fn is_cancelled(state: &State, client: ClientId, id: RunId) -> bool {
    state.runs.get(client, &id).is_some_and(|run| run.cancelled_by.is_some())
}

/// The run that a fence is the valid claim on.
pub fn claimed(state: &State, fence: Fence) -> Option<Run> {
    let Claim { client, work: Work::Run(id), .. } = state.claims.get(&fence)? else { return None };
    state.runs.get(*client, id)
}

pub fn exited(state: &mut State, fence: Fence, exit: Exit) {
    let run = claimed(state, fence);
    if state.claims.get(&fence).is_some_and(|claim| claim.runner == Runner::Program) {
        claims::release(state, fence);
    }
    let Some(mut run) = run else { return };
    if let Exit::Code(code) = exit {
        run.info.exit_code = Some(code);
    }
    let cause = match (&run.cancelled_by, exit) {
        (Some(user), exit) => Some(format!("cancelled by {user} ({exit})")),
        (None, Exit::Code(0)) => None,
        (None, exit) => Some(exit.to_string()),
    };
    end(state, run, cause);
}

pub fn lose(state: &mut State, client: ClientId, id: RunId, cause: String) {
    if let Ok(run) = get(state, client, id) {
        end(state, run, Some(cause));
    }
}

/// With a cause, the run is CANCELED.
pub fn end(state: &mut State, mut run: Run, cause: Option<String>) {
    lanes::leave(state, run.client, run.spot.take());
    let status = if cause.is_some() { RunStatus::Canceled } else { RunStatus::Finished };
    log::say(state, &mut run, cause.as_ref().map_or(status.to_string(), |cause| format!("{status}: {cause}")));
    clients::update(state, run.client, |client| match cause {
        Some(_) => client.totals.runs_canceled += 1,
        None => client.totals.runs_finished += 1,
    });
    let info = RunInfo { status, cause, ended: Some(state.clock().wall), ..run.info };
    save(state, Run { info, claim: None, ..run });
}

impl Changes for CancelRun {
    fn apply(self, state: &mut State, Actor { client, user }: Actor) -> Result<RunInfo, Refusal> {
        let mut run = get(state, client, self.id)?;
        match (run.info.status, run.claim) {
            (RunStatus::Ready, _) => end(state, run, Some(format!("cancelled by {user}"))),
            (RunStatus::Active, Some(fence)) => {
                run.cancelled_by = Some(user.clone());
                log::say(state, &mut run, format!("{user} asked to cancel the run"));
                save(state, run);
                claims::wake_holder(state, fence);
            }
            (RunStatus::Active, None) => {
                return Err(Refusal::conflict(format!("run {} is an activation of {}", self.id, run.info.job))
                    .hint("stop that queue: quorun queue stop"));
            }
            (status, _) => return Err(Refusal::conflict(format!("run {} is already {status}", self.id))),
        }
        Ok(get(state, client, self.id)?.info)
    }
}
