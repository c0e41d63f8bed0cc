//! The vocabulary of quorun: names, units, definitions, statuses and operations.
//!
//! Programs, the command line, the Raft log and the stored rows all use these same types.

mod calendar;
mod civil;
mod definition;
mod delivery;
mod destination;
pub mod encoding;
mod handler;
mod job;
mod json;
mod keyword;
pub mod limits;
mod mode;
mod name;
mod notification;
mod operations;
mod parameters;
mod periodic;
pub mod planning;
mod refusal;
mod registration;
mod rights;
mod schemas;
mod start;
mod step;
mod time;
mod unit;

pub use calendar::*;
pub use civil::*;
pub use definition::*;
pub use delivery::*;
pub use destination::*;
pub use handler::*;
pub use job::*;
pub use json::*;
pub use mode::*;
pub use name::*;
pub use notification::*;
pub use operations::*;
pub use parameters::*;
pub use periodic::*;
pub use refusal::*;
pub use registration::*;
pub use rights::*;
pub use start::*;
pub use step::*;
pub use time::*;
pub use unit::*;
