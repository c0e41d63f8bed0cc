//! Nodes and their leases.

use quorun_api::encoding::is_default;
use quorun_api::{Change, Mode, Name, NodeInfo, Offer, Refusal, RefusalKind, Span, Time, Usage};
use serde::{Deserialize, Serialize};

use super::clock::{Elapsed, Leader};
use super::roster::Plan;
use super::scheduler;
use crate::access::audit;
use crate::jobs::modes;
use crate::operations::unknown;
use crate::queues::waits;
use crate::state::State;
use crate::work::claims::{self, Runner};
use crate::work::endings;

/// After this silence a node gets no new work, and its schedulers move. What it runs is left until `lost-after`.
const DOUBT_AFTER: Span = Span(1500);

/// A clock that is off by less may only have been read a while before its renewal was stamped.
const NOTABLE_SKEW: u64 = 10_000;

/// All that a node has to say about itself. It says all of it each time, so a lost or late one does no harm.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Renewal {
    pub node: Name,
    /// Its id in the Raft group.
    pub member: u64,
    pub address: String,
    pub voter: bool,
    /// The commands that it knows. See [`quorun_api::LEVEL`].
    pub level: u32,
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
    /// It has been told to stop, and finishes what it runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: bool,
    /// Its free disk is below its reserve.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_is_low: bool,
    /// Its own clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wall: Option<Time>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    pub renewal: Renewal,
    pub alive: bool,
    /// By an administrator.
    pub drained: bool,
    skew: i64,
    renewed: Elapsed,
    under: Option<Leader>,
}

impl Node {
    /// An election often means that a node has died, so each shows that it has not before it gets more work.
    pub fn is_present(&self, state: &State) -> bool {
        self.alive && self.under == state.clock().leader
    }

    /// It begins nothing new. A run that it has begun goes on to its last step.
    pub fn is_draining(&self, state: &State) -> bool {
        self.drained || self.renewal.stopping || state.plans.get(&self.renewal.node) == Some(&Plan::Leave)
    }

    pub fn takes_work(&self, state: &State) -> bool {
        self.is_present(state) && !self.is_draining(state)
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
    if state.retired.contains_key(&renewal.member) {
        return Err(Refusal::denied(format!("node {} has been removed", renewal.node)));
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

    let skew = renewal
        .wall
        .map(|own| own.0.wrapping_sub(state.clock().wall.0) as i64)
        .filter(|skew| skew.unsigned_abs() > NOTABLE_SKEW);
    let drained = state.nodes.get(&renewal.node).is_some_and(|node| node.drained);
    let node = Node {
        renewal,
        alive: true,
        drained,
        skew: skew.unwrap_or(0),
        renewed: state.clock().elapsed,
        under: state.clock().leader,
    };
    note_changes(state, &node);
    state.nodes.put(node.renewal.node.clone(), node);
    audit::prune(state);
    doubt_silent_nodes(state);
    endings::expire_claims(state);
    waits::review(state);
    scheduler::spread(state);
    Ok(())
}

fn note_changes(state: &mut State, new: &Node) {
    let (old, own) = (state.nodes.get(&new.renewal.node), &new.renewal);
    let was = |it: fn(&Node) -> bool| old.is_some_and(it);
    let is_new = old.is_none_or(|old| old.renewal.incarnation != own.incarnation);
    let is_elected =
        new.under.is_some_and(|leader| leader.member == own.member) && old.is_none_or(|old| old.under != new.under);
    let events = [
        (is_new, "node.started", "has started"),
        (!is_new && !was(|old| old.alive), "node.back", "is in contact again"),
        (is_elected, "election", "is the leader"),
        (own.stopping && !was(|old| old.renewal.stopping), "node.stopping", "has been told to stop"),
        (own.disk_is_low && !was(|old| old.renewal.disk_is_low), "disk.low", "has less free disk than its reserve"),
        (!own.disk_is_low && was(|old| old.renewal.disk_is_low), "disk.free", "has free disk again"),
        (new.skew != 0 && !was(|old| old.skew != 0), "clock.wrong", "has a clock that is far from the cluster's"),
        (new.skew == 0 && was(|old| old.skew != 0), "clock.right", "has the cluster's time again"),
    ];
    for (_, what, text) in events.into_iter().filter(|(happened, ..)| *happened) {
        audit::note(state, what, format!("{} {text}", own.node));
    }
}

pub fn holds_work(state: &State, node: &Name) -> bool {
    state.claims.values().any(|claim| claim.is_on(node))
}

/// Why a change must stay out of the log for now.
pub fn obstacle(state: &State, change: &Change) -> Option<Refusal> {
    let mut nodes = state.nodes.values().map(|node| (&node.renewal, node.alive));
    let manages_nodes = matches!(change, Change::RemoveNode(_) | Change::ReplaceNode(_));
    if let Some((old, _)) =
        nodes.clone().find(|(node, alive)| node.level < change.level() && (*alive || !manages_nodes))
    {
        return Some(
            Refusal::conflict(format!("node {} runs a version that does not know this request", old.node))
                .hint("upgrade every node first"),
        );
    }
    let adds_units = matches!(change, Change::SendUnits(_) | Change::PrepareUnits(_) | Change::ReceiveUnits(_));
    let (full, _) = nodes.find(|(node, alive)| adds_units && *alive && node.voter && node.disk_is_low)?;
    let problem = format!("node {} has less free disk than its reserve, so no new unit is taken", full.node);
    Some(
        Refusal::new(RefusalKind::Full, problem)
            .hint("let the backlog drain, delete some of it, or give the node more disk"),
    )
}

fn doubt_silent_nodes(state: &mut State) {
    let silent = state.nodes.iter().filter(|(_, node)| node.alive && state.clock().since(node.renewed) > DOUBT_AFTER);
    for name in silent.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        if let Some(node) = state.nodes.get_mut(&name) {
            node.alive = false;
        }
        audit::note(state, "node.lost", format!("{name} is out of contact"));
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
    let living = node.filter(|node| node.is_present(state));
    NodeInfo {
        name: name.clone(),
        address: address.to_owned(),
        alive: living.is_some(),
        voter: node.is_some_and(|node| node.renewal.voter),
        applied: None,
        draining: node.is_some_and(|node| node.is_draining(state)),
        pending: state
            .plans
            .get(name)
            .map(|plan| plan.pending(node))
            .or(living.filter(|node| node.renewal.stopping).map(|_| quorun_api::Pending::Stopping)),
        disk_is_low: living.is_some_and(|node| node.renewal.disk_is_low),
        clock_skew: living.map_or(0, |node| node.skew),
        dialog: usage(Mode::Dialog),
        background: usage(Mode::Background),
        workers: living.map_or(0, |node| node.renewal.workers.len()),
    }
}
