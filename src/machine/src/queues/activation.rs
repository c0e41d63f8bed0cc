//! Hands a queue's first units to a work process.

use quorun_api::{Delivery, Failure, Fence, QueueName, Registration};

use super::readiness::{self, Ready};
use super::units::{self, StoredUnit, UnitId};
use super::{completion, outages};
use crate::access::work::may_start;
use crate::outbound::sides;
use crate::state::{ClientId, State};
use crate::timings::{self, Stage};
use crate::work::claims::{self, Activation, Claim, Work, WorkProcess};
use crate::work::dispatch::Start;
use crate::work::placement::{self, Seat, Shortage};
use crate::work::{lanes, pacing};

/// A batch takes no further unit once it has this weight.
const BATCH_BYTES: usize = 4 << 20;
/// What a turn in a shared lane counts as, in rows. It can recur in every entry, so few are allowed.
const TURN_COST: usize = 20;

/// Starts the first unit of a lane. A lane may lag behind a change that a sweep is still spreading, so this checks again.
pub fn start(state: &mut State, client: ClientId, id: UnitId) -> Start {
    let Some(mut unit) = state.units.get(client, &id) else { return Start::NoRoom };
    let cost = unit.queues.len();
    let in_place = |ready: &Ready| unit.spot.as_ref().is_some_and(|spot| spot.lane == ready.lane(state, &unit));
    let Some(ready) = readiness::readiness(state, &unit, None).ok().filter(in_place) else {
        readiness::settle(state, unit);
        return Start::Stale(cost);
    };
    let registration = ready.registration.clone();
    let fail = |state: &mut State, unit, text: String| {
        let attempt = completion::Attempt { fence: state.next_number(), node: None, registration: &registration };
        completion::fail(state, unit, Failure::crash(text), attempt);
        Start::Stale(cost)
    };
    match placement::for_unit(state, client, &ready, &unit.functions, None) {
        Ok(seat) => match may_start(state, &unit, registration.user.as_ref()) {
            Ok(()) => Start::Started(hand_out(state, unit, &registration, seat, None)),
            Err(denied) => fail(state, unit, denied.message),
        },
        Err(Shortage::Split) => {
            let functions = unit.functions.iter().take(10).map(|function| &**function).collect::<Vec<_>>().join(", ");
            let text = format!("a unit goes whole to one handler, but its calls belong to several: {functions}");
            fail(state, unit, text)
        }
        Err(Shortage::Handler(_) | Shortage::HandlerDown(_) | Shortage::Worker)
            if unit.spot.as_ref().is_some_and(|spot| spot.lane.is_shared()) =>
        {
            lanes::leave(state, client, unit.spot.take());
            readiness::settle(state, unit);
            Start::Stale(cost + TURN_COST)
        }
        Err(_) => Start::NoRoom,
    }
}

/// Lets a queue go on with its next unit on the work process that it has just freed, until maxtime. Otherwise it
/// goes to the back of its lane. Returns whether it goes on.
pub fn go_on(state: &mut State, unit: StoredUnit, process: &WorkProcess, ended: &Activation) -> bool {
    let ready = readiness::readiness(state, &unit, None).ok().filter(|Ready { registration, .. }| {
        registration.pattern == ended.registration
            && state.clock().since(ended.since) < registration.maxtime()
            && may_start(state, &unit, registration.user.as_ref()).is_ok()
    });
    let seated = ready.and_then(|ready| {
        let seat = placement::for_unit(state, unit.client, &ready, &unit.functions, Some(&process.node)).ok()?;
        Some((seat, ready.registration.clone()))
    });
    let Some((seat, registration)) = seated.filter(|(seat, _)| seat.process == *process) else {
        readiness::settle(state, unit);
        return false;
    };
    hand_out(state, unit, &registration, seat, Some(ended));
    true
}

fn hand_out(
    state: &mut State,
    first: StoredUnit,
    terms: &Registration,
    seat: Seat,
    ended: Option<&Activation>,
) -> Fence {
    let (client, queue) = (first.client, first.queues[0].clone());
    // A cluster runs one unit directly, or stores many. A probe is one unit.
    let is_outbound = sides::side(state, client).is_some();
    let may_share = |unit: &StoredUnit| {
        !is_outbound || unit.store_in(state).is_some() && outages::handlers_down(state, client) == 0
    };
    let most = if may_share(&first) { terms.batch().min(terms.rate.unwrap_or(u32::MAX)) } else { 1 };
    let fits = |unit: &StoredUnit| {
        may_share(unit)
            && readiness::readiness(state, unit, Some(&queue))
                .is_ok_and(|ready| ready.registration.pattern == terms.pattern)
            && placement::runs_all(state, client, &seat, &unit.functions)
            && may_start(state, unit, terms.user.as_ref()).is_ok()
    };
    let in_hand = batch(state, first, &queue, most, fits);
    for unit in in_hand.iter().filter(|unit| unit.attempt == 0) {
        timings::note(state, client, Stage::UnitWaited, Some(&terms.pattern), state.clock().wall.since(unit.sent));
    }
    pacing::count_starts(state, client, terms, in_hand.len());

    let activation = Activation {
        units: in_hand.iter().map(|unit| unit.id).collect(),
        registration: terms.pattern.clone(),
        user: terms.user.clone(),
        batched: terms.batch() > 1,
        timeout: terms.timeout(),
        since: ended.map_or(state.clock().elapsed, |ended| ended.since),
        run: ended.and_then(|ended| ended.run),
    };
    let claim = Claim::new(client, Some(seat.process), seat.runner, Work::Units(activation), terms.lost_after());
    let fence = claim_units(state, claim, in_hand);
    outages::started(state, fence);
    fence
}

/// `first`, and the units right behind it in `queue` that fit, up to `most` in all.
pub fn batch(
    state: &State,
    first: StoredUnit,
    queue: &QueueName,
    most: u32,
    fits: impl Fn(&StoredUnit) -> bool,
) -> Vec<StoredUnit> {
    let (client, after, mut weight) = (first.client, first.id + 1, first.weight);
    let mut batch = vec![first];
    if most > 1 {
        let behind = units::positions(state, client, queue, after).map_while(|id| state.units.get(client, &id));
        batch.extend(behind.take(most as usize - 1).take_while(|unit| {
            weight += unit.weight;
            weight <= BATCH_BYTES && fits(unit)
        }));
    }
    batch
}

pub fn claim_units(state: &mut State, claim: Claim, in_hand: Vec<StoredUnit>) -> Fence {
    let fence = claims::grant(state, claim);
    for mut unit in in_hand {
        lanes::leave(state, unit.client, unit.spot.take());
        units::save(
            state,
            StoredUnit { claim: Some(fence), attempt: unit.attempt.saturating_add(1), cleared: false, ..unit },
        );
    }
    fence
}

/// The units in hand as their handler sees them, and their weight.
pub fn deliveries(state: &State, client: ClientId, fence: Fence, activation: &Activation) -> (Vec<Delivery>, usize) {
    let mut weight = 0;
    let deliver = |id: &UnitId| {
        let unit = state.units.get(client, id)?;
        weight += unit.weight;
        Some(Delivery {
            client: state.clients.get(&client)?.name.clone(),
            tid: unit.tid(state),
            queues: unit.places().filter(|place| !place.name.is_nameless()).collect(),
            attempt: unit.attempt,
            fence,
            calls: unit.calls(state),
            store_in: unit.store_in(state),
            user: activation.user.clone().unwrap_or(unit.user),
            run: None,
        })
    };
    (activation.units.iter().filter_map(deliver).collect(), weight)
}
