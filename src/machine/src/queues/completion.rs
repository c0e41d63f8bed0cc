//! Commits the outcome of an attempt.

use quorun_api::{Failure, Fence, Outcome, Registration, Span};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::units::{self, Error, StoredUnit};
use super::{activation, readiness, sending, tids};
use crate::cluster::clients;
use crate::cluster::timers::{self, Timer};
use crate::definitions;
use crate::operations::Actor;
use crate::state::State;
use crate::work::claims::{Claim, Work};

/// Removes the units that are done, commits what their handler returned, and fails the next one if it says so.
pub fn end(state: &mut State, claim: Claim, outcome: Outcome) {
    let Claim { client, work: Work::Units(activation), process, .. } = claim else { return };
    let Outcome { fence, mut done, mut failure, follow_ups } = outcome;
    done = done.min(activation.units.len());

    // A refusal here would make the holder resend for ever, so bad follow-ups fail the unit instead.
    let follow_ups = sending::check(state, client, follow_ups).map_err(|problem| {
        (done, failure) = (0, Some(Failure::bad_follow_up(&problem)));
    });
    if done == 0 {
        failure.get_or_insert_with(|| Failure::crash("the handler reported neither success nor failure"));
    }

    let (mut freed, mut last) = (Vec::new(), None);
    for id in &activation.units[..done] {
        let Some(unit) = state.units.get(client, id) else { continue };
        tids::executed(state, &unit);
        last = Some((unit.user.clone(), unit.queues[0].clone()));
        freed.extend(units::remove(state, unit).into_iter().filter(|next| next.claim.is_none()));
    }
    clients::update(state, client, |client| client.totals.units_done += done as u64);

    let registration = definitions::registration(state, client, &activation.registration).clone();
    for id in activation.units[done..].iter().rev() {
        let Some(unit) = state.units.get(client, id).map(|unit| StoredUnit { claim: None, ..unit }) else { continue };
        match failure.take_if(|_| *id == activation.units[done]) {
            Some(failure) => fail(state, unit, fence, failure, &registration),
            None => readiness::settle(state, unit),
        }
    }

    let Some((user, queue)) = last else { return };
    for next in freed {
        match &process {
            Some(process) if next.queues.contains(&queue) => activation::go_on(state, next, process, &activation),
            _ => readiness::settle(state, next),
        }
    }
    if let Ok(follow_ups) = follow_ups {
        sending::commit(state, Actor { client, user: &user }, follow_ups);
    }
}

/// Keeps the error on the unit, which blocks its queues until a retry is due or an operator acts.
pub fn fail(state: &mut State, mut unit: StoredUnit, fence: Fence, failure: Failure, registration: &Registration) {
    let failure = Failure { retry_after: failure.retry_after, ..Failure::new(failure.kind, failure.text) };
    unit.spent = unit.spent.saturating_add(1);
    let retried = failure.kind.is_retried() && unit.spent < registration.attempts();
    let pause = backoff(unit.spent, registration.pause(), unit.id).max(failure.retry_after);
    let retry_at = retried.then(|| state.clock().after(pause));
    if let Some(due) = retry_at {
        timers::at_elapsed(state, unit.client, due, Timer::Retry(unit.id));
    }
    clients::update(state, unit.client, |client| client.totals.attempts_failed += 1);
    units::set_error(state, &mut unit, Some(Error { failure, time: state.clock().wall, fence, retry_at }));
    readiness::settle(state, unit);
}

/// The pause after the nth failure: under a second at first, then doubling up to `longest`. Up to a quarter is taken
/// off, by a hash, so that units that failed together do not all come back together.
pub fn backoff(failures: u32, longest: Span, seed: u64) -> Span {
    let full = 800u64.saturating_mul(2u64.saturating_pow(failures.saturating_sub(1))).min(longest.0);
    Span(full - xxh3_64_with_seed(&failures.to_be_bytes(), seed) % (full / 4 + 1))
}
