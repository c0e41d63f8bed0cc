//! Units leave their queues: done, deleted, or parked until they are restored.

use quorun_api::{DeleteUnit, Failure, Name, ParkUnit, Refusal, RestoreUnit, RetryUnit, Time, quoted};
use serde::{Deserialize, Serialize};

use super::units::{self, Error, StoredUnit};
use super::{readiness, tids, traces};
use crate::cluster::clients;
use crate::cluster::timers::{self, Timer};
use crate::operations::{Actor, Changes};
use crate::outbound::{confirms, sides};
use crate::queues::{periodic, prepared};
use crate::state::State;

#[derive(Clone, Copy)]
pub enum Ending<'a> {
    /// On this node, unless it was pulled.
    Done(Option<&'a Name>),
    /// By this user. One that is deleted `alone` is traced, whatever the client keeps.
    Deleted { user: &'a Name, alone: bool },
    /// It was run directly for another cluster.
    Failed(&'a Failure),
}

/// A parked unit keeps its row and its calls, and has no place in any queue.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parking {
    pub time: Time,
    /// None if its attempts ran out.
    pub user: Option<Name>,
    pub error: Option<Box<Error>>,
}

/// Returns the units that are now first in all their queues, for the caller to settle.
#[must_use]
pub fn end(state: &mut State, mut unit: StoredUnit, ending: Ending) -> Vec<StoredUnit> {
    traces::keep(state, &unit, ending);
    tids::ended(state, &unit, if let Ending::Failed(failure) = ending { Some(failure) } else { None });
    confirms::owe(state, &unit);
    periodic::left(state, &unit, matches!(ending, Ending::Done(_)));
    units::erase(state, &unit);
    if unit.parked.is_some() {
        unpark(state, &unit);
        return Vec::new();
    }
    units::dequeue(state, &mut unit)
}

pub fn delete(state: &mut State, unit: StoredUnit, user: &Name, alone: bool) {
    end(state, unit, Ending::Deleted { user, alone }).into_iter().for_each(|next| readiness::settle(state, next));
}

pub fn park(state: &mut State, mut unit: StoredUnit, user: Option<&Name>) {
    let parking = Parking { time: state.clock().wall, user: user.cloned(), error: unit.error.clone() };
    let freed = units::dequeue(state, &mut unit);
    periodic::left(state, &unit, false);
    state.parked.insert(unit.client, &unit.id, ());
    clients::update(state, unit.client, |client| client.parked_units += 1);
    units::save(state, StoredUnit { parked: Some(Box::new(parking)), ..unit });
    freed.into_iter().for_each(|next| readiness::settle(state, next));
}

fn unpark(state: &mut State, unit: &StoredUnit) {
    state.parked.remove(unit.client, &unit.id);
    clients::update(state, unit.client, |client| client.parked_units -= 1);
}

/// The unit gets a new id, since that is its sequence number. Its TID and its calls stay.
pub fn restore(state: &mut State, old: StoredUnit) {
    unpark(state, &old);
    state.units.remove(old.client, &old.id);
    let (id, tid, origin) = (state.next_number(), Some(old.tid(state)), Some(old.origin()));
    let mut unit = StoredUnit { id, tid, origin, parked: None, behind: 0, spent: 0, cleared: true, ..old };
    if let Some(time) = unit.not_before {
        timers::at_wall(state, unit.client, time, Timer::NotBefore(id));
    }
    tids::moved(state, &unit);
    periodic::returned(state, &unit);
    units::enqueue(state, &mut unit);
    readiness::settle(state, unit);
}

/// Only a unit that nobody has in hand can be deleted, parked or edited.
pub fn check_idle(state: &State, unit: &StoredUnit) -> Result<(), Refusal> {
    match (unit.claim, unit.edit) {
        _ if unit.prepared.is_some() => {
            Err(Refusal::conflict(format!("unit {} is prepared", unit.tid(state))).hint(prepared::hint(state, unit)))
        }
        (Some(_), _) => Err(Refusal::conflict(format!("unit {} is running", unit.tid(state))).hint(
            sides::hint(
                state,
                unit.client,
                Some(format!("quorun queue stop {}, and let it finish", quoted(&unit.queues[0]))),
            )
            .unwrap_or_default(),
        )),
        (_, Some(_)) => Err(Refusal::conflict(format!("unit {} is being edited", unit.tid(state)))),
        (None, None) => Ok(()),
    }
}

impl Changes for DeleteUnit {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        let unit = tids::unit(state, actor.client, &self.tid)?;
        check_idle(state, &unit).map(|()| delete(state, unit, actor.user, true))
    }
}

impl Changes for ParkUnit {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        let unit = tids::unit(state, actor.client, &self.tid)?;
        if unit.parked.is_some() {
            return Err(Refusal::conflict(format!("unit {} is already parked", self.tid)));
        }
        check_idle(state, &unit).map(|()| park(state, unit, Some(actor.user)))
    }
}

impl Changes for RestoreUnit {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        let unit = tids::unit(state, actor.client, &self.tid)?;
        if unit.parked.is_none() {
            return Err(
                Refusal::conflict(format!("unit {} is not parked", self.tid)).hint("quorun queue units '*' --parked")
            );
        }
        check_idle(state, &unit).map(|()| restore(state, unit))
    }
}

impl Changes for RetryUnit {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        let mut unit = tids::unit(state, actor.client, &self.tid)?;
        check_idle(state, &unit)?;
        if unit.error.is_none() {
            return Err(Refusal::conflict(format!("unit {} has no error that blocks a queue", self.tid))
                .hint(format!("quorun unit trace {}", quoted(&self.tid))));
        }
        units::set_error(state, &mut unit, None);
        readiness::settle(state, StoredUnit { spent: 0, cleared: true, ..unit });
        Ok(())
    }
}
