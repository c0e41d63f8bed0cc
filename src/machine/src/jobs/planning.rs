//! Asks the client's scheduler when jobs are due, and makes runs of its answers.
//!
//! A job's plan says up to when its times are accounted for. That only moves on, together with the runs or the skips
//! for them, so no time is taken twice, whichever scheduler answers and however the wall clock steps.

use quorun_api::encoding::is_default;
use quorun_api::planning::{Answer, Missed, Question, Schedule, Times};
use quorun_api::{Name, Refusal, RunId, RunStatus, Start, Time};
use serde::{Deserialize, Serialize};

use super::catalog::{self, Entry};
use super::runs::{self, Hold};
use super::{JobTimer, admission, ledger, modes};
use crate::cluster::{clients, scheduler};
use crate::definitions;
use crate::state::key::Range;
use crate::state::{ClientId, State};

const ASKED_AT_ONCE: usize = 100;
const REVIEWED_AT_ONCE: usize = 100;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Where an interval is counted from.
    pub anchor: Time,
    /// Every time up to this one is accounted for.
    after: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Time>,
    /// A timer is set for `next`.
    #[serde(default, skip_serializing_if = "is_default")]
    timed: bool,
    /// The question that is on its way. An answer to an earlier one is out of date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    asked: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Refusal>,
    /// No further run will come.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_over: bool,
}

impl Plan {
    /// A single time that has been taken is not taken again, wherever another zone or calendar puts it.
    fn has_times_left(&self, start: &Start) -> bool {
        start.is_recurring() || start.is_timed() && self.after == Time(0)
    }

    pub fn is_asked(&self) -> bool {
        self.asked.is_some()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Job(Name),
    Run(RunId),
    Timetable,
}

/// Asks again about all jobs, and then about all runs that wait for a window, from this one on.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Review {
    Jobs(Option<Name>),
    Runs(RunId),
}

pub fn schedule(state: &State, client: ClientId, start: &Start, anchor: Time) -> Schedule {
    let calendar = start.calendar.as_ref().and_then(|name| state.calendars.of(client).get(name)).cloned();
    Schedule { start: start.clone(), zone: zone(state, client, &start.tz), calendar, anchor }
}

pub fn zone(state: &State, client: ClientId, own: &Option<Name>) -> Name {
    own.clone().unwrap_or_else(|| definitions::settings(state, client).tz())
}

pub fn ask(state: &mut State, client: ClientId, subject: Subject) -> u64 {
    let number = ledger(state, client).questions.end;
    state.questions.insert(client, &number, subject);
    clients::update(state, client, |client| client.jobs.questions.end += 1);
    scheduler::wake(state, client);
    number
}

/// Forgets that a single time has been run.
pub fn reset(state: &mut State, entry: &mut Entry) {
    let (start, plan) = (&entry.job.start, &mut entry.state.plan);
    plan.is_over = false;
    plan.anchor = state.clock().wall;
    if !start.is_recurring() {
        plan.after = Time(0);
    }
}

/// The times before now do not count, except for a single one that has not been run.
pub fn begin(state: &mut State, entry: &mut Entry) {
    let (start, plan) = (&entry.job.start, &mut entry.state.plan);
    if start.is_recurring() {
        plan.after = plan.after.max(state.clock().wall);
    }
    if entry.state.released && plan.has_times_left(start) {
        plan.asked = Some(ask(state, entry.client, Subject::Job(entry.job.name.clone())));
    }
}

/// Drops the plan. A time that has come and is not yet run is recorded as skipped.
pub fn end(state: &mut State, entry: &mut Entry, why: &str) {
    let plan = &mut entry.state.plan;
    catalog::count_stuck(state, entry.client, plan.stuck.take().is_some(), false);
    (plan.asked, plan.timed) = (None, false);
    let Some(due) = plan.next.take().filter(|next| *next <= state.clock().wall) else { return };
    (plan.after, plan.is_over) = (plan.after.max(state.clock().wall), !entry.job.start.is_recurring());
    let mut run = entry.take_run(state);
    run.info.due = Some(due);
    state.jobs.put(entry.client, &entry.job.name, entry.state.clone());
    runs::skip(state, run, format!("missed, with any later time until now: {why}"));
    entry.state = state.jobs.get(entry.client, &entry.job.name).unwrap_or(entry.state.clone());
}

pub fn time_has_come(state: &mut State, client: ClientId, name: &Name) {
    let plan = state.jobs.get(client, name).map(|job| job.plan);
    if plan.is_some_and(|plan| plan.timed && plan.next <= Some(state.clock().wall)) {
        ask_again(state, client, name, false);
    }
}

fn ask_again(state: &mut State, client: ClientId, name: &Name, keep_timer: bool) {
    let Some(Entry { job, state: mut own, .. }) = catalog::find(state, client, name) else { return };
    if !own.released || !own.plan.has_times_left(&job.start) {
        return;
    }
    // There was no time before `next`. One that a new calendar or zone puts into the past was never due.
    let (plan, now) = (&mut own.plan, state.clock().wall);
    if job.start.is_recurring() && plan.stuck.is_none() && plan.asked.is_none() {
        plan.after = plan.after.max(plan.next.map_or(now, |next| now.min(Time(next.0.saturating_sub(1)))));
    }
    (plan.asked, plan.timed) = (Some(ask(state, client, Subject::Job(name.clone()))), plan.timed && keep_timer);
    state.jobs.put(client, name, own);
}

/// A calendar or the zone has changed, or a suspension has ended.
pub fn review_all(state: &mut State, client: ClientId) {
    clients::update(state, client, |client| client.jobs.review = Some(Review::Jobs(None)));
    scheduler::wake(state, client);
    if client == clients::DEFAULT {
        modes::ask(state);
    }
}

pub fn is_reviewing(state: &State, client: ClientId) -> bool {
    state.clients.get(&client).is_some_and(|client| client.jobs.review.is_some())
}

/// It keeps pace with the answers, so that a job that is due does not wait behind all the others.
pub fn review_some(state: &mut State, client: ClientId) {
    let ledger = ledger(state, client);
    let next = match ledger.review.filter(|_| ledger.questions.start >= ledger.review_asked) {
        None => return,
        Some(Review::Jobs(from)) => {
            let mut names = state.jobs.keys(client, Range::all().from(from.as_ref()), REVIEWED_AT_ONCE + 1).into_iter();
            names.by_ref().take(REVIEWED_AT_ONCE).for_each(|name| ask_again(state, client, &name, true));
            names.next().map(|name| Review::Jobs(Some(name))).or(Some(Review::Runs(0)))
        }
        Some(Review::Runs(from)) => {
            let range = Range::under(&RunStatus::Released).from(&(RunStatus::Released, from));
            let mut ids = state.runs_by_status.keys(client, range, REVIEWED_AT_ONCE + 1).into_iter().map(|(_, id)| id);
            ids.by_ref().take(REVIEWED_AT_ONCE).for_each(|id| admission::ask_again(state, client, id));
            ids.next().map(Review::Runs)
        }
    };
    clients::update(state, client, |client| {
        (client.jobs.review, client.jobs.review_asked) = (next, client.jobs.questions.end)
    });
}

/// The number of the first, and some that wait for an answer.
pub fn questions(state: &State, client: ClientId) -> (u64, Vec<Question>) {
    let numbers = ledger(state, client).questions;
    let question = |number| question(state, client, number).unwrap_or(Question::Void);
    (numbers.start, numbers.take(ASKED_AT_ONCE).map(question).collect())
}

fn question(state: &State, client: ClientId, number: u64) -> Option<Question> {
    match state.questions.get(client, &number)? {
        Subject::Timetable => modes::question(state, number),
        Subject::Job(name) => {
            let Entry { job, state: own, .. } = asked_about(state, client, &name, number)?;
            let Plan { anchor, after, .. } = own.plan;
            // While jobs are suspended, none of their times is due.
            let now = if super::is_suspended(state, client) { after } else { state.clock().wall };
            Some(Question::Times {
                schedule: schedule(state, client, &job.start, anchor),
                catch_up: job.catch_up,
                after,
                now,
            })
        }
        Subject::Run(id) => {
            let run = state.runs.get(client, &id)?;
            let Some(Hold::Answer { triggered }) = run.hold else { return None };
            let job = runs::job_of(state, &run);
            let start = if run.by_hand { &Start { tz: job.start.tz.clone(), ..Start::default() } } else { &job.start };
            Some(Question::Opening { schedule: schedule(state, client, start, triggered), triggered })
        }
    }
}

fn asked_about(state: &State, client: ClientId, name: &Name, number: u64) -> Option<Entry> {
    catalog::find(state, client, name).filter(|entry| entry.state.plan.asked == Some(number))
}

/// Answers that come again, or late, are to questions that are gone.
pub fn take_answers(state: &mut State, client: ClientId, first: u64, answers: Vec<Answer>) {
    for (number, answer) in (first..u64::MAX).zip(answers) {
        let subject = state.questions.get(client, &number).filter(|_| ledger(state, client).questions.start == number);
        let Some(subject) = subject else { continue };
        state.questions.remove(client, &number);
        clients::update(state, client, |client| client.jobs.questions.start += 1);
        match (subject, answer) {
            (Subject::Timetable, answer) => modes::take_answer(state, number, answer),
            (Subject::Run(id), answer) => admission::take_answer(state, client, id, answer),
            (Subject::Job(name), answer) => {
                let times = match answer {
                    Answer::Times(times) => times,
                    Answer::Stuck(why) => Times { stuck: Some(why), ..Times::default() },
                    _ => continue,
                };
                asked_about(state, client, &name, number)
                    .into_iter()
                    .for_each(|entry| take_times(state, entry, times.clone()));
            }
        }
    }
}

fn take_times(state: &mut State, mut entry: Entry, Times { missed, due, next, stuck }: Times) {
    let (client, name) = (entry.client, entry.job.name.clone());
    let record = missed.map(|missed| (entry.take_run(state), missed));
    let again = due.iter().filter(|_| quorun_faults::is_planted("due-twice"));
    let new: Vec<_> = due.iter().chain(again).map(|due| (entry.take_run(state), *due)).collect();

    let plan = &mut entry.state.plan;
    catalog::count_stuck(state, client, plan.stuck.is_some(), stuck.is_some());
    plan.after =
        missed.map(|missed| missed.last).into_iter().chain(due.iter().map(|due| due.time)).fold(plan.after, Time::max);
    let has_timer = plan.timed && plan.next == next;
    // The end of a suspension asks again.
    let timer = next.filter(|next| *next > state.clock().wall || !super::is_suspended(state, client));
    timer.filter(|_| !has_timer).into_iter().for_each(|time| JobTimer::Due(name.clone()).at(state, client, time));
    *plan =
        Plan { next, timed: timer.is_some(), asked: None, is_over: next.is_none() && stuck.is_none(), stuck, ..*plan };
    entry.save(state);

    if let Some((mut run, Missed { first, last, count })) = record {
        (run.info.due, run.info.missed) = (Some(first), Some(count));
        let cause =
            if count == 1 { "missed".to_owned() } else { format!("missed {count} times, from {first} to {last}") };
        runs::skip(state, run, cause);
    }
    // Runs that catch up together wait for each other. They are skipped only for an earlier one.
    let overlaps = admission::has_open_run(state, client, &name);
    for (mut run, due) in new {
        (run.info.due, run.date) = (Some(due.time), Some(due.date));
        if due.closed {
            runs::skip(state, run, format!("closed day: {}", due.date));
        } else {
            admission::admit(state, run, overlaps);
        }
    }
}
