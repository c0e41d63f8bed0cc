//! Commits transactions.

use std::collections::BTreeMap;
use std::slice;

use itertools::Itertools;
use quorun_api::{Call, Name, QueueName, Refusal, SendReply, SendUnits, Sent, Uncovered, Unit, limits};

use super::units::{self, Activated, StoredUnit};
use super::{readiness, tids};
use crate::cluster::clients;
use crate::cluster::timers::{self, Timer};
use crate::operations::{Actor, Changes};
use crate::state::{ClientId, State};
use crate::work::placement;

impl Changes for SendUnits {
    fn apply(self, state: &mut State, actor: Actor) -> Result<SendReply, Refusal> {
        limits::TRANSACTIONS.check(self.transactions.len())?;
        let mut reply = SendReply { committed: Vec::with_capacity(self.transactions.len()), refused: None };
        for units in self.transactions {
            match check(state, actor.client, units) {
                Ok(transaction) => reply.committed.push(commit(state, actor, transaction)),
                Err(refusal) => return Ok(SendReply { refused: Some(refusal), ..reply }),
            }
        }
        Ok(reply)
    }
}

/// A transaction that nothing can refuse any more.
pub struct Checked(Vec<(Unit, tids::Verdict)>);

pub fn check(state: &State, client: ClientId, units: Vec<Unit>) -> Result<Checked, Refusal> {
    quorun_api::check_transaction(&units)?;
    let mut earlier = BTreeMap::new();
    let judge = |unit| tids::judge(state, client, &unit, &mut earlier).map(|verdict| (unit, verdict));
    units.into_iter().map(judge).try_collect().map(Checked)
}

pub fn commit(state: &mut State, actor: Actor, Checked(units): Checked) -> Vec<Sent> {
    let commit = |(unit, verdict): (Unit, _)| match verdict {
        tids::Verdict::Duplicate(tid) => Sent { tid, duplicate: true, warning: None },
        tids::Verdict::New(receipt) => {
            let stored = store(state, actor, unit);
            tids::record(state, &stored, receipt);
            clients::update(state, actor.client, |client| client.totals.units_sent += 1);
            Sent { tid: stored.tid(state), duplicate: false, warning: uncovered(state, &stored) }
        }
    };
    units.into_iter().map(commit).collect()
}

fn store(state: &mut State, Actor { client, user }: Actor, unit: Unit) -> StoredUnit {
    let id = state.next_number();
    let mut stored = StoredUnit {
        client,
        id,
        weight: unit.weight(),
        tid: unit.tid,
        queues: if unit.queues.is_empty() { [QueueName::nameless(id)].into() } else { unit.queues.into() },
        functions: functions(&unit.calls).into(),
        user: user.clone(),
        sent: state.clock().wall,
        behind: 0,
        not_before: unit.not_before.filter(|time| *time > state.clock().wall),
        attempt: 0,
        spent: 0,
        error: None,
        claim: None,
        spot: None,
        origin: None,
        failures: Vec::new(),
        held: false,
        cleared: false,
        edit: None,
        parked: None,
    };
    if let Some(time) = stored.not_before {
        timers::at_wall(state, client, time, Timer::NotBefore(id));
    }
    state.calls.insert(client, &id, unit.calls.into());
    units::enqueue(state, &mut stored);
    if stored.behind == 0 {
        readiness::settle(state, stored.clone());
    }
    stored
}

pub fn functions(calls: &[Call]) -> Vec<Name> {
    calls.iter().map(|call| call.function.clone()).sorted().dedup().collect()
}

fn uncovered(state: &State, unit: &StoredUnit) -> Option<Uncovered> {
    let by_hand = |queue| {
        state.queues.get(unit.client, queue).is_some_and(|queue| matches!(queue.activated, Activated::ByHand { .. }))
    };
    if readiness::registration(state, unit).is_none() && !unit.queues.iter().any(by_hand) {
        return Some(Uncovered::NoRegistration);
    }
    let served = |function| placement::is_served(state, unit.client, slice::from_ref(function));
    (!unit.functions.iter().all(served)).then_some(Uncovered::NoHandler)
}
