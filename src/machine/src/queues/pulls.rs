//! An application takes units under a lease, and runs them itself.

use quorun_api::{
    Delivery, EndPull, Fence, Outcome, Pattern, PullUnits, Pulled, ReadPull, Refusal, RenewClaim, Span, limits,
};

use super::readiness::{self, Blocker};
use super::{activation, completion, units, why};
use crate::operations::{Actor, Answers, Changes};
use crate::outbound::sides;
use crate::state::{ClientId, State};
use crate::work::claims::{self, Activation, Claim, Runner, Work};

/// A caller that has died holds its queue for no longer.
const LONGEST_LEASE: Span = Span::minutes(60);

pub fn check_lease(lease: Span) -> Result<(), Refusal> {
    if lease > LONGEST_LEASE {
        return Err(Refusal::invalid(format!("the limit for a lease is {LONGEST_LEASE}; renew it to keep it longer")));
    }
    quorun_api::check_lost_after(lease)
}

/// The claim of a pull or an edit, while it is valid.
pub fn callers_claim(state: &State, client: ClientId, fence: Fence) -> Result<&Claim, Refusal> {
    let claim = state.claims.get(&fence).filter(|claim| {
        sides::owner(state, claim.client) == sides::owner(state, client)
            && claim.runner == Runner::Caller
            && !claim.revoked
    });
    claim.ok_or_else(|| Refusal::conflict(format!("the lease with fence {fence} has ended, so nothing was changed")))
}

fn pull(state: &State, client: ClientId, fence: Fence) -> Result<(&Claim, &Activation), Refusal> {
    match callers_claim(state, client, fence)? {
        claim @ Claim { work: Work::Units(activation), .. } => Ok((claim, activation)),
        _ => Err(Refusal::invalid(format!("fence {fence} is not that of a pull"))),
    }
}

impl Changes for PullUnits {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<Pulled, Refusal> {
        check_lease(self.lease)?;
        limits::BATCH_UNITS.check(self.max as usize)?;
        let Some(first) = units::first_of(state, client, &self.queue).filter(|_| self.max > 0) else {
            return Ok(Pulled { fence: None });
        };
        match readiness::pullable(state, &first, None) {
            Ok(()) => {}
            Err(
                Blocker::Behind(_) | Blocker::After(_) | Blocker::NotBefore(_) | Blocker::Sweep | Blocker::Prepared,
            ) => {
                return Ok(Pulled { fence: None });
            }
            Err(_) => {
                let why = why::explain(state, client, self.queue);
                return Err(Refusal {
                    hint: why.hint,
                    ..Refusal::conflict(format!("nothing can be pulled: {}", why.reason))
                });
            }
        }
        let fits = |unit: &_| readiness::pullable(state, unit, Some(&self.queue)).is_ok();
        let in_hand = activation::batch(state, first, &self.queue, self.max, fits);
        let activation = Activation {
            units: in_hand.iter().map(|unit| unit.id).collect(),
            registration: Pattern::NAMELESS,
            user: None,
            batched: false,
            timeout: Span(0),
            since: state.clock().elapsed,
            run: None,
        };
        let claim = Claim::new(client, None, Runner::Caller, Work::Units(activation), self.lease);
        Ok(Pulled { fence: Some(activation::claim_units(state, claim, in_hand)) })
    }
}

impl Answers for ReadPull {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Vec<Delivery>, Refusal> {
        let (claim, activation) = pull(state, client, self.fence)?;
        Ok(activation::deliveries(state, claim.client, self.fence, activation).0)
    }
}

impl Changes for RenewClaim {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        callers_claim(state, actor.client, self.fence)?;
        claims::renew(state, self.fence);
        Ok(())
    }
}

impl Changes for EndPull {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        let (claim, activation) =
            pull(state, actor.client, self.fence).map(|(claim, activation)| (claim.clone(), activation.clone()))?;
        claims::release(state, self.fence);
        completion::end(
            state,
            &claim,
            &activation,
            Outcome { fence: self.fence, done: self.done, ..Outcome::default() },
        );
        Ok(())
    }
}
