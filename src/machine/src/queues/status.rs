//! A queue's status, and the reason for it.

use quorun_api::{QueueInfo, QueueName, QueueStatus};

use super::readiness::{self, Blocker};
use super::units::{Queue, StoredUnit};
use crate::state::{ClientId, State};
use crate::work::dispatch;
use crate::work::placement::Shortage;

pub fn info(state: &State, client: ClientId, name: QueueName, queue: Option<Queue>) -> (QueueInfo, usize) {
    let unit = queue.as_ref().and_then(|queue| state.units.get(client, &queue.first));
    let mut info = QueueInfo {
        name,
        status: QueueStatus::Ready,
        depth: queue.map_or(0, |queue| queue.depth),
        stops: 0,
        waiting_for: None,
        error: None,
        attempts: 0,
        retry_in: None,
        first_tid: None,
        first_function: None,
        first_sent: None,
        age: None,
        node: None,
        reason: "it is empty".to_owned(),
    };
    let Some(unit) = unit else { return (info, 1) };
    info.error = unit.error.as_ref().map(|error| error.failure.text.clone());
    info.attempts = unit.spent + u32::from(unit.claim.is_some());
    info.retry_in = unit.error.as_ref().and_then(|error| error.retry_at).map(|at| state.clock().until(at));
    info.first_tid = Some(unit.tid(state));
    info.first_function = unit.functions.first().cloned();
    info.first_sent = Some(unit.sent);
    info.age = Some(state.clock().wall.since(unit.sent));
    if let Some(error) = &unit.error {
        info.status = error.failure.kind.status(error.retry_at.is_some());
    }
    info.reason = match readiness::readiness(state, &unit) {
        Err(Blocker::Running(fence)) => {
            info.status = QueueStatus::Running;
            info.node = state.claims.get(&fence).and_then(|claim| claim.node().cloned());
            "its first unit is running".to_owned()
        }
        Err(Blocker::Failed) => "its first unit failed".to_owned(),
        Err(Blocker::Behind(other)) => {
            info.status = QueueStatus::Waiting;
            format!("its first unit is also in {}, behind other units", info.waiting_for.insert(other))
        }
        Err(Blocker::NotBefore(time)) => format!("its first unit may not start before {time}"),
        Err(Blocker::Unregistered) => "no registration covers it".to_owned(),
        Ok(_) => shortage(state, &unit),
    };
    (info, unit.queues.len())
}

fn shortage(state: &State, unit: &StoredUnit) -> String {
    match readiness::lane(state, unit).and_then(|lane| dispatch::shortage(state, unit.client, &lane)) {
        Some(Shortage::Node) => "no node is alive to run it",
        Some(Shortage::Handler) => "no handler or worker serves its function",
        Some(Shortage::Worker) => "the workers that serve its function are all busy",
        Some(Shortage::WorkProcess(_)) => "no work process is free",
        None => "it is about to start",
    }
    .to_owned()
}
