//! Jobs and their runs.
//!
//! A job in the [`catalog`] has a waiting run. A time, one of the [`events`], the end of a predecessor in its
//! [`chains`] or one of the [`modes`] makes that due. It passes [`admission`], is placed, and goes through its
//! [`steps`] to one of the [`runs`]' ends.

pub mod activations;
pub mod admission;
pub mod catalog;
mod chains;
pub mod check;
pub mod cleanup;
mod control;
pub mod events;
pub mod inside;
pub mod launches;
mod listing;
pub mod log;
pub mod modes;
mod notifications;
pub mod planning;
pub mod runs;
pub mod steps;
pub mod tasks;
pub mod timeline;
mod why;

use quorun_api::{Fence, Name, RunId, Span, Time};
use serde::{Deserialize, Serialize};

use crate::cluster::clock::Elapsed;
use crate::cluster::timers::{self, Timer};
use crate::state::{ClientId, State};

/// What a client keeps about all its jobs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub suspended: bool,
    pub defined: u64,
    pub stuck: u64,
    pub ready: u64,
    pub active: u64,
    /// The numbers of the questions that are not yet answered.
    questions: std::ops::Range<u64>,
    review: Option<planning::Review>,
    /// The review goes on once the questions before this one are answered.
    review_asked: u64,
    /// No leftover comes before this.
    cleaned: (Elapsed, u64),
}

fn ledger(state: &State, client: ClientId) -> Ledger {
    state.clients.get(&client).map(|client| client.jobs.clone()).unwrap_or_default()
}

pub fn is_suspended(state: &State, client: ClientId) -> bool {
    state.clients.get(&client).is_some_and(|client| client.jobs.suspended)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobTimer {
    Due(Name),
    /// A run's window opens.
    Opens(RunId),
    NotAfter(RunId),
    Retry(RunId),
    Late(RunId),
    Overdue(RunId, Fence),
    /// For the attempt with this fence.
    Timeout(RunId, Fence),
    /// The step has waited for too long for its host or its handler.
    Stalled(RunId, Fence, usize),
    /// A run has ended, or was reopened, and its successors have yet to learn of it.
    PassOn(RunId),
    JoinExpires(RunId),
    ModeBegan(Name),
    Switch,
    Cleanup(RunId, Fence),
    /// So many of a deleted run's log entries are left.
    EraseLog(RunId, u64),
}

impl JobTimer {
    fn at(self, state: &mut State, client: ClientId, time: Time) {
        timers::at_wall(state, client, time, Timer::Jobs(self));
    }

    /// With no delay, this is how work that has no bound is done in steps.
    fn after(self, state: &mut State, client: ClientId, delay: Span) {
        timers::at_elapsed(state, client, state.clock().after(delay), Timer::Jobs(self));
    }

    /// Returns about how many rows that touched.
    pub fn fire(self, state: &mut State, client: ClientId) -> usize {
        match self {
            Self::Due(job) => planning::time_has_come(state, client, &job),
            Self::Opens(run) => admission::opens(state, client, run),
            Self::NotAfter(run) => admission::too_late(state, client, run),
            Self::Retry(run) => admission::pause_ends(state, client, run),
            Self::Late(run) => notifications::late(state, client, run),
            Self::Overdue(run, fence) => notifications::overdue(state, client, run, fence),
            Self::Timeout(run, fence) => steps::time_out(state, client, run, fence),
            Self::Stalled(run, fence, step) => steps::give_up(state, client, run, fence, step),
            Self::JoinExpires(run) => chains::expire(state, client, run),
            Self::Switch => modes::time_has_come(state),
            Self::PassOn(run) => return chains::pass_on(state, client, run),
            Self::ModeBegan(mode) => return modes::start_jobs(state, client, &mode),
            Self::Cleanup(run, fence) => return cleanup::step(state, client, run, fence),
            Self::EraseLog(run, entries) => return log::erase(state, client, run, entries),
        }
        2
    }
}
