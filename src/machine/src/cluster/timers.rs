//! Things to do later. A timer is never cancelled: when it fires, its rule checks whether it still applies.

use quorun_api::{Fence, Name, Span, Tid, Time};
use serde::{Deserialize, Serialize};

use super::clock::{Clock, Elapsed};
use super::{clients, producers, scheduler};
use crate::jobs::JobTimer;
use crate::outbound::receiving;
use crate::queues::units::UnitId;
use crate::queues::{edits, periodic, prepared, readiness, tids, traces};
use crate::state::key::Range;
use crate::state::{ClientId, State};

const ELAPSED: usize = 0;
const WALL: usize = 1;

/// The rows that one tick may touch for each clock.
const BUDGET: usize = 500;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timer {
    Producer(u64),
    /// A user's idempotency key.
    Key((Name, Tid)),
    Retry(UnitId),
    NotBefore(UnitId),
    Tid(Tid),
    Trace(Tid),
    Edit(Tid, Fence),
    /// Only causes a log entry, at the end of which a rate is looked at again.
    Dispatch,
    Jobs(JobTimer),
    /// A unit that is run directly has had its time to start.
    NoRoom(UnitId),
    /// A prepared transaction's decision has been kept for long enough.
    Decision(u64),
    Periodic(Name),
    /// The settings for periodic messages have changed, and those from this one on have yet to learn of it.
    AllPeriodic(Option<Name>),
}

/// For each clock, a time no later than the client's first timer. Scans start there, past the fired ones.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct NextTimers([Option<u64>; 2]);

impl NextTimers {
    pub fn due_in(&self, clock: &Clock) -> Option<Span> {
        [ELAPSED, WALL]
            .into_iter()
            .filter_map(|which| Some(Span(self.0[which]?.saturating_sub(now(clock, which)))))
            .min()
    }
}

fn now(clock: &Clock, which: usize) -> u64 {
    if which == WALL { clock.wall.0 } else { clock.elapsed }
}

pub fn at_elapsed(state: &mut State, client: ClientId, due: Elapsed, timer: Timer) {
    set(state, client, ELAPSED, due, timer);
}

pub fn at_wall(state: &mut State, client: ClientId, due: Time, timer: Timer) {
    set(state, client, WALL, due.0, timer);
}

fn set(state: &mut State, client: ClientId, which: usize, due: u64, timer: Timer) {
    // One that is set while others fire must come after them.
    let (due, unique) = (due.max(now(state.clock(), which)), state.next_number());
    state.timers.insert(client, &(which as u64, (due, unique)), timer);
    tick_by(state, client, which, due);
}

fn tick_by(state: &mut State, client: ClientId, which: usize, due: u64) {
    if next(state, client, which).is_none_or(|next| due < next) {
        clients::update(state, client, |client| client.scheduler.timers.0[which] = Some(due));
        scheduler::wake(state, client);
    }
}

fn next(state: &State, client: ClientId, which: usize) -> Option<u64> {
    state.clients.get(&client)?.scheduler.timers.0[which]
}

/// Those that are set on the wall clock, the next first.
pub fn coming(state: &State, client: ClientId) -> impl Iterator<Item = (Time, Timer)> {
    let from = (WALL as u64, (next(state, client, WALL).unwrap_or(u64::MAX), 0));
    state.timers.scan(client, Range::under(&from.0).from(&from)).map(|((_, (due, _)), timer)| (Time(due), timer))
}

pub fn fire_due(state: &mut State, client: ClientId) {
    for which in [ELAPSED, WALL] {
        let now = now(state.clock(), which);
        let Some(start) = next(state, client, which).filter(|next| *next <= now) else { continue };
        let mut from = (which as u64, (start, 0));
        let mut spent = 0;
        let next = loop {
            let first = state.timers.scan(client, Range::under(&from.0).from(&from)).next();
            let Some((key @ (_, (due, _)), timer)) = first else { break None };
            if due > now || spent >= BUDGET {
                break Some(due);
            }
            state.timers.remove(client, &key);
            spent += fire(state, client, timer);
            from = key;
        };
        clients::update(state, client, |client| client.scheduler.timers.0[which] = next);
    }
}

/// Returns about how many rows that touched.
fn fire(state: &mut State, client: ClientId, timer: Timer) -> usize {
    match timer {
        Timer::Producer(id) => producers::forget_when_idle(state, id),
        Timer::Key(key) => super::resends::forget(state, &key),
        Timer::Tid(tid) => tids::expire(state, client, &tid),
        Timer::Trace(tid) => traces::expire(state, client, &tid),
        Timer::Edit(tid, fence) => edits::expire(state, client, tid, fence),
        Timer::Dispatch => {}
        Timer::NoRoom(unit) => receiving::turn_away(state, client, unit),
        Timer::Decision(id) => return prepared::forget(state, client, id),
        Timer::Periodic(name) => periodic::plan(state, client, &name),
        Timer::AllPeriodic(from) => return periodic::plan_some(state, client, from),
        Timer::Jobs(timer) => return timer.fire(state, client),
        Timer::Retry(unit) => return readiness::settle_unit(state, client, unit, |_| {}),
        Timer::NotBefore(unit) => return readiness::settle_unit(state, client, unit, |unit| unit.not_before = None),
    }
    1
}
