//! The target's side: stores another cluster's units, or runs one directly and keeps its outcome for the sender.

use quorun_api::{
    AwaitOutcome, Direct, Failure, FailureKind, ReceiveConfirms, ReceiveUnits, Refusal, RefusalKind, SendReply, Sent,
    Span, Unit, limits,
};

use crate::cluster::timers::{self, Timer};
use crate::operations::{Actor, Answers, Changes};
use crate::queues::units::{self, StoredUnit, UnitId};
use crate::queues::{removal, sending, status, tids};
use crate::state::{ClientId, State};

/// A unit that is run directly and has not started by then is turned away, so that it holds no work process of its sender.
const START_WITHIN: Span = Span::seconds(2);

impl Changes for ReceiveUnits {
    fn apply(self, state: &mut State, actor: Actor) -> Result<SendReply, Refusal> {
        limits::TRANSACTIONS.check(self.units.len())?;
        let is_plain = |unit: &Unit| {
            unit.tid.is_some()
                && unit.nosend.is_none()
                && unit.to.is_none()
                && (self.direct.is_none() || unit.queues.is_empty())
        };
        Refusal::first_of([
            (
                !self.units.iter().all(is_plain),
                "a unit from another cluster has a TID, and if it is run directly, no queue",
            ),
            (self.direct.is_some() && self.units.len() != 1, "units are run directly one at a time"),
        ])?;
        tids::check_stamp(state, self.stamp).map_err(|old| Refusal { kind: RefusalKind::NotYet, ..old })?;

        let mut reply = SendReply { committed: Vec::new(), refused: None };
        for unit in self.units {
            let tid = unit.tid.as_ref().map(|tid| tids::of_sender(state, actor.client, self.sender, tid));
            let unit = Unit { confirms: Some(self.stamp), tid, ..unit };
            unit.tid
                .iter()
                .zip(self.direct)
                .for_each(|(tid, direct)| tids::forget_failure(state, actor.client, tid, direct.fence));
            let sent = match sending::check_new(state, actor.client, vec![unit]) {
                // That is no fault of the unit's, so its sender waits as for a destination that is down.
                Err(full) if full.kind == RefusalKind::Full => {
                    return if reply.committed.is_empty() { Err(full) } else { Ok(reply) };
                }
                Ok(checked) => sending::commit(state, actor, checked),
                Err(refusal) => return Ok(SendReply { refused: Some(refusal), ..reply }),
            };
            sent.iter()
                .filter(|sent| !sent.duplicate)
                .for_each(|sent| tids::came_from(state, actor.client, self.sender, &sent.tid));
            for (sent, direct) in sent.iter().zip(self.direct) {
                run_directly(state, actor.client, sent, direct);
            }
            reply.committed.push(sent);
        }
        Ok(reply)
    }
}

/// A resend of a unit that is still here becomes the attempt that its outcome is for.
fn run_directly(state: &mut State, client: ClientId, sent: &Sent, direct: Direct) {
    let Ok(mut unit) = tids::unit(state, client, &sent.tid) else { return };
    if !sent.duplicate {
        unit.attempt = direct.attempt.saturating_sub(1);
        timers::at_elapsed(state, client, state.clock().after(START_WITHIN), Timer::NoRoom(unit.id));
    }
    if !sent.duplicate || unit.direct.is_some() {
        unit.direct = unit.direct.max(Some(direct.fence));
        units::save(state, unit);
    }
}

pub fn turn_away(state: &mut State, client: ClientId, id: UnitId) {
    let is_waiting = |unit: &StoredUnit| unit.claim.is_none() && !unit.held && unit.parked.is_none();
    let Some(unit) = state.units.get(client, &id).filter(is_waiting) else { return };
    if unit.edit.is_some() {
        return timers::at_elapsed(state, client, state.clock().after(START_WITHIN), Timer::NoRoom(id));
    }
    let queue = state.queues.get(client, &unit.queues[0]);
    let cause = status::cause(state, client, &unit.queues[0], queue.as_ref().zip(Some(&unit))).text;
    fail(state, unit, Failure::new(FailureKind::Busy, format!("the target has no room: the unit {cause}")));
}

/// Only the sender retries, so the unit leaves, and its failure stays with its TID.
pub fn fail(state: &mut State, unit: StoredUnit, failure: Failure) {
    removal::end(state, unit, removal::Ending::Failed(&failure))
        .into_iter()
        .for_each(|next| crate::queues::readiness::settle(state, next));
}

impl Changes for ReceiveConfirms {
    fn apply(self, state: &mut State, Actor { client, .. }: Actor) -> Result<(), Refusal> {
        limits::CONFIRMED_TIDS.check(self.tids.len())?;
        for tid in &self.tids {
            tids::confirmed_by(state, client, self.sender, &tids::of_sender(state, client, self.sender, tid));
        }
        Ok(())
    }
}

impl Answers for AwaitOutcome {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Option<Failure>, Refusal> {
        let tid = tids::of_sender(state, client, self.sender, &self.tid);
        let failure = match tids::unit(state, client, &tid).ok().filter(|unit| unit.client == client) {
            None => tids::outcome(state, client, &tid)?,
            Some(StoredUnit { parked: Some(_), .. }) => Some(Failure::crash("an operator has parked it in the target")),
            Some(StoredUnit { error: Some(error), claim: None, held: true, .. }) => Some(error.failure),
            Some(_) => return Err(Refusal::not_yet(format!("unit {} has not ended", self.tid))),
        };
        // The target itself is up.
        let kind =
            |failure: &Failure| if failure.kind == FailureKind::Unreached { FailureKind::Lost } else { failure.kind };
        Ok(failure.map(|failure| Failure { kind: kind(&failure), ..failure }))
    }
}
