//! The two requests of a worker.

use std::collections::BTreeMap;

use bytes::Bytes;
use quorun_api::{Caller, Delivery, Fence, Name, Offer, Outcome, Pattern, Polled, Refusal, Task, WorkerId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::table::{self, Schemas};
use crate::{Node, body};

pub const POLL: &str = "worker.poll";
pub const REPORT: &str = "worker.report";
pub const SCHEMAS: [(&str, Schemas); 2] =
    [(POLL, table::schemas::<Poll, Tasks>), (REPORT, table::schemas::<Report, ()>)];

/// The last fence that the worker has had from each node. One for all would skip tasks if an address led to several.
type Cursor = BTreeMap<Name, Fence>;

/// Attaches a worker to this node, renews its lease, and waits up to half a second for tasks. A worker polls all the
/// time, also while it runs tasks.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Poll {
    /// Chosen at random by the worker when it starts.
    worker: WorkerId,
    functions: Vec<Pattern>,
    /// Tasks at once, over all nodes. A worker that is stopping offers 0.
    concurrency: u32,
    /// From the last reply.
    #[serde(default)]
    after: Cursor,
}

#[derive(Serialize, JsonSchema)]
struct Tasks {
    node: Name,
    /// For the next poll.
    after: Cursor,
    tasks: Vec<TimedTask>,
    /// All the worker's claims on this node. It must cancel any other that it got from here.
    held: Vec<Fence>,
    /// Those of them that should stop.
    stopping: Vec<Fence>,
    /// The lease on those counts from this many milliseconds after the poll was sent. It is often negative.
    lease_offset: i64,
}

/// Units of one queue, to be run in order. Its times are numbers, since a worker has to reckon with them.
#[derive(Serialize, JsonSchema)]
struct TimedTask {
    fence: Fence,
    deliveries: Vec<Delivery>,
    /// The worker cancels the task this long after it began.
    timeout_ms: u64,
    /// And this long after the start of the lease.
    lost_after_ms: u64,
}

/// Commits how tasks have ended. Any node takes it, and it is safe to repeat.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Report {
    worker: WorkerId,
    outcomes: Vec<Outcome>,
}

pub async fn poll(node: &Node, Caller { client, user, .. }: Caller, json: Bytes) -> Result<Vec<u8>, Refusal> {
    let Poll { worker, functions, concurrency, mut after } = body::convert(json, body::parse).await?;
    let last = after.entry(node.name().clone()).or_default();
    let Polled { tasks, held, stopping, lease_offset } =
        node.poll(user, Offer { worker, client, functions, concurrency }, *last).await?;
    *last = tasks.last().map_or(*last, |task| task.fence);
    let timed = |task: Task| TimedTask {
        fence: task.fence,
        deliveries: task.deliveries,
        timeout_ms: task.timeout.0,
        lost_after_ms: task.lost_after.0,
    };
    table::json(&Tasks {
        node: node.name().clone(),
        after,
        tasks: tasks.into_iter().map(timed).collect(),
        held,
        stopping,
        lease_offset,
    })
}

pub async fn report(node: &Node, caller: Caller, json: Bytes) -> Result<Vec<u8>, Refusal> {
    let Report { worker, outcomes } = body::convert(json, body::parse).await?;
    table::json(&node.report(caller.user, worker, outcomes).await?)
}
