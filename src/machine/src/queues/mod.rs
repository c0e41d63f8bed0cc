//! Units and the queues that order them.

pub mod activation;
pub mod completion;
mod listing;
pub mod readiness;
pub mod sending;
mod status;
pub mod sweeps;
pub mod tids;
pub mod units;
