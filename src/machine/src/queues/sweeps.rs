//! Carries an action over all that matches a pattern, in bounded steps, from a stored cursor.
//!
//! The first step is taken in the command itself, so a small sweep ends there. The client's scheduler takes the rest.

use itertools::Either;
use quorun_api::{AwaitSweep, Filter, Pattern, QueueName, Refusal, Span, Swept, limits};
use serde::{Deserialize, Serialize};

use super::actions::{Action, Source, Visit};
use super::readiness;
use super::units::{StoredUnit, UnitId};
use crate::cluster::clock::Elapsed;
use crate::cluster::scheduler;
use crate::operations::{Actor, Answers};
use crate::state::key::Range;
use crate::state::{ClientId, State};

/// About the rows that one step may touch.
const BUDGET: usize = 400;

/// How long the counts of an ended sweep are kept for the one who waits for them.
const KEPT: Span = Span::minutes(10);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sweep {
    /// From the one counter: a unit or a fence with a higher number came after the command.
    pub id: u64,
    pub pattern: Pattern,
    pub action: Action,
    pub filter: Filter,
    /// The queue to go on with, and if the action is inside it, the unit.
    pub next: Option<(QueueName, UnitId)>,
    pub counts: Swept,
    stepped: Elapsed,
}

impl Sweep {
    fn new(state: &mut State, pattern: Pattern, action: Action, filter: Filter, counts: Swept) -> Self {
        let id = state.next_number();
        Self { id, pattern, action, filter, next: None, counts: Swept { pending: Some(id), ..counts }, stepped: 0 }
    }

    /// Whether it has yet to reach this queue.
    pub fn is_before(&self, queue: &QueueName) -> bool {
        self.pattern.matches(queue) && self.next.as_ref().is_none_or(|(next, _)| next <= queue)
    }
}

/// Settles the queues, after a change that took effect at its commit.
pub fn refresh(state: &mut State, client: ClientId, pattern: Pattern) {
    begin(state, client, pattern, Action::Refresh, Filter::default()).ok();
}

/// Like [`refresh`], with no step now, for a caller that is in the middle of changing a unit.
pub fn refresh_later(state: &mut State, client: ClientId, pattern: Pattern) {
    let sweep = Sweep::new(state, pattern, Action::Refresh, Filter::default(), Swept::default());
    keep(state, client, sweep);
}

pub fn begin(
    state: &mut State,
    client: ClientId,
    pattern: Pattern,
    action: Action,
    filter: Filter,
) -> Result<Swept, Refusal> {
    begin_with(state, client, pattern, action, filter, Swept::default())
}

pub fn begin_with(
    state: &mut State,
    client: ClientId,
    pattern: Pattern,
    action: Action,
    filter: Filter,
    counts: Swept,
) -> Result<Swept, Refusal> {
    limits::REASON_BYTES.check(filter.error.as_ref().map_or(0, String::len))?;
    let mut sweep = Sweep::new(state, pattern, action, filter, counts);
    let refusal = step(state, client, &mut sweep);
    let counts = sweep.counts.clone();
    match refusal.filter(|_| {
        sweep.pattern.is_exact() && sweep.action.may_be_refused() && counts.changed == 0 && counts.pending.is_none()
    }) {
        Some(refusal) => return Err(refusal),
        None if counts.pending.is_some() => keep(state, client, sweep),
        None => {}
    }
    Ok(counts)
}

fn keep(state: &mut State, client: ClientId, sweep: Sweep) {
    if sweep.counts.pending.is_some() {
        state.sweeps.of_mut(client).put(sweep.id, sweep);
        scheduler::wake(state, client);
    } else if sweep.action != Action::Refresh {
        let ended = state.clock().elapsed;
        state.swept.of_mut(client).put(sweep.id, (ended, sweep.counts));
        let old = state.swept.of(client).iter().filter(|(_, (ended, _))| state.clock().since(*ended) > KEPT);
        old.map(|(id, _)| *id).collect::<Vec<_>>().iter().for_each(|id| drop(state.swept.of_mut(client).remove(id)));
    }
}

pub fn any_pending(state: &State, client: ClientId) -> bool {
    !state.sweeps.of(client).is_empty()
}

/// Whether a sweep is on its way to delete or withhold the unit, which must not start meanwhile.
pub fn withholds(state: &State, unit: &StoredUnit) -> bool {
    let mut older = state.sweeps.of(unit.client).range(unit.id..).map(|(_, sweep)| sweep);
    older.any(|sweep| unit.queues.iter().any(|queue| sweep.withholds(queue)))
}

/// Sweeps take turns.
pub fn step_next(state: &mut State, client: ClientId) {
    let Some((&id, _)) = state.sweeps.of(client).iter().min_by_key(|(_, sweep)| sweep.stepped) else { return };
    // It is out of the table during its step, so that it does not withhold what it has just passed.
    if let Some(mut sweep) = state.sweeps.of_mut(client).remove(&id) {
        step(state, client, &mut sweep);
        keep(state, client, sweep);
    }
}

/// Returns why it skipped something, if it did.
fn step(state: &mut State, client: ClientId, sweep: &mut Sweep) -> Option<Refusal> {
    let (mut budget, mut refusal) = (BUDGET, None);
    sweep.stepped = state.clock().elapsed;
    for place in upcoming(state, client, sweep) {
        let place = sweep.next.take().filter(|next| next.0 == place.0 && sweep.is_inside(next)).unwrap_or(place);
        if budget == 0 {
            sweep.next = Some(place);
            return refusal;
        }
        if sweep.filter.limit.is_some_and(|limit| sweep.counts.changed >= limit) && !sweep.is_inside(&place) {
            break;
        }
        let visited = sweep.visit(state, client, &place, &mut budget);
        if let Some(first) = state.queues.get(client, &place.0).map(|queue| queue.first) {
            budget = budget.saturating_sub(readiness::settle_unit(state, client, first, |_| {}));
        }
        match visited {
            Ok(Visit::Finished) => budget = budget.saturating_sub(1),
            Ok(Visit::UpTo(unit)) => {
                sweep.next = Some((place.0, unit));
                return refusal;
            }
            Err(skipped) => {
                budget = budget.saturating_sub(1);
                sweep.counts.skipped += 1;
                sweep.counts.skipped_because.get_or_insert_with(|| skipped.message.clone());
                refusal = Some(skipped);
            }
        }
    }
    sweep.counts.pending = None;
    refusal
}

/// One more than a step can visit. For a queue, the unit is 0. A parked unit stands in a nameless queue.
fn upcoming(state: &State, client: ClientId, sweep: &Sweep) -> Vec<(QueueName, UnitId)> {
    let range = Range::matching(&sweep.pattern);
    let from = sweep.next.as_ref().map(|(queue, _)| queue);
    let names = match sweep.source() {
        // In the order in which they were sent, whatever their queues, so that a restore keeps it in each.
        Source::Parked => {
            let parked = state.parked.scan(client, Range::all().from(sweep.next.as_ref().map(|(_, unit)| unit)));
            return parked.map(|(unit, ())| (QueueName::nameless(unit), unit)).take(BUDGET + 1).collect();
        }
        Source::Failed => Either::Left(state.failed.scan(client, range.from(from)).map(|(name, ())| name)),
        Source::Queues => Either::Right(state.queues.scan(client, range.from(from)).map(|(name, _)| name)),
    };
    names.map(|name| (name, 0)).take(BUDGET + 1).collect()
}

impl Answers for AwaitSweep {
    fn answer(self, state: &State, actor: Actor) -> Result<Swept, Refusal> {
        if let Some(sweep) = state.sweeps.of(actor.client).get(&self.sweep) {
            return Err(Refusal::not_yet(format!("{} so far", sweep.counts.changed)));
        }
        let ended = state.swept.of(actor.client).get(&self.sweep).map(|(_, counts)| counts.clone());
        ended.ok_or_else(|| Refusal::not_found("the action has ended, and its counts are no longer kept"))
    }
}
