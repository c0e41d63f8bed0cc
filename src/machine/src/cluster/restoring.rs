//! Turns a copy of one cluster's state into the start of another.

use quorun_api::{BeginBackup, Name, Refusal, ResumeCluster, SuspendJobs, Time};
use serde::{Deserialize, Serialize};

use super::roster::Plan;
use super::{clients, scheduler};
use crate::access::audit;
use crate::operations::{Actor, Changes};
use crate::state::{ClientId, State};
use crate::work::endings;

/// What a restore has stopped, and nobody else had.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hold {
    stop: u64,
    suspended: Vec<ClientId>,
}

/// `others` are the new cluster's further nodes, with their addresses.
pub fn refound(state: &mut State, now: Time, others: Vec<(Name, String)>) {
    // No cluster numbers a million things a second, so the old one has not come this far.
    state.raise_counters(now.0.saturating_mul(1000));
    state.globals.clock.wall = now;
    let mut hold = Hold { stop: state.next_number(), suspended: Vec::new() };
    state.globals.restored = hold.stop;
    if let Some(earlier) = state.globals.hold.take() {
        hold = earlier;
    }
    for client in state.clients.keys().copied().collect::<Vec<_>>() {
        clients::update(state, client, |row| {
            row.scheduler.stopped.get_or_insert(hold.stop);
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
        let Hold { stop, suspended } =
            state.globals.hold.take().ok_or_else(|| Refusal::conflict("no restore holds this cluster"))?;
        for client in state.clients.keys().copied().collect::<Vec<_>>() {
            if scheduler::stopped(state, client) == Some(stop) {
                clients::update(state, client, |row| row.scheduler.stopped = None);
            }
        }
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
