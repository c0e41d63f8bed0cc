//! Tests of the rules, against the machine alone.
#![allow(clippy::unwrap_used)]

mod access;
mod bounds;
mod exchange;
mod fixtures;
mod format;
mod fuzz;
mod job_verbs;
mod rig;
mod roster;
mod scripts;
mod simulation;
