//! Stops, which only operators make: counted per pattern, and in force from their commit.

use std::ops::Bound;

use quorun_api::{
    ListStops, Name, Page, Pattern, QueueName, Refusal, RestartQueues, StopInfo, StopQueues, Swept, Time, limits,
    quoted,
};
use serde::{Deserialize, Serialize};

use super::actions::Action;
use super::units::UnitId;
use super::{sweeps, waits};
use crate::operations::{Actor, Answers, Changes, page};
use crate::patterns;
use crate::state::{ClientId, State};

const NAMED_IN_A_REPLY: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stop {
    user: Name,
    time: Time,
    reason: Option<String>,
    /// Units before this one still run. It is 0 unless the stop drains.
    from: UnitId,
}

/// The patterns that match a queue, the most specific first, with their stops.
pub fn covering<'a>(
    state: &'a State,
    client: ClientId,
    queue: &QueueName,
) -> impl Iterator<Item = (&'a Pattern, &'a Vec<Stop>)> + use<'a> {
    patterns::matching(state.stops.of(client), queue.into())
}

/// Those of [`covering`] that keep this unit from starting.
pub fn holding<'a>(
    state: &'a State,
    client: ClientId,
    queue: &QueueName,
    unit: UnitId,
) -> impl Iterator<Item = (&'a Pattern, &'a Vec<Stop>)> + use<'a> {
    covering(state, client, queue).filter(move |(_, stops)| stops.iter().any(|stop| stop.from <= unit))
}

/// "is stopped by …", and the command that takes the first of those patterns off.
pub fn describe(state: &State, client: ClientId, queue: &QueueName, unit: UnitId) -> Option<(String, String)> {
    let mut patterns = holding(state, client, queue, unit);
    let (pattern, stops) = patterns.next()?;
    let last = stops.last()?;
    let (count, force) =
        if stops.len() > 1 { (format!("{} stops, the last ", stops.len()), " --force") } else { (String::new(), "") };
    let reason = last.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let wider: String = patterns.map(|(pattern, _)| format!(" and by {pattern}")).collect();
    let text = format!("is stopped by {pattern} ({count}by {}{reason}){wider}", last.user);
    Some((text, format!("quorun queue restart {}{force}", quoted(pattern))))
}

fn infos<'a>(pattern: &'a Pattern, stops: &'a [Stop]) -> impl Iterator<Item = StopInfo> {
    let info =
        |Stop { user, time, reason, from }| StopInfo { pattern: pattern.clone(), user, time, reason, drain: from > 0 };
    stops.iter().cloned().map(info)
}

impl Changes for StopQueues {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Swept, Refusal> {
        let all = state.stops.of(actor.client);
        let mut stops = all.get(&self.pattern).cloned().unwrap_or_default();
        limits::STOPPED_PATTERNS.check(all.len() + usize::from(stops.is_empty()))?;
        limits::STOPS.check(stops.len() + 1)?;
        limits::REASON_BYTES.check(self.reason.as_ref().map_or(0, String::len))?;

        let from = if self.drain { state.next_number() } else { 0 };
        stops.push(Stop { user: actor.user.clone(), time: state.clock().wall, reason: self.reason, from });
        state.stops.of_mut(actor.client).put(self.pattern.clone(), stops);
        waits::release_stopped(state, actor.client);
        sweeps::begin(state, actor.client, self.pattern, Action::Stop, Default::default())
    }
}

impl Changes for RestartQueues {
    fn apply(self, state: &mut State, Actor { client, user }: Actor) -> Result<Swept, Refusal> {
        waits::set(state, client, &self)?;
        let covered = state.stops.of(client).iter().filter(|(pattern, _)| self.pattern.covers(pattern));
        let mut lifted = 0;
        for (pattern, mut stops) in covered.map(|(pattern, stops)| (pattern.clone(), stops.clone())).collect::<Vec<_>>()
        {
            // One's own stop goes before a colleague's.
            let one = stops.iter().rposition(|stop| stop.user == *user).unwrap_or(stops.len().saturating_sub(1));
            lifted += stops.drain(if self.force { 0..stops.len() } else { one..one + 1 }).count() as u64;
            if stops.is_empty() {
                state.stops.of_mut(client).remove(&pattern);
            } else {
                state.stops.of_mut(client).put(pattern, stops);
            }
        }
        let left = state
            .stops
            .of(client)
            .iter()
            .filter(|(pattern, _)| pattern.covers(&self.pattern) || self.pattern.covers(pattern));
        let stops = left.flat_map(|(pattern, stops)| infos(pattern, stops)).take(NAMED_IN_A_REPLY).collect();
        let action = Action::Restart { activate: !self.no_activate };
        let swept = sweeps::begin_with(
            state,
            client,
            self.pattern,
            action,
            Default::default(),
            Swept { lifted, stops, ..Swept::default() },
        );
        waits::release_stopped(state, client);
        swept
    }
}

impl Answers for ListStops {
    fn answer(self, state: &State, actor: Actor) -> Result<Page<StopInfo, Pattern>, Refusal> {
        let rows =
            state.stops.of(actor.client).range((self.from.map_or(Bound::Unbounded, Bound::Included), Bound::Unbounded));
        let rows = rows.map(|(pattern, stops)| (pattern.clone(), stops));
        Ok(page(rows, |pattern, stops| (infos(&pattern, stops).collect::<Vec<_>>(), stops.len())))
    }
}
