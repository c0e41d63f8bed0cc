//! Commits transactions.

use std::collections::BTreeMap;
use std::slice;

use itertools::Itertools;
use quorun_api::{
    Call, Name, NoSend, QueueName, Receiver, Refusal, SendReply, SendUnits, Sent, Target, Tid, Uncovered, Unit, limits,
};

use super::units::{self, Activated, StoredUnit, UnitId};
use super::{readiness, tids};
use crate::cluster::clients;
use crate::cluster::timers::{self, Timer};
use crate::operations::{Actor, Changes};
use crate::outbound::sides;
use crate::state::{ClientId, State};
use crate::work::placement;

impl Changes for SendUnits {
    fn apply(self, state: &mut State, actor: Actor) -> Result<SendReply, Refusal> {
        limits::TRANSACTIONS.check(self.transactions.len())?;
        let mut reply = SendReply { committed: Vec::with_capacity(self.transactions.len()), refused: None };
        for units in self.transactions {
            match check_new(state, actor.client, units) {
                Ok(transaction) => reply.committed.push(commit(state, actor, transaction)),
                Err(refusal) => return Ok(SendReply { refused: Some(refusal), ..reply }),
            }
        }
        Ok(reply)
    }
}

/// A transaction that nothing can refuse any more.
pub struct Checked(Vec<Part>);

/// A unit as it is stored. One with receivers makes a part for each.
struct Part {
    /// Its client, or the side of its destination.
    client: ClientId,
    unit: Unit,
    verdict: tids::Verdict,
    /// Which of the transaction's units with receivers it comes from.
    shares: Option<usize>,
}

impl Checked {
    /// How many units are new, and how many there are.
    pub fn count(&self) -> (usize, usize) {
        (self.0.iter().filter(|part| matches!(part.verdict, tids::Verdict::New(_))).count(), self.0.len())
    }

    pub fn weight(&self) -> u64 {
        self.0.iter().map(|part| part.unit.weight() as u64).sum()
    }

    pub fn tids(&self) -> impl Iterator<Item = &Tid> {
        self.0.iter().flat_map(|part| &part.unit.tid)
    }

    pub fn places(&self) -> impl Iterator<Item = (ClientId, &QueueName)> {
        self.0.iter().flat_map(|part| part.unit.queues.iter().map(|queue| (part.client, queue)))
    }
}

/// For what comes from outside, and so counts against the quota.
pub fn check_new(state: &State, client: ClientId, units: Vec<Unit>) -> Result<Checked, Refusal> {
    crate::access::quotas::check_units(state, client, check(state, client, units)?)
}

/// A unit that names no destination goes to `client`, which may be a side.
pub fn check(state: &State, client: ClientId, units: Vec<Unit>) -> Result<Checked, Refusal> {
    quorun_api::check_transaction(&units)?;
    let (mut parts, mut earlier) = (Vec::with_capacity(units.len()), BTreeMap::new());
    for (index, mut unit) in units.into_iter().enumerate() {
        let (receivers, calls) = (std::mem::take(&mut unit.receivers), tids::hash_of_calls(&unit));
        let mut add = |unit: Unit, shares| {
            let client = unit.to.as_ref().map_or(Ok(client), |name| sides::find(state, client, name))?;
            if unit.target_queue.is_some() && !matches!(sides::target(state, client), Some(Target::Cluster(_))) {
                return Err(Refusal::invalid("a target queue needs a destination that is a cluster"));
            }
            parts.push(Part { client, verdict: tids::judge(state, client, &unit, calls, &mut earlier)?, unit, shares });
            Ok(())
        };
        if receivers.is_empty() {
            add(unit, None)?;
            continue;
        }
        for (number, Receiver { to, queue }) in (1..).zip(receivers.into_iter().sorted()) {
            let tid = unit.tid.as_ref().map(|tid| format!("{tid}.{number}").parse()).transpose()?;
            add(Unit { to: Some(to), queues: queue.into_iter().collect(), tid, ..unit.clone() }, Some(index))?;
        }
    }
    Ok(Checked(parts))
}

pub fn commit(state: &mut State, actor: Actor, checked: Checked) -> Vec<Sent> {
    commit_with(state, actor, checked, &mut State::next_number, |_| {}).into_iter().map(|(sent, _)| sent).collect()
}

/// Takes each new unit's id from `ids`, and has `mark` complete it. Also returns where each is, with 0 for a duplicate.
pub fn commit_with(
    state: &mut State,
    actor: Actor,
    Checked(parts): Checked,
    ids: &mut impl FnMut(&mut State) -> UnitId,
    mark: impl Fn(&mut StoredUnit),
) -> Vec<(Sent, (ClientId, UnitId))> {
    let mut shared = BTreeMap::new();
    let commit = |Part { client, mut unit, verdict, shares }| {
        let receipt = match verdict {
            tids::Verdict::Duplicate(tid) => return (Sent { tid, duplicate: true, warning: None }, (client, 0)),
            tids::Verdict::New(receipt) => receipt,
        };
        let id = ids(state);
        let mut stored = new_unit(state, Actor { client, ..actor }, id, &mut unit);
        stored.shared = shares.map(|index| *shared.entry(index).or_insert(id));
        mark(&mut stored);
        units::store_calls(state, &stored, unit.calls);
        stored.not_before.into_iter().for_each(|time| timers::at_wall(state, client, time, Timer::NotBefore(id)));
        units::enqueue(state, &mut stored);
        if stored.behind == 0 {
            readiness::settle(state, stored.clone());
        }
        tids::record(state, &stored, receipt);
        clients::update(state, client, |client| client.totals.units_sent += 1);
        (Sent { tid: stored.tid(state), duplicate: false, warning: uncovered(state, &stored) }, (client, id))
    };
    parts.into_iter().map(commit).collect()
}

fn new_unit(state: &State, Actor { client, user }: Actor, id: UnitId, unit: &mut Unit) -> StoredUnit {
    StoredUnit {
        client,
        id,
        weight: unit.weight(),
        tid: unit.tid.take(),
        queues: if unit.queues.is_empty() {
            [QueueName::nameless(id)].into()
        } else {
            std::mem::take(&mut unit.queues).into()
        },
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
        shared: None,
        target_queue: unit.target_queue.take(),
        nosend: unit.nosend,
        prepared: None,
        periodic: None,
        direct: None,
    }
}

pub fn functions(calls: &[Call]) -> Vec<Name> {
    calls.iter().map(|call| call.function.clone()).sorted().dedup().collect()
}

fn uncovered(state: &State, unit: &StoredUnit) -> Option<Uncovered> {
    let by_hand = |queue| {
        state.queues.get(unit.client, queue).is_some_and(|queue| matches!(queue.activated, Activated::ByHand { .. }))
    };
    if unit.nosend == Some(NoSend::X) {
        return None;
    } else if readiness::registration(state, unit).is_none() && !unit.queues.iter().any(by_hand) {
        return Some(Uncovered::NoRegistration);
    }
    let served = |function| placement::is_served(state, unit.client, slice::from_ref(function));
    (!unit.functions.iter().all(served)).then_some(Uncovered::NoHandler)
}
