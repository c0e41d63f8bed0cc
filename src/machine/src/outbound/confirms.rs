//! The confirms that a sender owes another cluster. Each is stored in the commit that ends its unit.

use std::collections::BTreeSet;

use quorun_api::{Name, ReceiveConfirms, Remote, Target};
use serde::{Deserialize, Serialize};

use super::sides;
use crate::cluster::{clients, scheduler};
use crate::queues::outages;
use crate::queues::units::StoredUnit;
use crate::state::{ClientId, State};

const AT_ONCE: usize = 2000;

/// A destination's confirms before a number.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Confirms {
    pub side: u64,
    end: u64,
}

/// A unit that was never tried is not known there.
pub fn owe(state: &mut State, unit: &StoredUnit) {
    let is_known = unit.attempt > 0 && matches!(sides::target(state, unit.client), Some(Target::Cluster(_)));
    let Some(number) = sides::side(state, unit.client).filter(|_| is_known).map(|side| side.owed.end) else { return };
    let tid = unit.tid(state);
    state.owed.insert(unit.client, &number, tid);
    clients::update(state, unit.client, |row| row.side.iter_mut().for_each(|side| side.owed.end += 1));
}

pub fn owed_by(state: &State, node: &Name, except: &BTreeSet<ClientId>) -> Vec<(Confirms, Remote, ReceiveConfirms)> {
    let owed = |(&id, row): (&ClientId, &clients::Client)| {
        let side = row
            .side
            .as_ref()
            .filter(|side| !side.owed.is_empty() && row.scheduler.is_led_by(node) && !except.contains(&id))?;
        // A destination that is down is left to its probe, and one that is stopped is left alone.
        let is_probed = !state.lanes.of(id).is_empty() && outages::outage(state, id, &side.destination).is_some();
        let Target::Cluster(remote) =
            sides::target(state, id).filter(|_| !is_probed && scheduler::stopped(state, id).is_none())?
        else {
            return None;
        };
        let tids: Vec<_> = side.owed.clone().take(AT_ONCE).filter_map(|number| state.owed.get(id, &number)).collect();
        Some((
            Confirms { side: id, end: side.owed.start + tids.len() as u64 },
            remote.clone(),
            ReceiveConfirms { sender: sides::sender(state, id)?, tids },
        ))
    };
    state.clients.iter().filter_map(owed).collect()
}

pub fn paid(state: &mut State, Confirms { side, end }: Confirms) {
    sides::reached(state, side);
    drop_up_to(state, side, end);
}

pub fn drop_up_to(state: &mut State, id: ClientId, end: u64) {
    let Some(owed) = sides::side(state, id).map(|side| side.owed.start..end.clamp(side.owed.start, side.owed.end))
    else {
        return;
    };
    owed.clone().for_each(|number| state.owed.remove(id, &number));
    clients::update(state, id, |row| row.side.iter_mut().for_each(|side| side.owed.start = owed.end));
}
