//! `restart --after`: queues that wait until another is empty.

use std::collections::BTreeSet;

use quorun_api::{Pattern, QueueName, Refusal, RestartQueues, limits};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::readiness::{self, Blocker};
use super::units::{self, UnitId};
use super::{stops, sweeps};
use crate::patterns;
use crate::state::{ClientId, State};

/// How far a chain of queues that wait for each other is followed.
pub const LONGEST_CHAIN: usize = 100;
const REVIEWED_AT_ONCE: usize = 8;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wait {
    after: QueueName,
    till_stop: bool,
    /// A wildcard holds only the units before this one, and so no queue that came later.
    before: UnitId,
}

fn holding<'a>(
    state: &'a State,
    client: ClientId,
    queue: &QueueName,
    unit: UnitId,
) -> impl Iterator<Item = (&'a Pattern, &'a Wait)> {
    patterns::matching(state.waits.of(client), queue.into())
        .filter(move |(_, wait)| unit < wait.before && wait.after != *queue)
}

/// The queue that this unit of `queue` has to wait for.
pub fn awaited(state: &State, client: ClientId, queue: &QueueName, unit: UnitId) -> Option<QueueName> {
    holding(state, client, queue, unit).next().map(|(_, wait)| wait.after.clone())
}

/// A restart ends the waits that its pattern covers, and with `after`, begins one.
pub fn set(state: &mut State, client: ClientId, restart: &RestartQueues) -> Result<(), Refusal> {
    let RestartQueues { pattern, after, till_stop, .. } = restart;
    match after {
        Some(after) => check_no_cycle(state, client, pattern, after)?,
        None if *till_stop => return Err(Refusal::invalid("till-stop needs a queue to wait for")),
        None => {}
    }
    let covered: Vec<_> = state.waits.of(client).keys().filter(|held| pattern.covers(held)).cloned().collect();
    limits::WAITS.check(state.waits.of(client).len() - covered.len() + usize::from(after.is_some()))?;
    covered.iter().for_each(|held| drop(state.waits.of_mut(client).remove(held)));
    if let Some(after) = after.clone().filter(|after| state.queues.get(client, after).is_some()) {
        let before = if pattern.is_exact() { UnitId::MAX } else { state.next_number() };
        state.waits.of_mut(client).put(pattern.clone(), Wait { after, till_stop: *till_stop, before });
    }
    Ok(())
}

fn check_no_cycle(state: &State, client: ClientId, pattern: &Pattern, after: &QueueName) -> Result<(), Refusal> {
    let (mut open, mut seen) = (vec![after], BTreeSet::new());
    while let Some(queue) = open.pop() {
        if pattern.matches(queue) && (queue != after || pattern.is_exact()) {
            return Err(Refusal::conflict(format!("{queue} cannot wait for {after}, since that would make a cycle")));
        }
        let stays = holding(state, client, queue, 0).filter(|(held, _)| !pattern.covers(held));
        open.extend(stays.map(|(_, wait)| &wait.after).filter(|next| seen.insert(*next)));
    }
    Ok(())
}

pub fn queue_emptied(state: &mut State, client: ClientId, queue: &QueueName) {
    release_where(state, client, |_, wait| wait.after == *queue);
}

/// Ends the waits that last only until their queue is stopped, if it is.
pub fn release_stopped(state: &mut State, client: ClientId) {
    release_where(state, client, |state, wait| is_ended_by_stop(state, client, wait));
}

fn release_where(state: &mut State, client: ClientId, has_ended: impl Fn(&State, &Wait) -> bool) {
    let ended = state.waits.of(client).iter().filter(|(_, wait)| has_ended(state, wait)).map(|(held, _)| held.clone());
    ended.collect::<Vec<_>>().into_iter().for_each(|held| release(state, client, held));
}

/// Ends waits for a queue that cannot move before the waiting one does, or whose draining stop has taken hold. Each
/// call looks at a few, which a hash of the time picks, since a chain can be long.
pub fn review(state: &mut State) {
    let count = state.waits.iter().count();
    let Some(start) = xxh3_64(&state.clock().elapsed.to_be_bytes()).checked_rem(count as u64) else { return };
    let some = state.waits.iter().chain(state.waits.iter()).skip(start as usize).take(count.min(REVIEWED_AT_ONCE));
    for (client, held, wait) in
        some.map(|(client, held, wait)| (client, held.clone(), wait.clone())).collect::<Vec<_>>()
    {
        if is_ended_by_stop(state, client, &wait) || needs(state, client, wait.after, &held) {
            release(state, client, held);
        }
    }
}

fn is_ended_by_stop(state: &State, client: ClientId, wait: &Wait) -> bool {
    let first = || state.queues.get(client, &wait.after).map_or(0, |queue| queue.first);
    wait.till_stop && stops::holding(state, client, &wait.after, first()).next().is_some()
}

/// Whether `queue`'s first unit, or one that it is waiting for, is held by the wait on `held`.
fn needs(state: &State, client: ClientId, mut queue: QueueName, held: &Pattern) -> bool {
    for _ in 0..LONGEST_CHAIN {
        let Some(unit) = units::first_of(state, client, &queue) else { break };
        if unit.queues.iter().any(|name| holding(state, client, name, unit.id).any(|(pattern, _)| pattern == held)) {
            return true;
        }
        let Err(Blocker::Behind(next) | Blocker::After(next)) = readiness::pullable(state, &unit, None) else { break };
        queue = next;
    }
    false
}

fn release(state: &mut State, client: ClientId, held: Pattern) {
    state.waits.of_mut(client).remove(&held);
    sweeps::refresh_later(state, client, held);
}
