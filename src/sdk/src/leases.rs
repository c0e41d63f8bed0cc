//! Pulls and edits: claims that a program holds itself, and that are renewed for as long as it keeps them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quorun_api::{BeginEdit, Call, EndEdit, EndPull, Fence, PullUnits, ReadPull, RenewClaim, ShowUnit, Span};
use tokio_util::task::AbortOnDropHandle;

use crate::{Connection, Delivery, Error, ErrorKind};

/// How long after a program's death its claim is free.
const LEASE: Span = Span::seconds(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);

struct Lease {
    connection: Connection,
    fence: Fence,
    /// Counted from when the last renewal was sent, so never later than the cluster counts.
    ends: Arc<Mutex<Instant>>,
    _renewing: AbortOnDropHandle<()>,
}

impl Lease {
    fn keep(connection: &Connection, fence: Fence, asked: Instant) -> Self {
        let renewer = connection.apart();
        let ends = Arc::new(Mutex::new(asked + LEASE.into()));
        let renewed = ends.clone();
        let renewing = tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                let sent = Instant::now();
                match renewer.call(RenewClaim { fence }).await {
                    Ok(()) => *renewed.lock() = sent + LEASE.into(),
                    Err(error) if error.kind == ErrorKind::Conflict => return *renewed.lock() = sent,
                    Err(_) => {}
                }
            }
        });
        Self { connection: connection.clone(), fence, ends, _renewing: AbortOnDropHandle::new(renewing) }
    }
}

/// A queue's first units, for the program to run itself. If this is dropped, they are free again within seconds.
///
/// Nothing can stop a program that has lost its lease. So record each TID with its effect, or check the fence.
pub struct Pull {
    pub deliveries: Vec<Delivery>,
    lease: Lease,
}

impl Pull {
    /// Look before each unit. Without the lease, the units may be in other hands.
    pub fn has_lease(&self) -> bool {
        Instant::now() < *self.lease.ends.lock()
    }

    /// Removes the first `done` units. The others stay, and the queue's status does not change.
    pub async fn finish(self, done: usize) -> Result<(), Error> {
        self.lease.connection.call(EndPull { fence: self.lease.fence, done }).await
    }
}

/// A waiting unit's calls, to be changed. Its queues are MODIFY until this is saved or dropped.
pub struct Editing {
    pub calls: Vec<Call>,
    lease: Lease,
}

impl Editing {
    pub async fn save(self) -> Result<(), Error> {
        self.lease.connection.call(EndEdit { fence: self.lease.fence, calls: Some(self.calls) }).await
    }

    /// Frees the queues at once, and changes nothing.
    pub async fn discard(self) -> Result<(), Error> {
        self.lease.connection.call(EndEdit { fence: self.lease.fence, calls: None }).await
    }
}

impl Connection {
    /// Takes up to `max` units from the front of a queue, registered or not. None if it is empty, or has to wait.
    pub async fn pull(&self, queue: impl AsRef<str>, max: u32) -> Result<Option<Pull>, Error> {
        let asked = Instant::now();
        let pulled = self.call(PullUnits { queue: queue.as_ref().parse()?, max, lease: LEASE }).await?;
        let Some(fence) = pulled.fence else { return Ok(None) };
        let lease = Lease::keep(self, fence, asked);
        Ok(Some(Pull { deliveries: self.call(ReadPull { fence }).await?, lease }))
    }

    pub async fn edit(&self, tid: &quorun_api::Tid) -> Result<Editing, Error> {
        let asked = Instant::now();
        let lease = Lease::keep(self, self.call(BeginEdit { tid: tid.clone(), lease: LEASE }).await?, asked);
        Ok(Editing { calls: self.call(ShowUnit { tid: tid.clone() }).await?.calls, lease })
    }
}
