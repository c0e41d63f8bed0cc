//! The ways in which a claim ends: its holder reports, is lost, or is replaced.

use quorun_api::{Failure, Fence, Outcome, WorkerId};

use super::claims::{self, Activation, Claim, Runner, Work};
use crate::jobs::{activations, runs};
use crate::queues::{completion, edits, outages};
use crate::state::State;

/// An outcome whose claim has ended is a resend or a stale owner's. It changes nothing.
pub fn report(state: &mut State, worker: Option<WorkerId>, outcome: Outcome) {
    let is_holder = |claim: &Claim| match claim.runner {
        Runner::Worker(id) => worker == Some(id),
        Runner::Handler(_) => worker.is_none(),
        Runner::Program | Runner::Caller => false,
    };
    if state.claims.get(&outcome.fence).is_some_and(is_holder)
        && let Some(claim) = claims::release(state, outcome.fence)
        && let Work::Units(activation) = &claim.work
    {
        outages::note(state, &claim, activation, &outcome);
        end_task(state, &claim, activation, outcome);
    }
}

fn end_task(state: &mut State, claim: &Claim, activation: &Activation, outcome: Outcome) {
    let Some(run) = activation.run else { return drop(completion::end(state, claim, activation, outcome)) };
    let tids: Vec<_> =
        activation.units.iter().filter_map(|id| Some(state.units.get(claim.client, id)?.tid(state))).collect();
    let ended = completion::end(state, claim, activation, outcome);
    activations::record(state, claim.client, run, &tids, ended);
}

/// Ends a claim whose holder is known to have stopped.
pub fn lose(state: &mut State, fence: Fence, cause: String) {
    let Some(claim) = claims::release(state, fence) else { return };
    match &claim.work {
        Work::Units(_) if claim.runner == Runner::Caller => completion::take_back(state, &claim),
        Work::Units(activation) => {
            end_task(state, &claim, activation, Outcome::failed(fence, Failure::unreached(cause)))
        }
        Work::Run(id) => runs::lose(state, claim.client, *id, cause),
        Work::Edit(unit) => edits::unlock(state, claim.client, *unit),
    }
}

/// Takes a claim's units from a holder that may still be running them.
pub fn replace(state: &mut State, fence: Fence) {
    let Some(claim) = state.claims.get(&fence).cloned() else { return };
    claims::revoke(state, fence);
    completion::take_back(state, &claim);
    if let Work::Units(Activation { run: Some(run), .. }) = claim.work {
        runs::lose(state, claim.client, run, "a forced activation replaced it".to_owned());
    }
}

pub fn expire_claims(state: &mut State) {
    let expired = state.claims.iter().filter(|(_, claim)| claim.expires() <= state.clock().elapsed);
    for (fence, cause) in expired.map(|(fence, claim)| (*fence, cause(state, claim))).collect::<Vec<_>>() {
        lose(state, fence, cause);
    }
}

fn cause(state: &State, claim: &Claim) -> String {
    match claim.node().and_then(|name| state.nodes.get(name)) {
        Some(node) if node.alive && claim.runner.worker().is_some() => {
            format!("the worker was lost while it ran the unit, on node {}", node.renewal.node)
        }
        Some(node) => format!("node {} was out of contact for over {}", node.renewal.node, claim.lost_after),
        None => "the lease ran out".to_owned(),
    }
}
