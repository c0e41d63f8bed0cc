//! What operators do to one run.

use itertools::Itertools;
use quorun_api::{
    AcceptRun, ArchiveRun, CancelRun, CaptureRun, DeleteRuns, PrintSpool, Refusal, RestartRun, Restarted, ResumeRun,
    RunId, RunInfo, RunStatus, Submitted, limits, quoted,
};

use super::runs::{self, Run, Verdict};
use super::{admission, catalog, cleanup, listing, log, steps};
use crate::definitions;
use crate::operations::{Actor, Changes};
use crate::state::{ClientId, State};
use crate::work::claims;

fn shown(state: &State, client: ClientId, id: RunId) -> Result<RunInfo, Refusal> {
    Ok(listing::info(state, runs::get(state, client, id)?))
}

fn refuse(run: &Run, why: &str) -> Refusal {
    Refusal::conflict(format!("run {} is {}{why}", run.info.id, run.info.status))
}

/// An activation of a queue has no steps of its own.
fn check_is_job(state: &State, run: &Run) -> Result<(), Refusal> {
    if run.job.is_some() || state.run_jobs.get(run.client, &run.info.id).is_some() {
        return Ok(());
    }
    Err(Refusal::conflict(format!("run {} is an activation of {}", run.info.id, run.info.job))
        .hint("stop or retry that queue: quorun queue --help"))
}

fn canceled(state: &State, client: ClientId, id: RunId) -> Result<Run, Refusal> {
    let run = runs::get(state, client, id)?;
    check_is_job(state, &run)?;
    if run.info.status == RunStatus::Canceled { Ok(run) } else { Err(refuse(&run, ", not CANCELED")) }
}

impl Changes for CancelRun {
    fn apply(self, state: &mut State, Actor { client, user }: Actor) -> Result<RunInfo, Refusal> {
        let (mut run, cause) = (runs::get(state, client, self.id)?, format!("cancelled by {user}"));
        if run.info.status.has_ended() {
            return Err(Refusal::conflict(format!("run {} is already {}", self.id, run.info.status)));
        }
        check_is_job(state, &run)?;
        if catalog::of_run(state, &run).is_some_and(|job| job.waiting == Some(self.id)) {
            return Err(
                refuse(&run, ", and not yet due").hint(format!("quorun job withdraw {}", quoted(&run.info.job)))
            );
        }
        if run.attempt.is_some() {
            log::say(state, &mut run, format!("{user} asked to cancel the run"));
            steps::decide(state, run, Verdict::Cancelled(cause));
        } else {
            runs::end(state, run, RunStatus::Canceled, Some(cause));
        }
        shown(state, client, self.id)
    }
}

impl Changes for RestartRun {
    fn apply(self, state: &mut State, Actor { client, user }: Actor) -> Result<Restarted, Refusal> {
        let mut run = canceled(state, client, self.id)?;
        if run.links.held_back {
            let root = super::why::explain(state, run.clone()).root;
            let hint = format!("quorun run restart {root}, or: quorun run accept {root} --reason TEXT");
            return Err(refuse(&run, &format!(" because of run {root}, and is reopened with that")).hint(hint));
        }
        let (old, current) = (
            runs::job_of(state, &run),
            catalog::of_run(state, &run).and_then(|_| catalog::definition(state, client, &run.info.job)),
        );
        let definition_differs = current.as_ref().is_some_and(|current| *current != old);
        let job = match self.current {
            true => {
                current.ok_or_else(|| refuse(&run, ", and no defined job has it, so it has no current definition"))?
            }
            false => old.clone(),
        };
        let failed = old.steps.get(run.step);
        run.step = match (&self.from, failed.and_then(|step| step.name.as_ref())) {
            (Some(step), _) | (None, Some(step)) => log::step_index(&job, step)?,
            // Where steps have come or gone, its number may be another's.
            (None, None) if job.steps.len() == old.steps.len() || run.step == 0 => run.step,
            (None, None) => {
                return Err(refuse(&run, ", and the job has other steps now").hint("say where to go on, with --from"));
            }
        };
        let restarted = Restarted { id: self.id, step: run.step + 1, definition_differs };
        let with = if self.current { ", with the current definition" } else { "" };
        runs::set_job(state, &mut run, job);
        if self.current
            && let Some(own) = catalog::of_run(state, &run)
        {
            run.info.user = own.owner;
        }
        runs::reopen(state, &mut run, format!("restarted by {user}, from step {}{with}", restarted.step));
        run.by_hand = true;
        admission::arrive(state, run);
        Ok(restarted)
    }
}

impl Changes for AcceptRun {
    fn apply(self, state: &mut State, Actor { client, user }: Actor) -> Result<RunInfo, Refusal> {
        limits::REASON_BYTES.check(self.reason.len())?;
        Refusal::first_of([(self.reason.trim().is_empty(), "say why the run is accepted")])?;
        let mut run = canceled(state, client, self.id)?;
        run.links.held_back = false;
        runs::end(state, run, RunStatus::Finished, Some(format!("accepted by {user}: {}", self.reason)));
        shown(state, client, self.id)
    }
}

fn capture(state: &mut State, Actor { client, user }: Actor, id: RunId, captured: bool) -> Result<RunInfo, Refusal> {
    let mut run = runs::get(state, client, id)?;
    check_is_job(state, &run)?;
    let Some(attempt) = &run.attempt else { return Err(refuse(&run, ", not ACTIVE")) };
    if run.info.captured != captured {
        attempt.parts.iter().for_each(|fence| claims::wake_holder(state, *fence));
        (run.info.captured, run.info.pid) = (captured, None);
        log::say(state, &mut run, format!("{} by {user}", if captured { "captured" } else { "resumed" }));
        runs::save(state, run);
    } else if !captured {
        return Err(refuse(&run, ", and not captured"));
    }
    shown(state, client, id)
}

impl Changes for CaptureRun {
    fn apply(self, state: &mut State, actor: Actor) -> Result<RunInfo, Refusal> {
        capture(state, actor, self.id, true)
    }
}

impl Changes for ResumeRun {
    fn apply(self, state: &mut State, actor: Actor) -> Result<RunInfo, Refusal> {
        capture(state, actor, self.id, false)
    }
}

impl Changes for ArchiveRun {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<RunInfo, Refusal> {
        let mut run = runs::get(state, client, self.id)?;
        run.info.archived = !self.undo;
        cleanup::no_longer_kept(state, &mut run);
        runs::save(state, run);
        shown(state, client, self.id)
    }
}

impl Changes for PrintSpool {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Submitted, Refusal> {
        let run = runs::get(state, actor.client, self.id)?;
        self.step.iter().try_for_each(|step| log::step_index(&runs::job_of(state, &run), step).map(drop))?;
        definitions::command(state, actor.client, &self.command)?;
        Ok(steps::print(state, actor, self.id, self.command, self.step))
    }
}

impl Changes for DeleteRuns {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<(), Refusal> {
        limits::DELETED_RUNS.check(self.ids.len())?;
        let doomed: Vec<_> = self.ids.iter().sorted().dedup().map(|id| runs::get(state, client, *id)).try_collect()?;
        for run in &doomed {
            if !run.info.status.has_ended() {
                return Err(refuse(run, ", and only an ended run can be deleted")
                    .hint(format!("quorun run why {}", run.info.id)));
            } else if run.info.archived {
                return Err(refuse(run, ", and archived").hint(format!("quorun run archive {} --undo", run.info.id)));
            }
        }
        doomed.into_iter().for_each(|run| runs::erase(state, run));
        Ok(())
    }
}
