//! Tests of the product as its users meet it: real `quorun` processes on loopback, through the CLI and the SDK.
#![allow(clippy::unwrap_used)]

mod access;
mod apply;
mod backups;
mod bad_input;
mod cluster;
mod commands;
mod crontab;
mod endpoints;
mod exactly_once;
mod failover;
mod fixtures;
mod hard_days;
mod jobs;
mod large_units;
mod membership;
mod notifications;
mod operating;
mod outbound;
mod python;
mod real_input;
mod reference;
mod schedules;
mod steps;
mod traffic;
mod web;
mod witness;
mod workers;
