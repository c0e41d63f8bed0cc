//! A claim is the fenced right to run something, for as long as its holder's lease is renewed.

use std::collections::BTreeMap;

use quorun_api::encoding::is_default;
use quorun_api::{Fence, Mode, Name, Pattern, RunId, Span, WorkerId};
use serde::{Deserialize, Serialize};

use crate::Wakeup;
use crate::cluster::clock::Elapsed;
use crate::jobs::launches::Launch;
use crate::queues::units::UnitId;
use crate::state::{ClientId, State};

/// A holder stops by its `lost-after`. The cluster waits this much longer before it hands the work on.
const MARGIN: Span = Span::seconds(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    pub client: ClientId,
    pub process: Option<WorkProcess>,
    pub runner: Runner,
    pub work: Work,
    pub lost_after: Span,
    pub granted: Elapsed,
    renewed: Elapsed,
    /// Its work has been taken from it. It keeps its work process until the holder has stopped.
    pub revoked: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkProcess {
    pub node: Name,
    pub kind: Mode,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runner {
    Worker(WorkerId),
    /// The node, through this handler.
    Handler(Name),
    /// The node, as a child process.
    Program,
    /// The claim only holds a run's work process, for as long as its node is in contact.
    Nobody,
    /// The program that asked for the claim, which renews it itself.
    Caller,
}

impl Runner {
    pub fn worker(&self) -> Option<WorkerId> {
        if let Self::Worker(id) = self { Some(*id) } else { None }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Units(Activation),
    Run(RunId),
    /// It takes no work process beside its run's.
    Step(RunId, Launch),
    Task(RunId, u64),
    Edit(UnitId),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Activation {
    /// In hand, in the order of their queue.
    pub units: Vec<UnitId>,
    pub registration: Pattern,
    /// In place of the sender.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub batched: bool,
    pub timeout: Span,
    /// When the queue got the work process.
    pub since: Elapsed,
    /// The run that it is recorded as, in background mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

impl Claim {
    pub fn new(client: ClientId, process: Option<WorkProcess>, runner: Runner, work: Work, lost_after: Span) -> Self {
        Self { client, process, runner, work, lost_after, granted: 0, renewed: 0, revoked: false }
    }

    pub fn node(&self) -> Option<&Name> {
        self.process.as_ref().map(|process| &process.node)
    }

    pub fn is_on(&self, node: &Name) -> bool {
        self.node() == Some(node)
    }

    /// A healthy holder has renewed three times in this time.
    pub fn is_notably_silent(&self, state: &State) -> bool {
        state.clock().since(self.renewed) > Span(1500)
    }

    pub fn expires(&self) -> Elapsed {
        self.renewed.saturating_add(self.lost_after.0).saturating_add(MARGIN.0)
    }
}

pub fn grant(state: &mut State, mut claim: Claim) -> Fence {
    let fence = state.next_number();
    (claim.granted, claim.renewed) = (state.clock().elapsed, state.clock().elapsed);
    state.load.count(&claim, 1);
    state.claims.put(fence, claim);
    wake_holder(state, fence);
    fence
}

pub fn renew(state: &mut State, fence: Fence) {
    let now = state.clock().elapsed;
    if let Some(claim) = state.claims.get_mut(&fence).filter(|claim| !claim.revoked) {
        claim.renewed = now;
    }
}

pub fn record_as(state: &mut State, fence: Fence, run: RunId) {
    if let Some(Claim { work: Work::Units(activation), .. }) = state.claims.get_mut(&fence) {
        activation.run = Some(run);
    }
}

pub fn revoke(state: &mut State, fence: Fence) {
    if let Some(claim) = state.claims.get_mut(&fence) {
        claim.revoked = true;
        // Nobody reports on it. Its step is killed at once, or else its node is out of contact and gets no work.
        if claim.runner == Runner::Nobody {
            claim.lost_after = MARGIN;
        }
    }
    wake_holder(state, fence);
}

/// Frees the claim's work process. Returns the claim if it still has its work.
pub fn release(state: &mut State, fence: Fence) -> Option<Claim> {
    let claim = state.claims.remove(&fence)?;
    state.load.count(&claim, -1);
    (!claim.revoked).then_some(claim)
}

pub fn wake_holder(state: &mut State, fence: Fence) {
    let Some(claim) = state.claims.get(&fence) else { return };
    state.wakeups.extend(claim.node().map(|node| Wakeup::Holder { node: node.clone(), worker: claim.runner.worker() }));
}

/// How many work processes each node, worker, client and registration holds.
#[derive(Default)]
pub struct Load {
    nodes: Counts<WorkProcess>,
    workers: Counts<WorkerId>,
    /// Of those, the jobs' steps.
    steps: Counts<WorkerId>,
    clients: Counts<(ClientId, Mode)>,
    registrations: Counts<(ClientId, Pattern)>,
}

type Counts<K> = BTreeMap<K, u32>;

fn add<K: Ord + Clone>(counts: &mut Counts<K>, key: K, change: i32) {
    if change == 0 {
        return;
    }
    let count = counts.entry(key.clone()).or_default();
    *count = count.saturating_add_signed(change);
    if *count == 0 {
        counts.remove(&key);
    }
}

fn count<K: Ord>(counts: &Counts<K>, key: K) -> u32 {
    counts.get(&key).copied().unwrap_or(0)
}

impl Load {
    pub fn of<'a>(claims: impl Iterator<Item = &'a Claim>) -> Self {
        let mut load = Self::default();
        claims.for_each(|claim| load.count(claim, 1));
        load
    }

    fn count(&mut self, claim: &Claim, change: i32) {
        let Some(process) = &claim.process else { return };
        let is_step = matches!(claim.work, Work::Step(..));
        if !is_step {
            add(&mut self.nodes, process.clone(), change);
            add(&mut self.clients, (claim.client, process.kind), change);
        }
        if let Runner::Worker(id) = claim.runner {
            add(&mut self.workers, id, change);
            add(&mut self.steps, id, if is_step { change } else { 0 });
        }
        if let Work::Units(activation) = &claim.work {
            add(&mut self.registrations, (claim.client, activation.registration.clone()), change);
        }
    }

    pub fn on_node(&self, node: &Name, kind: Mode) -> u32 {
        count(&self.nodes, WorkProcess { node: node.clone(), kind })
    }

    pub fn of_worker(&self, worker: WorkerId) -> u32 {
        count(&self.workers, worker)
    }

    pub fn steps_of_worker(&self, worker: WorkerId) -> u32 {
        count(&self.steps, worker)
    }

    pub fn of_client(&self, client: ClientId, kind: Mode) -> u32 {
        count(&self.clients, (client, kind))
    }

    pub fn of_registration(&self, client: ClientId, pattern: &Pattern) -> u32 {
        count(&self.registrations, (client, pattern.clone()))
    }

    pub fn is_busy(&self, client: ClientId) -> bool {
        self.of_client(client, Mode::Dialog) + self.of_client(client, Mode::Background) > 0
    }
}
