//! The ways in which a claim ends: its holder reports, or is lost.

use quorun_api::{Failure, Fence, Outcome, WorkerId};

use super::claims::{self, Claim, Runner, Work};
use crate::jobs::runs;
use crate::queues::completion;
use crate::state::State;

/// An outcome whose claim has ended is a resend or a stale owner's. It changes nothing.
pub fn report(state: &mut State, worker: Option<WorkerId>, outcome: Outcome) {
    let is_holder = |claim: &Claim| match claim.runner {
        Runner::Worker(id) => worker == Some(id),
        Runner::Handler(_) => worker.is_none(),
        Runner::Program => false,
    };
    if state.claims.get(&outcome.fence).is_some_and(is_holder)
        && let Some(claim) = claims::release(state, outcome.fence)
    {
        completion::end(state, claim, outcome);
    }
}

/// Ends a claim whose holder is known to have stopped.
pub fn lose(state: &mut State, fence: Fence, cause: String) {
    let Some(claim) = claims::release(state, fence) else { return };
    match claim.work {
        Work::Units(_) => completion::end(state, claim, Outcome::failed(fence, Failure::unreached(cause))),
        Work::Run(id) => runs::lose(state, claim.client, id, cause),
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
        Some(node) if node.alive => format!("the worker was lost while it ran the unit, on node {}", node.renewal.node),
        Some(node) => format!("node {} was out of contact for over {}", node.renewal.node, claim.lost_after),
        None => "the lease ran out".to_owned(),
    }
}
