//! The limits on what a request may hold.

use crate::{Refusal, RefusalKind};

const MIB: usize = 1 << 20;

pub struct Limit {
    pub most: usize,
    what: &'static str,
}

pub const NAME_BYTES: Limit = Limit { most: 255, what: "bytes in a name" };
pub const TID_BYTES: Limit = Limit { most: 128, what: "bytes in a TID" };
pub const UNIT_BYTES: Limit = Limit { most: 16 * MIB, what: "bytes (16 MiB) of payload in a unit" };
pub const UNIT_CALLS: Limit = Limit { most: 10_000, what: "calls in a unit" };
pub const TRANSACTION_BYTES: Limit = Limit { most: 32 * MIB, what: "bytes (32 MiB) of payload in a transaction" };
pub const TRANSACTION_UNITS: Limit = Limit { most: 10_000, what: "units in a transaction" };
pub const TRANSACTION_CALLS: Limit = Limit { most: 100_000, what: "calls in a transaction" };
pub const TRANSACTION_PLACES: Limit = Limit { most: 10_000, what: "places in queues for a transaction" };
pub const TRANSACTIONS: Limit = Limit { most: 1_000, what: "transactions in a request" };
pub const DEFINITIONS: Limit = Limit { most: 10_000, what: "definitions in a request" };
pub const FUNCTION_PATTERNS: Limit = Limit { most: 1_000, what: "function patterns for a handler" };
pub const ARGUMENT_BYTES: Limit = Limit { most: 128 * 1024 - 1, what: "bytes in a program and its arguments" };
pub const ENDPOINT_BYTES: Limit = Limit { most: 32 * 1024, what: "bytes in a URL with its headers" };
pub const GROUP_NODES: Limit = Limit { most: 1_000, what: "nodes in a group" };
pub const BATCH_UNITS: Limit = Limit { most: 1_000, what: "units in a batch or a pull" };
pub const STOPPED_PATTERNS: Limit = Limit { most: 10_000, what: "stopped patterns in a client" };
pub const STOPS: Limit = Limit { most: 100, what: "stops on a pattern" };
pub const WAITS: Limit = Limit { most: 1_000, what: "patterns in a client that wait for another queue" };
pub const REASON_BYTES: Limit = Limit { most: 1_000, what: "bytes in a reason or a filter" };
pub const CONFIRMED_TIDS: Limit = Limit { most: 10_000, what: "TIDs in a confirm" };
pub const PAGE_ROWS: Limit = Limit { most: 1_000, what: "rows in a page" };

/// An error text is cut to this many bytes.
pub const ERROR_BYTES: usize = 4096;
/// The cluster keeps this much of a run's output.
pub const RUN_OUTPUT_BYTES: u64 = 64 * MIB as u64;

impl Limit {
    pub fn check(&self, found: usize) -> Result<(), Refusal> {
        if found <= self.most {
            return Ok(());
        }
        Err(Refusal::new(
            RefusalKind::TooLarge,
            format!("the limit is {} {}, and this has {found}", self.most, self.what),
        ))
    }
}
