//! Units and the queues that order them.

mod actions;
pub mod activation;
pub mod completion;
pub mod edits;
mod errors;
mod listing;
pub mod outages;
pub mod periodic;
pub mod prepared;
pub mod pulls;
pub mod readiness;
pub mod removal;
pub mod sending;
pub mod status;
pub mod stops;
pub mod sweeps;
pub mod tids;
pub mod traces;
pub mod units;
pub mod waits;
mod why;
