//! Whether a unit may start. Statuses, reasons and the lanes all follow from this one rule.

use std::slice;

use quorun_api::{Fence, QueueName, Registration, Time};

use super::units::{self, StoredUnit, UnitId};
use crate::definitions;
use crate::state::{ClientId, State};
use crate::work::lanes::{self, Lane};
use crate::work::placement;

#[derive(Debug, Clone)]
pub enum Blocker {
    Running(Fence),
    /// It has an error, and no retry is due.
    Failed,
    /// Other units come first in this queue.
    Behind(QueueName),
    NotBefore(Time),
    Unregistered,
}

/// The registration that the unit may start under now, or the first thing in its way.
pub fn readiness<'a>(state: &'a State, unit: &StoredUnit) -> Result<&'a Registration, Blocker> {
    if let Some(fence) = unit.claim {
        return Err(Blocker::Running(fence));
    }
    if unit.error.as_ref().is_some_and(|error| error.retry_at.is_none_or(|at| at > state.clock().elapsed)) {
        return Err(Blocker::Failed);
    }
    let is_behind = |queue: &&QueueName| state.queues.get(unit.client, queue).is_some_and(|row| row.first != unit.id);
    if unit.behind > 0
        && let Some(queue) = unit.queues.iter().find(is_behind)
    {
        return Err(Blocker::Behind(queue.clone()));
    }
    if let Some(time) = unit.not_before {
        return Err(Blocker::NotBefore(time));
    }
    registration(state, unit).ok_or(Blocker::Unregistered)
}

/// That of the first of its queues that has one.
pub fn registration<'a>(state: &'a State, unit: &StoredUnit) -> Option<&'a Registration> {
    let activated = |queue| state.queues.get(unit.client, queue).is_some_and(|queue| queue.activated);
    let registered = unit.queues.iter().find_map(|queue| definitions::registration_of(state, unit.client, queue));
    registered
        .or_else(|| unit.queues.iter().any(activated).then(|| definitions::default_registration(state, unit.client)))
}

/// The lane that a unit belongs in, if it is ready.
pub fn lane(state: &State, unit: &StoredUnit) -> Option<Lane> {
    if unit.behind > 0 {
        return None;
    }
    let registration = readiness(state, unit).ok()?.pattern.clone();
    // It waits with a function that nobody serves, if it has one, and so is in nobody's way.
    let unserved = |function: &&_| !placement::is_served(state, unit.client, slice::from_ref(*function));
    let function = if unit.functions.len() > 1 { unit.functions.iter().find(unserved) } else { None };
    Some(Lane::Units { registration, function: function.or(unit.functions.first())?.clone() })
}

/// Saves a unit, and puts it in the lane where it belongs, or in none. Every change that may bear on a unit's
/// readiness ends here.
pub fn settle(state: &mut State, mut unit: StoredUnit) {
    let lane = lane(state, &unit);
    if lane.as_ref() != unit.spot.as_ref().map(|spot| &spot.lane) {
        lanes::leave(state, unit.client, unit.spot.take());
        unit.spot = lane.map(|lane| lanes::join(state, unit.client, lane, unit.id));
    }
    units::save(state, unit);
}

/// Changes and settles a unit, if it still exists. Returns about how many rows that touched.
pub fn settle_unit(state: &mut State, client: ClientId, id: UnitId, change: impl FnOnce(&mut StoredUnit)) -> usize {
    let Some(mut unit) = state.units.get(client, &id) else { return 1 };
    let cost = unit.queues.len();
    change(&mut unit);
    settle(state, unit);
    cost
}
