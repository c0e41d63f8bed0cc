//! Records each activation of a queue in background mode as a run, with a line in its log for each unit.

use quorun_api::{Fence, Mode, Name, RunId, RunStatus, Tid};

use super::{log, runs};
use crate::jobs::steps;
use crate::operations::Actor;
use crate::queues::completion::Ended;
use crate::state::{ClientId, State};
use crate::work::claims::{self, Claim, Work, WorkProcess};

/// Does nothing for a claim on a dialog work process.
pub fn begin(state: &mut State, fence: Fence) {
    let Some(Claim {
        client,
        process: Some(WorkProcess { node, kind: Mode::Background }),
        work: Work::Units(activation),
        ..
    }) = state.claims.get(&fence)
    else {
        return;
    };
    let Some(unit) = activation.units.first().and_then(|id| state.units.get(*client, id)) else { return };
    let (node, user) = (node.clone(), activation.user.clone().unwrap_or(unit.user));
    let name = Name::lossy(&format!("queue {}", unit.queues[0]));
    let mut run = runs::create(state, Actor { client: unit.client, user: &user }, name, None);
    claims::record_as(state, fence, run.info.id);
    run.info.due = Some(state.clock().wall);
    steps::activate(state, &mut run, node);
    runs::save(state, run);
}

/// `tids` are those of the units that were in hand.
pub fn record(state: &mut State, client: ClientId, id: RunId, tids: &[Tid], ended: Ended) {
    let Ok(mut run) = runs::get(state, client, id) else { return };
    tids.iter().take(ended.done).for_each(|tid| log::say(state, &mut run, format!("unit {tid} is done")));
    if ended.goes_on {
        runs::save(state, run);
    } else {
        let cause = ended
            .failure
            .zip(tids.get(ended.done))
            .map(|(failure, tid)| format!("unit {tid} failed: {}", failure.text));
        runs::end(state, run, if cause.is_some() { RunStatus::Canceled } else { RunStatus::Finished }, cause);
    }
}

pub fn replaced(state: &mut State, client: ClientId, id: RunId) {
    if let Ok(run) = runs::get(state, client, id) {
        runs::end(state, run, RunStatus::Canceled, Some("a forced activation replaced it".to_owned()));
    }
}
