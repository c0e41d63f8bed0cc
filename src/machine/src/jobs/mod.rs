//! Jobs, their runs, and the runs' logs.

pub mod activations;
mod listing;
pub mod log;
pub mod runs;
