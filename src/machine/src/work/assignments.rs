//! What a node or a worker should be running. It follows from the state, so replaying the log repeats no work.

use quorun_api::{Fence, Name, Target, Task, WorkerId};

use super::claims::{Claim, Runner, Work};
use crate::Program;
use crate::jobs::launches::{self, Launch};
use crate::jobs::{inside, tasks};
use crate::outbound::sides;
use crate::queues::activation;
use crate::state::State;
use crate::work::claims::Activation;

/// A hint that the state has something new.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wakeup {
    Holder {
        node: Name,
        worker: Option<WorkerId>,
    },
    Scheduler(Name),
    /// A token has been revoked.
    Tokens,
}

/// A worker attached to a node, or the node itself.
#[derive(Debug, Clone)]
pub struct Holder {
    pub node: Name,
    pub worker: Option<WorkerId>,
}

impl Holder {
    fn holds(&self, claim: &Claim) -> bool {
        claim.is_on(&self.node) && claim.runner.worker() == self.worker
    }
}

#[derive(Debug, Clone)]
pub enum Assignment {
    /// Also a function step or a parallel task, as one delivery. There is no target for a worker, or if the handler has since been deleted.
    Units(Task, Option<Target>),
    Program(Box<Program>),
}

impl Assignment {
    pub fn fence(&self) -> Fence {
        match self {
            Self::Units(task, _) => task.fence,
            Self::Program(program) => program.fence,
        }
    }
}

/// What should become of work that has been started. Work whose claim is gone must end at once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    Held,
    /// Ask it to stop, and report how it ends.
    Cancelled,
    /// Pause it.
    Captured,
}

pub fn newer_than(state: &State, holder: &Holder, after: Fence, mut bytes: usize) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    for (&fence, claim) in state.claims.range(after.saturating_add(1)..) {
        if !holder.holds(claim) || claim.revoked {
            continue;
        }
        let found = match &claim.work {
            Work::Edit(_) | Work::Run(_) => None,
            Work::Step(id, launch) => launches::assignment(state, claim, fence, *id, launch.clone(), None),
            Work::Task(id, number) => tasks::call(state, claim.client, *id, *number)
                .and_then(|call| launches::assignment(state, claim, fence, *id, Launch::Call(call), Some(*number))),
            Work::Units(activation @ Activation { batched, timeout, .. }) => {
                let (deliveries, weight) = activation::deliveries(state, claim.client, fence, activation);
                let sender = sides::sender(state, claim.client);
                let task = Task {
                    sender,
                    fence,
                    deliveries,
                    batched: *batched,
                    timeout: *timeout,
                    lost_after: claim.lost_after,
                };
                Some((Assignment::Units(task, target(state, claim)), weight))
            }
        };
        if let Some((assignment, weight)) = found {
            assignments.push(assignment);
            bytes = bytes.saturating_sub(weight);
        }
        if bytes == 0 {
            break;
        }
    }
    assignments
}

pub fn target(state: &State, claim: &Claim) -> Option<Target> {
    let Runner::Handler(name) = &claim.runner else { return None };
    state.handlers.of(claim.client).get(name).map(|handler| handler.target.clone())
}

pub fn standings(state: &State, holder: &Holder) -> Vec<(Fence, Standing)> {
    let held = state.claims.iter().filter(|(_, claim)| holder.holds(claim) && !claim.revoked);
    held.map(|(&fence, _)| (fence, inside::run_of(state, fence).as_ref().map_or(Standing::Held, inside::standing)))
        .collect()
}
