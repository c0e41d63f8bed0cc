//! The TID table: recognises units whose TID the sender chose.

use std::collections::BTreeMap;

use quorun_api::encoding::encode;
use quorun_api::{Refusal, Span, Tid, Unit};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::units::{StoredUnit, UnitId};
use crate::cluster::clock::Elapsed;
use crate::cluster::timers::{self, Timer};
use crate::state::{ClientId, State};

const RETENTION: Span = Span::days(7);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    /// Of the unit's queues and calls.
    hash: u64,
    /// Until it has ended.
    unit: Option<UnitId>,
    expires: Option<Elapsed>,
}

pub enum Verdict {
    New(u64),
    Duplicate(Tid),
}

/// The TID of a unit whose sender chose none. It needs no row.
pub fn generated(state: &State, id: UnitId) -> Tid {
    format!("{:x}-{id}", state.clock().founded.0).parse().expect("two numbers make a TID")
}

fn generated_for(state: &State, tid: &Tid) -> Option<UnitId> {
    tid.split_once('-')?.1.parse().ok().filter(|id| generated(state, *id) == *tid)
}

/// `earlier` holds the TIDs of the same transaction.
pub fn judge(
    state: &State,
    client: ClientId,
    unit: &Unit,
    earlier: &mut BTreeMap<Tid, u64>,
) -> Result<Verdict, Refusal> {
    let Some(tid) = &unit.tid else { return Ok(Verdict::New(0)) };
    if generated_for(state, tid).is_some() {
        return Err(Refusal::conflict(format!("TID {tid} has the form of those that this cluster makes"))
            .hint("add a prefix or a suffix of your own"));
    }
    let hash = xxh3_64(&encode(&(&unit.queues, &unit.calls)));
    match earlier.insert(tid.clone(), hash).or_else(|| state.tids.get(client, tid).map(|receipt| receipt.hash)) {
        None => Ok(Verdict::New(hash)),
        Some(known) if known == hash => Ok(Verdict::Duplicate(tid.clone())),
        Some(_) => Err(Refusal::conflict(format!("TID {tid} was already used for a unit with other content"))
            .hint("choose another TID, or send the same queues, functions and data")),
    }
}

pub fn record(state: &mut State, unit: &StoredUnit, hash: u64) {
    if let Some(tid) = &unit.tid {
        state.tids.insert(unit.client, tid, Receipt { hash, unit: Some(unit.id), expires: None });
    }
}

/// The unit is done or deleted. A resend is still answered, for the retention.
pub fn executed(state: &mut State, unit: &StoredUnit) {
    let Some(tid) = &unit.tid else { return };
    let Some(receipt) = state.tids.get(unit.client, tid) else { return };
    let expires = state.clock().after(RETENTION);
    state.tids.put(unit.client, tid, Receipt { unit: None, expires: Some(expires), ..receipt });
    timers::at_elapsed(state, unit.client, expires, Timer::Tid(tid.clone()));
}

pub fn expire(state: &mut State, client: ClientId, tid: &Tid) {
    if state.tids.get(client, tid).and_then(|receipt| receipt.expires).is_some_and(|at| at <= state.clock().elapsed) {
        state.tids.remove(client, tid);
    }
}
