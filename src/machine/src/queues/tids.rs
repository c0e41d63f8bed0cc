//! The TID table: recognises units whose TID the sender chose, and keeps holds and confirms.

use std::collections::BTreeMap;

use quorun_api::encoding::{encode, is_default};
use quorun_api::{
    ConfirmTids, EndHold, Failure, Fence, GetStamp, HoldUnit, ListTids, Page, Refusal, Span, Tid, TidInfo, TidStatus,
    Unit, limits, quoted,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::units::{self, StoredUnit, UnitId};
use crate::cluster::clock::Elapsed;
use crate::cluster::timers::{self, Timer};
use crate::definitions;
use crate::operations::{Actor, Answers, Changes, page};
use crate::outbound::sides;
use crate::state::key::Range;
use crate::state::{ClientId, State};

/// A confirm can overtake a delayed resend. So a confirmed TID is still recognised for this long,
const AFTER_CONFIRM: Span = Span::minutes(60);
/// and a resend that is delayed for longer is refused for its stamp.
const STAMP_LIFE: Span = Span::minutes(10);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// Of the unit's queues and calls, as they were sent.
    hash: u64,
    /// Until it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unit: Option<UnitId>,
    #[serde(default, skip_serializing_if = "is_default")]
    sender_confirms: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    confirmed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    held: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires: Option<Elapsed>,
    /// The cluster that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sender: Option<u64>,
    /// Of a unit that was run directly, with the fence of the sender's attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failed: Option<Box<(Fence, Failure)>>,
}

impl Receipt {
    /// None once it has left the table.
    fn status(&self) -> Option<TidStatus> {
        match (self.held, self.unit.is_none(), self.confirmed) {
            _ if self.failed.is_some() => None,
            (true, true, true) => Some(TidStatus::Wconfirm),
            (true, ..) => Some(TidStatus::Hold),
            (false, false, _) => Some(TidStatus::Recorded),
            (false, true, false) => Some(TidStatus::Executed),
            (false, true, true) => None,
        }
    }
}

pub enum Verdict {
    New(Receipt),
    Duplicate(Tid),
}

/// The TID of a unit whose sender chose none. It needs no row.
pub fn generated(state: &State, id: UnitId) -> Tid {
    format!("{:x}-{id}", state.clock().founded.0).parse().expect("two numbers make a TID")
}

fn generated_for(state: &State, tid: &Tid) -> Option<UnitId> {
    tid.split_once('-')?.1.parse().ok().filter(|id| generated(state, *id) == *tid)
}

/// The stored unit with this TID, queued or parked. A client's own come before those of its destinations.
pub fn unit(state: &State, client: ClientId, tid: &Tid) -> Result<StoredUnit, Refusal> {
    let within = |client| {
        let id = state.tids.get(client, tid).map_or_else(|| generated_for(state, tid), |receipt| receipt.unit);
        state.units.get(client, &id?).filter(|unit| unit.tid(state) == *tid)
    };
    let mut found = sides::with_destinations(state, client).filter_map(within);
    match found.next() {
        Some(unit) if unit.client != client && found.next().is_some() => {
            Err(Refusal::conflict(format!("several destinations have a unit {tid}")).hint("say which, with --to"))
        }
        found => found.ok_or_else(|| {
            Refusal::not_found(format!("no unit {tid} is stored")).hint(format!("quorun unit trace {}", quoted(tid)))
        }),
    }
}

/// The TID that another cluster's unit has here: its own, unless someone else has used that.
pub fn of_sender(state: &State, client: ClientId, sender: u64, tid: &Tid) -> Tid {
    let hash = xxhash_rust::xxh3::xxh3_64_with_seed(tid.as_bytes(), sender);
    let other: Tid = format!("{}~{hash:016x}", &tid[..tid.floor_char_boundary(100)]).parse().unwrap_or(tid.clone());
    // Once it has the other, it keeps that, also when its own has become free.
    let is_taken = state.tids.get(client, tid).is_some_and(|receipt| receipt.sender != Some(sender));
    if is_taken || state.tids.get(client, &other).is_some() { other } else { tid.clone() }
}

pub fn came_from(state: &mut State, client: ClientId, sender: u64, tid: &Tid) {
    update(state, client, tid, |receipt| receipt.sender = Some(sender));
}

/// Also for a unit that has not arrived. Its sender has deleted it, and it is refused if it still does.
pub fn confirmed_by(state: &mut State, client: ClientId, sender: u64, tid: &Tid) {
    if state.tids.get(client, tid).is_none_or(|receipt| !receipt.confirmed) {
        update(state, client, tid, |receipt| (receipt.sender, receipt.confirmed) = (Some(sender), true));
    }
}

/// Of a unit that is no longer stored: none if it is done.
pub fn outcome(state: &State, client: ClientId, tid: &Tid) -> Result<Option<Failure>, Refusal> {
    let receipt = state.tids.get(client, tid).ok_or_else(|| Refusal::not_found(format!("TID {tid} is not known")))?;
    Ok(receipt.failed.map(|failed| failed.1))
}

pub fn status(state: &State, client: ClientId, tid: &Tid) -> Option<TidStatus> {
    state.tids.get(client, tid)?.status()
}

/// Only a unit with a chosen TID needs one.
pub fn hash_of_calls(unit: &Unit) -> u64 {
    if unit.tid.is_some() { xxh3_64(&encode(&unit.calls)) } else { 0 }
}

pub fn check_stamp(state: &State, stamp: Elapsed) -> Result<(), Refusal> {
    if stamp <= state.clock().elapsed && state.clock().since(stamp) <= STAMP_LIFE {
        return Ok(());
    }
    Err(Refusal::conflict(format!("the stamp is not from this cluster's last {STAMP_LIFE}"))
        .hint("send the unit again with a new stamp, unless you have confirmed it"))
}

/// `earlier` holds the TIDs of the same transaction.
pub fn judge(
    state: &State,
    client: ClientId,
    unit: &Unit,
    calls: u64,
    earlier: &mut BTreeMap<(ClientId, Tid), u64>,
) -> Result<Verdict, Refusal> {
    let Some(tid) = &unit.tid else { return Ok(Verdict::New(Receipt::default())) };
    // A sender that confirms may be a destination of this very cluster, whose unit keeps its TID.
    let is_free = |id| unit.confirms.is_some() && id <= state.last_number() && state.units.get(client, &id).is_none();
    if generated_for(state, tid).is_some_and(|id| !is_free(id)) {
        return Err(Refusal::conflict(format!("TID {tid} has the form of those that this cluster makes"))
            .hint("add a prefix or a suffix of your own"));
    }
    unit.confirms.into_iter().try_for_each(|stamp| check_stamp(state, stamp))?;
    let hash = xxh3_64(&encode(&(&unit.queues, &unit.target_queue, calls)));
    match earlier
        .insert((client, tid.clone()), hash)
        .or_else(|| state.tids.get(client, tid).map(|receipt| receipt.hash))
    {
        None => Ok(Verdict::New(Receipt { hash, sender_confirms: unit.confirms.is_some(), ..Receipt::default() })),
        Some(known) if known == hash => Ok(Verdict::Duplicate(tid.clone())),
        Some(_) => Err(Refusal::conflict(format!("TID {tid} was already used for a unit with other content"))
            .hint("to resend, send the same queues, functions and data, byte for byte; a new unit needs a new TID")),
    }
}

pub fn record(state: &mut State, unit: &StoredUnit, receipt: Receipt) {
    if let Some(tid) = &unit.tid {
        state.tids.insert(unit.client, tid, Receipt { unit: Some(unit.id), ..receipt });
    }
}

/// The unit has a new id.
pub fn moved(state: &mut State, unit: &StoredUnit) {
    update(state, unit.client, &unit.tid(state), |receipt| receipt.unit = Some(unit.id));
}

/// The unit is done or deleted, or was run directly and has failed.
pub fn ended(state: &mut State, unit: &StoredUnit, failure: Option<&Failure>) {
    if let Some(tid) = &unit.tid {
        update(state, unit.client, tid, |receipt| {
            (receipt.unit, receipt.failed) = (None, unit.direct.zip(failure.cloned()).map(Box::new))
        });
    }
}

/// Lets a later attempt of the sender run the unit again. A delayed resend, or one after the confirm, does not.
pub fn forget_failure(state: &mut State, client: ClientId, tid: &Tid, fence: Fence) {
    let is_older = |receipt: Receipt| !receipt.confirmed && receipt.failed.is_some_and(|failed| failed.0 < fence);
    if state.tids.get(client, tid).is_some_and(is_older) {
        forget(state, client, tid);
    }
}

pub fn forget(state: &mut State, client: ClientId, tid: &Tid) {
    state.tids.remove(client, tid);
}

/// Changes a receipt, or a new one, and starts the time that its new status is kept for.
fn update(state: &mut State, client: ClientId, tid: &Tid, change: impl FnOnce(&mut Receipt)) {
    let mut receipt = state.tids.get(client, tid).unwrap_or_default();
    change(&mut receipt);
    let kept = match receipt.status() {
        None => Some(AFTER_CONFIRM),
        Some(TidStatus::Executed) if !receipt.sender_confirms => {
            Some(definitions::settings(state, client).tid_retention())
        }
        Some(_) => None,
    };
    receipt.expires = kept.map(|kept| state.clock().after(kept));
    if let Some(expires) = receipt.expires {
        timers::at_elapsed(state, client, expires, Timer::Tid(tid.clone()));
    }
    state.tids.put(client, tid, receipt);
}

pub fn expire(state: &mut State, client: ClientId, tid: &Tid) {
    if state.tids.get(client, tid).and_then(|receipt| receipt.expires).is_some_and(|at| at <= state.clock().elapsed) {
        state.tids.remove(client, tid);
    }
}

impl Changes for ConfirmTids {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<(), Refusal> {
        limits::CONFIRMED_TIDS.check(self.tids.len())?;
        for tid in self.tids {
            if state.tids.get(client, &tid).is_some_and(|receipt| !receipt.confirmed) {
                update(state, client, &tid, |receipt| receipt.confirmed = true);
            }
        }
        Ok(())
    }
}

impl Changes for HoldUnit {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<(), Refusal> {
        let unit @ StoredUnit { client, .. } = unit(state, client, &self.tid)?;
        if unit.claim != Some(self.fence) {
            return Err(Refusal::conflict(format!(
                "fence {} is not that of unit {}'s running attempt",
                self.fence, self.tid
            )));
        }
        update(state, client, &self.tid, |receipt| (receipt.unit, receipt.held) = (Some(unit.id), true));
        units::save(state, StoredUnit { tid: Some(self.tid), held: true, ..unit });
        Ok(())
    }
}

impl Changes for EndHold {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<(), Refusal> {
        if !state.tids.get(client, &self.tid).is_some_and(|receipt| receipt.held) {
            return Err(
                Refusal::conflict(format!("TID {} is not held", self.tid)).hint("quorun tid list --status hold")
            );
        }
        update(state, client, &self.tid, |receipt| receipt.held = false);
        Ok(())
    }
}

impl Answers for GetStamp {
    fn answer(self, state: &State, _: Actor) -> Result<u64, Refusal> {
        Ok(state.clock().elapsed)
    }
}

impl Answers for ListTids {
    fn answer(self, state: &State, actor: Actor) -> Result<Page<TidInfo, Tid>, Refusal> {
        Ok(page(state.tids.scan(actor.client, Range::all().from(self.from.as_ref())), |tid, receipt| {
            let status = receipt.status().filter(|status| self.status.is_none_or(|wanted| wanted == *status));
            let expires_in = receipt.expires.map(|at| state.clock().until(at));
            let (done, confirmed) = (receipt.unit.is_none(), receipt.confirmed);
            (status.map(|status| TidInfo { tid, status, done, confirmed, expires_in }), 1)
        }))
    }
}
