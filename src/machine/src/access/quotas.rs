//! The most that a client may hold. What is stored already stays, and so does what a handler returns.

use std::collections::BTreeSet;

use quorun_api::{Mode, Quota, Refusal, RefusalKind, SetQuota};

use crate::cluster::clients::{self, Client};
use crate::operations::{Actor, Changes};
use crate::outbound::sides;
use crate::queues::sending::Checked;
use crate::state::{ClientId, State};

fn of(state: &State, client: ClientId) -> Quota {
    state.clients.get(&sides::owner(state, client)).map(|client| client.quota).unwrap_or_default()
}

fn check(most: Option<u64>, what: &str, after: impl FnOnce() -> u64) -> Result<(), Refusal> {
    let Some(most) = most.filter(|most| after() > *most) else { return Ok(()) };
    Err(Refusal::new(RefusalKind::Full, format!("the client would be over its quota of {most} {what}"))
        .hint("quorun client list"))
}

/// A resend of what is stored takes no room.
pub fn check_units(state: &State, client: ClientId, checked: Checked) -> Result<Checked, Refusal> {
    let (quota, (new, _)) = (of(state, client), checked.count());
    let all = || sides::with_destinations(state, sides::owner(state, client)).filter_map(|id| state.clients.get(&id));
    let sum = |count: fn(&Client) -> u64| all().map(count).sum::<u64>();
    if new > 0 {
        check(quota.units, "units", || sum(|it| it.units + it.parked_units) + new as u64)?;
        check(quota.bytes.map(|size| size.0), "bytes", || sum(|it| it.bytes) + checked.weight())?;
        check(quota.queues, "queues", || {
            let new: BTreeSet<_> =
                checked.places().filter(|(client, queue)| state.queues.get(*client, queue).is_none()).collect();
            if new.is_empty() { 0 } else { sum(|it| it.queues) + new.len() as u64 }
        })?;
    }
    Ok(checked)
}

/// The built-in job does not count.
pub fn check_jobs(state: &State, client: ClientId, added: usize, removed: usize) -> Result<(), Refusal> {
    let defined = state.clients.get(&client).map_or(0, |client| client.jobs.defined.saturating_sub(1));
    check(of(state, client).jobs.filter(|_| added > removed), "jobs", || defined + (added - removed) as u64)
}

pub fn has_work_process(state: &State, client: ClientId, kind: Mode) -> bool {
    let quota = of(state, client);
    let most = if kind == Mode::Dialog { quota.dialog } else { quota.background };
    let all = || sides::with_destinations(state, sides::owner(state, client));
    most.is_none_or(|most| all().map(|id| state.load.of_client(id, kind)).sum::<u32>() < most)
}

impl Changes for SetQuota {
    fn apply(self, state: &mut State, _: Actor) -> Result<(), Refusal> {
        let client = clients::id_of(state, &self.name)?;
        clients::update(state, client, |client| client.quota = self.quota);
        Ok(())
    }
}
