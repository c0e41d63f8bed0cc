//! The ways in which a claim ends: its holder reports, is lost, or is replaced.

use itertools::Itertools;
use quorun_api::{Failure, FailureKind, Fence, Outcome, Payload, TaskResult, WorkerId};

use super::claims::{self, Activation, Claim, Runner, Work};
use crate::access::audit;
use crate::jobs::runs::Verdict;
use crate::jobs::steps::Exit;
use crate::jobs::{activations, events, steps, tasks};
use crate::operations::Actor;
use crate::outbound::sides;
use crate::queues::{completion, edits, outages, sending};
use crate::state::State;

/// An outcome whose claim has ended is a resend or a stale owner's. It changes nothing.
pub fn report(state: &mut State, worker: Option<WorkerId>, user: Option<&quorun_api::Name>, mut outcome: Outcome) {
    if quorun_faults::is_planted("no-fence") {
        outcome.fence = state
            .claims
            .range(outcome.fence..)
            .find(|(_, it)| it.runner.worker().is_some())
            .map_or(0, |(fence, _)| *fence);
    }
    let is_holder = |claim: &Claim| match claim.runner {
        Runner::Worker(id) => worker == Some(id) || quorun_faults::is_planted("no-fence"),
        Runner::Handler(_) => worker.is_none(),
        Runner::Program | Runner::Nobody | Runner::Caller => false,
    };
    if state.claims.get(&outcome.fence).is_some_and(is_holder)
        && let Some(claim) = claims::release(state, outcome.fence)
    {
        if let Work::Units(activation) = &claim.work {
            outages::note(state, &claim, activation, &outcome);
        }
        // A refusal here would make the holder resend for ever, so what is wrong fails the work instead.
        let checked =
            outcome.check().and_then(|()| events::check(state, sides::owner(state, claim.client), &outcome.events));
        let permitted = user.map_or(Ok(()), |user| {
            crate::access::Rights::of(state, Actor { client: claim.client, user }).returns(&outcome)
        });
        let failed = |problem| Outcome::failed(outcome.fence, Failure::bad_follow_up(&problem));
        let outcome = permitted.and(checked).err().map(failed).unwrap_or(outcome);
        end(state, &claim, outcome);
    }
}

/// A node reports on an external step.
pub fn exited(state: &mut State, fence: Fence, exit: Exit) {
    if state.claims.get(&fence).is_some_and(|claim| claim.runner == Runner::Program)
        && let Some(Claim { client, work: Work::Step(id, _), .. }) = claims::release(state, fence)
    {
        let verdict = match exit {
            Exit::Code(0) | Exit::Started(_) => Verdict::Done,
            Exit::Lost => Verdict::Lost(exit.to_string()),
            _ => Verdict::Failed(Failure::crash(exit.to_string()).text),
        };
        steps::step_ended(state, client, id, fence, Some(&exit), verdict);
    }
}

fn end(state: &mut State, claim: &Claim, mut outcome: Outcome) {
    let (client, fence, raises) = (claim.client, outcome.fence, std::mem::take(&mut outcome.events));
    let user = match &claim.work {
        Work::Units(activation) => {
            activation.user.clone().or_else(|| Some(state.units.get(client, activation.units.first()?)?.user))
        }
        Work::Step(id, _) | Work::Task(id, _) => state.runs.get(client, id).map(|run| run.info.user),
        Work::Run(_) | Work::Edit(_) => None,
    };
    let Some(user) = user else { return };
    let actor = Actor { client: sides::owner(state, client), user: &user };
    let is_done = match &claim.work {
        Work::Units(activation) => end_units(state, claim, activation, outcome),
        work => {
            let result = commit_call(state, actor, outcome);
            let is_done = result.is_ok();
            match (work, result) {
                (Work::Task(id, number), result) => tasks::ended(state, client, (*id, *number), fence, result),
                (Work::Step(id, _), result) => steps::step_ended(state, client, *id, fence, None, verdict(result)),
                _ => {}
            }
            is_done
        }
    };
    raises.into_iter().filter(|_| is_done).for_each(|raise| drop(events::raise(state, actor, raise)));
}

/// Returns whether any unit is done.
fn end_units(state: &mut State, claim: &Claim, activation: &Activation, outcome: Outcome) -> bool {
    let Some(run) = activation.run else { return completion::end(state, claim, activation, outcome).done > 0 };
    let tids: Vec<_> =
        activation.units.iter().filter_map(|id| Some(state.units.get(claim.client, id)?.tid(state))).collect();
    let ended = completion::end(state, claim, activation, outcome);
    let is_done = ended.done > 0;
    activations::record(state, claim.client, run, &tids, ended);
    is_done
}

/// Commits the units that a function step or a task has returned.
fn commit_call(state: &mut State, actor: Actor, outcome: Outcome) -> TaskResult {
    if outcome.done == 0 {
        let failure = outcome.failure.unwrap_or_else(Failure::no_outcome);
        return Err(Failure::new(failure.kind, failure.text));
    }
    let follow_ups =
        sending::check(state, actor.client, outcome.follow_ups).map_err(|problem| Failure::bad_follow_up(&problem))?;
    sending::commit(state, actor, follow_ups);
    Ok(outcome.result.unwrap_or(Payload::NULL))
}

fn verdict(result: TaskResult) -> Verdict {
    match result {
        Ok(_) => Verdict::Done,
        Err(Failure { kind: FailureKind::Lost, text, .. }) => Verdict::Lost(text),
        Err(failure) => Verdict::Failed(failure.text),
    }
}

/// Ends a claim whose holder is known to have stopped.
pub fn lose(state: &mut State, fence: Fence, cause: String) {
    let Some(claim) = claims::release(state, fence) else { return };
    match &claim.work {
        Work::Units(_) if claim.runner == Runner::Caller => completion::take_back(state, &claim),
        Work::Units(_) => end(state, &claim, Outcome::failed(fence, Failure::unreached(cause))),
        Work::Step(..) | Work::Task(..) => {
            end(state, &claim, Outcome::failed(fence, Failure::new(FailureKind::Lost, cause)))
        }
        Work::Run(id) => steps::seat_lost(state, claim.client, *id, cause),
        Work::Edit(unit) => edits::unlock(state, claim.client, *unit),
    }
}

/// Takes a claim's units from a holder that may still be running them.
pub fn replace(state: &mut State, fence: Fence) {
    let Some(claim) = state.claims.get(&fence).cloned() else { return };
    claims::revoke(state, fence);
    completion::take_back(state, &claim);
    if let Work::Units(Activation { run: Some(run), .. }) = claim.work {
        activations::replaced(state, claim.client, run);
    }
}

pub fn expire_claims(state: &mut State) {
    let expired = state.claims.iter().filter(|(_, claim)| claim.expires() <= state.clock().elapsed);
    let expired: Vec<_> = expired.map(|(fence, claim)| (*fence, cause(state, claim))).collect();
    for (count, cause) in expired.iter().map(|(_, cause)| cause).sorted().dedup_with_count() {
        audit::note(state, "work.lost", format!("{cause}; leases taken back: {count}"));
    }
    for (fence, cause) in expired {
        lose(state, fence, cause);
    }
}

fn cause(state: &State, claim: &Claim) -> String {
    match claim.node().and_then(|name| state.nodes.get(name)) {
        Some(node) if node.alive && claim.runner.worker().is_some() => {
            let what = if matches!(claim.work, Work::Units(_)) { "unit" } else { "function" };
            format!("the worker was lost while it ran the {what}, on node {}", node.renewal.node)
        }
        Some(node) => format!("node {} was out of contact for over {}", node.renewal.node, claim.lost_after),
        None => "the lease ran out".to_owned(),
    }
}
