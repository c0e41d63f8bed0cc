//! Notices that an HTTP handler or a destination is down, and lets one attempt at a time find out whether it is back.

use quorun_api::{Failure, FailureKind, Fence, Name, Outcome, Span, Target};
use serde::{Deserialize, Serialize};

use super::completion;
use super::units::UnitId;
use crate::cluster::clock::Elapsed;
use crate::definitions;
use crate::outbound::sides;
use crate::state::{ClientId, State};
use crate::work::claims::{Activation, Claim, Runner};

/// A handler is down once so many different units in a row have not reached it.
const UNITS_IN_A_ROW: usize = 3;
const LONGEST_PAUSE: Span = Span::seconds(5);
const LONGEST_RETRY_AFTER: Span = Span::minutes(60);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// These units have not reached it.
    Doubtful(Vec<UnitId>),
    Down(Outage),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outage {
    pub error: String,
    probes: u32,
    next_probe: Elapsed,
    probe: Option<Fence>,
}

pub fn outage<'a>(state: &'a State, client: ClientId, handler: &Name) -> Option<&'a Outage> {
    if let Health::Down(outage) = state.health.of(client).get(handler)? { Some(outage) } else { None }
}

pub fn handlers_down(state: &State, client: ClientId) -> usize {
    state.health.of(client).values().filter(|health| matches!(health, Health::Down(_))).count()
}

/// Whether a unit may be sent to the handler now.
pub fn admits(state: &State, client: ClientId, handler: &Name) -> bool {
    outage(state, client, handler).is_none_or(|outage| {
        outage.next_probe <= state.clock().elapsed
            && outage.probe.is_none_or(|probe| !state.claims.contains_key(&probe))
    })
}

/// What starts during an outage is its probe.
pub fn started(state: &mut State, fence: Fence) {
    if let Some(Claim { client, runner: Runner::Handler(handler), .. }) = state.claims.get(&fence)
        && let Some(Health::Down(outage)) = state.health.of_mut(*client).get_mut(handler)
    {
        outage.probe = Some(fence);
        outage.probes = outage.probes.saturating_add(1);
    }
}

/// Whether the claim's handler is down.
pub fn affects(state: &State, claim: &Claim) -> bool {
    matches!(&claim.runner, Runner::Handler(handler) if outage(state, claim.client, handler).is_some())
}

/// Takes note of an outcome that a node has reported. A node that is lost says nothing about its handler.
pub fn note(state: &mut State, claim: &Claim, activation: &Activation, outcome: &Outcome) {
    let (client, Runner::Handler(handler)) = (claim.client, &claim.runner) else { return };
    let failed = activation.units.get(outcome.done).copied().zip(outcome.failure.as_ref());
    let target = state.handlers.of(client).get(handler).map(|handler| &handler.target);
    // One unit can make an endpoint answer as if it were down. Another cluster says so only if it is.
    let in_a_row = if matches!(target, Some(Target::Cluster(_))) { 1 } else { UNITS_IN_A_ROW };
    let retries_are_off =
        sides::side(state, client).is_some() && definitions::default_registration(state, client).attempts() == 1;
    let is_probed = !retries_are_off && !matches!(target, None | Some(Target::Command(_)));
    let Some((unit, failure)) = failed.filter(|(_, failure)| is_probed && failure.kind == FailureKind::Unreached)
    else {
        return forget(state, client, handler);
    };
    let (probes, probe) = match state.health.of(client).get(handler).cloned().unwrap_or(Health::Doubtful(Vec::new())) {
        Health::Down(outage) => (outage.probes, outage.probe),
        Health::Doubtful(mut others) => {
            others.retain(|other| *other != unit);
            if others.len() + 1 < in_a_row {
                others.push(unit);
                state.health.of_mut(client).put(handler.clone(), Health::Doubtful(others));
                return;
            }
            others.into_iter().for_each(|other| completion::refund(state, client, other));
            (0, None)
        }
    };
    let pause = completion::backoff(probes.saturating_add(1), LONGEST_PAUSE, unit);
    let next_probe = state.clock().after(pause.max(failure.retry_after.min(LONGEST_RETRY_AFTER)));
    let error = Failure::unreached(&*failure.text).text;
    state.health.of_mut(client).put(handler.clone(), Health::Down(Outage { error, probes, next_probe, probe }));
}

pub fn forget(state: &mut State, client: ClientId, handler: &Name) {
    state.health.of_mut(client).remove(handler);
}
