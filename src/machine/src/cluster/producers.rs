//! Makes a resent change take effect once.
//!
//! A producer has one request in flight, so its last number and last reply are all that must be kept.

use quorun_api::{Name, Refusal, RefusalKind, Span, Ticket};
use serde::{Deserialize, Serialize};

use super::clients;
use super::clock::Elapsed;
use super::timers::{self, Timer};
use crate::Reply;
use crate::state::{CLUSTER, State};

/// A producer that is silent for this long is forgotten.
const IDLE: Span = Span::minutes(60);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Producer {
    /// Ids can be guessed, so no other may use it.
    user: Name,
    number: u64,
    reply: Option<Reply>,
    used: Elapsed,
}

pub fn open(state: &mut State, user: Name) -> u64 {
    let id = state.next_number();
    state.producers.insert(CLUSTER, &id, Producer { user, number: 0, reply: None, used: state.clock().elapsed });
    forget_when_idle(state, id);
    id
}

pub fn once(state: &mut State, ticket: Ticket, user: &Name, change: impl FnOnce(&mut State) -> Reply) -> Reply {
    // A producer of the cluster that this one was restored from may have gone further there.
    match state
        .producers
        .get(CLUSTER, &ticket.producer)
        .filter(|producer| producer.user == *user && ticket.producer > state.globals.restored)
    {
        Some(Producer { number, .. })
            if number == ticket.number && quorun_faults::is_planted("no-resend-protection") =>
        {
            change(state)
        }
        Some(Producer { number, reply: Some(reply), .. }) if number == ticket.number => reply,
        Some(Producer { number, .. }) if number + 1 == ticket.number => {
            let reply = change(state);
            let producer = Producer {
                user: user.clone(),
                number: ticket.number,
                reply: Some(reply.clone()),
                used: state.clock().elapsed,
            };
            state.producers.put(CLUSTER, &ticket.producer, producer);
            reply
        }
        _ => Err(Refusal::new(RefusalKind::OutcomeUnknown, "the cluster no longer knows what became of the request")),
    }
}

pub fn forget_when_idle(state: &mut State, id: u64) {
    let Some(producer) = state.producers.get(CLUSTER, &id) else { return };
    if state.clock().since(producer.used) >= IDLE {
        state.producers.remove(CLUSTER, &id);
    } else {
        timers::at_elapsed(state, clients::DEFAULT, producer.used + IDLE.0, Timer::Producer(id));
    }
}
