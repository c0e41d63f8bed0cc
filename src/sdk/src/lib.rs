//! Send units to a quorun cluster, run its functions, and operate it.
//!
//! A [`Connection`] finds the nodes from any one address, reconnects, and resends safely. A [`Worker`] runs functions.
//!
//! ```no_run
//! use quorun_sdk::{Connection, Worker};
//!
//! # async fn example() -> Result<(), quorun_sdk::Error> {
//! let quorun = Connection::from_env().await?;
//! quorun.send("ship", &17).queue("ORDER_17").await?;
//!
//! Worker::new(&quorun)
//!     .function("ship", async |delivery, order: u64| {
//!         println!("shipping order {order}, attempt {}", delivery.attempt);
//!         Ok(())
//!     })
//!     .run()
//!     .await
//! # }
//! ```

#[doc(hidden)]
pub mod backup;
mod connection;
mod leases;
mod link;
mod pipeline;
mod prepared;
mod profile;
#[doc(hidden)]
pub mod secrets;
#[doc(hidden)]
pub mod service;
#[doc(hidden)]
pub mod settings;
mod step;
mod transaction;
mod worker;

pub use connection::Connection;
pub use leases::{Editing, Pull};
pub use prepared::Prepared;
pub use profile::Profile;
/// Every operation, and the types that they take and give.
pub use quorun_api as api;
pub use quorun_api::{Delivery, Refusal as Error, RefusalKind as ErrorKind, Sent, split_address};
pub use step::{Event, Step};
pub use transaction::{NewUnit, Sending, Transaction};
pub use worker::{Done, HandlerError, Worker, again, no_retry, result, stop_signal};
