//! The step of the built-in job: removes the runs and events that are past the client's retention.

use quorun_api::{Fence, Progress, RunId, Span};
use serde::{Deserialize, Serialize};

use super::runs::{self, Run, Verdict};
use super::{JobTimer, catalog, events, ledger, log, steps};
use crate::cluster::clients;
use crate::cluster::clock::Elapsed;
use crate::definitions;
use crate::state::key::Range;
use crate::state::{ClientId, State};

const REMOVED_AT_ONCE: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leftover {
    Run(RunId),
    Event(u64),
}

/// Its retention starts now. Returns its key.
pub fn leave(state: &mut State, client: ClientId, leftover: Leftover) -> (Elapsed, u64) {
    let key = (state.clock().elapsed, state.next_number());
    state.leftovers.insert(client, &key, leftover);
    key
}

pub fn forget(state: &mut State, run: &mut Run) {
    run.leftover.take().into_iter().for_each(|key| state.leftovers.remove(run.client, &key));
}

/// An ended run that was kept past its retention, and need no longer be, is removed by the next clean-up after a further one.
pub fn no_longer_kept(state: &mut State, run: &mut Run) {
    if run.info.status.has_ended() && run.leftover.is_none() {
        run.leftover = Some(leave(state, run.client, Leftover::Run(run.info.id)));
    }
}

/// A job's last run is kept past its retention only until there is a newer one.
pub fn no_longer_last(state: &mut State, client: ClientId, id: Option<RunId>) {
    let is_overdue = |run: &Run| run.info.status.has_ended() && run.leftover.is_none() && !run.info.archived;
    id.and_then(|id| state.runs.get(client, &id))
        .filter(is_overdue)
        .into_iter()
        .for_each(|run| runs::erase(state, run));
}

/// Returns about how many rows that touched.
pub fn step(state: &mut State, client: ClientId, id: RunId, fence: Fence) -> usize {
    let Some(since) =
        steps::in_attempt(state, client, id, fence).and_then(|run| run.attempt).map(|attempt| attempt.since)
    else {
        return 1;
    };
    let retention = definitions::settings(state, client).run_retention().0;
    let leftovers = state.leftovers.scan(client, Range::all().from(&ledger(state, client).cleaned));
    let old: Vec<_> = leftovers
        .take_while(|((ended, _), _)| ended.saturating_add(retention) <= since)
        .take(REMOVED_AT_ONCE)
        .collect();
    let removed = old.iter().filter(|(key, leftover)| remove(state, client, *key, leftover)).count() as u64;

    let Ok(mut run) = runs::get(state, client, id) else { return 1 };
    let done = run.info.progress.map_or(0, |progress| progress.done) + removed;
    run.info.progress = Some(Progress { done, total: 0 });
    if old.len() < REMOVED_AT_ONCE {
        log::say(state, &mut run, format!("runs and events removed: {done}"));
        steps::decide(state, run, Verdict::Done);
    } else {
        JobTimer::Cleanup(id, fence).after(state, client, Span(0));
        runs::save(state, run);
    }
    1 + 5 * old.len()
}

fn remove(state: &mut State, client: ClientId, key: (Elapsed, u64), leftover: &Leftover) -> bool {
    state.leftovers.remove(client, &key);
    clients::update(state, client, |client| client.jobs.cleaned = key);
    match leftover {
        Leftover::Event(id) => events::erase(state, client, *id),
        Leftover::Run(id) => {
            let Some(run) = state.runs.get(client, id).map(|run| Run { leftover: None, ..run }) else { return false };
            if run.info.archived || catalog::of_run(state, &run).is_some_and(|job| job.last == Some(*id)) {
                runs::save(state, run);
                return false;
            }
            runs::erase(state, run);
        }
    }
    true
}
