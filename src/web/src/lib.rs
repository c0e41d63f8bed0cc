//! The HTTP API and the console.
//!
//! Both reach the cluster only through a [`Backend`], as the user who asks, so neither can bypass a right.

mod api;
mod body;
mod console;
mod openapi;
mod problem;
mod table;
mod workers;

use std::sync::Arc;
use std::time::Duration;

pub use api::bearer;
use async_trait::async_trait;
use axum::Router;
use bytes::Bytes;
pub use console::Encrypted;
pub use openapi::document as openapi;
pub use problem::Problem;
use quorun_api::{Caller, Fence, Name, Offer, Outcome, Polled, Query, Refusal, Request, Tally, Tid, Time, WorkerId};

/// Each request must carry a [`Node`] as an extension.
pub fn routes() -> Router {
    api::routes().merge(console::routes())
}

pub type Node = Arc<dyn Backend>;

#[derive(Clone, Copy)]
pub enum Credential<'a> {
    Token(&'a str),
    Session(&'a str),
    Link(&'a str),
}

/// A client's units at one moment, inbound and outbound together.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pulse {
    pub time: Time,
    pub sent: u64,
    pub done: u64,
    pub backlog: u64,
}

/// What a node has gathered about a client, since reading it anew for each page would take too long.
pub struct Outlook {
    /// The oldest first.
    pub pulses: Vec<Pulse>,
    /// None while the first count is under way.
    pub tallies: Option<(Time, Vec<Tally>)>,
}

#[async_trait]
pub trait Backend: Send + Sync {
    fn name(&self) -> &Name;

    async fn user(&self, credential: Credential<'_>) -> Result<Name, Refusal>;

    /// Answers with the encoded reply. A change takes effect once, and with a key, once for that key.
    async fn call(&self, caller: Caller, request: Request, key: Option<Tid>, wait: Duration) -> Result<Bytes, Refusal>;

    /// Answers from what this node has applied, so also without a majority.
    async fn glance(&self, caller: Caller, query: Query) -> Result<Bytes, Refusal>;

    async fn outlook(&self, caller: Caller) -> Result<Outlook, Refusal>;

    async fn poll(&self, user: Name, offer: Offer, after: Fence) -> Result<Polled, Refusal>;

    async fn report(&self, user: Name, worker: WorkerId, outcomes: Vec<Outcome>) -> Result<(), Refusal>;
}
