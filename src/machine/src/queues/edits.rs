//! Changes a waiting unit's calls, under a lock that holds its queues and expires.

use quorun_api::{BeginEdit, Edit, EndEdit, Fence, Refusal, Span, Tid, Unit, limits};

use super::units::{self, StoredUnit, UnitId};
use super::{pulls, readiness, removal, sending, tids};
use crate::cluster::timers::{self, Timer};
use crate::operations::{Actor, Changes};
use crate::state::key::Range;
use crate::state::{ClientId, State};
use crate::work::claims::{self, Claim, Runner, Work};

/// How long the calls that an edit has replaced are kept.
const KEPT: Span = Span::days(90);

impl Changes for BeginEdit {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<Fence, Refusal> {
        pulls::check_lease(self.lease)?;
        let unit = tids::unit(state, client, &self.tid)?;
        removal::check_idle(state, &unit)?;
        let fence =
            claims::grant(state, Claim::new(unit.client, None, Runner::Caller, Work::Edit(unit.id), self.lease));
        set_lock(state, unit, Some(fence));
        Ok(fence)
    }
}

impl Changes for EndEdit {
    fn apply(self, state: &mut State, Actor { client, user }: Actor) -> Result<(), Refusal> {
        let &Claim { client, work: Work::Edit(id), .. } = pulls::callers_claim(state, client, self.fence)? else {
            return Err(Refusal::invalid(format!("fence {} is not that of an edit", self.fence)));
        };
        self.calls.as_deref().map(quorun_api::check_calls).transpose()?;
        if let (Some(calls), Some(unit)) = (self.calls, state.units.get(client, &id)) {
            let (key, before) = ((unit.tid(state), self.fence), unit.calls(state));
            state.edits.insert(client, &key, Edit { time: state.clock().wall, user: user.clone(), before });
            timers::at_elapsed(state, client, state.clock().after(KEPT), Timer::Edit(key.0, key.1));

            let edited = Unit { calls, queues: unit.queues.to_vec(), tid: unit.tid.clone(), ..Unit::default() };
            units::drop_calls(state, &unit);
            let (old, new) = (unit.weight as u64, edited.weight() as u64);
            if unit.parked.is_none() {
                crate::cluster::clients::update(state, client, |client| {
                    client.bytes = client.bytes.saturating_sub(old) + new
                });
            }
            let unit = StoredUnit {
                weight: edited.weight(),
                functions: sending::functions(&edited.calls).into(),
                shared: None,
                // Its sender did not ask for these calls.
                user: user.clone(),
                ..unit
            };
            units::store_calls(state, &unit, edited.calls);
            units::save(state, unit);
        }
        claims::release(state, self.fence);
        unlock(state, client, id);
        Ok(())
    }
}

pub fn unlock(state: &mut State, client: ClientId, id: UnitId) {
    state.units.get(client, &id).into_iter().for_each(|unit| set_lock(state, unit, None));
}

fn set_lock(state: &mut State, unit: StoredUnit, edit: Option<Fence>) {
    let (client, queues) = (unit.client, unit.parked.is_none().then(|| unit.queues.clone()));
    units::save(state, StoredUnit { edit, ..unit });
    let mut firsts = Vec::new();
    for name in queues.iter().flat_map(|queues| queues.iter()) {
        units::update_queue(state, client, name, |queue| {
            queue.edits = if edit.is_some() { queue.edits + 1 } else { queue.edits - 1 };
            firsts.push(queue.first);
        });
    }
    firsts.sort_unstable();
    firsts.dedup();
    firsts.into_iter().for_each(|first| _ = readiness::settle_unit(state, client, first, |_| {}));
}

/// A unit's edits, oldest first, as many as one reply holds.
pub fn of(state: &State, client: ClientId, tid: &Tid) -> Vec<Edit> {
    let mut bytes = 0;
    let edits = state.edits.scan(client, Range::under(tid)).map(|(_, edit)| edit).take(limits::PAGE_ROWS.most);
    let fitting = edits.take_while(|edit| {
        bytes += quorun_api::payload_bytes(&edit.before) + 300 * edit.before.len();
        bytes <= limits::TRANSACTION_BYTES.most
    });
    fitting.collect()
}

pub fn expire(state: &mut State, client: ClientId, tid: Tid, fence: Fence) {
    state.edits.remove(client, &(tid, fence));
}

/// The unit that is being edited under this fence.
pub fn tid_of(state: &State, fence: Fence) -> Option<Tid> {
    let Claim { client, work: Work::Edit(id), .. } = state.claims.get(&fence)? else { return None };
    Some(state.units.get(*client, id)?.tid(state))
}
