//! Jobs, their runs, and the runs' logs.

mod listing;
pub mod log;
pub mod runs;
