//! Where ready work waits for a work process, first come, first served.
//!
//! All that is in one lane needs the same things. So if its first cannot start, none can, and it holds up no other.

use std::sync::Arc;

use quorun_api::{Class, Name, Pattern};
use serde::{Deserialize, Serialize};

use crate::state::{ClientId, State};

const MOST_LANES: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    /// The first units of queues. With no functions, it holds those that found no lane of their own.
    /// `despite` is the stop of the scheduler that they were activated in spite of, or 0.
    Units {
        registration: Pattern,
        functions: Arc<[Name]>,
        despite: u64,
    },
    Runs {
        class: Class,
        node: Option<Name>,
        group: Option<Name>,
        /// That of the step which they begin with.
        function: Option<Name>,
        /// Empty, except for runs that have come to the front and found one of these taken. So runs with locks of their own
        /// make no lanes.
        locks: Vec<Name>,
    },
    /// Steps of active runs, which wait for their host or their handler.
    Steps {
        node: Name,
        function: Option<Name>,
    },
    Tasks {
        function: Name,
        group: Option<Name>,
    },
}

impl Lane {
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Units { functions, .. } if functions.is_empty())
    }
}

/// A lane that is not empty.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Line {
    id: u64,
    /// The lowest ticket.
    pub first: u64,
    pub length: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spot {
    pub lane: Lane,
    pub ticket: u64,
}

/// Lanes are held in memory and looked at in each entry, so there is a limit to those that users' names can make.
pub fn has_room_for(state: &State, client: ClientId, lane: &Lane) -> bool {
    let lanes = state.lanes.of(client);
    lanes.len() < MOST_LANES || lanes.contains_key(lane)
}

/// Puts a unit or a run at the back.
pub fn join(state: &mut State, client: ClientId, lane: Lane, id: u64) -> Spot {
    let ticket = state.next_number();
    join_with(state, client, lane, id, ticket)
}

/// Moves a run to the lane that waits for its locks. It keeps its ticket, and so its age.
pub fn await_locks(state: &mut State, client: ClientId, spot: Spot, id: u64, needed: &[Name]) -> Spot {
    leave(state, client, Some(spot.clone()));
    let Spot { mut lane, ticket } = spot;
    if let Lane::Runs { locks, .. } = &mut lane {
        *locks = needed.to_vec();
    }
    state.next_number();
    join_with(state, client, lane, id, ticket)
}

/// A new line is numbered by the counter, which the caller has just raised.
pub fn join_with(state: &mut State, client: ClientId, lane: Lane, id: u64, ticket: u64) -> Spot {
    let new = Line { id: state.last_number(), first: ticket, length: 0 };
    let mut line = state.lanes.of(client).get(&lane).copied().unwrap_or(new);
    (line.first, line.length) = (line.first.min(ticket), line.length + 1);
    state.waiting.insert(client, &(line.id, ticket), id);
    state.lanes.of_mut(client).put(lane.clone(), line);
    Spot { lane, ticket }
}

pub fn leave(state: &mut State, client: ClientId, spot: Option<Spot>) {
    let Some(Spot { lane, ticket }) = spot else { return };
    let Some(mut line) = state.lanes.of(client).get(&lane).copied() else { return };
    state.waiting.remove(client, &(line.id, ticket));
    line.length -= 1;
    if line.length == 0 {
        state.lanes.of_mut(client).remove(&lane);
        return;
    }
    if ticket == line.first {
        line.first = state.waiting.next(client, state.numbered(&line.id, ticket + 1)).map_or(ticket, |(_, next)| next);
    }
    state.lanes.of_mut(client).put(lane, line);
}

pub fn first(state: &State, client: ClientId, lane: &Lane) -> Option<u64> {
    let line = state.lanes.of(client).get(lane)?;
    state.waiting.get(client, &(line.id, line.first))
}
