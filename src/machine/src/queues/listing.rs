//! Queries about queues.

use itertools::Either;
use quorun_api::{AwaitEmpty, ListQueues, Page, QueueInfo, QueueName, QueueStatus, Refusal, ShowQueue, limits};

use super::status;
use crate::operations::{Actor, Answers};
use crate::state::State;
use crate::state::key::Range;

impl Answers for ListQueues {
    fn answer(self, state: &State, Actor { client, .. }: Actor) -> Result<Page<QueueInfo, QueueName>, Refusal> {
        let range = Range::matching(&self.pattern).from(self.from.as_ref());
        let queues = if self.errors {
            Either::Left(state.failed.scan(client, range).map(|(name, ())| (state.queues.get(client, &name), name)))
        } else {
            Either::Right(state.queues.scan(client, range).map(|(name, queue)| (Some(queue), name)))
        };
        let (mut rows, mut spent) = (Vec::new(), 0);
        for (queue, name) in queues {
            if spent >= limits::PAGE_ROWS.most {
                return Ok(Page { rows, next: Some(name) });
            }
            let (info, cost) = status::info(state, client, name, queue);
            spent += cost;
            if !self.hanging || !matches!(info.status, QueueStatus::Ready | QueueStatus::Running) {
                rows.push(info);
            }
        }
        Ok(Page { rows, next: None })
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
        let QueueInfo { name, depth, status, reason, .. } = status::info(state, client, name, Some(queue)).0;
        Err(Refusal::not_yet(format!("queue {name} is {status} with depth {depth}: {reason}")))
    }
}
