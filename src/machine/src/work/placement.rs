//! Chooses the node, and the worker, for a piece of work.

use quorun_api::{Class, Group, Mode, Name, Offer, RunId, Usage};

use super::claims::{Runner, WorkProcess};
use super::pacing;
use crate::cluster::nodes::Node;
use crate::cluster::scheduler;
use crate::jobs::steps;
use crate::queues::outages;
use crate::queues::readiness::Ready;
use crate::state::{ClientId, State};
use crate::work::lanes::Lane;
use crate::{definitions, jobs};

/// Why ready work cannot start.
#[derive(Debug, Clone, PartialEq)]
pub enum Shortage {
    /// It is stopped.
    Scheduler,
    MaxActive,
    Rate,
    /// None of the nodes that may run it is alive and takes work.
    Node,
    /// Nothing serves this function.
    Handler(Name),
    /// Each function has a handler, and none has them all.
    Split,
    HandlerDown(Name),
    /// The workers that serve it are at their concurrency.
    Worker,
    WorkProcess(Mode),
    /// Those that are free are kept for class A, or for queues.
    Reserve(Mode),
    /// The client holds as many as it may.
    Quota(Mode),
    /// The client's jobs are.
    Suspended,
    /// This run holds it.
    Lock(Name, RunId),
}

/// The work process that a piece of work needs.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Dialog,
    /// A dialog one, but not from the last quarter, which stays free for queues.
    Task,
    Background(Class),
    /// None, since its run has one.
    Step,
}

impl Need {
    fn kind(self) -> Mode {
        if matches!(self, Self::Dialog | Self::Task) { Mode::Dialog } else { Mode::Background }
    }

    fn check_room(self, state: &State, node: &Node, Usage { busy, total }: Usage) -> Result<(), Shortage> {
        let kept_free = match self {
            Self::Step => return Ok(()),
            _ if quorun_faults::is_planted("no-capacity") => return Ok(()),
            Self::Dialog | Self::Background(Class::A) => 0,
            Self::Task => (total + 2) / 4,
            Self::Background(_) => node.reserved(state),
        };
        match total.saturating_sub(busy) {
            0 => Err(Shortage::WorkProcess(self.kind())),
            free if free <= kept_free => Err(Shortage::Reserve(self.kind())),
            _ => Ok(()),
        }
    }
}

pub struct Seat {
    pub process: WorkProcess,
    pub runner: Runner,
}

/// A run that begins with a function takes no work process until that can start.
pub fn for_run(state: &State, client: ClientId, lane: &Lane) -> Result<WorkProcess, Shortage> {
    let Lane::Runs { class, node, group, function, locks } = lane else { return Err(Shortage::Node) };
    if jobs::is_suspended(state, client) {
        return Err(Shortage::Suspended);
    }
    if let Some((lock, holder)) = steps::held_lock(state, client, locks) {
        return Err(Shortage::Lock(lock.clone(), holder));
    }
    check_quota(state, client, Mode::Background)?;
    let (nodes, need) = (living(state, node.as_ref(), group_of(state, group.as_ref())?)?, Need::Background(*class));
    match function {
        Some(function) => seat(state, client, need, nodes, std::slice::from_ref(function)).map(|seat| seat.process),
        None => least_loaded(state, need, nodes.map(|node| (node, ()))).map(|(process, ())| process),
    }
}

pub fn for_step(state: &State, client: ClientId, node: &Name, function: Option<&Name>) -> Result<Runner, Shortage> {
    // A run that has begun goes on, also on a node that drains.
    let nodes = std::iter::once(state.nodes.get(node).filter(|node| node.is_present(state)).ok_or(Shortage::Node)?);
    function.map_or(Ok(Runner::Program), |function| {
        seat(state, client, Need::Step, nodes, std::slice::from_ref(function)).map(|seat| seat.runner)
    })
}

pub fn for_task(state: &State, client: ClientId, function: &Name, group: Option<&Name>) -> Result<Seat, Shortage> {
    check_quota(state, client, Mode::Dialog)?;
    seat(state, client, Need::Task, living(state, None, group_of(state, group)?)?, std::slice::from_ref(function))
}

fn check_quota(state: &State, client: ClientId, kind: Mode) -> Result<(), Shortage> {
    crate::access::quotas::has_work_process(state, client, kind).then_some(()).ok_or(Shortage::Quota(kind))
}

/// A run may outlast the group that it names. It then has no node.
fn group_of<'a>(state: &'a State, name: Option<&Name>) -> Result<Option<&'a Group>, Shortage> {
    name.map(|name| state.groups.get(name).ok_or(Shortage::Node)).transpose()
}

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
    let need = if ready.registration.mode == Mode::Dialog { Need::Dialog } else { Need::Background(Class::C) };
    check_quota(state, client, need.kind())?;
    let group = group_of(state, definitions::group_name(state, client, ready.registration))?;
    seat(state, client, need, living(state, only_node, group)?, functions)
}

/// A defined handler comes before any worker, so that a function does not change hands when workers restart.
fn seat<'a>(
    state: &'a State,
    client: ClientId,
    need: Need,
    nodes: impl Iterator<Item = &'a Node>,
    functions: &[Name],
) -> Result<Seat, Shortage> {
    if functions.len() > 1 && !is_served(state, client, functions) {
        let unserved = functions.chunks(1).find(|function| !is_served(state, client, function));
        return Err(unserved.map_or(Shortage::Split, |function| Shortage::Handler(function[0].clone())));
    }
    let Some(function) = functions.first() else { return Err(Shortage::Split) };
    if let Some(handler) = definitions::handler_of(state, client, function) {
        if !outages::admits(state, client, handler) {
            return Err(Shortage::HandlerDown(handler.clone()));
        }
        let (process, ()) = least_loaded(state, need, nodes.map(|node| (node, ())))?;
        return Ok(Seat { process, runner: Runner::Handler(handler.clone()) });
    }

    let mut shortage = Shortage::Handler(function.clone());
    let with_free_worker = nodes.filter_map(|node| {
        let offers = offers(state, client, node).filter(|offer| serves(offer, functions));
        // Steps may be waiting for their tasks, so they leave those room.
        let busy = |worker| {
            state.load.of_worker(worker) - if need == Need::Task { state.load.steps_of_worker(worker) } else { 0 }
        };
        let loads = offers.inspect(|_| shortage = Shortage::Worker).map(|offer| (busy(offer.worker), offer));
        let free = loads.filter(|(busy, offer)| *busy < offer.concurrency);
        free.min_by_key(|(busy, offer)| share(*busy, offer.concurrency)).map(|(_, offer)| (node, offer.worker))
    });
    let mut candidates = with_free_worker.peekable();
    if candidates.peek().is_none() {
        return Err(shortage);
    }
    let (process, worker) = least_loaded(state, need, candidates)?;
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

pub fn living<'a>(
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
    need: Need,
    candidates: impl Iterator<Item = (&'a Node, T)>,
) -> Result<(WorkProcess, T), Shortage> {
    let leader = state.clock().leader.map(|leader| leader.member);
    let (kind, mut shortage) = (need.kind(), Shortage::WorkProcess(need.kind()));
    let best = candidates
        .map(|(node, with)| (node.usage(state, kind), node, with))
        .filter(|(usage, node, _)| match need.check_room(state, node, *usage) {
            Err(reserve @ Shortage::Reserve(_)) => {
                shortage = reserve;
                false
            }
            room => room.is_ok(),
        })
        .min_by_key(|(usage, node, _)| (share(usage.busy, usage.total), Some(node.renewal.member) != leader));
    best.map(|(_, node, with)| (WorkProcess { node: node.renewal.node.clone(), kind }, with)).ok_or(shortage)
}

fn share(busy: u32, total: u32) -> u64 {
    (u64::from(busy) << 32) / u64::from(total.max(1))
}
