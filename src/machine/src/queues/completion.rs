//! Commits the outcome of an attempt.

use quorun_api::{Failure, FailureKind, Fence, Name, OnExhausted, Outcome, Registration, Span};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::removal::{self, Ending};
use super::units::{self, Error, StoredUnit, UnitId};
use super::{activation, outages, readiness, sending, traces};
use crate::cluster::clients;
use crate::cluster::timers::{self, Timer};
use crate::definitions;
use crate::operations::Actor;
use crate::outbound::{receiving, sides};
use crate::state::{ClientId, State};
use crate::timings::{self, Stage};
use crate::work::claims::{Activation, Claim, Work};

/// No handler can put its unit off for longer.
const LONGEST_RETRY_AFTER: Span = Span::days(1);

/// How a task ended, once its outcome has been checked.
pub struct Ended {
    pub done: usize,
    pub failure: Option<Failure>,
    /// The queue keeps the work process for its next unit.
    pub goes_on: bool,
}

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub fence: Fence,
    pub node: Option<&'a Name>,
    pub registration: &'a Registration,
}

/// Removes the units that are done, commits what their handler returned, and fails the next one if it says so.
pub fn end(state: &mut State, claim: &Claim, activation: &Activation, outcome: Outcome) -> Ended {
    let (client, Outcome { fence, mut done, mut failure, follow_ups, .. }) = (claim.client, outcome);
    done = done.min(activation.units.len());

    // A refusal here would make the holder resend for ever, so bad follow-ups fail the unit instead.
    let follow_ups = sending::check(state, sides::owner(state, client), follow_ups).map_err(|problem| {
        (done, failure) = (0, Some(Failure::bad_follow_up(&problem)));
    });
    if done == 0 && claim.process.is_some() {
        failure.get_or_insert_with(Failure::no_outcome);
    }
    let (finished, unfinished) = activation.units.split_at(done);
    let failure = failure.filter(|_| !unfinished.is_empty());

    // Follow-ups go in first, so that a queue that gets one is never empty.
    let last = finished.last().and_then(|id| state.units.get(client, id));
    if let (Some(last), Ok(follow_ups)) = (&last, follow_ups) {
        sending::commit(state, Actor { client, user: activation.user.as_ref().unwrap_or(&last.user) }, follow_ups);
    }
    let mut freed = Vec::new();
    for id in finished {
        let Some(unit) = state.units.get(client, id) else { continue };
        freed.extend(
            removal::end(state, unit, Ending::Done(claim.node())).into_iter().filter(|next| next.claim.is_none()),
        );
    }
    clients::update(state, client, |client| client.totals.units_done += done as u64);

    let (took, stages) = (state.clock().since(claim.granted), std::iter::repeat_n(Stage::UnitDone, done));
    for stage in stages.chain(failure.as_ref().map(|_| Stage::UnitFailed)).filter(|_| claim.process.is_some()) {
        timings::note(state, client, stage, Some(&activation.registration), took);
    }
    let failed = unfinished.first().zip(failure.clone());
    put_back(state, client, &unfinished[usize::from(failed.is_some())..]);
    if let Some((unit, failure)) = failed.and_then(|(id, failure)| Some((state.units.get(client, id)?, failure))) {
        let registration = &definitions::registration(state, client, &activation.registration).clone();
        let (unit, attempt) = (StoredUnit { claim: None, ..unit }, Attempt { fence, node: claim.node(), registration });
        if failure.kind == FailureKind::Unreached
            && outages::affects(state, claim)
            && !unit.held
            && unit.direct.is_none()
        {
            wait_for_handler(state, unit, failure, attempt)
        } else {
            fail(state, unit, failure, attempt)
        }
    }

    let mut goes_on = false;
    for next in freed {
        match (&claim.process, &last) {
            (Some(process), Some(last)) if next.queues.contains(&last.queues[0]) => {
                goes_on |= activation::go_on(state, next, process, activation)
            }
            _ => readiness::settle(state, next),
        }
    }
    Ended { done, failure, goes_on }
}

/// Takes a running claim's units from it, with no error.
pub fn take_back(state: &mut State, claim: &Claim) {
    if let Work::Units(activation) = &claim.work {
        put_back(state, claim.client, &activation.units);
    }
}

fn put_back(state: &mut State, client: ClientId, in_hand: &[UnitId]) {
    in_hand.iter().for_each(|id| _ = readiness::settle_unit(state, client, *id, |unit| unit.claim = None));
}

/// Keeps the error on the unit, which blocks its queues until a retry is due or an operator acts.
pub fn fail(state: &mut State, mut unit: StoredUnit, mut failure: Failure, attempt: Attempt) {
    if unit.held {
        failure = Failure::crash(format!("on hold, and not finished: {}", failure.text));
    }
    if unit.direct.is_some() && !unit.held {
        clients::update(state, unit.client, |client| client.totals.attempts_failed += 1);
        return receiving::fail(
            state,
            unit,
            Failure { retry_after: failure.retry_after, ..Failure::new(failure.kind, failure.text) },
        );
    }
    let (registration, is_retried) = (attempt.registration, failure.kind.is_retried());
    unit.spent = unit.spent.saturating_add(1);
    let is_exhausted = is_retried && unit.spent >= registration.attempts();
    let pause = backoff(unit.spent, registration.pause(), unit.id).max(failure.retry_after.min(LONGEST_RETRY_AFTER));
    record(state, &mut unit, failure, attempt, (is_retried && !is_exhausted).then_some(pause));
    if is_exhausted && registration.on_exhausted == OnExhausted::Park {
        removal::park(state, unit, None);
    } else {
        readiness::settle(state, unit);
    }
}

/// Spends no attempt. The unit goes to the back of its lane, which the handler's outage holds up.
fn wait_for_handler(state: &mut State, mut unit: StoredUnit, failure: Failure, attempt: Attempt) {
    record(state, &mut unit, failure, attempt, Some(Span(0)));
    readiness::settle(state, unit);
}

fn record(state: &mut State, unit: &mut StoredUnit, failure: Failure, attempt: Attempt, retry_in: Option<Span>) {
    let retry_at = retry_in.map(|pause| state.clock().after(pause));
    if let Some(due) = retry_at.filter(|due| *due > state.clock().elapsed) {
        timers::at_elapsed(state, unit.client, due, Timer::Retry(unit.id));
    }
    clients::update(state, unit.client, |client| client.totals.attempts_failed += 1);
    let error = Error {
        failure: Failure::new(failure.kind, failure.text),
        time: state.clock().wall,
        fence: attempt.fence,
        retry_at,
    };
    traces::note_failure(unit, &error, attempt.node);
    units::set_error(state, unit, Some(error));
}

/// The pause after the nth failure: under a second at first, then doubling up to `longest`. Up to a quarter is taken
/// off, by a hash, so that units that failed together do not all come back together.
pub fn backoff(failures: u32, longest: Span, seed: u64) -> Span {
    let full = 800u64.saturating_mul(2u64.saturating_pow(failures.saturating_sub(1))).min(longest.0);
    Span(full - xxh3_64_with_seed(&failures.to_be_bytes(), seed) % (full / 4 + 1))
}

/// Gives back the attempt that a unit spent on a handler that has turned out to be down.
pub fn refund(state: &mut State, client: ClientId, id: UnitId) {
    let now = state.clock().elapsed;
    readiness::settle_unit(state, client, id, |unit| {
        if let Some(error) = unit.error.as_mut().filter(|error| error.failure.kind == FailureKind::Unreached) {
            error.retry_at = Some(now);
            unit.spent = unit.spent.saturating_sub(1);
        }
    });
}
