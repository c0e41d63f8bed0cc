//! Successors: a waiting run has a place for each predecessor, and is decided once all are filled.
//!
//! A change to a run is passed on by a timer, one run at a time, so no chain is too long for a command.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use quorun_api::encoding::is_default;
use quorun_api::{
    Date, DefinitionKind, Job, Name, Occasion, On, Refusal, RunId, RunInfo, RunStatus, ShowChain, Span, Time, limits,
};
use serde::{Deserialize, Serialize};

use super::catalog::{self, Entry};
use super::runs::{self, Run};
use super::{JobTimer, admission, log};
use crate::cluster::clients;
use crate::cluster::clock::Elapsed;
use crate::definitions::references;
use crate::operations::{Actor, Answers};
use crate::state::{ClientId, State};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Links {
    /// It starts no successor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub places: Vec<Place>,
    /// The runs in which it has filled a place, each with its job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub successors: Vec<(Name, RunId)>,
    /// It ended without running, because of its predecessors.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_back: bool,
    /// It waits again, since a predecessor was restarted or accepted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reopened: bool,
    /// What its successors were last told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    told: Option<RunStatus>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub job: Name,
    pub on: On,
    pub run: RunId,
    /// None while that run is restarted.
    pub status: Option<RunStatus>,
    due: Option<Time>,
    date: Option<Date>,
    argument: Option<String>,
    pub expires: Elapsed,
}

impl Place {
    /// What the successor ends as, if this keeps it from running.
    pub fn objection(&self) -> Option<RunStatus> {
        match (self.on, self.status?) {
            (On::Any, _) | (On::Success, RunStatus::Finished) | (On::Failure, RunStatus::Canceled) => None,
            (On::Success, RunStatus::Canceled) => Some(RunStatus::Canceled),
            _ => Some(RunStatus::Skipped),
        }
    }
}

pub fn successors(state: &State, client: ClientId, job: &Name) -> Vec<Name> {
    references::listeners(state, client, &(DefinitionKind::Job.key(job), String::new()))
}

/// The run has ended, or was reopened.
pub fn announce(state: &mut State, run: &Run) {
    let may_have_some = run.job.is_some() && !run.links.alone;
    if may_have_some && !(run.links.successors.is_empty() && successors(state, run.client, &run.info.job).is_empty()) {
        JobTimer::PassOn(run.info.id).after(state, run.client, Span(0));
    }
}

/// Returns about how many rows that touched.
pub fn pass_on(state: &mut State, client: ClientId, id: RunId) -> usize {
    let Ok(mut run) = runs::get(state, client, id) else { return 1 };
    let status = Some(run.info.status).filter(|status| status.has_ended());
    if std::mem::replace(&mut run.links.told, status) == status {
        return 1;
    }
    let mut informed = BTreeSet::new();
    for (job, successor) in run.links.successors.clone().into_iter().rev() {
        if !informed.contains(&job) && !update(state, &run, status, successor) {
            informed.insert(job);
        }
    }
    let jobs = if status.is_some() && catalog::of_run(state, &run).is_some() {
        successors(state, client, &run.info.job)
    } else {
        Vec::new()
    };
    for job in jobs.iter().filter(|job| !informed.contains(*job)) {
        let filled = catalog::find(state, client, job).and_then(|entry| fill(state, &run, entry));
        run.links.successors.extend(filled.map(|successor| (job.clone(), successor)));
    }
    runs::save(state, run);
    2 + 4 * jobs.len()
}

/// Tells a successor that already has the run in a place. Returns whether its job should start anew instead: one that
/// only handles this job's failures does so for each.
fn update(state: &mut State, run: &Run, status: Option<RunStatus>, successor: RunId) -> bool {
    let Some(mut successor) = state.runs.get(run.client, &successor) else { return false };
    let (has_come_due, only) =
        (successor.info.status > RunStatus::Released || successor.hold.is_some(), successor.links.places.len() == 1);
    let join_within = runs::job_of(state, &successor).join_within();
    let Some(place) = successor.links.places.iter_mut().find(|place| place.run == run.info.id) else { return false };
    if has_come_due && !successor.links.held_back {
        return only && place.on == On::Failure && status == Some(RunStatus::Canceled);
    }
    (place.status, place.expires) = (status, state.clock().after(join_within));
    if std::mem::take(&mut successor.links.held_back) {
        successor.links.reopened = true;
        let what = if status.is_some() { "has ended anew" } else { "was reopened" };
        runs::reopen(state, &mut successor, format!("reopened, since run {} of {} {what}", run.info.id, run.info.job));
    }
    decide(state, successor);
    false
}

/// Puts the run into its place in the job's waiting run, which that returns.
fn fill(state: &mut State, run: &Run, entry: Entry) -> Option<RunId> {
    let (_, on) =
        entry.job.start.predecessors().find(|(name, _)| **name == run.info.job).filter(|_| entry.state.released)?;
    let mut waiting = state.runs.get(run.client, &entry.state.waiting?)?;
    let RunInfo { id, job, status, due, argument, .. } = run.info.clone();
    if let Some(older) = waiting.links.places.extract_if(.., |place| place.job == job).last() {
        log::say(state, &mut waiting, format!("run {id} of {job} takes the place of run {}", older.run));
    }
    let expires = state.clock().after(entry.job.join_within());
    waiting.links.places.push(Place { job, on, run: id, status: Some(status), due, date: run.date, argument, expires });
    let successor = waiting.info.id;
    decide(state, waiting);
    Some(successor)
}

/// Starts the run, or ends it, if all its places are filled.
fn decide(state: &mut State, mut run: Run) {
    let (client, now) = (run.client, state.clock().elapsed);
    if !run.links.reopened {
        drop_expired(state, &mut run);
    }
    let places = &run.links.places;
    let first = places.iter().min_by_key(|place| place.due);
    (run.info.due, run.date) = first.map_or((None, None), |place| (place.due, place.date));
    run.info.argument = first.into_iter().chain(places).find_map(|place| place.argument.clone());
    run.info.after = places.iter().map(|place| place.run).collect();

    let filled = places.iter().filter(|place| place.status.is_some());
    if filled.clone().count() < runs::job_of(state, &run).start.predecessors().count().max(1) {
        if let Some(expires) = filled.map(|place| place.expires).min().filter(|_| !run.links.reopened) {
            JobTimer::JoinExpires(run.info.id).after(state, client, Span(expires - now));
        }
        return runs::save(state, run);
    }
    if !run.links.reopened {
        let Some(mut entry) = catalog::find(state, client, &run.info.job).filter(|entry| entry.state.released) else {
            // The job has been withdrawn since its places were filled.
            run.links.places.clear();
            return decide(state, run);
        };
        entry.state.waiting = None;
        runs::set_job(state, &mut run, entry.job.clone());
        entry.save(state);
    }
    let objections = run.links.places.iter().filter_map(|place| Some((place.objection()?, place)));
    match objections.min_by_key(|(status, _)| *status) {
        None if catalog::of_run(state, &run).is_some_and(|job| !job.released) => {
            runs::end(state, run, RunStatus::Canceled, Some("its job has been withdrawn".to_owned()));
        }
        None => admission::arrive(state, run),
        Some((status, Place { job, run: id, status: theirs, .. })) => {
            let not_needed = if status == RunStatus::Skipped { "not needed: " } else { "" };
            let cause = format!("{not_needed}run {id} of {job} is {}", theirs.unwrap_or(status));
            run.links.held_back = true;
            runs::end(state, run, status, Some(cause));
        }
    }
}

/// The job's condition has changed. Its waiting run keeps the places that still apply, which may now be all it needs.
pub fn redefined(state: &mut State, client: ClientId, job: &Job) {
    let waiting = state.jobs.get(client, &job.name).and_then(|job| state.runs.get(client, &job.waiting?));
    let Some(mut run) = waiting.filter(|run| !run.links.places.is_empty()) else { return };
    run.links.places.retain(|place| job.start.predecessors().any(|(name, on)| (name, on) == (&place.job, place.on)));
    decide(state, run);
}

fn drop_expired(state: &mut State, run: &mut Run) {
    let now = state.clock().elapsed;
    let expired: Vec<_> =
        run.links.places.extract_if(.., |place| place.status.is_some() && place.expires <= now).collect();
    for Place { job, run: id, .. } in expired {
        log::say(
            state,
            run,
            format!("run {id} of {job} no longer counts: the other predecessors did not end within join-within"),
        );
        clients::update(state, run.client, |client| client.totals.joins_expired += 1);
        super::notifications::tell(
            state,
            run,
            Occasion::Late,
            &format!("cannot start: {job} has ended, and its other predecessors have not in time"),
        );
    }
}

pub fn expire(state: &mut State, client: ClientId, id: RunId) {
    let is_waiting = |run: &Run| catalog::of_run(state, run).is_some_and(|job| job.waiting == Some(id));
    let has_expired = |run: &Run| {
        run.links.places.iter().any(|place| place.status.is_some() && place.expires <= state.clock().elapsed)
    };
    state.runs.get(client, &id).filter(is_waiting).filter(has_expired).into_iter().for_each(|run| decide(state, run));
}

impl Answers for ShowChain {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Vec<RunInfo>, Refusal> {
        let (mut found, mut open) = (BTreeMap::new(), VecDeque::from([runs::get(state, client, self.id)?]));
        // The waiting runs that have yet to hear from these.
        let mut coming = BTreeMap::<RunId, Vec<RunId>>::new();
        let mut seen = BTreeSet::from([self.id]);
        while found.len() < limits::PAGE_ROWS.most
            && let Some(run) = open.pop_front()
        {
            let id = run.info.id;
            let holds_it =
                |other: &RunId| state.runs.get(client, other).is_some_and(|other| other.info.after.contains(&id));
            let mut linked: Vec<_> = run.links.successors.iter().map(|(_, other)| *other).filter(holds_it).collect();
            if !run.info.status.has_ended() && run.job.is_some() && !run.links.alone {
                let unlinked = successors(state, client, &run.info.job).into_iter();
                let unlinked = unlinked.filter(|job| run.links.successors.iter().all(|(linked, _)| linked != job));
                for waiting in unlinked.filter_map(|job| state.jobs.get(client, &job)?.waiting) {
                    coming.entry(*linked.push_mut(waiting)).or_default().push(id);
                }
            }
            let new = linked.iter().chain(&run.info.after).filter(|other| seen.insert(**other));
            open.extend(new.filter_map(|other| state.runs.get(client, other)));
            found.insert(id, super::listing::summary(state, run));
        }
        found.values_mut().for_each(|run| run.after.extend(coming.remove(&run.id).unwrap_or_default()));

        let mut ordered = Vec::new();
        while !found.is_empty() {
            let is_next = |run: &&RunInfo| run.after.iter().all(|before| !found.contains_key(before));
            let next: Vec<_> = found.values().filter(is_next).map(|run| run.id).collect();
            let next = if next.is_empty() { found.keys().copied().collect() } else { next };
            ordered.extend(next.iter().filter_map(|id| found.remove(id)));
        }
        Ok(ordered)
    }
}
