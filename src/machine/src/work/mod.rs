//! How units and runs get a work process, hold it, and give it back.

pub mod assignments;
pub mod claims;
pub mod dispatch;
pub mod endings;
pub mod lanes;
mod listing;
pub mod pacing;
pub mod placement;
