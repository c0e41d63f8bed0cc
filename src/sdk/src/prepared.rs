//! A transaction that is stored, and waits for the application's own commit.

use quorun_api::{AbortPrepared, CommitPrepared, Decided, Sent, Tid};

use crate::{Connection, Error, NewUnit, transaction};

/// If this is dropped, the transaction stays undecided, and shows VBERROR after five minutes.
#[must_use = "its queues wait until it is committed or aborted"]
pub struct Prepared {
    /// Store it with the application's update, to decide the transaction after a crash.
    pub tid: Tid,
    /// Empty for one that was found again.
    pub sent: Vec<Sent>,
    pub(crate) connection: Connection,
}

impl Connection {
    /// Finds a prepared transaction again, by any of its TIDs.
    pub fn prepared(&self, tid: Tid) -> Prepared {
        Prepared { tid, sent: Vec::new(), connection: self.clone() }
    }
}

impl Prepared {
    /// Frees the units, and adds the update's own, which may name only the same queues. It is safe to repeat.
    pub async fn commit(self, update: impl IntoIterator<Item = NewUnit>) -> Result<Decided, Error> {
        let (units, fault) = transaction::finish(update.into_iter().collect());
        fault.map_or(Ok(()), Err)?;
        self.connection.call(CommitPrepared { tid: self.tid, units }).await
    }

    /// Removes the units. It is safe to repeat.
    pub async fn abort(self) -> Result<Decided, Error> {
        self.connection.call(AbortPrepared { tid: self.tid }).await
    }
}
