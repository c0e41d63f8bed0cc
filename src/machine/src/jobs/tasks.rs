//! Parallel tasks: calls that a function step hands to dialog work processes, and their results.

use quorun_api::{AwaitTasks, Call, Fence, Group, Refusal, RunId, StartTasks, TaskResult, check_calls, limits};
use serde::{Deserialize, Serialize};

use super::runs::{self, Run};
use super::{inside, steps};
use crate::definitions;
use crate::operations::{Actor, Answers, Changes};
use crate::state::key::Range;
use crate::state::{ClientId, State};
use crate::work::claims::{self, Claim, Work};
use crate::work::dispatch::Start;
use crate::work::lanes::{self, Lane, Spot};
use crate::work::placement::Seat;

/// A lane is looked at in each log entry, so a step may not make many.
const LANES_OF_A_STEP: usize = 10;
const PAGE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ParallelTask {
    Waiting(Call, Spot),
    Running(Call),
    Ended(TaskResult),
}

fn leave(state: &mut State, client: ClientId, spot: Spot) {
    state.task_tickets.remove(client, &spot.ticket);
    lanes::leave(state, client, Some(spot));
}

impl Changes for StartTasks {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<u64, Refusal> {
        let mut run = inside::going_on(state, client, self.fence)?;
        let is_step = state.claims.get(&self.fence).is_some_and(|claim| matches!(claim.work, Work::Step(..)));
        let Some(attempt) = run.attempt.as_mut().filter(|_| is_step) else {
            return Err(Refusal::conflict("a task cannot start tasks, since they could wait for each other"));
        };
        check_calls(&self.calls)?;
        limits::TASKS.check(attempt.tasks as usize + self.calls.len())?;

        self.group.iter().try_for_each(|group| definitions::check_group(state, group))?;

        let group =
            self.group.or(definitions::settings(state, client).group.clone()).filter(|name| !Group::is_default(name));
        let lane = |call: &Call| Lane::Tasks { function: call.function.clone(), group: group.clone() };
        attempt.task_lanes.extend(self.calls.iter().map(lane));
        let too_many = attempt.task_lanes.len() > LANES_OF_A_STEP;
        Refusal::first_of([(too_many, "the limit for a step's tasks is 10 different pairs of function and group")])?;
        let first = attempt.tasks;
        for call in self.calls {
            let ticket = state.next_number();
            let spot = lanes::join_with(state, client, lane(&call), ticket, ticket);
            state.task_tickets.insert(client, &ticket, (run.info.id, attempt.tasks));
            state.tasks.insert(client, &(run.info.id, attempt.tasks), ParallelTask::Waiting(call, spot));
            attempt.tasks += 1;
        }
        runs::save(state, run);
        Ok(first)
    }
}

pub fn start(state: &mut State, client: ClientId, entry: u64, seat: Seat) -> Start {
    let Some(key @ (id, number)) = state.task_tickets.get(client, &entry) else { return Start::NoRoom };
    let (Some(ParallelTask::Waiting(call, spot)), Some(mut run)) =
        (state.tasks.get(client, &key), state.runs.get(client, &id))
    else {
        return Start::NoRoom;
    };
    leave(state, client, spot);
    state.tasks.put(client, &key, ParallelTask::Running(call));
    let lost_after = runs::job_of(state, &run).lost_after();
    let fence =
        claims::grant(state, Claim::new(client, Some(seat.process), seat.runner, Work::Task(id, number), lost_after));
    run.attempt.iter_mut().for_each(|attempt| _ = attempt.parts.insert(fence));
    runs::save(state, run);
    Start::Started(fence)
}

pub fn call(state: &State, client: ClientId, id: RunId, number: u64) -> Option<Call> {
    if let ParallelTask::Running(call) = state.tasks.get(client, &(id, number))? { Some(call) } else { None }
}

pub fn ended(state: &mut State, client: ClientId, key: (RunId, u64), fence: Fence, result: TaskResult) {
    let Ok(mut run) = runs::get(state, client, key.0) else { return };
    state.tasks.put(client, &key, ParallelTask::Ended(result));
    run.attempt.iter_mut().for_each(|attempt| _ = attempt.parts.remove(&fence));
    steps::settle(state, run);
}

fn keys(run: &Run) -> impl Iterator<Item = (RunId, u64)> {
    (0..run.attempt.as_ref().map_or(0, |attempt| attempt.tasks)).map(|number| (run.info.id, number))
}

/// The step is about to be decided, so no further task of it starts.
pub fn withdraw(state: &mut State, run: &Run) {
    for key in keys(run).filter(|_| run.attempt.as_ref().is_some_and(|attempt| attempt.verdict.is_none())) {
        if let Some(ParallelTask::Waiting(_, spot)) = state.tasks.get(run.client, &key) {
            leave(state, run.client, spot);
            state.tasks.remove(run.client, &key);
        }
    }
}

pub fn erase(state: &mut State, run: &Run) {
    keys(run).for_each(|key| state.tasks.remove(run.client, &key));
}

/// The lane of the first task that waits.
pub fn first_waiting(state: &State, run: &Run) -> Option<Lane> {
    let tasks = state.tasks.scan(run.client, Range::under(&run.info.id)).take(keys(run).count());
    tasks.filter_map(|(_, task)| if let ParallelTask::Waiting(_, spot) = task { Some(spot.lane) } else { None }).next()
}

impl Answers for AwaitTasks {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Vec<TaskResult>, Refusal> {
        let run = inside::going_on(state, client, self.fence)?;
        if self.from >= keys(&run).count() as u64 {
            return Err(Refusal::not_found(format!("the step has no task {}", self.from)));
        }
        let (mut results, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(ParallelTask::Ended(result)) =
                state.tasks.get(client, &(run.info.id, self.from + results.len() as u64))
        {
            bytes +=
                1024 + results.push_mut(result).as_ref().map_or(limits::ERROR_BYTES, |payload| payload.bytes().len());
        }
        if results.is_empty() {
            Err(Refusal::not_yet(format!("task {} has not ended", self.from)))
        } else {
            Ok(results)
        }
    }
}
