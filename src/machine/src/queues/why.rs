//! Follows a queue's reason to the queue at its root.

use quorun_api::{ExplainQueue, Pattern, QueueName, Refusal, Why, quoted};

use super::readiness::{self, Blocker};
use super::status::{self, Cause};
use super::waits::LONGEST_CHAIN;
use crate::operations::{Actor, Answers};
use crate::outbound::sides;
use crate::state::{ClientId, State};

pub fn explain(state: &State, client: ClientId, queue: QueueName) -> Why {
    let mut why = Why { reason: queue.to_string(), root: queue.clone(), chain: vec![queue], hint: None };
    loop {
        let Cause { text, hint, waiting_for, leads_on, .. } = cause(state, client, &why.root);
        (why.reason, why.hint) = (format!("{} {text}", why.reason), sides::hint(state, client, hint));
        let Some(next) = waiting_for.filter(|next| !why.chain.contains(next)) else { return why };
        why.root = why.chain.push_mut(next).clone();
        if !leads_on || why.chain.len() > LONGEST_CHAIN {
            return why;
        }
        why.reason += ", which";
    }
}

/// With what is too costly to look for in each row of a listing.
fn cause(state: &State, client: ClientId, name: &QueueName) -> Cause {
    let queue = state.queues.get(client, name);
    let unit = queue.as_ref().and_then(|queue| state.units.get(client, &queue.first));
    let mut cause = status::cause(state, client, name, queue.as_ref().zip(unit.as_ref()));
    if unit.is_some_and(|unit| matches!(readiness::readiness(state, &unit, None), Err(Blocker::Unregistered)))
        && let Some((registered, wanted)) = in_other_case(state, client, name)
    {
        cause.text += &format!(", though {registered} is, which differs only in letter case");
        cause.hint = Some(format!("quorun queue register {}", quoted(wanted)));
    }
    cause
}

/// A registration that would match if case did not count, and its pattern in the queue's own case.
fn in_other_case<'a>(state: &'a State, client: ClientId, name: &QueueName) -> Option<(&'a Pattern, Pattern)> {
    state.registrations.of(client).keys().rev().find_map(|registered| {
        let own = Pattern::from(name);
        let wanted = if registered.is_exact() { own } else { own.widened(registered.stem().len()) };
        (wanted.stem().to_lowercase() == registered.stem().to_lowercase()).then_some((registered, wanted))
    })
}

impl Answers for ExplainQueue {
    fn answer(self, state: &State, actor: Actor) -> Result<Why, Refusal> {
        Ok(explain(state, actor.client, self.queue))
    }
}
