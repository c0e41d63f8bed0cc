//! What the log holds.

use bytes::Bytes;
use quorun_api::encoding::encode;
use quorun_api::{Change, Fence, Name, Outcome, Refusal, Ticket, WorkerId};
use serde::{Deserialize, Serialize};

use crate::cluster::{clients, nodes, producers, scheduler};
use crate::jobs::{inside, log};
use crate::outbound::confirms::Confirms;
use crate::outbound::sides;
use crate::state::State;
use crate::work::endings;
use crate::{Exit, Output, Renewal, Tick, operations};

/// The encoded reply of an operation.
pub type Reply = Result<Bytes, Refusal>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Caller {
    pub client: Name,
    pub user: Name,
    /// The destination whose outbound queues are meant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Name>,
}

/// Every command is safe to propose again when its outcome is unknown.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Replies with an id for tickets.
    OpenProducer,
    Change {
        caller: Caller,
        /// None for one that is safe to repeat.
        ticket: Option<Ticket>,
        change: Change,
    },
    Renew(Renewal),
    Tick(Tick),
    /// From a worker, or with none, from a node for its own handlers.
    Report {
        worker: Option<WorkerId>,
        outcomes: Vec<Outcome>,
    },
    Output(Output),
    /// A destination has had the confirms that it was owed, up to this one.
    Confirmed(Confirms),
    /// The destination of this claim has taken its unit, and is running it.
    Reached(Fence),
    /// Of an external step.
    EndStep {
        fence: Fence,
        exit: Exit,
    },
    /// A captured step's process has been stopped.
    Paused {
        fence: Fence,
        pid: u32,
    },
}

impl Command {
    pub(crate) fn apply(self, state: &mut State) -> Reply {
        match self {
            Self::OpenProducer => return Ok(encode(&producers::open(state))),
            Self::Change { caller, ticket, change } => {
                let apply = |state: &mut State| {
                    let actor = clients::identify(state, &caller, change.name())?;
                    operations::apply(state, actor, change)
                        .map_err(|refusal| sides::with_option(state, actor.client, refusal))
                };
                return match ticket {
                    Some(ticket) => producers::once(state, ticket, apply),
                    None => apply(state),
                };
            }
            Self::Renew(renewal) => nodes::renew(state, renewal)?,
            Self::Tick(tick) => scheduler::tick(state, tick)?,
            Self::Report { worker, outcomes } => {
                outcomes.into_iter().for_each(|outcome| endings::report(state, worker, outcome));
            }
            Self::Confirmed(confirms) => crate::outbound::confirms::paid(state, confirms),
            Self::Reached(fence) => state
                .claims
                .get(&fence)
                .map(|claim| claim.client)
                .into_iter()
                .for_each(|side| sides::reached(state, side)),
            Self::Output(output) => log::append_output(state, output),
            Self::EndStep { fence, exit } => endings::exited(state, fence, exit),
            Self::Paused { fence, pid } => inside::paused(state, fence, pid),
        }
        Ok(Bytes::new())
    }
}
