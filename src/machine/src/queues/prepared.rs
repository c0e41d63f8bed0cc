//! Prepared transactions: units that hold their places in their queues until the application commits or aborts them.
//!
//! A block of ids is set aside with them, before or after theirs, for the units that the commit adds. Nothing behind a
//! prepared unit can start, and it cannot be deleted, so those ids are still in order then.

use std::collections::BTreeSet;

use quorun_api::encoding::{encode, is_default};
use quorun_api::{
    AbortPrepared, CommitPrepared, Decided, PrepareUnits, Refusal, Sent, Sequence, Span, Tid, limits, quoted,
};
use serde::{Deserialize, Serialize};

use super::units::{self, StoredUnit, UnitId};
use super::{readiness, removal, sending, tids};
use crate::cluster::timers::{self, Timer};
use crate::definitions;
use crate::operations::{Actor, Changes};
use crate::outbound::sides;
use crate::state::{ClientId, State};

const TIMEOUT: Span = Span::minutes(5);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Prepared {
    /// With their client or side.
    pub units: Vec<(ClientId, UnitId)>,
    tids: Vec<Tid>,
    /// The first id of the block.
    block: UnitId,
    /// Whether it was committed, once it is decided.
    committed: Option<bool>,
    /// Of the units that the commit added.
    #[serde(default, skip_serializing_if = "is_default")]
    hash: u64,
}

impl Changes for PrepareUnits {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Vec<Sent>, Refusal> {
        let (owner, checked) =
            (sides::owner(state, actor.client), sending::check_new(state, actor.client, self.units)?);
        let (new, all) = checked.count();
        if new == 0 {
            return Ok(sending::commit(state, actor, checked));
        } else if new < all {
            return Err(Refusal::conflict(
                "some of its TIDs are known and some are not, so it is neither new nor a resend",
            ));
        }
        let is_open = |tid: &&Tid| {
            state
                .prepared_tids
                .get(owner, tid)
                .and_then(|id| state.prepared.get(owner, &id))
                .is_some_and(|it| it.committed.is_none())
        };
        if let Some(tid) = checked.tids().find(is_open) {
            return Err(Refusal::conflict(format!(
                "TID {tid} names another prepared transaction, for another destination"
            )));
        }

        let due = state.clock().after(self.timeout.unwrap_or(TIMEOUT));
        let before = (self.sequence == Sequence::Before).then(|| state.reserve(limits::UPDATE_UNITS.most as u64));
        let stored =
            sending::commit_with(state, actor, checked, &mut State::next_number, |unit| unit.prepared = Some(due));
        let block = before.unwrap_or_else(|| state.reserve(limits::UPDATE_UNITS.most as u64));
        let (sent, units): (Vec<_>, Vec<_>) = stored.into_iter().unzip();
        for (sent, (client, id)) in sent.iter().zip(&units) {
            state.prepared_tids.put(owner, &sent.tid, block);
            timers::at_elapsed(state, *client, due, Timer::Retry(*id));
        }
        let tids = sent.iter().map(|sent| sent.tid.clone()).collect();
        state.prepared.insert(owner, &block, Prepared { units, tids, block, committed: None, hash: 0 });
        Ok(sent)
    }
}

/// None if it has already been decided in this way. `added` is the hash of a commit's units, if it has any.
fn undecided(
    state: &State,
    owner: ClientId,
    tid: &Tid,
    commit: bool,
    added: Option<u64>,
) -> Result<Option<Prepared>, Refusal> {
    let found = state.prepared_tids.get(owner, tid).and_then(|id| state.prepared.get(owner, &id));
    let unknown = || {
        Refusal::not_found(format!("no prepared transaction has TID {tid}"))
            .hint(format!("quorun unit trace {}", quoted(tid)))
    };
    match found.ok_or_else(unknown)? {
        prepared @ Prepared { committed: None, .. } => Ok(Some(prepared)),
        Prepared { committed: Some(true), hash, .. } if added.is_some_and(|added| added != hash) => {
            Err(Refusal::conflict(format!("the transaction of {tid} has been committed without these units"))
                .hint("send them by themselves"))
        }
        Prepared { committed, .. } if committed == Some(commit) => Ok(None),
        _ => Err(Refusal::conflict(format!(
            "the transaction of {tid} has been {}",
            if commit { "aborted" } else { "committed" }
        ))),
    }
}

fn decide(state: &mut State, owner: ClientId, prepared: Prepared, committed: bool) {
    let kept = state.clock().after(definitions::settings(state, owner).tid_retention());
    timers::at_elapsed(state, owner, kept, Timer::Decision(prepared.block));
    state.prepared.put(
        owner,
        &prepared.block.clone(),
        Prepared { units: Vec::new(), committed: Some(committed), ..prepared },
    );
}

impl Changes for CommitPrepared {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Decided, Refusal> {
        let owner = sides::owner(state, actor.client);
        let added = (!self.units.is_empty()).then(|| xxhash_rust::xxh3::xxh3_64(&encode(&self.units)));
        let hash = added.unwrap_or(0);
        let Some(prepared) = undecided(state, owner, &self.tid, true, added)? else {
            return Ok(Decided { duplicate: true, added: Vec::new() });
        };
        let held: Vec<_> = prepared.units.iter().filter_map(|(client, id)| state.units.get(*client, id)).collect();
        let reserved: BTreeSet<_> =
            held.iter().flat_map(|unit| unit.queues.iter().map(|queue| (unit.client, queue))).collect();
        let checked = sending::check(state, actor.client, self.units)?;
        limits::UPDATE_UNITS.check(checked.count().1)?;
        if let Some((_, queue)) = checked.places().find(|place| !reserved.contains(place)) {
            return Err(Refusal::conflict(format!(
                "the prepared units hold no place in queue {queue}, so the commit cannot add to it"
            )));
        }

        held.into_iter().for_each(|mut unit| {
            units::set_error(state, &mut unit, None);
            units::save(state, StoredUnit { prepared: None, ..unit });
        });
        let mut ids = prepared.block..;
        let added = sending::commit_with(state, actor, checked, &mut |_| ids.next().unwrap_or_default(), |_| {});
        prepared.units.iter().for_each(|(client, id)| _ = readiness::settle_unit(state, *client, *id, |_| {}));
        decide(state, owner, Prepared { hash, ..prepared }, true);
        Ok(Decided { duplicate: false, added: added.into_iter().map(|(sent, _)| sent).collect() })
    }
}

impl Changes for AbortPrepared {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Decided, Refusal> {
        let owner = sides::owner(state, actor.client);
        let Some(prepared) = undecided(state, owner, &self.tid, false, None)? else {
            return Ok(Decided { duplicate: true, added: Vec::new() });
        };
        for (client, id) in prepared.units.iter().rev() {
            let Some(unit) = state.units.get(*client, id) else { continue };
            let tid = unit.tid(state);
            removal::delete(state, unit, actor.user, false);
            tids::forget(state, *client, &tid);
        }
        decide(state, owner, prepared, false);
        Ok(Decided { duplicate: false, added: Vec::new() })
    }
}

/// Returns about how many rows that touched.
pub fn forget(state: &mut State, owner: ClientId, id: u64) -> usize {
    let tids = state.prepared.get(owner, &id).map(|prepared| prepared.tids).unwrap_or_default();
    state.prepared.remove(owner, &id);
    for tid in &tids {
        if state.prepared_tids.get(owner, tid) == Some(id) {
            state.prepared_tids.remove(owner, tid);
        }
    }
    1 + tids.len()
}

/// What an operator can do about a prepared unit.
pub fn hint(state: &State, unit: &StoredUnit) -> String {
    let tid = quoted(unit.tid(state));
    format!("find out what became of its update, and then: quorun unit commit {tid}, or: quorun unit abort {tid}")
}
