//! What the cluster itself keeps: its clock, nodes, clients, producers, schedulers and timers.

pub mod clients;
pub mod clock;
pub mod nodes;
pub mod producers;
pub mod scheduler;
pub mod timers;

pub mod resends;
pub mod restoring;
pub mod roster;
