//! Chooses the node, and the worker, for a piece of work.

use quorun_api::{Group, Mode, Name, Offer};

use super::claims::{Runner, WorkProcess};
use super::pacing;
use crate::cluster::nodes::Node;
use crate::cluster::scheduler;
use crate::definitions;
use crate::queues::outages;
use crate::queues::readiness::Ready;
use crate::state::{ClientId, State};

/// Why ready work cannot start.
#[derive(Debug, Clone, PartialEq)]
pub enum Shortage {
    /// It is stopped.
    Scheduler,
    MaxActive,
    Rate,
    /// None of the nodes that may run it is alive.
    Node,
    /// Nothing serves this function.
    Handler(Name),
    /// Each function has a handler, and none has them all.
    Split,
    HandlerDown(Name),
    /// The workers that serve it are at their concurrency.
    Worker,
    WorkProcess(Mode),
}

pub struct Seat {
    pub process: WorkProcess,
    pub runner: Runner,
}

pub fn for_run(state: &State, target: Option<&Name>) -> Result<WorkProcess, Shortage> {
    let nodes = living(state, target, None)?;
    least_loaded(state, Mode::Background, nodes.map(|node| (node, ()))).map(|(process, ())| process)
}

/// A defined handler comes before any worker, so that a function does not change hands when workers restart.
pub fn for_unit(
    state: &State,
    client: ClientId,
    ready: &Ready,
    functions: &[Name],
    only_node: Option<&Name>,
) -> Result<Seat, Shortage> {
    if scheduler::stopped(state, client).is_some_and(|stop| stop != ready.despite) {
        return Err(Shortage::Scheduler);
    }
    pacing::check_caps(state, client, ready.registration)?;
    let (kind, group) = (ready.registration.mode, definitions::group_name(state, client, ready.registration));
    let nodes = living(state, only_node, group.and_then(|name| state.groups.get(name)))?;
    if functions.len() > 1 && !is_served(state, client, functions) {
        let unserved = functions.chunks(1).find(|function| !is_served(state, client, function));
        return Err(unserved.map_or(Shortage::Split, |function| Shortage::Handler(function[0].clone())));
    }
    let Some(function) = functions.first() else { return Err(Shortage::Split) };
    if let Some(handler) = definitions::handler_of(state, client, function) {
        if !outages::admits(state, client, handler) {
            return Err(Shortage::HandlerDown(handler.clone()));
        }
        let (process, ()) = least_loaded(state, kind, nodes.map(|node| (node, ())))?;
        return Ok(Seat { process, runner: Runner::Handler(handler.clone()) });
    }

    let mut shortage = Shortage::Handler(function.clone());
    let with_free_worker = nodes.filter_map(|node| {
        let offers = offers(state, client, node).filter(|offer| serves(offer, functions));
        let loads =
            offers.inspect(|_| shortage = Shortage::Worker).map(|offer| (state.load.of_worker(offer.worker), offer));
        let free = loads.filter(|(busy, offer)| *busy < offer.concurrency);
        free.min_by_key(|(busy, offer)| share(*busy, offer.concurrency)).map(|(_, offer)| (node, offer.worker))
    });
    let mut candidates = with_free_worker.peekable();
    if candidates.peek().is_none() {
        return Err(shortage);
    }
    let (process, worker) = least_loaded(state, kind, candidates)?;
    Ok(Seat { process, runner: Runner::Worker(worker) })
}

/// Whether the handler or the worker of a seat is the one for all of these functions.
pub fn runs_all(state: &State, client: ClientId, seat: &Seat, functions: &[Name]) -> bool {
    let mut handlers = functions.iter().map(|function| definitions::handler_of(state, client, function));
    match &seat.runner {
        Runner::Handler(name) => handlers.all(|handler| handler == Some(name)),
        runner => {
            let mut offers =
                state.nodes.get(&seat.process.node).into_iter().flat_map(|node| offers(state, client, node));
            handlers.all(|handler| handler.is_none())
                && offers.any(|offer| Some(offer.worker) == runner.worker() && serves(offer, functions))
        }
    }
}

/// Whether one handler or one worker serves all of these functions, free or not.
pub fn is_served(state: &State, client: ClientId, functions: &[Name]) -> bool {
    let mut handlers = functions.iter().map(|function| definitions::handler_of(state, client, function));
    let first = handlers.next().flatten();
    let mut offers = state.nodes.values().filter(|node| node.alive).flat_map(|node| offers(state, client, node));
    handlers.all(|handler| handler == first) && (first.is_some() || offers.any(|offer| serves(offer, functions)))
}

fn offers<'a>(state: &'a State, client: ClientId, node: &'a Node) -> impl Iterator<Item = &'a Offer> {
    let name = state.clients.get(&client).map(|client| &client.name);
    node.renewal.workers.iter().filter(move |offer| Some(&offer.client) == name && offer.concurrency > 0)
}

fn serves(offer: &Offer, functions: &[Name]) -> bool {
    functions.iter().all(|function| offer.functions.iter().any(|pattern| pattern.matches(function)))
}

fn living<'a>(
    state: &'a State,
    only: Option<&'a Name>,
    group: Option<&'a Group>,
) -> Result<impl Iterator<Item = &'a Node>, Shortage> {
    let allowed = move |node: &&Node| {
        let name = &node.renewal.node;
        only.is_none_or(|only| only == name) && group.is_none_or(|group| group.nodes.contains(name))
    };
    let mut nodes = state.nodes.values().filter(|node| node.takes_work(state)).filter(allowed).peekable();
    nodes.peek().is_some().then_some(nodes).ok_or(Shortage::Node)
}

/// Among equals the Raft leader wins, since it learns of a commit first.
fn least_loaded<'a, T>(
    state: &State,
    kind: Mode,
    candidates: impl Iterator<Item = (&'a Node, T)>,
) -> Result<(WorkProcess, T), Shortage> {
    let leader = state.clock().leader.map(|leader| leader.member);
    candidates
        .map(|(node, with)| (node.usage(state, kind), node, with))
        .filter(|(usage, ..)| usage.busy < usage.total)
        .min_by_key(|(usage, node, _)| (share(usage.busy, usage.total), Some(node.renewal.member) != leader))
        .map(|(_, node, with)| (WorkProcess { node: node.renewal.node.clone(), kind }, with))
        .ok_or(Shortage::WorkProcess(kind))
}

fn share(busy: u32, total: u32) -> u64 {
    (u64::from(busy) << 32) / u64::from(total)
}
