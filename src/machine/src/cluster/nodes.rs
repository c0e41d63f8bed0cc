//! Nodes and their leases.

use quorun_api::encoding::is_default;
use quorun_api::{Mode, Name, NodeInfo, Offer, Refusal, Span, Usage};
use serde::{Deserialize, Serialize};

use super::clock::{Elapsed, Leader};
use super::scheduler;
use crate::jobs::modes;
use crate::operations::unknown;
use crate::queues::waits;
use crate::state::State;
use crate::work::claims::{self, Runner};
use crate::work::endings;

/// After this silence a node gets no new work, and its schedulers move. What it runs is left until `lost-after`.
const DOUBT_AFTER: Span = Span(1500);

/// All that a node has to say about itself. It says all of it each time, so a lost or late one does no harm.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Renewal {
    pub node: Name,
    /// Its id in the Raft group.
    pub member: u64,
    /// Rises at each start. A node raises it only once its old child processes are gone.
    pub incarnation: u64,
    /// Rises at each renewal of one incarnation.
    pub serial: u64,
    pub dialog: u32,
    pub background: u32,
    /// How many of those are kept free for class A.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved: u32,
    /// Chooses among the forms of an external command.
    pub os: Name,
    pub workers: Vec<Offer>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    pub renewal: Renewal,
    pub alive: bool,
    renewed: Elapsed,
    under: Option<Leader>,
}

impl Node {
    /// An election often means that a node has died, so each shows that it has not before it gets more work.
    pub fn takes_work(&self, state: &State) -> bool {
        self.alive && self.under == state.clock().leader
    }

    pub fn reserved(&self, state: &State) -> u32 {
        modes::counts(state, &self.renewal.node).reserved.unwrap_or(self.renewal.reserved)
    }

    pub fn usage(&self, state: &State, kind: Mode) -> Usage {
        let (mode, own) = (modes::counts(state, &self.renewal.node), &self.renewal);
        let total = if kind == Mode::Dialog {
            mode.dialog.unwrap_or(own.dialog)
        } else {
            mode.background.unwrap_or(own.background)
        };
        Usage { busy: state.load.on_node(&self.renewal.node, kind), total }
    }
}

pub fn renew(state: &mut State, renewal: Renewal) -> Result<(), Refusal> {
    let known = state.nodes.get(&renewal.node).map(|node| &node.renewal);
    if known.is_some_and(|known| (renewal.incarnation, renewal.serial) <= (known.incarnation, known.serial)) {
        return Err(Refusal::conflict("a later renewal has been applied"));
    }
    let restarted = known.is_some_and(|known| known.incarnation < renewal.incarnation);

    let held = state.claims.iter().filter(|(_, claim)| claim.is_on(&renewal.node));
    for (fence, runner) in held.map(|(fence, claim)| (*fence, claim.runner.clone())).collect::<Vec<_>>() {
        match runner {
            Runner::Worker(id) if renewal.workers.iter().any(|offer| offer.worker == id) => claims::renew(state, fence),
            // A worker that has lost its connection may still be running, so its claim has to run out.
            Runner::Worker(_) => {}
            Runner::Program | Runner::Handler(_) if restarted => {
                endings::lose(state, fence, format!("node {} restarted", renewal.node))
            }
            _ => claims::renew(state, fence),
        }
    }

    let node = Node { renewal, alive: true, renewed: state.clock().elapsed, under: state.clock().leader };
    state.nodes.put(node.renewal.node.clone(), node);
    doubt_silent_nodes(state);
    endings::expire_claims(state);
    waits::review(state);
    scheduler::spread(state);
    Ok(())
}

fn doubt_silent_nodes(state: &mut State) {
    let silent = state.nodes.iter().filter(|(_, node)| node.alive && state.clock().since(node.renewed) > DOUBT_AFTER);
    for name in silent.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        if let Some(node) = state.nodes.get_mut(&name) {
            node.alive = false;
        }
    }
}

pub fn check_known(state: &State, name: &Name) -> Result<(), Refusal> {
    if state.nodes.contains_key(name) {
        return Ok(());
    }
    Err(unknown("node", name, state.nodes.keys().map(|name| &**name), "quorun cluster status"))
}

pub fn info(state: &State, name: &Name, address: &str) -> NodeInfo {
    let node = state.nodes.get(name);
    let usage = |kind| node.map(|node| node.usage(state, kind)).unwrap_or_default();
    let living = node.filter(|node| node.takes_work(state));
    NodeInfo {
        name: name.clone(),
        address: address.to_owned(),
        alive: living.is_some(),
        dialog: usage(Mode::Dialog),
        background: usage(Mode::Background),
        workers: living.map_or(0, |node| node.renewal.workers.len()),
    }
}
