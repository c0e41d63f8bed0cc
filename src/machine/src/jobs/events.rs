//! Raising events, and their history.

use std::collections::BTreeMap;
use std::iter;

use quorun_api::{DefinitionKind, ListRaised, Name, Page, RaiseEvent, Raised, Refusal, check_argument, limits, quoted};

use super::catalog;
use super::cleanup::{self, Leftover};
use crate::cluster::clients;
use crate::definitions;
use crate::definitions::references;
use crate::operations::{Actor, Answers, Changes, page};
use crate::state::key::Range;
use crate::state::{ClientId, State};

/// So many runs in an entry of the history cost as much as a row.
const RUNS_A_ROW: usize = 100;

fn listeners(state: &State, client: ClientId, raise: &RaiseEvent) -> Vec<Name> {
    let arguments = iter::once(String::new()).chain(raise.argument.clone());
    arguments
        .flat_map(|argument| references::listeners(state, client, &(DefinitionKind::Event.key(&raise.name), argument)))
        .collect()
}

fn earlier(state: &State, client: ClientId, raise: &RaiseEvent) -> Option<Raised> {
    state.raised.get(client, &state.raised_keys.get(client, raise.key.as_ref()?)?)
}

pub fn check(state: &State, client: ClientId, raises: &[RaiseEvent]) -> Result<(), Refusal> {
    let (mut runs, mut keys) = (0, BTreeMap::new());
    for raise in raises {
        raise.argument.as_deref().map(check_argument).transpose()?;
        let hint = |unknown: Refusal| {
            unknown.hint(format!("quorun event list, or: quorun event define {}", quoted(&raise.name)))
        };
        definitions::find(state, client, &DefinitionKind::Event.key(&raise.name)).map_err(hint)?;
        if let Some(key) = &raise.key {
            let content = (raise.name.clone(), raise.argument.clone());
            let known = keys
                .insert(key, content.clone())
                .or_else(|| earlier(state, client, raise).map(|it| (it.event, it.argument)));
            if known.is_some_and(|known| known != content) {
                return Err(Refusal::conflict(format!("key {key} was already used for another event or argument")));
            }
        }
        runs += listeners(state, client, raise).len();
        limits::RAISED_RUNS.check(runs)?;
    }
    Ok(())
}

/// It has passed [`check`].
pub fn raise(state: &mut State, Actor { client, user }: Actor, raise: RaiseEvent) -> Raised {
    if let Some(earlier) = earlier(state, client, &raise) {
        return Raised { duplicate: true, ..earlier };
    }
    let jobs = listeners(state, client, &raise);
    let runs = jobs
        .iter()
        .filter_map(|job| catalog::find(state, client, job)?.trigger(state, raise.argument.as_ref()))
        .collect();
    let RaiseEvent { name: event, argument, key } = raise;
    let raised = Raised {
        id: state.next_number(),
        event,
        argument,
        key,
        time: state.clock().wall,
        user: user.clone(),
        runs,
        duplicate: false,
    };
    raised.key.iter().for_each(|key| state.raised_keys.insert(client, key, raised.id));
    state.raised.insert(client, &raised.id, raised.clone());
    cleanup::leave(state, client, Leftover::Event(raised.id));
    clients::update(state, client, |client| client.totals.events_raised += 1);
    raised
}

pub fn erase(state: &mut State, client: ClientId, id: u64) {
    state
        .raised
        .get(client, &id)
        .and_then(|raised| raised.key)
        .into_iter()
        .for_each(|key| state.raised_keys.remove(client, &key));
    state.raised.remove(client, &id);
}

impl Changes for RaiseEvent {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Raised, Refusal> {
        check(state, actor.client, std::slice::from_ref(&self)).map(|()| raise(state, actor, self))
    }
}

impl Answers for ListRaised {
    fn answer(self, state: &State, actor: Actor) -> Result<Page<Raised, u64>, Refusal> {
        Ok(page(
            state.raised.scan_either(actor.client, Range::all().from(self.from.as_ref()), self.newest_first),
            |_, raised| {
                let cost = 1 + raised.runs.len() / RUNS_A_ROW;
                (self.name.as_ref().is_none_or(|name| *name == raised.event).then_some(raised), cost)
            },
        ))
    }
}
