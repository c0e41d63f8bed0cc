//! Whether a unit may start. Statuses, reasons and the lanes all follow from this one rule.

use quorun_api::{Failure, FailureKind, Fence, NoSend, QueueName, Registration, Time};

use super::units::{self, Activated, Error, Queue, StoredUnit, UnitId};
use super::{stops, sweeps, waits};
use crate::definitions;
use crate::state::{ClientId, State};
use crate::work::lanes::{self, Lane};
use quorun_faults::is_planted;

/// In the order in which they are looked for. Those that name a queue name one of the unit's own.
#[derive(Debug, Clone)]
pub enum Blocker {
    Parked,
    Running(Fence),
    /// One of the queue's units is being edited.
    Editing(QueueName),
    Stopped(QueueName),
    /// It has an error, and no retry is due.
    Failed,
    /// Its transaction is not yet decided.
    Prepared,
    NoSend(NoSend),
    /// Other units come first in this queue.
    Behind(QueueName),
    /// An operator has told it to wait until this other queue is empty.
    After(QueueName),
    NotBefore(Time),
    /// An action on many queues is about to reach it.
    Sweep,
    /// The queue was restarted without activation.
    Withheld(QueueName),
    Unregistered,
}

/// The terms on which a ready unit runs.
pub struct Ready<'a> {
    pub registration: &'a Registration,
    /// The stop of the scheduler that it was activated in spite of, or 0.
    pub despite: u64,
}

type Rows<'a> = Vec<(&'a QueueName, Queue)>;

fn rows<'a>(state: &State, unit: &'a StoredUnit) -> Rows<'a> {
    unit.queues.iter().filter_map(|name| Some((name, state.queues.get(unit.client, name)?))).collect()
}

/// Whether the scheduler may start the unit now, or else the first thing in its way.
///
/// With `following`, it is to join a batch of that queue, so the units before it there are no obstacle.
pub fn readiness<'a>(state: &'a State, unit: &StoredUnit, following: Option<&QueueName>) -> Result<Ready<'a>, Blocker> {
    let rows = rows(state, unit);
    let is_released = unit.nosend == Some(NoSend::S) && rows.iter().any(|(_, queue)| unit.id < queue.released);
    match (unblocked(state, unit, &rows, following), unit.nosend.filter(|_| !is_released)) {
        (Ok(()) | Err(Blocker::Behind(_) | Blocker::After(_) | Blocker::NotBefore(_)), Some(nosend)) => {
            Err(Blocker::NoSend(nosend))
        }
        (result, _) => result,
    }?;
    let mut despite = None;
    for (name, queue) in &rows {
        match queue.activated {
            Activated::Withheld => return Err(Blocker::Withheld((*name).clone())),
            Activated::ByHand { despite: stop } => despite = despite.max(Some(stop)),
            Activated::ByScheduler => {}
        }
    }
    let by_hand = || despite.map(|_| definitions::default_registration(state, unit.client));
    let registration = registration(state, unit).or_else(by_hand).ok_or(Blocker::Unregistered)?;
    Ok(Ready { registration, despite: despite.unwrap_or(0) })
}

/// Like [`readiness`], for an application that is its own scheduler.
pub fn pullable(state: &State, unit: &StoredUnit, following: Option<&QueueName>) -> Result<(), Blocker> {
    unblocked(state, unit, &rows(state, unit), following)
}

fn unblocked(state: &State, unit: &StoredUnit, rows: &Rows, following: Option<&QueueName>) -> Result<(), Blocker> {
    let (client, id) = (unit.client, unit.id);
    let check = |blocker: Option<Blocker>| blocker.map_or(Ok(()), Err);
    let any = |blocks: &dyn Fn(&QueueName, &Queue) -> bool| {
        rows.iter().find(|(name, queue)| blocks(name, queue)).map(|(name, _)| (*name).clone())
    };
    let has_failed =
        unit.error.as_ref().is_some_and(|error| error.retry_at.is_none_or(|at| at > state.clock().elapsed));

    check(unit.parked.as_ref().map(|_| Blocker::Parked))?;
    check(unit.claim.map(Blocker::Running))?;
    check(any(&|_, queue| queue.edits > 0).map(Blocker::Editing))?;
    check(any(&|name, _| stops::holding(state, client, name, id).next().is_some()).map(Blocker::Stopped))?;
    check(has_failed.then_some(Blocker::Failed))?;
    check(unit.prepared.map(|_| Blocker::Prepared))?;
    check(
        any(&|name, queue| queue.first != id && Some(name) != following && !is_planted("next-unit-early"))
            .map(Blocker::Behind),
    )?;
    check(unit.is_on_hold().then_some(Blocker::Failed))?;
    check(unit.queues.iter().find_map(|name| waits::awaited(state, client, name, id)).map(Blocker::After))?;
    check(unit.not_before.map(Blocker::NotBefore))?;
    check(sweeps::withholds(state, unit).then_some(Blocker::Sweep))
}

/// That of the first of its queues that has one.
pub fn registration<'a>(state: &'a State, unit: &StoredUnit) -> Option<&'a Registration> {
    unit.queues.iter().find_map(|queue| definitions::registration_of(state, unit.client, queue))
}

impl Ready<'_> {
    /// Past the limit on lanes, units share one and take turns in it.
    pub fn lane(&self, state: &State, unit: &StoredUnit) -> Lane {
        let lane = |functions| Lane::Units {
            registration: self.registration.pattern.clone(),
            functions,
            despite: self.despite,
        };
        let own = lane(unit.functions.clone());
        if lanes::has_room_for(state, unit.client, &own) { own } else { lane([].into()) }
    }
}

/// Saves a unit, and puts it in the lane where it belongs, or in none. Every change that may bear on a unit's
/// readiness ends here.
pub fn settle(state: &mut State, mut unit: StoredUnit) {
    let is_first = (unit.behind == 0 || is_planted("next-unit-early")) && unit.parked.is_none();
    let stuck = match unit.prepared {
        _ if !is_first || unit.claim.is_some() || unit.error.is_some() => None,
        Some(due) if due <= state.clock().elapsed => {
            Some(Failure::new(FailureKind::Undecided, "it is prepared, and was neither committed nor aborted in time"))
        }
        _ => unit.is_on_hold().then(|| Failure::crash("its handler put it on hold, and did not finish it")),
    };
    if let Some(failure) = stuck {
        let error = Error { failure, time: state.clock().wall, fence: state.next_number(), retry_at: None };
        units::set_error(state, &mut unit, Some(error));
    }
    let lane = is_first.then(|| Some(readiness(state, &unit, None).ok()?.lane(state, &unit))).flatten();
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
