//! A destination's outbound queues are kept as those of a client are, under an id of their own: its side.
//!
//! A side has one registration and one handler, both made from the destination. So order, stops, statuses, retries,
//! outages and every command are the inbound ones.

use std::iter;

use quorun_api::{Destination, DestinationInfo, Handler, ListDestinations, Name, Pattern, Refusal, Target, quoted};
use serde::{Deserialize, Serialize};

use crate::cluster::{clients, scheduler};
use crate::operations::{Actor, Answers, unknown};
use crate::queues::outages;
use crate::state::{ClientId, State};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Side {
    pub client: ClientId,
    pub destination: Name,
    pub store: bool,
    /// The numbers of the confirms that it is owed.
    pub owed: std::ops::Range<u64>,
}

pub fn side(state: &State, id: ClientId) -> Option<&Side> {
    state.clients.get(&id)?.side.as_ref()
}

/// The client itself, also for one of its sides.
pub fn owner(state: &State, id: ClientId) -> ClientId {
    side(state, id).map_or(id, |side| side.client)
}

pub fn destination(state: &State, id: ClientId) -> Option<Name> {
    side(state, id).map(|side| side.destination.clone())
}

/// Differs for each destination of each cluster.
pub fn sender(state: &State, id: ClientId) -> Option<u64> {
    side(state, id).map(|_| xxhash_rust::xxh3::xxh3_64_with_seed(&id.to_be_bytes(), state.clock().founded.0))
}

pub fn target(state: &State, id: ClientId) -> Option<&Target> {
    state.handlers.of(id).get(&side(state, id)?.destination).map(|handler| &handler.target)
}

pub fn find(state: &State, client: ClientId, name: &Name) -> Result<ClientId, Refusal> {
    let sides = state.sides.of(owner(state, client));
    sides
        .get(name)
        .copied()
        .ok_or_else(|| unknown("destination", name, sides.keys().map(|name| &**name), "quorun destination list"))
}

/// A client and its sides, or a side alone.
pub fn with_destinations(state: &State, id: ClientId) -> impl Iterator<Item = ClientId> {
    iter::once(id).chain(state.sides.of(id).values().copied())
}

pub fn define(state: &mut State, client: ClientId, destination: &Destination) {
    let name = destination.name.clone();
    let id = state.sides.of(client).get(&name).copied().unwrap_or_else(|| {
        let own = state.clients.get(&client).map_or(Name::DEFAULT_CLIENT, |client| client.name.clone());
        clients::add(state, own, Some(Side { client, destination: name.clone(), store: false, owed: 0..0 }))
    });
    clients::update(state, id, |row| row.side.iter_mut().for_each(|side| side.store = destination.store));
    if !destination.is_cluster() {
        super::confirms::drop_up_to(state, id, u64::MAX);
    }
    state.sides.of_mut(client).put(name.clone(), id);
    state.registrations.of_mut(id).put(Pattern::ALL, destination.registration());
    state.routes.of_mut(id).put(Pattern::ALL, name.clone());
    outages::forget(state, id, &name);
    state
        .handlers
        .of_mut(id)
        .put(name.clone(), Handler { name, functions: vec![Pattern::ALL], target: destination.target.clone() });
}

/// A destination that holds units cannot be removed, or changed in how it delivers.
pub fn check_empty(state: &State, client: ClientId, name: &Name) -> Result<(), Refusal> {
    let Some(side) = state.sides.of(client).get(name).and_then(|id| state.clients.get(id)) else { return Ok(()) };
    if side.units + side.parked_units == 0 {
        let owes = side.side.as_ref().is_some_and(|side| !side.owed.is_empty()) && !side.scheduler.is_stopped();
        let hint = format!("wait a moment, or to give them up: quorun destination stop {}", quoted(name));
        return if owes {
            Err(Refusal::conflict(format!("destination {name} is still owed confirms")).hint(hint))
        } else {
            Ok(())
        };
    }
    let parked = if side.units == 0 { " --parked" } else { "" };
    Err(Refusal::conflict(format!("destination {name} still has units in its queues, or parked"))
        .hint(format!("let them be sent, or: quorun queue delete '*' --to {}{parked}", quoted(name))))
}

pub fn remove(state: &mut State, client: ClientId, name: &Name) {
    state.sides.of_mut(client).remove(name).into_iter().for_each(|id| clients::remove(state, id));
}

/// Makes a hint about a queue name its destination.
pub fn hint(state: &State, id: ClientId, hint: Option<String>) -> Option<String> {
    let Some(side) = side(state, id) else { return hint };
    let to = quoted(&side.destination);
    Some(match hint?.as_str() {
        "quorun queue registrations" => "quorun destination list".to_owned(),
        "quorun scheduler start" => format!("quorun destination start {to}"),
        other => other
            .strip_prefix("quorun queue ")
            .map_or(other.to_owned(), |rest| format!("quorun queue --to {to} {rest}")),
    })
}

pub fn with_option(state: &State, id: ClientId, refusal: Refusal) -> Refusal {
    let is_done = refusal.hint.as_ref().is_some_and(|hint| hint.contains(" --to "));
    Refusal { hint: if is_done { refusal.hint } else { hint(state, id, refusal.hint) }, ..refusal }
}

pub fn info(state: &State, id: ClientId) -> Option<DestinationInfo> {
    let (row, side, mut target) = (state.clients.get(&id)?, side(state, id)?, target(state, id)?.clone());
    target.hide_secrets();
    Some(DestinationInfo {
        name: side.destination.clone(),
        target: target.to_string(),
        status: scheduler::info(state, id, row).status,
        down: outages::outage(state, id, &side.destination).map(|outage| outage.error.clone()),
        queues: row.queues,
        units: row.units,
        failed_queues: row.failed_queues,
        parked_units: row.parked_units,
        confirms_owed: side.owed.end - side.owed.start,
        totals: row.totals,
    })
}

impl Answers for ListDestinations {
    fn answer(self, state: &State, actor: Actor) -> Result<Vec<DestinationInfo>, Refusal> {
        Ok(state.sides.of(actor.client).values().filter_map(|id| info(state, *id)).collect())
    }
}

/// The destination has answered, so it is not down.
pub fn reached(state: &mut State, id: ClientId) {
    destination(state, id).into_iter().for_each(|name| outages::forget(state, id, &name));
}
