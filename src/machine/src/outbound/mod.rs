//! What is particular to outbound queues. All else is in [`crate::queues`], for both directions.

pub mod confirms;
pub mod receiving;
pub mod sides;
