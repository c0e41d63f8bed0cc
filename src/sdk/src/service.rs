//! The tarpc service that nodes offer to programs.

use std::time::Duration;

use bytes::Bytes;
use quorun_api::{Fence, Name, Offer, Outcome, Polled, Refusal, Span, Ticket, WorkerId};
use serde::{Deserialize, Serialize};

/// The longest that a node holds a request that waits for something.
pub const HOLD: Duration = Duration::from_millis(500);

#[tarpc::service]
pub trait Quorun {
    async fn hello() -> Hello;
    /// Answers with a producer's id, for tickets.
    async fn open_producer() -> Answer;
    async fn call(call: Envelope) -> Answer;
    /// Attaches a worker to this node, keeps it attached, and waits for its next tasks.
    async fn poll(offer: Offer, after: Fence) -> Result<Polled, Refusal>;
    /// Any node takes a worker's outcomes, whichever node gave it the tasks.
    async fn report(worker: WorkerId, outcomes: Vec<Outcome>) -> Answer;
    /// Makes a copy of the state, which lasts as long as the connection.
    async fn begin_backup() -> Answer;
    /// The copy's next part. The last is empty.
    async fn read_backup() -> Result<Bytes, Refusal>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hello {
    pub node: Name,
    /// As the other nodes know it.
    pub address: Option<String>,
    /// The leader's address, if that is another node.
    pub leader: Option<String>,
    pub addresses: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub client: Name,
    /// The destination whose outbound queues are meant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Name>,
    /// Every change has one, unless it is safe to repeat.
    pub ticket: Option<Ticket>,
    /// How long a query may wait for what it asks, up to [`HOLD`].
    pub wait: Span,
    /// An encoded `Request`. One that the node cannot read gets a refusal, not a closed connection.
    pub request: Bytes,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub reply: Result<Bytes, Refusal>,
    /// Another node leads, so requests would be quicker there.
    pub led_elsewhere: bool,
}
