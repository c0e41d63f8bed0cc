//! Queries about queues and their units.

use itertools::Either;
use quorun_api::{
    AwaitEmpty, ListQueues, ListUnits, Page, Place, QueueInfo, QueueName, QueueStatus, Refusal, ShowQueue, Tally,
    TallyQueues, UnitInfo, quoted,
};

use super::{outages, status, traces, why};
use crate::operations::{Actor, Answers, page, page_up_to};
use crate::state::State;
use crate::state::key::Range;

/// So many bytes of calls cost as much as a row.
const BYTES_A_ROW: usize = 4096;

impl Answers for ListQueues {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Page<QueueInfo, QueueName>, Refusal> {
        let range = Range::matching(&self.pattern).from(self.from.as_ref());
        // The queues that wait for a handler that is down have an error without having failed.
        let queues = if self.errors && outages::handlers_down(state, client) == 0 {
            Either::Left(
                state.failed.scan(client, range).map(|(name, ())| (name.clone(), state.queues.get(client, &name))),
            )
        } else {
            Either::Right(state.queues.scan(client, range).map(|(name, queue)| (name, Some(queue))))
        };
        Ok(page_up_to(self.limit, queues, |name, queue| {
            let (info, cost) = status::info(state, client, name, queue);
            let hangs = !matches!(info.status, QueueStatus::Ready | QueueStatus::Running);
            (((hangs || !self.hanging) && (info.error.is_some() || !self.errors)).then_some(info), cost)
        }))
    }
}

impl Answers for TallyQueues {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Page<Tally, QueueName>, Refusal> {
        let page = page(state.queues.scan(client, Range::all().from(self.from.as_ref())), |name, queue| {
            let Some(unit) = state.units.get(client, &queue.first) else { return (None, 1) };
            let tally = Tally {
                destination: crate::outbound::sides::destination(state, client),
                registration: crate::definitions::registration_of(state, client, &name).map(|it| it.pattern.clone()),
                status: status::cause(state, client, &name, Some((&queue, &unit))).status,
                queues: 1,
                units: queue.depth,
                oldest: unit.not_before.unwrap_or(unit.sent),
                oldest_queue: name,
            };
            // Nobody waits for these pages, so they are small, and hold up the log for less long.
            (Some(tally), 4 * unit.queues.len())
        });
        Ok(Page { rows: Tally::merge(page.rows), next: page.next })
    }
}

impl Answers for ShowQueue {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<QueueInfo, Refusal> {
        let queue = state.queues.get(client, &self.queue);
        Ok(status::info(state, client, self.queue, queue).0)
    }
}

impl Answers for AwaitEmpty {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<(), Refusal> {
        let Some((name, queue)) = state.queues.scan(client, Range::matching(&self.pattern)).next() else {
            return Ok(());
        };
        let why = why::explain(state, client, name.clone());
        let hint = why.hint.unwrap_or(format!("quorun queue show {}", quoted(name)));
        Err(Refusal::not_yet(format!("{} (depth {})", why.reason, queue.depth)).hint(hint))
    }
}

impl Answers for ListUnits {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Page<UnitInfo, Place>, Refusal> {
        let places = if self.parked {
            let parked = state.parked.scan(client, Range::all().from(self.from.as_ref().map(|place| &place.sequence)));
            Either::Left(parked.map(|(sequence, ())| (QueueName::nameless(sequence), sequence)))
        } else {
            // One queue's positions start at its first, past those that have been deleted.
            let first = || {
                state
                    .queues
                    .scan(client, Range::matching(&self.pattern))
                    .next()
                    .map(|(name, queue)| (name, queue.first))
            };
            let from = self.from.map(|place| (place.name, place.sequence)).or_else(first);
            Either::Right(
                state
                    .positions
                    .scan(client, Range::matching(&self.pattern).from(from.as_ref()))
                    .map(|(place, ())| place),
            )
        };
        Ok(page_up_to(self.limit, places.map(|(name, sequence)| (Place { name, sequence }, ())), |place, ()| {
            let unit = state.units.get(client, &place.sequence);
            let Some(unit) = unit.filter(|unit| unit.queues.iter().any(|queue| self.pattern.matches(queue))) else {
                return (None, 1);
            };
            let (calls, bytes) = if self.calls { (unit.calls(state), unit.weight) } else { (Vec::new(), 0) };
            let mut info = UnitInfo { calls, ..traces::info(state, &unit) };
            // A unit in several queues is listed in each, with that one first.
            info.queues.sort_by_key(|other| *other != place);
            (Some(info), unit.queues.len() + unit.functions.len() - 1 + bytes / BYTES_A_ROW)
        }))
    }
}
