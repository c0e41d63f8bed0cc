//! A worker's tie to one node: polls it for tasks, and runs them for as long as the lease on them lasts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quorun_api::{CANCEL_GRACE, Failure, Fence, Name, Offer, Outcome, Polled, Task};
use quorun_wire::within;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::handlers::Handlers;
use crate::link::{Link, no_answer};
use crate::service::QuorunClient;
use crate::{Error, ErrorKind};

/// Long enough for the largest tasks to arrive.
const POLL_TIME: Duration = Duration::from_secs(10);
const REDIAL_AFTER: Duration = Duration::from_millis(200);
const RECHECK_TWIN_AFTER: Duration = Duration::from_secs(2);

pub struct Attachments {
    link: Arc<Link>,
    offer: Offer,
    handlers: Handlers,
    outcomes: mpsc::UnboundedSender<Outcome>,
    stopping: CancellationToken,
    /// Two addresses may lead to one node. Whichever locks its ledger polls it.
    nodes: Mutex<HashMap<Name, Arc<tokio::sync::Mutex<Ledger>>>>,
}

/// What the worker has from one node. It outlives the connection, so a reconnect repeats and loses nothing.
#[derive(Default)]
struct Ledger {
    last_fence: Fence,
    lease: watch::Sender<Lease>,
}

#[derive(Default)]
struct Lease {
    start: Option<Instant>,
    held: Vec<Fence>,
    stopping: Vec<Fence>,
}

impl Attachments {
    pub fn new(
        link: Arc<Link>,
        offer: Offer,
        handlers: Handlers,
        outcomes: mpsc::UnboundedSender<Outcome>,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self { link, offer, handlers, outcomes, stopping, nodes: Mutex::default() })
    }

    /// Stays attached to whichever node is at this address, until the worker has stopped.
    pub async fn attach(self: Arc<Self>, address: String) -> Result<(), Error> {
        let (mut tasks, mut was_reachable) = (JoinSet::new(), true);
        while !self.stopping.is_cancelled() {
            let pause = match self.visit(&address, &mut tasks, &mut was_reachable).await {
                Ok(()) => RECHECK_TWIN_AFTER,
                Err(error) if error.kind != ErrorKind::Unavailable => return Err(error),
                Err(error) => {
                    if std::mem::take(&mut was_reachable) {
                        tracing::warn!("the worker is not attached to {address}, and keeps trying: {error}");
                    }
                    REDIAL_AFTER
                }
            };
            self.stopping.run_until_cancelled(sleep(pause)).await;
        }
        tasks.join_all().await;
        Ok(())
    }

    async fn visit(
        self: &Arc<Self>,
        address: &str,
        tasks: &mut JoinSet<()>,
        reachable: &mut bool,
    ) -> Result<(), Error> {
        let (node, hello) = self.link.dial(address).await?;
        let ledger = self.nodes.lock().entry(hello.node).or_default().clone();
        let Ok(mut ledger) = ledger.try_lock() else { return Ok(()) };
        while let Some(polled) = self.stopping.run_until_cancelled(self.poll(&node, &mut ledger, tasks)).await {
            polled?;
            *reachable = true;
        }
        // Tasks may be on their way, and those in hand need their lease.
        while self.poll(&node, &mut ledger, tasks).await? > 0 {}
        Ok(())
    }

    /// Returns how many claims the worker has on the node.
    async fn poll(
        self: &Arc<Self>,
        node: &QuorunClient,
        ledger: &mut Ledger,
        tasks: &mut JoinSet<()>,
    ) -> Result<usize, Error> {
        let concurrency = if self.stopping.is_cancelled() { 0 } else { self.offer.concurrency };
        let (offer, sent) = (Offer { concurrency, ..self.offer.clone() }, Instant::now());
        let polled = node.poll(within(POLL_TIME), offer, ledger.last_fence).await.map_err(no_answer)??;
        let Polled { tasks: new, held, stopping, lease_offset } = polled;

        // The poll arrived after it was sent, so this start is no later than the node's, whatever the two clocks say.
        let offset = Duration::from_millis(lease_offset.unsigned_abs());
        let start = if lease_offset < 0 { sent.checked_sub(offset) } else { sent.checked_add(offset) };
        let claims = held.len();
        ledger.lease.send_replace(Lease { start, held, stopping });
        while tasks.try_join_next().is_some() {}
        for task in new {
            ledger.last_fence = task.fence;
            tasks.spawn(self.clone().run(task, ledger.lease.subscribe()));
        }
        Ok(claims)
    }

    async fn run(self: Arc<Self>, task: Task, lease: watch::Receiver<Lease>) {
        let Task { fence, deliveries, timeout, lost_after, .. } = task;
        let mut outcome = Outcome { fence, ..Outcome::default() };
        let failure = tokio::select! {
            biased;
            () = lapse(lease.clone(), fence, lost_after.into()) => Some(Failure::lease_lapsed(lost_after)),
            failure = self.handlers.run(deliveries, &mut outcome) => failure,
            () = sleep(timeout.into()) => Some(Failure::timed_out(timeout)),
            Some(()) = grace(lease, fence) => Some(Failure::crash("it was asked to stop, and did not")),
        };
        self.outcomes.send(Outcome { failure, ..outcome }).ok();
    }
}

/// Ready once a step that was asked to stop has had its time for that.
async fn grace(mut lease: watch::Receiver<Lease>, fence: Fence) -> Option<()> {
    lease.wait_for(|lease| lease.stopping.contains(&fence)).await.ok()?;
    sleep(CANCEL_GRACE.into()).await;
    Some(())
}

/// Ready once the claim may be in other hands.
async fn lapse(mut lease: watch::Receiver<Lease>, fence: Fence, lost_after: Duration) {
    loop {
        let end = {
            let lease = lease.borrow_and_update();
            lease
                .start
                .filter(|_| lease.held.contains(&fence))
                .map(|start| start + lost_after.min(Duration::from_secs(1 << 30)))
        };
        let Some(end) = end.filter(|end| Instant::now() < *end) else { return };
        tokio::select! {
            Ok(()) = lease.changed() => {}
            () = sleep_until(end) => {}
        }
    }
}
