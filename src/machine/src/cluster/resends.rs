//! Makes a change that is sent again take effect once: by a producer's ticket, or by a key of the caller's choice.

use quorun_api::{Name, Refusal, Span, Ticket, Tid};
use serde::{Deserialize, Serialize};

use super::timers::{self, Timer};
use super::{clients, producers};
use crate::command::Reply;
use crate::state::{CLUSTER, State};

const KEYS_LAST: Span = Span::days(1);
/// Long enough for a node's own resends, and short enough that a request can be made again once its obstacle is gone.
const REFUSALS_LAST: Span = Span::seconds(10);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Once {
    Ticket(Ticket),
    /// With a hash of the request.
    Key(Tid, String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Answered {
    request: String,
    reply: Reply,
}

impl Once {
    pub(crate) fn apply(self, state: &mut State, user: &Name, change: impl FnOnce(&mut State) -> Reply) -> Reply {
        let (key, request) = match self {
            Self::Ticket(ticket) => return producers::once(state, ticket, user, change),
            Self::Key(key, request) => ((user.clone(), key), request),
        };
        match state.keys.get(CLUSTER, &key) {
            Some(earlier) if earlier.request == request => earlier.reply,
            Some(_) => Err(Refusal::conflict(format!("key {} was already used for another request", key.1))),
            None => {
                let reply = change(state);
                state.keys.insert(CLUSTER, &key, Answered { request, reply: reply.clone() });
                let until = state.clock().after(if reply.is_ok() { KEYS_LAST } else { REFUSALS_LAST });
                timers::at_elapsed(state, clients::DEFAULT, until, Timer::Key(key));
                reply
            }
        }
    }
}

pub fn forget(state: &mut State, key: &(Name, Tid)) {
    state.keys.remove(CLUSTER, key);
}
