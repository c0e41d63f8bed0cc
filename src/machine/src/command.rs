//! What the log holds.

use bytes::Bytes;
use quorun_api::encoding::encode;
use quorun_api::{Caller, Change, Fence, Name, Outcome, Refusal, WorkerId};
use serde::{Deserialize, Serialize};

use crate::access::{self, audit, users};
use crate::cluster::resends::Once;
use crate::cluster::roster::Plan;
use crate::cluster::{nodes, producers, roster, scheduler};
use crate::jobs::{inside, log};
use crate::operations::Actor;
use crate::outbound::confirms::Confirms;
use crate::outbound::sides;
use crate::state::State;
use crate::work::endings;
use crate::{Exit, Output, Renewal, Tick, operations};

/// The encoded reply of an operation.
pub type Reply = Result<Bytes, Refusal>;

/// Every command is safe to propose again when its outcome is unknown.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Replies with an id for this user's tickets.
    OpenProducer(Name),
    Change {
        caller: Caller,
        /// None for one that is safe to repeat.
        once: Option<Once>,
        change: Change,
    },
    /// Stands for a change that had to stay out of the log. A resend of one that got in has its first answer.
    Refuse {
        once: Once,
        user: Name,
        refusal: Refusal,
    },
    /// The hash of the administrator's token in a node's configuration.
    Enrol(String),
    /// The leader has carried out this plan for a node.
    Settled(Name, Plan),
    Renew(Renewal),
    Tick(Tick),
    /// From a worker, or with none, from a node for its own handlers.
    Report {
        worker: Option<WorkerId>,
        /// Who runs the worker.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        user: Option<Name>,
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
            Self::OpenProducer(user) => return Ok(encode(&producers::open(state, user))),
            Self::Change { caller, once, change } => {
                let apply = |state: &mut State| {
                    let (name, detail) = (change.name(), audit::detail(state, &change));
                    let client = access::admit(state, &caller, name, &change).map(|actor| actor.client);
                    let reply = client.and_then(|client| {
                        operations::apply(state, Actor { client, user: &caller.user }, change)
                            .map_err(|refusal| sides::with_option(state, client, refusal))
                    });
                    detail.into_iter().for_each(|detail| audit::record(state, &caller, name, detail, &reply));
                    reply
                };
                return match once {
                    Some(once) => once.apply(state, &caller.user, apply),
                    None => apply(state),
                };
            }
            Self::Refuse { once, user, refusal } => return once.apply(state, &user, |_| Err(refusal)),
            Self::Enrol(sha256) => users::enrol(state, sha256),
            Self::Settled(node, plan) => roster::settled(state, node, plan),
            Self::Renew(renewal) => nodes::renew(state, renewal)?,
            Self::Tick(tick) => scheduler::tick(state, tick)?,
            Self::Report { worker, user, outcomes } => {
                outcomes.into_iter().for_each(|outcome| endings::report(state, worker, user.as_ref(), outcome));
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
