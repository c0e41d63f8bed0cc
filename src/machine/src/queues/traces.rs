//! What has become of a unit: its failed attempts, and for a while, how it ended.

use quorun_api::{FailedAttempt, Keep, Name, Refusal, ShowUnit, Tid, TraceUnit, UnitInfo, UnitStatus, gist};
use serde::{Deserialize, Serialize};

use super::removal::Ending;
use super::units::{Error, StoredUnit};
use super::{edits, tids};
use crate::cluster::clock::Elapsed;
use crate::cluster::timers::{self, Timer};
use crate::definitions;
use crate::operations::{Actor, Answers};
use crate::outbound::sides;
use crate::state::{ClientId, State};

const FAILURES_KEPT: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trace {
    unit: UnitInfo,
    expires: Elapsed,
}

pub fn note_failure(unit: &mut StoredUnit, error: &Error, node: Option<&Name>) {
    let error = FailedAttempt {
        attempt: unit.attempt,
        time: error.time,
        node: node.cloned(),
        status: error.status(),
        error: gist(&error.failure.text),
    };
    unit.failures.push(error);
    unit.failures.drain(..unit.failures.len().saturating_sub(FAILURES_KEPT));
}

/// Remembers a unit that is ending, if its client keeps such units.
pub fn keep(state: &mut State, unit: &StoredUnit, ending: Ending) {
    let settings = definitions::settings(state, unit.client);
    let is_notable = !unit.failures.is_empty() || unit.origin.is_some();
    let is_kept = settings.keep() == Keep::All || (settings.keep() == Keep::Errors && is_notable);
    let (status, node, ended_by) = match ending {
        Ending::Done(node) if is_kept => (UnitStatus::Done, node.cloned(), None),
        Ending::Deleted { user, alone } if is_kept || alone => (UnitStatus::Deleted, None, Some(user.clone())),
        _ => return,
    };
    let info = UnitInfo { status, node, ended_by, ended: Some(state.clock().wall), error: None, ..info(state, unit) };
    let (tid, expires) = (info.tid.clone(), state.clock().after(settings.keep_for()).max(state.clock().elapsed + 1));
    state.traces.put(unit.client, &tid, Trace { unit: info, expires });
    timers::at_elapsed(state, unit.client, expires, Timer::Trace(tid));
}

pub fn expire(state: &mut State, client: ClientId, tid: &Tid) {
    if state.traces.get(client, tid).is_some_and(|trace| trace.expires <= state.clock().elapsed) {
        state.traces.remove(client, tid);
    }
}

/// Without its calls and its edits.
pub fn info(state: &State, unit: &StoredUnit) -> UnitInfo {
    let parking = unit.parked.as_deref();
    let error = unit.error.as_ref().or(parking.and_then(|parking| parking.error.as_ref()));
    UnitInfo {
        tid: unit.tid(state),
        status: match (parking, unit.claim) {
            (Some(_), _) => UnitStatus::Parked,
            _ if unit.prepared.is_some() => UnitStatus::Prepared,
            (_, Some(_)) => UnitStatus::Running,
            _ => UnitStatus::Queued,
        },
        tid_status: None,
        destination: sides::destination(state, unit.client),
        queues: unit.places().collect(),
        functions: unit.functions.to_vec(),
        user: Some(unit.user.clone()),
        sent: Some(unit.sent),
        not_before: unit.not_before,
        attempts: unit.attempt,
        error: error.map(|error| error.failure.text.clone()),
        failures: unit.failures.clone(),
        node: unit.claim.and_then(|fence| state.claims.get(&fence)?.node().cloned()),
        ended: parking.map(|parking| parking.time),
        ended_by: parking.and_then(|parking| parking.user.clone()),
        calls: Vec::new(),
        edits: Vec::new(),
    }
}

fn reads_payloads(state: &State, actor: Actor, tid: &Tid) -> bool {
    crate::access::Rights::of(state, actor).on_unit(quorun_api::Right::ReadPayloads, tid).is_ok()
}

impl Answers for ShowUnit {
    fn answer(self, state: &State, actor: Actor) -> Result<UnitInfo, Refusal> {
        let unit = tids::unit(state, actor.client, &self.tid)?;
        Ok(UnitInfo {
            calls: if reads_payloads(state, actor, &self.tid) { unit.calls(state) } else { Vec::new() },
            tid_status: tids::status(state, unit.client, &self.tid),
            ..info(state, &unit)
        })
    }
}

impl Answers for TraceUnit {
    fn answer(self, state: &State, actor: Actor) -> Result<UnitInfo, Refusal> {
        let client = actor.client;
        let knows = |client: &ClientId| {
            let is_stored = tids::unit(state, *client, &self.tid).is_ok_and(|unit| unit.client == *client);
            is_stored
                || state.traces.get(*client, &self.tid).is_some()
                || tids::status(state, *client, &self.tid).is_some()
        };
        let client = sides::with_destinations(state, client).find(knows).unwrap_or(client);
        let (tid_status, edits) = (tids::status(state, client, &self.tid), edits::of(state, client, &self.tid));
        let stored = tids::unit(state, client, &self.tid).ok().map(|unit| info(state, &unit));
        let known = stored.or_else(|| Some(state.traces.get(client, &self.tid)?.unit));
        if known.is_none() && tid_status.is_none() && edits.is_empty() {
            let kept = definitions::settings(state, client);
            return Err(Refusal::not_found(format!(
                "unit {} is not stored and has no trace: it was never sent to this client, or it has ended (traces kept: {}, for {})",
                self.tid, kept.keep(), kept.keep_for()
            ))
            .hint("to keep a trace of every unit from now on: quorun client set --keep all"));
        }
        let shown = reads_payloads(state, Actor { client, ..actor }, &self.tid);
        let edits = edits
            .into_iter()
            .map(|edit| if shown { edit } else { quorun_api::Edit { before: Vec::new(), ..edit } })
            .collect();
        Ok(UnitInfo { tid_status, edits, ..known.unwrap_or_else(|| UnitInfo::ended(self.tid)) })
    }
}
