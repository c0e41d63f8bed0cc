//! Turns a copy of one cluster's state into the start of another.

use quorun_api::{BeginBackup, Name, Refusal, ResumeCluster, SuspendJobs, Time};
use serde::{Deserialize, Serialize};

use super::clients;
use super::roster::Plan;
use crate::access::audit;
use crate::operations::{Actor, Changes};
use crate::state::{ClientId, State};
use crate::work::endings;

/// What a restore has stopped, and nobody else had.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Hold {
    stopped: Vec<ClientId>,
    suspended: Vec<ClientId>,
}

/// `others` are the new cluster's further nodes, with their addresses.
pub fn refound(state: &mut State, now: Time, others: Vec<(Name, String)>) {
    // No cluster numbers a million things a second, so the old one has not come this far.
    state.raise_counters(now.0.saturating_mul(1000));
    state.globals.clock.wall = now;
    let (stop, mut hold) = (state.next_number(), state.globals.hold.take().unwrap_or_default());
    state.globals.restored = stop;
    for client in state.clients.keys().copied().collect::<Vec<_>>() {
        clients::update(state, client, |row| {
            // A new stop also holds the queues that were activated by hand during an earlier one.
            hold.stopped.extend(row.scheduler.stopped.replace(stop).is_none().then_some(client));
            hold.suspended
                .extend((row.side.is_none() && !std::mem::replace(&mut row.jobs.suspended, true)).then_some(client));
        });
    }
    state.globals.hold = Some(hold);

    for name in state.nodes.keys().chain(state.plans.keys()).cloned().collect::<Vec<_>>() {
        state.nodes.remove(&name);
        state.plans.remove(&name);
    }
    others.into_iter().for_each(|(name, address)| state.plans.put(name, Plan::Join { address, voter: true }));
    while let Some(fence) = state.claims.keys().next_back().copied() {
        endings::lose(state, fence, "the cluster was restored from a copy".to_owned());
    }
    audit::note(state, "cluster.restored", "schedulers, destinations and jobs are held".to_owned());
}

impl Changes for ResumeCluster {
    fn apply(self, state: &mut State, actor: Actor) -> Result<(), Refusal> {
        let Hold { stopped, suspended } =
            state.globals.hold.take().ok_or_else(|| Refusal::conflict("no restore holds this cluster"))?;
        stopped.into_iter().for_each(|client| clients::update(state, client, |row| row.scheduler.stopped = None));
        suspended
            .into_iter()
            .try_for_each(|client| SuspendJobs { suspended: false }.apply(state, Actor { client, ..actor }))
    }
}

impl Changes for BeginBackup {
    fn apply(self, _: &mut State, _: Actor) -> Result<(), Refusal> {
        Ok(())
    }
}
