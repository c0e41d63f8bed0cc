//! A registration's caps, and its turn among the others.

use quorun_api::{Pattern, Registration};
use serde::{Deserialize, Serialize};

use super::placement::Shortage;
use crate::cluster::timers::{self, Timer};
use crate::state::{ClientId, State};

/// A rate may catch up on this much, in microseconds, since units start only as often as entries commit.
const SLACK: u64 = 10_000;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pace {
    /// When it last got a work process.
    turn: u64,
    /// When its rate allows the next unit, in microseconds of elapsed time.
    next_start: u64,
}

fn pace(state: &State, client: ClientId, registration: &Pattern) -> Pace {
    state.paces.of(client).get(registration).copied().unwrap_or_default()
}

fn micros(state: &State) -> u64 {
    state.clock().elapsed.saturating_mul(1000)
}

pub fn turn(state: &State, client: ClientId, registration: &Pattern) -> u64 {
    pace(state, client, registration).turn
}

pub fn take_turn(state: &mut State, client: ClientId, registration: &Pattern, turn: u64) {
    let pace = Pace { turn, ..pace(state, client, registration) };
    state.paces.of_mut(client).put(registration.clone(), pace);
}

pub fn check_caps(state: &State, client: ClientId, terms: &Registration) -> Result<(), Shortage> {
    if terms.max_active.is_some_and(|most| state.load.of_registration(client, &terms.pattern) >= most) {
        return Err(Shortage::MaxActive);
    }
    if terms.rate.is_some() && pace(state, client, &terms.pattern).next_start > micros(state) {
        return Err(Shortage::Rate);
    }
    Ok(())
}

pub fn count_starts(state: &mut State, client: ClientId, terms: &Registration, units: usize) {
    let Some(rate) = terms.rate else { return };
    let mut pace = pace(state, client, &terms.pattern);
    let from = pace.next_start.max(micros(state).saturating_sub(SLACK));
    pace.next_start = from + (units as u64 * 1_000_000).div_ceil(rate.max(1).into());
    if pace.next_start > micros(state) {
        timers::at_elapsed(state, client, pace.next_start.div_ceil(1000), Timer::Dispatch);
    }
    state.paces.of_mut(client).put(terms.pattern.clone(), pace);
}

pub fn forget(state: &mut State, client: ClientId, registration: &Pattern) {
    state.paces.of_mut(client).remove(registration);
}
