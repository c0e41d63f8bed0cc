//! Stores units, and their places in queues.
//!
//! A unit's id is its sequence number in each of its queues. All queues so agree on one order, and units in several
//! queues cannot wait for each other in a circle.

use std::sync::Arc;

use quorun_api::encoding::is_default;
use quorun_api::{Call, FailedAttempt, Failure, Fence, Name, NoSend, Place, QueueName, QueueStatus, Tid, Time};
use serde::{Deserialize, Serialize};

use super::removal::Parking;
use super::{tids, waits};
use crate::cluster::clients;
use crate::cluster::clock::{Clock, Elapsed};
use crate::outbound::sides;
use crate::queues::readiness;
use crate::state::{ClientId, State};
use crate::work::lanes::{self, Spot};

pub type UnitId = u64;

/// A queue exists while it holds units.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Queue {
    pub first: UnitId,
    pub depth: u64,
    /// The counter when `first` last changed, which tells whether that was before or after a sweep's command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advanced: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub activated: Activated,
    /// How many of its units are being edited.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edits: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub flow: Flow,
    /// Units before this number are sent though they are NOSENDS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub released: u64,
}

/// Lasts until the queue is empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activated {
    /// If it is registered.
    #[default]
    ByScheduler,
    /// Registered or not, and in spite of this stop of the scheduler.
    ByHand {
        despite: u64,
    },
    Withheld,
}

/// The units that have left a queue since a recent moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow(Option<(Elapsed, u64)>);

impl Flow {
    const WINDOW: u64 = 60_000;

    fn count(&mut self, clock: &Clock) {
        self.0 = Some(match self.0.map(|(since, units)| (since, clock.since(since).0, units + 1)) {
            Some((since, ..=Self::WINDOW, units)) => (since, units),
            // Forgets the older half, which keeps the rate.
            Some((_, span, units)) if span <= 2 * Self::WINDOW => (clock.elapsed - span / 2, units / 2),
            _ => (clock.elapsed, 0),
        });
    }

    pub fn per_second(&self, clock: &Clock) -> Option<f64> {
        let (span, units) = self.0.map(|(since, units)| (clock.since(since).0, units))?;
        (units > 0 && (1..=2 * Self::WINDOW).contains(&span)).then(|| 1000.0 * units as f64 / span as f64)
    }
}

/// A unit without its calls, which are stored apart and read only to deliver them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredUnit {
    pub client: ClientId,
    pub id: UnitId,
    /// The TID, if it does not follow from the id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tid: Option<Tid>,
    /// The id that it had first, if it has been restored. Its calls are stored under that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<UnitId>,
    pub queues: Arc<[QueueName]>,
    /// Each function that it calls, once.
    pub functions: Arc<[Name]>,
    pub user: Name,
    pub sent: Time,
    /// About the bytes that a delivery of it takes.
    pub weight: usize,
    /// In how many of its queues it is not yet first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub behind: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    /// How often it was handed out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: u32,
    /// The failures that count against the registration's attempts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Box<Error>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Fence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spot: Option<Spot>,
    /// The last few.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: Vec<FailedAttempt>,
    /// Its handler has said "partly done, do not run me again".
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: bool,
    /// An operator has named it to run once more, held or not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Fence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked: Option<Box<Parking>>,
    /// The id under which its client, not its side, holds the calls that it shares with other receivers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<UnitId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_queue: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nosend: Option<NoSend>,
    /// While its transaction is undecided, from when that is an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared: Option<Elapsed>,
    /// The periodic message that it comes from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub periodic: Option<Name>,
    /// If another cluster has it run directly, the fence of that cluster's attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direct: Option<Fence>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error {
    pub failure: Failure,
    pub time: Time,
    /// The fence of the attempt, which tells whether it came before or after a sweep's command.
    pub fence: Fence,
    pub retry_at: Option<Elapsed>,
}

impl Error {
    pub fn status(&self) -> QueueStatus {
        self.failure.kind.status(self.retry_at.is_some())
    }
}

impl StoredUnit {
    pub fn origin(&self) -> UnitId {
        self.origin.unwrap_or(self.id)
    }

    pub fn calls(&self, state: &State) -> Vec<Call> {
        let (client, id) = self.calls_key(state);
        state.calls.get(client, &id).map(|calls| calls.to_vec()).unwrap_or_default()
    }

    fn calls_key(&self, state: &State) -> (ClientId, UnitId) {
        self.shared.map_or((self.client, self.origin()), |id| (sides::owner(state, self.client), id))
    }

    /// The inbound queues in which its destination is to store it. None if it is run there directly, or is not outbound.
    pub fn store_in(&self, state: &State) -> Option<Vec<QueueName>> {
        let own = || self.queues.iter().filter(|queue| !queue.is_nameless()).cloned().collect();
        let named = self.target_queue.clone().map(|queue| vec![queue.into()]);
        sides::side(state, self.client).and_then(|side| named.or_else(|| side.store.then(own)))
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.queues.iter().map(|name| Place { name: name.clone(), sequence: self.id })
    }

    pub fn is_on_hold(&self) -> bool {
        self.held && !self.cleared
    }

    pub fn tid(&self, state: &State) -> Tid {
        self.tid.clone().unwrap_or_else(|| tids::generated(state, self.id))
    }
}

pub fn first_of(state: &State, client: ClientId, queue: &QueueName) -> Option<StoredUnit> {
    state.units.get(client, &state.queues.get(client, queue)?.first)
}

/// The ids of a queue's units, from `from` on.
pub fn positions<'a>(
    state: &'a State,
    client: ClientId,
    queue: &QueueName,
    from: UnitId,
) -> impl Iterator<Item = UnitId> + use<'a> {
    state.positions.scan(client, state.numbered(queue, from)).map(|((_, id), ())| id)
}

pub fn save(state: &mut State, unit: StoredUnit) {
    state.units.put(unit.client, &unit.id.clone(), unit);
}

pub fn update_queue(state: &mut State, client: ClientId, name: &QueueName, change: impl FnOnce(&mut Queue)) {
    if let Some(mut queue) = state.queues.get(client, name) {
        change(&mut queue);
        state.queues.put(client, name, queue);
    }
}

/// Puts a new unit into its queues, by its id: at the back, unless that was reserved. The caller settles it.
pub fn enqueue(state: &mut State, unit: &mut StoredUnit) {
    let (client, id) = (unit.client, unit.id);
    let mut new_queues = 0;
    for name in unit.queues.iter() {
        state.positions.insert(client, &(name.clone(), id), ());
        match state.queues.get(client, name) {
            Some(queue) if id < queue.first => {
                state.queues.put(client, name, Queue { first: id, depth: queue.depth + 1, ..queue });
                readiness::settle_unit(state, client, queue.first, |passed| passed.behind += 1);
            }
            Some(queue) => {
                unit.behind += 1;
                state.queues.put(client, name, Queue { depth: queue.depth + 1, ..queue });
            }
            None => {
                new_queues += 1;
                state.queues.insert(client, name, Queue { first: id, depth: 1, ..Queue::default() });
            }
        }
    }
    state.units.insert(client, &id, unit.clone());
    clients::update(state, client, |client| {
        client.units += 1;
        client.bytes += unit.weight as u64;
        client.queues += new_queues;
    });
}

/// Takes a unit out of all its queues. Returns the units that are now first in all of theirs, for the caller to settle.
#[must_use]
pub fn dequeue(state: &mut State, unit: &mut StoredUnit) -> Vec<StoredUnit> {
    let (client, id) = (unit.client, unit.id);
    lanes::leave(state, client, unit.spot.take());
    set_error(state, unit, None);

    let (mut emptied, mut advanced) = (0, Vec::new());
    for name in unit.queues.iter() {
        state.positions.remove(client, &(name.clone(), id));
        let Some(mut queue) = state.queues.get(client, name).filter(|queue| queue.depth > 1) else {
            state.queues.remove(client, name);
            waits::queue_emptied(state, client, name);
            emptied += 1;
            continue;
        };
        queue.depth -= 1;
        if queue.first == id {
            queue.first = state.positions.next(client, state.numbered(name, id + 1)).map_or(id, |(_, next)| next);
            queue.advanced = state.last_number();
            queue.flow.count(state.clock());
            advanced.push(queue.first);
        }
        state.queues.put(client, name, queue);
    }
    clients::update(state, client, |client| {
        client.units -= 1;
        client.bytes = client.bytes.saturating_sub(unit.weight as u64);
        client.queues -= emptied;
    });

    advanced.sort_unstable();
    let advance = |queues: &[UnitId]| {
        let mut next = state.units.get(client, &queues[0])?;
        next.behind -= queues.len();
        save(state, next.clone());
        (next.behind == 0).then_some(next)
    };
    advanced.chunk_by(UnitId::eq).filter_map(advance).collect()
}

/// Removes a unit that is in no queue any more.
pub fn erase(state: &mut State, unit: &StoredUnit) {
    state.units.remove(unit.client, &unit.id);
    drop_calls(state, unit);
}

/// Calls that receivers share are stored for the first, and counted for each.
pub fn store_calls(state: &mut State, unit: &StoredUnit, calls: Vec<Call>) {
    let (client, id) = unit.calls_key(state);
    let sharers = unit.shared.map_or(0, |id| state.sharers.get(client, &id).unwrap_or(0));
    unit.shared.into_iter().for_each(|id| state.sharers.put(client, &id, sharers + 1));
    if sharers == 0 {
        state.calls.insert(client, &id, calls.into());
    }
}

pub fn drop_calls(state: &mut State, unit: &StoredUnit) {
    let (client, id) = unit.calls_key(state);
    match unit.shared.and_then(|id| state.sharers.get(client, &id)) {
        Some(sharers @ 2..) => return state.sharers.put(client, &id, sharers - 1),
        Some(_) => state.sharers.remove(client, &id),
        None => {}
    }
    state.calls.remove(client, &id);
}

/// Only a unit that is first in all its queues can have an error, so it is the error of each. The caller saves it.
pub fn set_error(state: &mut State, unit: &mut StoredUnit, error: Option<Error>) {
    match (&unit.error, &error) {
        (None, Some(_)) => {
            unit.queues.iter().for_each(|queue| state.failed.insert(unit.client, queue, ()));
            clients::update(state, unit.client, |client| client.failed_queues += unit.queues.len() as u64);
        }
        (Some(_), None) => {
            unit.queues.iter().for_each(|queue| state.failed.remove(unit.client, queue));
            clients::update(state, unit.client, |client| client.failed_queues -= unit.queues.len() as u64);
        }
        _ => {}
    }
    unit.error = error.map(Box::new);
}
