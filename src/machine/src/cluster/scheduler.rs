//! Each client's scheduler, and the node that leads it.
//!
//! Work is handed out by the machine itself, in the entry that makes it ready. The leading node supplies what the
//! log cannot: it watches the client's timers and sweeps, proposes a tick when one has a step to take, and works out
//! when jobs are due.

use std::collections::BTreeMap;

use quorun_api::planning::{Answer, Question};
use quorun_api::{Name, Refusal, SchedulerInfo, SchedulerStatus, Span, SwitchScheduler};
use serde::{Deserialize, Serialize};

use super::clients::{self, Client};
use super::timers::{self, NextTimers};
use crate::Wakeup;
use crate::jobs::planning;
use crate::operations::{Actor, Changes};
use crate::queues::sweeps;
use crate::state::{ClientId, State};
use crate::work::dispatch;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Scheduler {
    node: Option<Name>,
    /// Rises at each move, so that the old leader's ticks are refused.
    epoch: u64,
    pub timers: NextTimers,
    /// While an operator has it stopped, the number of that stop.
    pub(super) stopped: Option<u64>,
}

impl Scheduler {
    pub fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    pub fn is_led_by(&self, node: &Name) -> bool {
        self.node.as_ref() == Some(node)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tick {
    client: ClientId,
    epoch: u64,
    /// The number of the first question that `answers` is for.
    first: u64,
    /// To the first of the questions that came with the tick.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<Answer>,
}

/// The ticks that a node has to propose, how long after the last log entry, and the questions to answer in each.
pub type Agenda = Vec<(Span, Tick, Vec<Question>)>;

pub fn agenda(state: &State, node: &Name) -> Agenda {
    let led = state.clients.iter().filter(|(_, client)| client.scheduler.is_led_by(node));
    led.filter_map(|(&client, Client { scheduler, .. })| {
        let (first, questions) = planning::questions(state, client);
        let is_busy =
            sweeps::any_pending(state, client) || planning::is_reviewing(state, client) || !questions.is_empty();
        let due = if is_busy { Span(0) } else { scheduler.timers.due_in(state.clock())? };
        Some((due, Tick { client, epoch: scheduler.epoch, first, answers: Vec::new() }, questions))
    })
    .collect()
}

pub fn tick(state: &mut State, Tick { client, epoch, first, answers }: Tick) -> Result<(), Refusal> {
    if state.clients.get(&client).is_none_or(|client| client.scheduler.epoch != epoch) {
        return Err(Refusal::conflict("the scheduler has moved"));
    }
    timers::fire_due(state, client);
    planning::take_answers(state, client, first, answers);
    planning::review_some(state, client);
    sweeps::step_next(state, client);
    Ok(())
}

pub fn wake(state: &mut State, client: ClientId) {
    let node = state.clients.get(&client).and_then(|client| client.scheduler.node.clone());
    state.wakeups.extend(node.map(Wakeup::Scheduler));
}

/// Moves schedulers off dead and draining nodes, and evens them out over the living: first the clients' own, then the destinations'.
pub fn spread(state: &mut State) {
    spread_some(state, false);
    spread_some(state, true);
}

fn spread_some(state: &mut State, outbound: bool) {
    let any_stays = state.nodes.values().any(|node| node.alive && !node.is_draining(state));
    let living = state.nodes.iter().filter(|(_, node)| node.alive && !(any_stays && node.is_draining(state)));
    let mut led: BTreeMap<Name, Vec<ClientId>> = living.map(|(name, _)| (name.clone(), Vec::new())).collect();
    let mut homeless = Vec::new();
    for (id, client) in state.clients.iter().filter(|(_, client)| client.side.is_some() == outbound) {
        client.scheduler.node.as_ref().and_then(|node| led.get_mut(node)).unwrap_or(&mut homeless).push(*id);
    }
    while let Some((least, count)) = led.iter().map(|(node, ids)| (node.clone(), ids.len())).min_by_key(|(_, n)| *n) {
        let overloaded = || led.values_mut().filter(|ids| ids.len() > count + 1).max_by_key(|ids| ids.len())?.pop();
        let Some(client) = homeless.pop().or_else(overloaded) else { break };
        led.entry(least.clone()).or_default().push(client);
        if let Some(Client { name, scheduler: Scheduler { node: Some(old), .. }, side: None, .. }) =
            state.clients.get(&client)
        {
            crate::access::audit::note(
                state,
                "take-over",
                format!("{least} takes the scheduler of client {name} from {old}"),
            );
        }
        clients::update(state, client, |client| {
            client.scheduler.node = Some(least);
            client.scheduler.epoch += 1;
        });
        wake(state, client);
    }
}

pub fn info(state: &State, id: ClientId, client: &Client) -> SchedulerInfo {
    let status = if client.scheduler.stopped.is_some() {
        SchedulerStatus::Stopped
    } else if dispatch::is_starved(state, id) {
        SchedulerStatus::Waiting
    } else if state.load.is_busy(id) {
        SchedulerStatus::Active
    } else {
        SchedulerStatus::Inactive
    };
    SchedulerInfo { client: client.name.clone(), node: client.scheduler.node.clone(), status }
}

pub fn stopped(state: &State, client: ClientId) -> Option<u64> {
    state.clients.get(&client)?.scheduler.stopped
}

impl Changes for SwitchScheduler {
    fn apply(self, state: &mut State, Actor { client: id, .. }: Actor) -> Result<SchedulerInfo, Refusal> {
        let stop = (!self.on).then(|| state.next_number());
        clients::update(state, id, |client| client.scheduler.stopped = stop);
        state
            .clients
            .get(&id)
            .map(|client| info(state, id, client))
            .ok_or_else(|| Refusal::not_found("the client is gone"))
    }
}
