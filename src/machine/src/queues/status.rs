//! A queue's status, with the reason for it and the way out.

use itertools::Itertools;
use quorun_api::{Fence, NoSend, QueueInfo, QueueName, QueueStatus, Span, gist, quoted};

use super::readiness::{self, Blocker, Ready};
use super::units::{Queue, StoredUnit};
use super::{outages, stops};
use crate::definitions;
use crate::outbound::sides;
use crate::queues::prepared;
use crate::state::{ClientId, State};
use crate::work::placement::{self, Shortage};

pub struct Cause {
    pub status: QueueStatus,
    /// The rest of a sentence that starts with the queue's name.
    pub text: String,
    pub hint: Option<String>,
    pub waiting_for: Option<QueueName>,
    /// The text does not say what holds up `waiting_for`.
    pub leads_on: bool,
    /// Of a handler that is down, for a unit that has not tried it yet.
    outage: Option<String>,
}

impl Cause {
    fn new(status: QueueStatus, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), hint: None, waiting_for: None, leads_on: false, outage: None }
    }

    fn ready(text: impl Into<String>) -> Self {
        Self::new(QueueStatus::Ready, text)
    }

    fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Seen from `name`, when this is the cause of `queue`, which shares its first unit.
    fn seen_from(self, name: &QueueName, queue: QueueName, status: QueueStatus) -> Self {
        if queue == *name {
            return self;
        }
        Self { status, text: format!("waits for {queue}, which {}", self.text), waiting_for: Some(queue), ..self }
    }
}

pub fn cause(state: &State, client: ClientId, name: &QueueName, first: Option<(&Queue, &StoredUnit)>) -> Cause {
    let stopped = |queue: &QueueName| {
        let (text, hint) = stops::describe(state, client, queue, first.map_or(u64::MAX, |(_, unit)| unit.id))?;
        Some(Cause::new(QueueStatus::Stop, text).hint(hint))
    };
    let editing = || Cause::new(QueueStatus::Modify, "is locked while one of its units is edited");
    let Some((queue, unit)) = first else { return stopped(name).unwrap_or(Cause::ready("is empty")) };

    if let Some(fence) = unit.claim {
        return running(state, fence);
    }
    if let Some(own) = (queue.edits > 0).then(editing).or_else(|| stopped(name)) {
        return own;
    }
    let cause = match readiness::readiness(state, unit, None) {
        Ok(ready) => unplaced(state, unit, &ready),
        Err(Blocker::Running(fence)) => running(state, fence),
        Err(Blocker::Editing(other)) => editing().seen_from(name, other, QueueStatus::Waiting),
        Err(Blocker::Stopped(other)) => {
            stopped(&other).unwrap_or_else(editing).seen_from(name, other, QueueStatus::Waitstop)
        }
        Err(Blocker::Failed | Blocker::Parked) => failed(state, name, unit),
        Err(Blocker::Prepared) => Cause::new(
            QueueStatus::Waitupda,
            format!("waits for the transaction of unit {} to be committed", unit.tid(state)),
        )
        .hint(prepared::hint(state, unit)),
        Err(Blocker::NoSend(NoSend::S)) => {
            Cause::new(QueueStatus::Nosends, "has a first unit that waits to be activated")
                .hint(format!("quorun queue activate {}", quoted(name)))
        }
        Err(Blocker::NoSend(NoSend::X)) => Cause::new(QueueStatus::Nosend, "has a first unit that can only be pulled")
            .hint(format!("quorun queue pull {} -- PROGRAM", quoted(name))),
        Err(Blocker::Behind(other)) => waiting(format!("shares its first unit with {other}"), other),
        Err(Blocker::After(other)) => waiting(format!("was restarted to run after {other}"), other),
        Err(Blocker::NotBefore(time)) => Cause::ready(format!("has a first unit that may not start before {time}")),
        Err(Blocker::Sweep) => Cause::ready("is held until a delete or a restart of many queues reaches it"),
        Err(Blocker::Withheld(other)) => Cause::ready("was unlocked without activation")
            .hint(format!("quorun queue activate {}", quoted(&other)))
            .seen_from(name, other, QueueStatus::Waiting),
        Err(Blocker::Unregistered) => {
            Cause::ready("is not registered").hint(format!("quorun queue register {}", quoted(name)))
        }
    };
    // Its own state comes before a wait for another queue.
    let own = match (cause.status, unit.prepared, unit.nosend) {
        (QueueStatus::Waitstop, Some(_), _) => QueueStatus::Waitupda,
        (QueueStatus::Waitstop, _, Some(NoSend::X)) => QueueStatus::Nosend,
        (QueueStatus::Waitstop, _, Some(NoSend::S)) if unit.id >= queue.released => QueueStatus::Nosends,
        (status, ..) => status,
    };
    Cause { status: unit.error.as_ref().map_or(own, |error| error.status()), ..cause }
}

fn waiting(text: String, other: QueueName) -> Cause {
    Cause { waiting_for: Some(other), leads_on: true, ..Cause::new(QueueStatus::Waiting, text) }
}

fn running(state: &State, fence: Fence) -> Cause {
    let claim = state.claims.get(&fence);
    let text = match claim.map(|claim| (claim, claim.node())) {
        Some((claim, Some(node))) if claim.is_notably_silent(state) => {
            let left = state.clock().until(claim.expires()).rounded();
            format!("was running on {node}, where its node or its worker has gone silent, and is taken over in {left}")
        }
        Some((claim, Some(node))) => {
            format!("has been running on {node} for {}", state.clock().since(claim.granted).rounded())
        }
        _ => "is being pulled by an application".to_owned(),
    };
    Cause::new(QueueStatus::Running, text)
}

fn failed(state: &State, name: &QueueName, unit: &StoredUnit) -> Cause {
    let Some(error) = &unit.error else { return Cause::ready("has a first unit that is on hold") };
    let line = gist(&error.failure.text);
    let (tid, attempts) =
        (unit.tid(state), format!("{} attempt{}", unit.spent, if unit.spent == 1 { "" } else { "s" }));
    let text = match error.retry_at {
        Some(at) => format!("retries unit {tid} in {}, after {attempts}: {line}", state.clock().until(at).rounded()),
        None => format!("is blocked by unit {tid}, {} after {attempts}: {line}", error.status()),
    };
    if unit.prepared.is_some() {
        return Cause::new(error.status(), format!("is blocked by unit {tid}: {line}"))
            .hint(prepared::hint(state, unit));
    }
    let hint = if unit.held {
        format!("quorun unit retry {}", quoted(tid))
    } else {
        format!("quorun queue retry {}", quoted(name))
    };
    Cause::new(error.status(), text).hint(hint)
}

fn unplaced(state: &State, unit: &StoredUnit, ready: &Ready) -> Cause {
    let (pattern, functions) = (&ready.registration.pattern, unit.functions.iter().take(3).join(", "));
    let group = definitions::group_name(state, unit.client, ready.registration)
        .map(|name| format!(" in group {name}"))
        .unwrap_or_default();
    let (capped, handler_kind, scheduler) = match sides::destination(state, unit.client) {
        Some(name) => (format!("destination {name}"), "destination", "its destination"),
        None => (format!("registration {pattern}"), "handler", "its client's scheduler"),
    };
    match placement::for_unit(state, unit.client, ready, &unit.functions, None).err() {
        None | Some(Shortage::Split | Shortage::Suspended | Shortage::Lock(..)) => Cause::ready("is about to start"),
        Some(Shortage::Scheduler) => {
            Cause::ready(format!("waits because {scheduler} is stopped")).hint("quorun scheduler start")
        }
        Some(Shortage::MaxActive) => {
            Cause::ready(format!("waits for the max-active cap of {capped}")).hint("quorun queue registrations")
        }
        Some(Shortage::Quota(kind)) => {
            Cause::ready(format!("waits for the client's quota of {kind} work processes")).hint("quorun client list")
        }
        Some(Shortage::Rate) => {
            Cause::ready(format!("waits for the rate cap of {capped}")).hint("quorun queue registrations")
        }
        Some(Shortage::Node) => {
            Cause::ready(format!("has no living node{group} to run on")).hint("quorun cluster status")
        }
        Some(Shortage::Handler(function)) => Cause::ready(format!(
            "has no handler and no worker{group} for function {function}"
        ))
        .hint(format!("start a worker, or: quorun handler set NAME --function {} -- PROGRAM", quoted(&function))),
        Some(Shortage::Worker) => Cause::ready(format!("waits for a free worker for function {functions}"))
            .hint("start more workers, or raise their concurrency"),
        Some(Shortage::WorkProcess(kind) | Shortage::Reserve(kind)) => {
            Cause::ready(format!("waits for a free {kind} work process{group}")).hint("quorun top")
        }
        Some(Shortage::HandlerDown(handler)) => {
            let outage = outages::outage(state, unit.client, &handler).map(|outage| outage.error.clone());
            let error = gist(outage.as_deref().unwrap_or_default());
            let text = format!("waits for {handler_kind} {handler}, which is down and is being probed: {error}");
            Cause {
                outage,
                ..Cause::new(QueueStatus::Cpicerr, text).hint("bring it back; its queues then go on by themselves")
            }
        }
    }
}

/// Also returns about how many rows that read.
pub fn info(state: &State, client: ClientId, name: QueueName, queue: Option<Queue>) -> (QueueInfo, usize) {
    let unit = queue.as_ref().and_then(|queue| state.units.get(client, &queue.first));
    let (unit, queue) = (unit.as_ref(), queue.as_ref());
    let cause = cause(state, client, &name, queue.zip(unit));
    let (error, rate) =
        (unit.and_then(|unit| unit.error.as_ref()), queue.and_then(|queue| queue.flow.per_second(state.clock())));
    let depth = queue.map_or(0, |queue| queue.depth);
    let info = QueueInfo {
        destination: sides::destination(state, client),
        status: cause.status,
        depth,
        stops: stops::covering(state, client, &name).map(|(_, stops)| stops.len() as u32).sum(),
        waiting_for: cause.waiting_for,
        error: error.map(|error| error.failure.text.clone()).or(cause.outage),
        attempts: unit.map_or(0, |unit| unit.spent.saturating_add(unit.claim.is_some().into())),
        retry_in: error.and_then(|error| error.retry_at).map(|at| state.clock().until(at)),
        first_tid: unit.map(|unit| unit.tid(state)),
        first_function: unit.and_then(|unit| unit.functions.first().cloned()),
        first_sent: unit.map(|unit| unit.sent),
        age: unit.map(|unit| state.clock().wall.since(unit.sent)),
        rate,
        drains_in: rate.map(|rate| Span((1000.0 * depth as f64 / rate) as u64)),
        node: unit.and_then(|unit| state.claims.get(&unit.claim?)?.node().cloned()),
        reason: cause.text,
        name,
    };
    (info, unit.map_or(1, |unit| unit.queues.len()))
}
