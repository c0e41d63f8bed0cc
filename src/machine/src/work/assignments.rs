//! What a node or a worker should be running. It follows from the state, so replaying the log repeats no work.

use quorun_api::{Fence, Name, Target, Task, WorkerId};

use super::claims::{Claim, Runner, Work};
use crate::Program;
use crate::jobs::runs;
use crate::queues::activation;
use crate::state::State;

/// A hint that the state has something new.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wakeup {
    Holder { node: Name, worker: Option<WorkerId> },
    Scheduler(Name),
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
    /// There is no target for a worker, or if the handler has since been deleted.
    Units(Task, Option<Target>),
    Run(Program),
}

impl Assignment {
    pub fn fence(&self) -> Fence {
        match self {
            Self::Units(task, _) => task.fence,
            Self::Run(program) => program.fence,
        }
    }
}

/// What should become of work that has been started. Work whose claim is gone must end at once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    Held,
    /// Ask it to stop, and report how it ends.
    Cancelled,
}

pub fn newer_than(state: &State, holder: &Holder, after: Fence, mut bytes: usize) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    for (&fence, claim) in state.claims.range(after.saturating_add(1)..) {
        if !holder.holds(claim) || claim.revoked {
            continue;
        }
        match &claim.work {
            Work::Edit(_) => {}
            Work::Run(id) => assignments.extend(runs::program(state, claim, fence, *id).map(Assignment::Run)),
            Work::Units(activation) => {
                let (deliveries, weight) = activation::deliveries(state, claim.client, fence, activation);
                let task = Task {
                    fence,
                    deliveries,
                    batched: activation.batched,
                    timeout: activation.timeout,
                    lost_after: claim.lost_after,
                };
                let handler = if let Runner::Handler(name) = &claim.runner { Some(name) } else { None };
                let handler = handler.and_then(|name| state.handlers.of(claim.client).get(name));
                assignments.push(Assignment::Units(task, handler.map(|handler| handler.target.clone())));
                bytes = bytes.saturating_sub(weight);
            }
        }
        if bytes == 0 {
            break;
        }
    }
    assignments
}

pub fn standings(state: &State, holder: &Holder) -> Vec<(Fence, Standing)> {
    let held = state.claims.iter().filter(|(_, claim)| holder.holds(claim) && !claim.revoked);
    held.map(|(&fence, claim)| match claim.work {
        Work::Run(id) if runs::is_cancelled(state, claim.client, id) => (fence, Standing::Cancelled),
        _ => (fence, Standing::Held),
    })
    .collect()
}
