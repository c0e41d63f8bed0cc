//! The defined jobs: their release, their waiting run, and their statistics.

use std::sync::Arc;

use quorun_api::encoding::is_default;
use quorun_api::{
    DefinitionKey, DefinitionKind, DeleteJobs, Job, Name, Page, Pattern, Refusal, ReleaseJobs, Right, RunId, RunStatus,
    Scope, Start, StartJob, Statistics, Step, SubmitJob, Submitted, SuspendJobs, WithdrawJobs, check_argument,
    check_argv, quoted,
};
use serde::{Deserialize, Serialize};

use super::runs::{self, Run};
use super::{admission, cleanup, planning};
use crate::access::Rights;
use crate::cluster::{clients, nodes};
use crate::definitions;
use crate::definitions::references;
use crate::operations::{Actor, Changes, page};
use crate::state::key::Range;
use crate::state::{ClientId, State};

const LENGTHS_KEPT: usize = 20;
/// A change to a job touches about this many rows.
const ROWS_A_CHANGE: usize = 4;

/// Apart from the definition, so that applying that again moves nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobState {
    /// Tells it from an earlier job of the same name.
    pub id: u64,
    /// Who last changed it. It runs as that user, and by that user's rights.
    pub owner: Name,
    pub released: bool,
    pub plan: planning::Plan,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<RunId>,
    /// The last run that was FINISHED or CANCELED.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub statistics: Statistics,
}

/// A job with its state. Whoever changes the state saves it.
pub struct Entry {
    pub client: ClientId,
    pub job: Arc<Job>,
    pub state: JobState,
}

pub fn find(state: &State, client: ClientId, name: &Name) -> Option<Entry> {
    Some(Entry { client, job: definition(state, client, name)?, state: state.jobs.get(client, name)? })
}

/// For a name that a user has given. The refusal looks for names like it, which is costly after many deletes.
pub fn get(state: &State, client: ClientId, name: &Name) -> Result<Entry, Refusal> {
    find(state, client, name).ok_or_else(|| definitions::missing(state, client, &DefinitionKind::Job.key(name)))
}

pub fn definition(state: &State, client: ClientId, name: &Name) -> Option<Arc<Job>> {
    definitions::get(state, client, &DefinitionKind::Job.key(name))?.try_as_job()
}

/// The run's job, unless that has been deleted.
pub fn of_run(state: &State, run: &Run) -> Option<JobState> {
    run.job.and_then(|id| state.jobs.get(run.client, &run.info.job).filter(|job| job.id == id))
}

impl Entry {
    pub fn status(&self) -> RunStatus {
        if self.state.released && self.job.start.has_condition() { RunStatus::Released } else { RunStatus::Scheduled }
    }

    /// Takes the waiting run, or a new one, and gives it a copy of the job as it is now.
    pub fn take_run(&mut self, state: &mut State) -> Run {
        let waiting = self.state.waiting.take().and_then(|id| state.runs.get(self.client, &id));
        let mut run = waiting.unwrap_or_else(|| self.new_run(state));
        run.info.user = self.state.owner.clone();
        runs::set_job(state, &mut run, self.job.clone());
        run
    }

    fn new_run(&self, state: &mut State) -> Run {
        runs::create(
            state,
            Actor { client: self.client, user: &self.state.owner },
            self.job.name.clone(),
            Some(self.state.id),
        )
    }

    /// Also makes its waiting run agree with it. Call this before a run that was taken ends.
    pub fn save(mut self, state: &mut State) {
        let start = &self.job.start;
        let is_over = self.state.plan.is_over && (start.is_timed() || start.now || !start.has_condition());
        let waiting = self.state.waiting.take().and_then(|id| state.runs.get(self.client, &id));
        if is_over {
            waiting.into_iter().for_each(|run| runs::erase(state, run));
        } else {
            let mut run = waiting.unwrap_or_else(|| self.new_run(state));
            runs::set_status(state, &mut run, self.status());
            (run.info.class, run.info.user, self.state.waiting) =
                (self.job.class, self.state.owner.clone(), Some(run.info.id));
            if run.links.places.is_empty() {
                run.info.due = self.state.plan.next;
            }
            runs::save(state, run);
        }
        state.jobs.put(self.client, &self.job.name, self.state);
    }

    /// Starts a run for an event or a mode, if the job is released.
    pub fn trigger(mut self, state: &mut State, argument: Option<&String>) -> Option<RunId> {
        let mut run = self.state.released.then(|| self.take_run(state))?;
        self.save(state);
        (run.info.due, run.info.argument) = (Some(state.clock().wall), argument.cloned());
        let id = run.info.id;
        admission::arrive(state, run);
        Some(id)
    }

    /// Its condition counts from now on, or if it is not released, not at all.
    fn begin(mut self, state: &mut State) {
        planning::begin(state, &mut self);
        if self.job.start.now && self.state.released && !std::mem::replace(&mut self.state.plan.is_over, true) {
            self.trigger(state, None);
        } else {
            self.save(state);
        }
    }
}

pub fn define(state: &mut State, Actor { client, user }: Actor, old: Option<&Job>, job: &Arc<Job>) {
    let own = state.jobs.get(client, &job.name).unwrap_or_else(|| {
        clients::update(state, client, |client| client.jobs.defined += 1);
        let (plan, waiting, last, statistics) = Default::default();
        JobState { id: state.next_number(), owner: user.clone(), released: false, plan, waiting, last, statistics }
    });
    let (was_released, mut entry) = (own.released, Entry { client, job: job.clone(), state: own });
    if old.is_none_or(|old| old.unreleased != job.unreleased) {
        entry.state.released = !job.unreleased;
    }
    entry.state.owner = user.clone();
    entry.state.released &= Rights::of(state, Actor { client, user }).has(Right::Release, &Scope::ANY.jobs(&job.name));
    if old.is_some_and(|old| old.start == job.start) && was_released == entry.state.released {
        return entry.save(state);
    }
    planning::end(state, &mut entry, "its start condition was changed");
    // A single time that is still the same is not run again.
    let single = |start: &Start| (!start.is_recurring()).then_some((start.now, start.at, start.has_condition()));
    let is_new = |old: &Job| {
        old.start != job.start && (single(&job.start).is_none() || single(&old.start) != single(&job.start))
    };
    if old.is_none_or(is_new) {
        planning::reset(state, &mut entry);
    }
    state.jobs.put(client, &job.name, entry.state);
    super::chains::redefined(state, client, job);
    get(state, client, &job.name).into_iter().for_each(|entry| entry.begin(state));
}

pub fn check_removable(key: &DefinitionKey) -> Result<(), Refusal> {
    if *key != DefinitionKind::Job.key(Name::CLEANUP) {
        return Ok(());
    }
    Err(Refusal::conflict(format!("{key} is built in, and cannot be deleted"))
        .hint(format!("quorun job withdraw {}", Name::CLEANUP)))
}

pub fn forget(state: &mut State, client: ClientId, name: &Name) {
    let Some(own) = state.jobs.get(client, name) else { return };
    state.jobs.remove(client, name);
    clients::update(state, client, |client| client.jobs.defined -= 1);
    count_stuck(state, client, own.plan.stuck.is_some(), false);
    own.waiting.and_then(|id| state.runs.get(client, &id)).into_iter().for_each(|run| runs::erase(state, run));
    cleanup::no_longer_last(state, client, own.last);
}

pub fn count_stuck(state: &mut State, client: ClientId, was: bool, is: bool) {
    if was != is {
        clients::update(state, client, |client| client.jobs.stuck = client.jobs.stuck + u64::from(is) - u64::from(was));
    }
}

/// Counts a run that has ended.
pub fn record(state: &mut State, run: &Run) {
    let Some(mut own) = of_run(state, run) else { return };
    let (statistics, info) = (&mut own.statistics, &run.info);
    match info.status {
        RunStatus::Finished => (statistics.finished, statistics.last_success) = (statistics.finished + 1, info.ended),
        RunStatus::Canceled => statistics.canceled += 1,
        _ => statistics.skipped += info.missed.unwrap_or(1),
    }
    // One that was accepted, or went on from a later step, says nothing about the job's length.
    if info.status == RunStatus::Finished && info.cause.is_none() && info.attempts == 1 {
        statistics.lengths.extend(run.attempt.as_ref().map(|attempt| state.clock().since(attempt.since)));
        statistics.lengths.drain(..statistics.lengths.len().saturating_sub(LENGTHS_KEPT));
    }
    if info.status != RunStatus::Skipped && own.last != Some(info.id) {
        cleanup::no_longer_last(state, run.client, own.last.replace(info.id));
    }
    state.jobs.put(run.client, &info.job, own);
}

/// A page of the jobs that match, if each is to be changed.
fn some_matching(
    state: &State,
    client: ClientId,
    pattern: &Pattern,
    from: Option<Name>,
) -> Result<Page<Name, Name>, Refusal> {
    if pattern.is_exact() {
        get(state, client, &pattern.stem().parse()?)?;
    }
    Ok(page(state.jobs.scan(client, Range::matching(pattern).from(from.as_ref())), |name, _| ([name], ROWS_A_CHANGE)))
}

fn set_released(state: &mut State, client: ClientId, mut page: Page<Name, Name>, released: bool) -> Page<Name, Name> {
    page.rows.retain(|name| {
        let Some(mut entry) = find(state, client, name).filter(|entry| entry.state.released != released) else {
            return false;
        };
        planning::end(state, &mut entry, "the job was withdrawn");
        entry.state.released = released;
        entry.begin(state);
        true
    });
    page
}

impl Changes for ReleaseJobs {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<Page<Name, Name>, Refusal> {
        some_matching(state, client, &self.pattern, self.from).map(|page| set_released(state, client, page, true))
    }
}

impl Changes for WithdrawJobs {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<Page<Name, Name>, Refusal> {
        some_matching(state, client, &self.pattern, self.from).map(|page| set_released(state, client, page, false))
    }
}

impl Changes for DeleteJobs {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<Page<Name, Name>, Refusal> {
        let mut page = some_matching(state, client, &self.pattern, self.from)?;
        page.rows.retain(|name| *name != Name::CLEANUP || self.pattern.is_exact());
        let keys: Vec<_> = page.rows.iter().map(|name| DefinitionKind::Job.key(name)).collect();
        for key in &keys {
            check_removable(key)?;
            references::check_unused(state, client, key, |user| {
                self.pattern.matches(&user.name) && check_removable(user).is_ok()
            })?;
        }
        keys.iter().filter(|_| !self.dry_run).for_each(|key| definitions::remove(state, client, key));
        Ok(page)
    }
}

impl Changes for SuspendJobs {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<(), Refusal> {
        if super::is_suspended(state, client) && !self.suspended {
            planning::review_all(state, client);
        }
        clients::update(state, client, |client| client.jobs.suspended = self.suspended);
        Ok(())
    }
}

impl Changes for StartJob {
    fn apply(self, state: &mut State, Actor { client, user }: Actor) -> Result<Submitted, Refusal> {
        self.argument.as_deref().map(check_argument).transpose()?;
        let mut entry = get(state, client, &self.name)?;
        if !entry.state.released {
            return Err(Refusal::conflict(format!("job {} is not released", self.name))
                .hint(format!("quorun job release {}", quoted(&self.name))));
        }
        // The waiting run of a job that has a condition stays for that.
        let kept = entry.state.waiting.take_if(|_| entry.job.start.has_condition());
        let mut run = entry.take_run(state);
        entry.state.waiting = kept;
        entry.state.plan.is_over |= !entry.job.start.has_condition();
        entry.save(state);
        (run.info.due, run.info.argument, run.by_hand, run.links.alone) =
            (Some(state.clock().wall), self.argument, true, self.alone);
        super::log::say(state, &mut run, format!("started by {user}"));
        let id = run.info.id;
        admission::arrive(state, run);
        Ok(Submitted { id })
    }
}

impl Changes for SubmitJob {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Submitted, Refusal> {
        let Self { class, node, group, timeout, locks, lost_after, argv } = self;
        check_argv(&argv)?;
        let name = Name::lossy(argv[0].rsplit('/').next().unwrap_or_default());
        let job = Job { class, node, group, timeout, locks, lost_after, ..Job::new(name, vec![Step::program(argv)]) };
        job.check()?;
        job.node.iter().try_for_each(|node| nodes::check_known(state, node))?;
        job.group.iter().try_for_each(|group| definitions::check_group(state, group))?;
        Ok(submit(state, actor, job, None))
    }
}

/// Starts a run that belongs to no defined job.
pub fn submit(state: &mut State, actor: Actor, job: Job, prints: Option<(RunId, Option<Name>)>) -> Submitted {
    let mut run = runs::create(state, actor, job.name.clone(), None);
    runs::set_job(state, &mut run, job.into());
    (run.info.due, run.prints) = (Some(state.clock().wall), prints);
    let id = run.info.id;
    admission::admit(state, run, false);
    Submitted { id }
}
