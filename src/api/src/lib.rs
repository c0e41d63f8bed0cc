//! The vocabulary of quorun: names, units, definitions, statuses and operations.
//!
//! Programs, the command line, the Raft log and the stored rows all use these same types.

mod definition;
mod delivery;
pub mod encoding;
mod handler;
mod json;
mod keyword;
pub mod limits;
mod name;
mod operations;
mod refusal;
mod registration;
mod time;
mod unit;

pub use definition::*;
pub use delivery::*;
pub use handler::*;
pub use json::*;
pub use name::*;
pub use operations::*;
pub use refusal::*;
pub use registration::*;
pub use time::*;
pub use unit::*;
