//! Queries about jobs and runs.

use quorun_api::{
    AwaitRun, Date, JobInfo, ListJobs, ListRuns, Name, Page, Refusal, RunId, RunInfo, RunStatus, ShowJob, ShowRun,
};

use super::catalog::{self, Entry};
use super::runs::{self, Run};
use super::{planning, why};
use crate::operations::{Actor, Answers, page, page_up_to};
use crate::state::State;
use crate::state::key::Range;

/// A calendar that ends this soon is warned of.
const WARN_DAYS: i32 = 60;
/// So many entries of an index that are passed over cost as much as a row.
const PASSED_A_ROW: usize = 10;

pub fn info(state: &State, run: Run) -> RunInfo {
    let cause = if run.info.status.has_ended() {
        run.info.cause.clone()
    } else {
        why::waiting(state, &run).map(|(reason, _)| reason)
    };
    let so_far =
        run.ready_since.filter(|_| run.info.status == RunStatus::Ready).map(|since| state.clock().since(since));
    RunInfo { cause, delay: run.info.delay.or(so_far), ..run.info }
}

pub fn summary(state: &State, run: Run) -> RunInfo {
    RunInfo { steps: Vec::new(), ..info(state, run) }
}

impl Answers for ListRuns {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Page<RunInfo, RunId>, Refusal> {
        let (from, back) = (self.from, self.newest_first);
        // Each id, and whether it has the status that is asked for.
        let ids: Box<dyn Iterator<Item = (RunId, bool)>> = match (self.job, self.status) {
            (Some(job), wanted) => {
                let range = Range::under(&job).from(from.map(|id| (job.clone(), id)).as_ref());
                let rows = state.runs_by_job.scan_either(client, range, back);
                Box::new(rows.map(move |((_, id), status)| (id, wanted.is_none_or(|wanted| wanted == status))))
            }
            (None, Some(status)) => {
                let range = Range::under(&status).from(from.map(|id| (status, id)).as_ref());
                Box::new(state.runs_by_status.scan_either(client, range, back).map(|((_, id), ())| (id, true)))
            }
            (None, None) => {
                let rows = state.runs.scan_either(client, Range::all().from(from.as_ref()), back);
                return Ok(page_up_to(self.limit, rows, |_, run| row(state, run)));
            }
        };
        let mut passed = 0;
        Ok(page_up_to(self.limit, ids, |id, is_wanted| {
            match is_wanted.then(|| state.runs.get(client, &id)).flatten() {
                Some(run) => row(state, run),
                None => {
                    passed += 1;
                    (None, usize::from(passed % PASSED_A_ROW == 0))
                }
            }
        }))
    }
}

fn row(state: &State, run: Run) -> (Option<RunInfo>, usize) {
    let cost = 1 + (run.info.steps.len() + run.links.places.len() + run.links.successors.len()) / 10;
    (Some(summary(state, run)), cost)
}

impl Answers for ShowRun {
    fn answer(self, state: &State, actor: Actor) -> Result<RunInfo, Refusal> {
        Ok(info(state, runs::get(state, actor.client, self.id)?))
    }
}

impl Answers for AwaitRun {
    fn answer(self, state: &State, actor: Actor) -> Result<RunInfo, Refusal> {
        let run = ShowRun { id: self.id }.answer(state, actor)?;
        if run.status.has_ended() {
            Ok(run)
        } else {
            Err(Refusal::not_yet(format!("run {} is {}", run.id, run.status)))
        }
    }
}

pub fn job_info(state: &State, entry: Entry) -> JobInfo {
    let (status, Entry { client, job, state: own }) = (entry.status(), entry);
    let calendar = job.start.calendar.as_ref().and_then(|name| state.calendars.of(client).get(name));
    let ends_soon =
        calendar.and_then(|calendar| calendar.is_working(Date::of(state.clock().wall).plus(WARN_DAYS)).err());
    JobInfo {
        name: job.name.clone(),
        status,
        released: own.released,
        owner: own.owner,
        class: job.class,
        start: job.start.to_string(),
        tz: planning::zone(state, client, &job.start.tz),
        next: own.plan.next,
        waiting_run: own.waiting,
        last_run: own.last,
        last_status: own.last.and_then(|id| state.runs_by_job.get(client, &(job.name.clone(), id))),
        warning: own.plan.stuck.or(ends_soon).map(|why| why.message),
        statistics: own.statistics,
    }
}

impl Answers for ListJobs {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Page<JobInfo, Name>, Refusal> {
        Ok(page(state.jobs.scan(client, Range::matching(&self.pattern).from(self.from.as_ref())), |name, own| {
            let job = catalog::definition(state, client, &name);
            let cost = job.as_ref().map_or(1, |job| 1 + job.steps.len() / 4);
            (job.map(|job| job_info(state, Entry { client, job, state: own })), cost)
        }))
    }
}

impl Answers for ShowJob {
    fn answer(self, state: &State, actor: Actor) -> Result<JobInfo, Refusal> {
        let entry = catalog::get(state, actor.client, &self.name)?;
        // An answer is a moment away, and then the next time is known.
        if entry.state.plan.is_asked() {
            return Err(Refusal::not_yet(format!("the next time of job {} is being worked out", self.name)));
        }
        Ok(job_info(state, entry))
    }
}
