//! Acts on all queues that match a pattern, in bounded steps, from a stored cursor.
//!
//! The first step is taken in the command itself, so a small sweep ends there. The client's scheduler takes the rest.

use quorun_api::{ActivateQueues, AwaitSweep, Pattern, QueueName, Refusal, Span, Swept, quoted};
use serde::{Deserialize, Serialize};

use super::readiness;
use super::units::{self, StoredUnit};
use crate::cluster::clock::Elapsed;
use crate::cluster::scheduler;
use crate::operations::{Actor, Answers, Changes};
use crate::state::key::Range;
use crate::state::{ClientId, State};

/// The rows that one step may touch.
const BUDGET: usize = 400;

/// How long the counts of an ended sweep are kept for the one who waits for them.
const KEPT: Span = Span::minutes(10);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sweep {
    pattern: Pattern,
    action: Action,
    next: Option<QueueName>,
    counts: Swept,
    stepped: Elapsed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    /// Only settles, after a change that took effect at its commit.
    Refresh,
    Activate,
}

pub fn refresh(state: &mut State, client: ClientId, pattern: Pattern) {
    begin(state, client, pattern, Action::Refresh);
}

fn begin(state: &mut State, client: ClientId, pattern: Pattern, action: Action) -> Swept {
    let old = |sweep: &Sweep| sweep.counts.pending.is_none() && state.clock().since(sweep.stepped) > KEPT;
    let ended = state.sweeps.of(client).iter().filter(|(_, sweep)| old(sweep)).map(|(id, _)| *id);
    for id in ended.collect::<Vec<_>>() {
        state.sweeps.of_mut(client).remove(&id);
    }

    let id = state.next_number();
    let counts = Swept { pending: Some(id), ..Swept::default() };
    let sweep = step(state, client, id, Sweep { pattern, action, next: None, counts, stepped: 0 });
    let counts = sweep.counts.clone();
    if counts.pending.is_some() {
        state.sweeps.of_mut(client).put(id, sweep);
        scheduler::wake(state, client);
    }
    counts
}

fn pending(state: &State, client: ClientId) -> impl Iterator<Item = (&u64, &Sweep)> {
    state.sweeps.of(client).iter().filter(|(_, sweep)| sweep.counts.pending.is_some())
}

pub fn any_pending(state: &State, client: ClientId) -> bool {
    pending(state, client).next().is_some()
}

/// Sweeps take turns.
pub fn step_next(state: &mut State, client: ClientId) {
    let Some((&id, sweep)) = pending(state, client).min_by_key(|(_, sweep)| sweep.stepped) else { return };
    let sweep = step(state, client, id, sweep.clone());
    state.sweeps.of_mut(client).put(id, sweep);
}

fn step(state: &mut State, client: ClientId, id: u64, mut sweep: Sweep) -> Sweep {
    let range = Range::matching(&sweep.pattern).from(sweep.next.as_ref());
    let queues: Vec<_> = state.queues.scan(client, range).take(BUDGET + 1).collect();
    let mut spent = 0;
    sweep.stepped = state.clock().elapsed;
    for (name, queue) in queues {
        if spent >= BUDGET {
            return Sweep { next: Some(name), ..sweep };
        }
        let unit = state.units.get(client, &queue.first);
        spent += unit.as_ref().map_or(1, |unit| unit.queues.len());
        match (unit, &sweep.action) {
            (Some(unit), Action::Refresh) => readiness::settle(state, unit),
            (Some(unit), Action::Activate) if unit.id < id => {
                activate(state, &name, unit, id);
                sweep.counts.changed += 1;
            }
            _ => {}
        }
    }
    sweep.counts.pending = None;
    sweep
}

fn activate(state: &mut State, queue: &QueueName, mut unit: StoredUnit, command: u64) {
    if unit.claim.is_none() && unit.error.as_ref().is_some_and(|error| error.fence < command) {
        units::set_error(state, &mut unit, None);
    }
    units::update_queue(state, unit.client, queue, |queue| queue.activated = true);
    readiness::settle(state, unit);
}

impl Changes for ActivateQueues {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Swept, Refusal> {
        let swept = begin(state, actor.client, self.pattern.clone(), Action::Activate);
        if self.pattern.is_exact() && swept.changed == 0 {
            return Err(Refusal::not_found(format!("queue {} holds no units", self.pattern))
                .hint(format!("quorun queue list {}", quoted(self.pattern.widened(1)))));
        }
        Ok(swept)
    }
}

impl Answers for AwaitSweep {
    fn answer(self, state: &State, actor: Actor) -> Result<Swept, Refusal> {
        match state.sweeps.of(actor.client).get(&self.sweep).map(|sweep| &sweep.counts) {
            None => Err(Refusal::not_found("the action has ended, and its counts are no longer kept")),
            Some(Swept { pending: Some(_), changed, .. }) => Err(Refusal::not_yet(format!("{changed} changed so far"))),
            Some(counts) => Ok(counts.clone()),
        }
    }
}
