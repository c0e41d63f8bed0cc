//! Where ready work waits for a work process, first come, first served.
//!
//! All that is in one lane needs the same things. So if its first cannot start, none can, and it holds up no other.

use std::sync::Arc;

use quorun_api::{Class, Name, Pattern};
use serde::{Deserialize, Serialize};

use crate::state::{ClientId, State};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    /// The first units of queues. With no functions, it holds those that found no lane of their own. `despite` is the stop of the scheduler that they were activated in spite of, or 0.
    Units {
        registration: Pattern,
        functions: Arc<[Name]>,
        despite: u64,
    },
    Runs {
        class: Class,
        node: Option<Name>,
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
    ticket: u64,
}

/// Puts a unit or a run at the back.
pub fn join(state: &mut State, client: ClientId, lane: Lane, id: u64) -> Spot {
    let ticket = state.next_number();
    let mut line = state.lanes.of(client).get(&lane).copied().unwrap_or(Line { id: ticket, first: ticket, length: 0 });
    line.length += 1;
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
        let next = state.waiting.scan(client, state.numbered(&line.id, ticket + 1)).next();
        line.first = next.map_or(ticket, |((_, ticket), _)| ticket);
    }
    state.lanes.of_mut(client).put(lane, line);
}

pub fn first(state: &State, client: ClientId, lane: &Lane) -> Option<u64> {
    let line = state.lanes.of(client).get(lane)?;
    state.waiting.get(client, &(line.id, line.first))
}
