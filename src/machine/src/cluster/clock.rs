//! Time, as the log tells it.

use quorun_api::{Name, Span, Time};
use serde::{Deserialize, Serialize};

use super::clients;
use crate::state::State;

/// The leader's monotonic clock and the voters' wall clock, read when the leader made a log entry.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    pub leader: Leader,
    /// Milliseconds from any start. Only those of the same leader can be compared.
    pub monotonic: u64,
    pub wall: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leader {
    pub term: u64,
    pub member: u64,
}

/// A point in elapsed time, in milliseconds.
pub type Elapsed = u64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Clock {
    /// Adds up the leaders' monotonic time, and stands still between leaders. It is never ahead of real time, so a
    /// lease that has ended by this clock has really ended. Leases, retries and retention use it.
    pub elapsed: Elapsed,
    /// May step, also backwards.
    pub wall: Time,
    /// The first entry's wall time, which tells this cluster's TIDs from another's.
    pub founded: Time,
    pub leader: Option<Leader>,
    monotonic: u64,
}

impl Clock {
    pub fn after(&self, span: Span) -> Elapsed {
        self.elapsed.saturating_add(span.0)
    }

    pub fn since(&self, earlier: Elapsed) -> Span {
        Span(self.elapsed.saturating_sub(earlier))
    }

    pub fn until(&self, later: Elapsed) -> Span {
        Span(later.saturating_sub(self.elapsed))
    }
}

pub fn advance(state: &mut State, stamp: Stamp) {
    let clock = &mut state.globals.clock;
    let previous = clock.leader.replace(stamp.leader);
    if previous != clock.leader {
        clock.monotonic = stamp.monotonic;
    }
    clock.elapsed += stamp.monotonic.saturating_sub(clock.monotonic);
    clock.monotonic = clock.monotonic.max(stamp.monotonic);
    clock.wall = stamp.wall;
    if previous.is_none() {
        clock.founded = stamp.wall;
        crate::access::users::found(state);
        clients::create(state, Name::DEFAULT_CLIENT);
    }
}
