//! What the HTTP API and the console get from the node.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use quorun_api::encoding::encode;
use quorun_api::*;
use quorun_machine::{Once, Reply};
use quorun_web::{Backend, Credential, Outlook};
use tokio::sync::OwnedSemaphorePermit;

use super::Site;
use crate::door::Stranger;
use crate::operations;
use crate::replicated::RETRY_AFTER;
use crate::work::workers::Workers;

/// An HTTP client cannot resend safely without a key, so the node does it, through an election.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Connection {
    site: Arc<Site>,
    /// It stays in the lobby until a request shows whose it is.
    place: Mutex<Result<OwnedSemaphorePermit, Stranger>>,
}

impl Connection {
    pub(super) fn new(site: Arc<Site>, stranger: Stranger) -> Self {
        Self { site, place: Mutex::new(Err(stranger)) }
    }

    async fn change(&self, caller: Caller, change: Request, once: Option<Once>) -> Reply {
        let call =
            || operations::call(&self.site.port.cluster, caller.clone(), once.clone(), Duration::ZERO, change.clone());
        insist(call).await.map_err(|refusal| match refusal.kind {
            RefusalKind::Unavailable => Refusal::new(
                RefusalKind::OutcomeUnknown,
                format!("the request may or may not have taken effect: {refusal}"),
            ),
            _ => refusal,
        })
    }
}

pub(super) async fn insist<Tried: Future<Output = Reply>>(once: impl Fn() -> Tried) -> Reply {
    let start = Instant::now();
    loop {
        match once().await {
            Err(refusal) if refusal.kind == RefusalKind::Unavailable && start.elapsed() < PATIENCE => {}
            reply => return reply,
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

/// A poll that is dropped has lost its connection, so its worker gets no more work.
struct Polling<'a>(&'a Workers, u64);

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.detach(self.1);
    }
}

#[async_trait]
impl Backend for Connection {
    fn name(&self) -> &Name {
        &self.site.port.cluster.name
    }

    async fn user(&self, credential: Credential<'_>) -> Result<Name, Refusal> {
        let user = self.site.port.gate.user(credential).await?;
        let mut place = self.place.lock();
        if place.is_err() {
            *place = Ok(self.site.port.seat()?);
        }
        Ok(user)
    }

    async fn call(&self, caller: Caller, request: Request, key: Option<Tid>, wait: Duration) -> Reply {
        let Site { port, producers, .. } = &*self.site;
        port.cluster.replica.outsider().map_or(Ok(()), |reason| Err(Refusal::unavailable(reason)))?;
        match (&request, key) {
            (Request::Change(_), Some(key)) => {
                let hash = xxhash_rust::xxh3::xxh3_128(&encode(&(&caller, &request)));
                self.change(caller, request, Some(Once::Key(key, format!("{hash:x}")))).await
            }
            (Request::Change(change), None) => {
                let may_be_refused_here = matches!(change, Change::Apply(_) | Change::WriteStep(_));
                let (user, ticket) = (caller.user.clone(), producers.take(&port.cluster, &caller.user).await?);
                let reply = self.change(caller, request, Some(Once::Ticket(ticket))).await;
                if !reply
                    .as_ref()
                    .is_err_and(|refusal| may_be_refused_here || refusal.kind == RefusalKind::OutcomeUnknown)
                {
                    producers.give_back(user, ticket);
                }
                reply
            }
            _ => insist(|| operations::call(&port.cluster, caller.clone(), None, wait, request.clone())).await,
        }
    }

    async fn glance(&self, caller: Caller, query: Query) -> Result<Bytes, Refusal> {
        self.site.port.cluster.replica.peek(|machine| machine.query(&caller, query)).await
    }

    async fn outlook(&self, caller: Caller) -> Result<Outlook, Refusal> {
        let Site { port, monitor, .. } = &*self.site;
        port.cluster
            .replica
            .peek(|machine| machine.permit(&caller, TallyQueues::NAME, &TallyQueues::default()))
            .await?;
        Ok(monitor.outlook(&caller.client).await)
    }

    async fn poll(&self, user: Name, offer: Offer, after: Fence) -> Result<Polled, Refusal> {
        // Clients close connections between polls, so each poll counts as one. The other port counts upwards.
        static POLLS: AtomicU64 = AtomicU64::new(u64::MAX);
        let polling = Polling(&self.site.port.workers, POLLS.fetch_sub(1, Ordering::Relaxed));
        let polled = polling.0.poll(polling.1, &user, offer, after).await;
        std::mem::forget(polling);
        polled
    }

    async fn report(&self, user: Name, worker: WorkerId, outcomes: Vec<Outcome>) -> Result<(), Refusal> {
        insist(|| self.site.port.workers.report(&user, worker, outcomes.clone())).await.map(drop)
    }
}
