//! A running step's own view: whether it should go on, and what it has to say.

use quorun_api::{AwaitCancel, Fence, LogSource, PassCheckpoint, Refusal, StepNote, WriteStep, limits};

use super::log;
use super::runs::{self, Run};
use crate::operations::{Actor, Answers, Changes};
use crate::state::{ClientId, State};
use crate::work::assignments::Standing;
use crate::work::claims::{Claim, Work};

/// The run that a fence is a valid claim on a step or a task of.
pub fn run_of(state: &State, fence: Fence) -> Option<Run> {
    let Claim { client, work: Work::Step(id, _) | Work::Task(id, _), revoked: false, .. } = state.claims.get(&fence)?
    else {
        return None;
    };
    state.runs.get(*client, id)
}

pub fn standing(run: &Run) -> Standing {
    match &run.attempt {
        Some(attempt) if attempt.verdict.is_some() => Standing::Cancelled,
        _ if run.info.captured => Standing::Captured,
        _ => Standing::Held,
    }
}

fn held(state: &State, client: ClientId, fence: Fence) -> Result<Run, Refusal> {
    let run = run_of(state, fence).filter(|run| run.client == client);
    run.ok_or_else(|| Refusal::conflict(format!("fence {fence} is not that of a running step")))
}

/// Refuses a step that should stop.
pub fn going_on(state: &State, client: ClientId, fence: Fence) -> Result<Run, Refusal> {
    match held(state, client, fence)? {
        run if standing(&run) == Standing::Cancelled => {
            Err(Refusal::conflict(format!("the step of run {} is being ended", run.info.id)))
        }
        run => Ok(run),
    }
}

pub fn paused(state: &mut State, fence: Fence, pid: u32) {
    let Some(mut run) = run_of(state, fence).filter(|run| run.info.captured && run.info.pid != Some(pid)) else {
        return;
    };
    run.info.pid = Some(pid);
    log::say(state, &mut run, format!("process {pid} has paused"));
    runs::save(state, run);
}

impl Changes for WriteStep {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        let mut run = held(state, actor.client, self.fence)?;
        match self.note {
            StepNote::Log(line) => log::write(state, &mut run, LogSource::Step, (line + "\n").into())?,
            StepNote::Spool(bytes) => log::write(state, &mut run, LogSource::Stdout, bytes)?,
            StepNote::Progress(progress) => run.info.progress = Some(progress),
            StepNote::Paused(pid) => {
                paused(state, self.fence, pid);
                return Ok(());
            }
            StepNote::Spilled(place) => {
                limits::REASON_BYTES.check(place.len())?;
                if run.spilled.replace(place.clone()).as_ref() != Some(&place) {
                    log::say(state, &mut run, format!("the log is full; the rest of the output is in {place}"));
                }
            }
        }
        runs::save(state, run);
        Ok(())
    }
}

impl Answers for PassCheckpoint {
    fn answer(self, state: &State, actor: Actor) -> Result<(), Refusal> {
        let run = going_on(state, actor.client, self.fence)?;
        if run.info.captured { Err(Refusal::not_yet(format!("run {} is captured", run.info.id))) } else { Ok(()) }
    }
}

impl Answers for AwaitCancel {
    fn answer(self, state: &State, actor: Actor) -> Result<(), Refusal> {
        going_on(state, actor.client, self.fence)
            .map_or(Ok(()), |run| Err(Refusal::not_yet(format!("run {} goes on", run.info.id))))
    }
}
