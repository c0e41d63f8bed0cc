//! Periodic messages. Each that may come due has a timer, so a tick costs what is due, not what exists.

use quorun_api::{
    Definition, DefinitionKind, ListPeriodic, Name, Page, Periodic, PeriodicInfo, Refusal, ShowPeriodic, Span, Time,
    Unit,
};
use serde::{Deserialize, Serialize};

use super::sending;
use super::units::{StoredUnit, UnitId};
use crate::cluster::timers::{self, Timer};
use crate::definitions;
use crate::operations::{Actor, Answers, page};
use crate::state::key::Range;
use crate::state::{ClientId, State};

const PLANNED_AT_ONCE: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PeriodicState {
    /// Who set it.
    user: Name,
    run_count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_run: Option<Time>,
    /// When its last unit was done, deleted or parked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    left: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pending: Option<UnitId>,
    /// What its timer is set for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next: Option<Time>,
}

/// Its count and its last run stay.
pub fn define(state: &mut State, Actor { client, user }: Actor, name: &Name) {
    let new = PeriodicState { user: user.clone(), run_count: 0, last_run: None, left: None, pending: None, next: None };
    let own = state.periodic.get(client, name).unwrap_or(new);
    state.periodic.put(client, name, PeriodicState { user: user.clone(), ..own });
    plan(state, client, name);
}

/// A pending unit stays in its queue.
pub fn forget(state: &mut State, client: ClientId, name: &Name) {
    state.periodic.remove(client, name);
}

fn get(state: &State, client: ClientId, name: &Name) -> Result<(Periodic, PeriodicState), Refusal> {
    let periodic = definitions::named(state, client, DefinitionKind::Periodic, name, Definition::try_as_periodic)?;
    Ok((
        periodic,
        state.periodic.get(client, name).ok_or_else(|| Refusal::not_found(format!("there is no periodic {name}")))?,
    ))
}

/// The first tick at which it is due, or else why there is none.
fn due(state: &State, client: ClientId, periodic: &Periodic, own: &PeriodicState) -> Result<Time, String> {
    let settings = definitions::settings(state, client);
    if own.pending.is_some() {
        return Err(format!("its unit is in queue {}", periodic.queue));
    } else if periodic.limit.is_some_and(|limit| own.run_count >= limit) {
        return Err("it has reached its limit".to_owned());
    } else if !settings.polled().iter().any(|pattern| pattern.matches(&periodic.queue)) {
        return Err(format!("queue {} is not among the client's polled queues", periodic.queue));
    }
    let touched = quorun_api::Scope::ANY.queues(&periodic.queue).functions(&periodic.function);
    crate::access::Rights::of(state, Actor { client, user: &own.user })
        .need(quorun_api::Right::Send, touched)
        .map_err(|denied| denied.message + "; then set the message again")?;
    let earliest = own.left.map(|left| left.plus(periodic.every).plus(Span(1))).max(periodic.start).unwrap_or_default();
    let tick = settings.timer_interval().0.max(1);
    let on_tick = |time: Time| Time(time.0.div_ceil(tick).saturating_mul(tick));
    // A tick that it was waiting for may be a moment late.
    let awaited = own.next.filter(|next| earliest <= *next && *next <= state.clock().wall);
    Ok(awaited.unwrap_or(on_tick(earliest.max(state.clock().wall))))
}

/// Adds the message if it is due, and else sets its timer.
pub fn plan(state: &mut State, client: ClientId, name: &Name) {
    let Ok((periodic, mut own)) = get(state, client, name) else { return };
    let mut next = due(state, client, &periodic, &own).ok();
    if next.take_if(|next| *next <= state.clock().wall).is_some() {
        let user = definitions::settings(state, client).context_user.clone().unwrap_or(own.user.clone());
        let unit = Unit {
            calls: periodic.call().into_iter().collect(),
            queues: vec![periodic.queue.into()],
            ..Unit::default()
        };
        let Ok(checked) = sending::check(state, client, vec![unit]) else { return };
        let mark = |unit: &mut StoredUnit| unit.periodic = Some(name.clone());
        let stored = sending::commit_with(state, Actor { client, user: &user }, checked, &mut State::next_number, mark);
        own.pending = stored.first().map(|(_, (_, id))| *id);
    }
    next.filter(|_| next != own.next)
        .into_iter()
        .for_each(|time| timers::at_wall(state, client, time, Timer::Periodic(name.clone())));
    state.periodic.put(client, name, PeriodicState { next, ..own });
}

/// Returns about how many rows that touched.
pub fn plan_some(state: &mut State, client: ClientId, from: Option<Name>) -> usize {
    let mut names = state.periodic.keys(client, Range::all().from(from.as_ref()), PLANNED_AT_ONCE + 1).into_iter();
    names.by_ref().take(PLANNED_AT_ONCE).for_each(|name| plan(state, client, &name));
    names.next().into_iter().for_each(|name| timers::at_elapsed(state, client, 0, Timer::AllPeriodic(Some(name))));
    3 * PLANNED_AT_ONCE
}

/// A parked unit is back in its queue, and is the pending one again unless another has come since.
pub fn returned(state: &mut State, unit: &StoredUnit) {
    if let Some((name, own)) =
        unit.periodic.as_ref().and_then(|name| Some((name, state.periodic.get(unit.client, name)?)))
    {
        state.periodic.put(
            unit.client,
            name,
            PeriodicState { pending: own.pending.or(Some(unit.id)), next: None, ..own },
        );
    }
}

/// Its unit has left its queue.
pub fn left(state: &mut State, unit: &StoredUnit, is_done: bool) {
    let Some((name, mut own)) =
        unit.periodic.as_ref().and_then(|name| Some((name, state.periodic.get(unit.client, name)?)))
    else {
        return;
    };
    let now = Some(state.clock().wall);
    if own.pending.take_if(|pending| *pending == unit.id).is_some() || is_done {
        own.left = now;
    }
    if is_done {
        (own.run_count, own.last_run) = (own.run_count + 1, now);
    }
    state.periodic.put(unit.client, name, own);
    plan(state, unit.client, name);
}

fn info(state: &State, client: ClientId, name: &Name) -> Result<PeriodicInfo, Refusal> {
    let (periodic, own) = get(state, client, name)?;
    let reason = due(state, client, &periodic, &own).map_or_else(|reason| reason, |_| "it is not yet due".to_owned());
    let (
        Periodic { name, queue, function, every, limit, .. },
        PeriodicState { run_count, last_run, pending, next, .. },
    ) = (periodic, own);
    let pending = pending.and_then(|id| Some(state.units.get(client, &id)?.tid(state)));
    Ok(PeriodicInfo { name, queue, function, every, limit, run_count, last_run, pending, next, reason })
}

impl Answers for ShowPeriodic {
    fn answer(self, state: &State, actor: Actor) -> Result<PeriodicInfo, Refusal> {
        info(state, actor.client, &self.name)
    }
}

impl Answers for ListPeriodic {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Page<PeriodicInfo, Name>, Refusal> {
        Ok(page(state.periodic.scan(client, Range::all().from(self.from.as_ref())), |name, _| {
            (info(state, client, &name), 2)
        }))
    }
}
