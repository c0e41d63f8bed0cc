//! The replicated rules of quorun.
//!
//! A [`Machine`] applies the log's commands to an ordered key-value [`Store`]. It is synchronous and deterministic,
//! with no clock, random source or I/O of its own, so every rule can be tested in microseconds and simulated from a
//! seed. No input may make it panic: that would stop every replica, and again at each restart.

mod access;
mod cluster;
mod command;
mod definitions;
mod jobs;
mod operations;
mod outbound;
mod patterns;
mod queues;
mod state;
mod timings;
mod work;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
pub use cluster::clock::{Leader, Stamp};
pub use cluster::nodes::Renewal;
pub use cluster::resends::Once;
pub use cluster::roster::Plan;
pub use cluster::scheduler::{Agenda, Tick};
pub use command::{Command, Reply};
pub use jobs::check::{Checklist, Trial};
pub use jobs::launches::Program;
pub use jobs::log::Output;
pub use jobs::steps::Exit;
pub use outbound::confirms::Confirms;
use quorun_api::{
    Caller, Change, Destination, DestinationInfo, Fence, Name, NodeInfo, Query, ReceiveConfirms, Refusal, Remote,
    RunId, SchedulerInfo, Time, limits,
};
use state::State;
pub use state::store::{MemoryStore, Rows, Store, Write};
pub use timings::{Stage, Timed, Timing};
pub use work::assignments::{Assignment, Holder, Standing, Wakeup};

pub struct Machine {
    state: State,
}

impl Machine {
    pub fn open(store: Arc<dyn Store>) -> Self {
        Self { state: State::open(store) }
    }

    /// Applies one log entry: its commands in order, and then the start of whatever can start.
    pub fn apply(&mut self, stamp: Stamp, commands: impl IntoIterator<Item = Command>) -> Vec<Reply> {
        self.state.timings.clear();
        cluster::clock::advance(&mut self.state, stamp);
        let replies = commands.into_iter().map(|command| command.apply(&mut self.state)).collect();
        work::dispatch::start_ready_work(&mut self.state);
        replies
    }

    pub fn query(&self, caller: &Caller, query: Query) -> Result<Bytes, Refusal> {
        let actor = access::admit(&self.state, caller, query.name(), &query)?;
        operations::answer(&self.state, actor, query)
            .map_err(|refusal| outbound::sides::with_option(&self.state, actor.client, refusal))
    }

    /// Checks the caller's rights for what the node does by itself: a probe, or a worker's offer.
    pub fn permit(&self, caller: &Caller, name: &str, operation: &impl access::Guarded) -> Result<(), Refusal> {
        access::admit(&self.state, caller, name, operation).map(drop)
    }

    /// Whose token has this hash. `configured` is that of the administrator's in the node's configuration.
    pub fn user_of(&self, sha256: &String, configured: &String) -> Option<Name> {
        access::users::of_token(&self.state, sha256, configured)
    }

    /// Whose session of the console, or link to one, has this hash.
    pub fn user_of_session(&self, sha256: &String, is_link: bool) -> Option<Name> {
        access::sessions::user(&self.state, sha256, is_link).cloned()
    }

    /// What the last entry has timed.
    pub fn timings(&self) -> &[Timing] {
        &self.state.timings
    }

    pub fn timed_subjects(&self) -> Vec<Timed> {
        timings::subjects(&self.state)
    }

    /// For each client and each of its destinations: the client's name, the totals, and the backlog.
    pub fn traffic(&self) -> impl Iterator<Item = (&Name, &quorun_api::Totals, u64)> {
        self.state.clients.values().map(|client| (&client.name, &client.totals, client.units))
    }

    pub fn reads_metrics(&self, user: &Name) -> bool {
        access::users::reads_metrics(&self.state, user)
    }

    /// Why a change must not be proposed now.
    pub fn obstacle(&self, change: &Change) -> Option<Refusal> {
        cluster::nodes::obstacle(&self.state, change)
    }

    /// The changes to the set of nodes that the leader can work on.
    pub fn due_plans(&self) -> Vec<(Name, Plan)> {
        cluster::roster::due(&self.state)
    }

    /// The nodes that are to join, with their addresses.
    pub fn invited(&self) -> impl Iterator<Item = (&Name, &String)> {
        cluster::roster::invited(&self.state)
    }

    pub fn holds_work(&self, node: &Name) -> bool {
        cluster::nodes::holds_work(&self.state, node)
    }

    /// Makes this copy of a cluster's state the start of another, which has `others` as its further nodes.
    pub fn refound(&mut self, now: Time, others: Vec<(Name, String)>) {
        cluster::restoring::refound(&mut self.state, now, others);
    }

    pub fn wall(&self) -> Time {
        self.state.clock().wall
    }

    pub fn is_held(&self) -> bool {
        self.state.globals.hold.is_some()
    }

    /// How many rows have changed since [`Machine::take_writes`].
    pub fn unwritten_rows(&self) -> usize {
        self.state.unwritten_rows()
    }

    /// Reads all that is stored, and counts it by table. So a test can show that old data still opens whole.
    pub fn count_rows(&self) -> Vec<(&'static str, usize)> {
        self.state.count_rows()
    }

    /// Hands over the changes held in memory. They must be in the store before the machine is used again.
    ///
    /// When this is called makes no difference to the result. A row that comes and goes between two calls, as most
    /// units do, is never encoded or written.
    pub fn take_writes(&mut self) -> Vec<Write> {
        self.state.take_writes()
    }

    /// Who should look at the state, after the entries applied since the last call.
    pub fn take_wakeups(&mut self) -> impl Iterator<Item = Wakeup> + use<> {
        std::mem::take(&mut self.state.wakeups).into_iter()
    }

    /// The work given to `holder` with a fence above `after`, up to about `bytes` of payload.
    pub fn assignments(&self, holder: &Holder, after: u64, bytes: usize) -> Vec<Assignment> {
        work::assignments::newer_than(&self.state, holder, after, bytes)
    }

    /// Every claim that `holder` has, by fence.
    pub fn standings(&self, holder: &Holder) -> Vec<(u64, Standing)> {
        work::assignments::standings(&self.state, holder)
    }

    /// What the schedulers that `node` leads have to do.
    pub fn agenda(&self, node: &Name) -> Agenda {
        cluster::scheduler::agenda(&self.state, node)
    }

    /// What `job check` finds in the state, and what it has to ask the nodes.
    pub fn checklist(&self, caller: &Caller, job: &Name) -> Result<Checklist, Refusal> {
        jobs::check::checklist(&self.state, cluster::clients::id_of(&self.state, &caller.client)?, job)
    }

    /// How much more output the cluster keeps for the run of this step.
    pub fn output_room(&self, fence: Fence) -> u64 {
        limits::RUN_OUTPUT_BYTES
            .saturating_sub(jobs::inside::run_of(&self.state, fence).map_or(0, |run| run.output_bytes))
    }

    pub fn run_of(&self, fence: Fence) -> Option<RunId> {
        jobs::inside::run_of(&self.state, fence).map(|run| run.info.id)
    }

    /// Whether any client has this run.
    pub fn has_run(&self, id: RunId) -> bool {
        self.state.clients.keys().any(|client| self.state.runs.get(*client, &id).is_some())
    }

    /// The confirms that are owed by the outbound schedulers which `node` leads.
    pub fn confirms(&self, node: &Name, except: &BTreeSet<u64>) -> Vec<(Confirms, Remote, ReceiveConfirms)> {
        outbound::confirms::owed_by(&self.state, node, except)
    }

    /// With its secrets.
    pub fn destination(&self, client: &Name, name: &Name) -> Result<Box<Destination>, Refusal> {
        definitions::destination(&self.state, cluster::clients::id_of(&self.state, client)?, name)
    }

    /// Those whose scheduler `node` leads, each with its client.
    pub fn destinations(&self, node: &Name) -> Vec<(Name, DestinationInfo)> {
        let led = self.state.clients.iter().filter(|(_, client)| client.scheduler.is_led_by(node));
        led.filter_map(|(id, client)| Some((client.name.clone(), outbound::sides::info(&self.state, *id)?))).collect()
    }

    /// How often `node` has started.
    pub fn incarnation(&self, node: &Name) -> u64 {
        self.state.nodes.get(node).map_or(0, |node| node.renewal.incarnation)
    }

    pub fn node_info(&self, node: &Name, address: &str) -> NodeInfo {
        cluster::nodes::info(&self.state, node, address)
    }

    pub fn clients(&self) -> Vec<quorun_api::ClientInfo> {
        cluster::clients::list(&self.state)
    }

    pub fn schedulers(&self, user: &Name) -> Vec<SchedulerInfo> {
        cluster::clients::visible(&self.state, user).into_iter().map(|client| client.scheduler).collect()
    }
}
