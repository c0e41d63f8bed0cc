//! Hands a queue's first unit to a work process.

use quorun_api::{Delivery, Failure, Fence, Place, Registration};

use super::units::{self, StoredUnit, UnitId};
use super::{completion, readiness};
use crate::cluster::clock::Elapsed;
use crate::state::{ClientId, State};
use crate::work::claims::{self, Activation, Claim, Work, WorkProcess};
use crate::work::lanes;
use crate::work::placement::{self, Seat};

pub enum Start {
    Started,
    /// The unit did not belong in the lane any more, and has left it, at this cost in rows.
    Stale(usize),
    NoRoom,
}

/// Starts the first unit of a lane. A lane may lag behind a change that a sweep is still spreading, so this checks again.
pub fn start(state: &mut State, client: ClientId, id: UnitId) -> Start {
    let Some(unit) = state.units.get(client, &id) else { return Start::NoRoom };
    let cost = unit.queues.len();
    let registration = match (readiness::lane(state, &unit), &unit.spot) {
        (Some(lane), Some(spot)) if lane == spot.lane => readiness::registration(state, &unit).cloned(),
        _ => None,
    };
    let Some(registration) = registration else {
        readiness::settle(state, unit);
        return Start::Stale(cost);
    };
    match seat(state, &unit, &registration, None) {
        Some(seat) => {
            hand_out(state, unit, &registration, seat, state.clock().elapsed);
            Start::Started
        }
        None if is_split(state, &unit) => {
            let functions = unit.functions.iter().take(10).map(|function| &**function).collect::<Vec<_>>().join(", ");
            let text = format!("a unit goes whole to one handler, but its calls belong to several: {functions}");
            let fence = state.next_number();
            completion::fail(state, unit, fence, Failure::crash(text), &registration);
            Start::Stale(cost)
        }
        None => Start::NoRoom,
    }
}

/// Lets a queue go on with its next unit on the work process that it has just freed, until maxtime. Otherwise it
/// goes to the back of its lane.
pub fn go_on(state: &mut State, unit: StoredUnit, process: &WorkProcess, ended: &Activation) {
    let registration = readiness::readiness(state, &unit).ok().filter(|registration| {
        registration.pattern == ended.registration && state.clock().since(ended.since) < registration.maxtime()
    });
    match registration.and_then(|terms| Some((seat(state, &unit, terms, Some(process))?, terms.clone()))) {
        Some((seat, registration)) => hand_out(state, unit, &registration, seat, ended.since),
        None => readiness::settle(state, unit),
    }
}

fn seat(state: &State, unit: &StoredUnit, registration: &Registration, on: Option<&WorkProcess>) -> Option<Seat> {
    let node = on.map(|process| &process.node);
    let seat = placement::for_unit(state, unit.client, registration, &unit.functions, node).ok()?;
    (unit.functions.len() == 1 || placement::is_served(state, unit.client, &unit.functions)).then_some(seat)
}

/// Each of its functions has a handler, and none has them all.
fn is_split(state: &State, unit: &StoredUnit) -> bool {
    let served = |functions| placement::is_served(state, unit.client, functions);
    unit.functions.len() > 1 && unit.functions.chunks(1).all(served) && !served(&unit.functions)
}

fn hand_out(state: &mut State, first: StoredUnit, registration: &Registration, seat: Seat, since: Elapsed) {
    let client = first.client;
    let in_hand = vec![first];
    let activation = Activation {
        units: in_hand.iter().map(|unit| unit.id).collect(),
        registration: registration.pattern.clone(),
        timeout: registration.timeout(),
        since,
    };
    let claim = Claim::new(client, Some(seat.process), seat.runner, Work::Units(activation), registration.lost_after());
    let fence = claims::grant(state, claim);
    for mut unit in in_hand {
        lanes::leave(state, client, unit.spot.take());
        unit.claim = Some(fence);
        unit.attempt = unit.attempt.saturating_add(1);
        units::save(state, unit);
    }
}

/// The units in hand as their handler sees them, and their weight.
pub fn deliveries(state: &State, client: ClientId, fence: Fence, ids: &[UnitId]) -> (Vec<Delivery>, usize) {
    let mut weight = 0;
    let deliver = |id: &UnitId| {
        let unit = state.units.get(client, id)?;
        weight += unit.weight;
        let named = unit.queues.iter().filter(|queue| !queue.is_nameless());
        Some(Delivery {
            client: state.clients.get(&client)?.name.clone(),
            tid: unit.tid(state),
            queues: named.map(|name| Place { name: name.clone(), sequence: *id }).collect(),
            attempt: unit.attempt,
            fence,
            calls: state.calls.get(client, id)?.to_vec(),
            user: unit.user,
        })
    };
    (ids.iter().filter_map(deliver).collect(), weight)
}
