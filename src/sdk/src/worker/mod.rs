//! Runs a program's functions for the cluster.

mod attachment;
mod handlers;
mod panics;

use std::sync::Arc;
use std::time::Duration;

use attachment::Attachments;
use futures::FutureExt;
pub use handlers::{Done, HandlerError, again, no_retry, result};
use handlers::{Handler, Handlers};
use quorun_api::{Delivery, Name, Offer, Outcome, Place, Unit, WorkerId};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{Connection, Error, ErrorKind, NewUnit, transaction};

const REPORT_BYTES: usize = 2 << 20;
const LOOK_FOR_NODES_EVERY: Duration = Duration::from_secs(1);

/// Attaches to every node, and runs the units that they hand to it.
///
/// A handler is cancelled, by dropping its future, when its attempt times out or the worker's lease lapses. So it
/// should not block its thread.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    connection: Option<Connection>,
    handlers: Handlers,
    concurrency: u32,
    fault: Option<Error>,
}

impl Worker {
    pub fn new(connection: &Connection) -> Self {
        Self { connection: Some(connection.clone()), ..Self::detached() }
    }

    /// A worker with no cluster, for testing its handlers with [`Worker::deliver`].
    pub fn detached() -> Self {
        Self { connection: None, handlers: Handlers::default(), concurrency: 100, fault: None }
    }

    /// Gives units to the handlers as a node would, several as one batch, and returns what would be reported.
    ///
    /// ```
    /// # use quorun_sdk::{NewUnit, Worker};
    /// # #[tokio::main] async fn main() -> Result<(), quorun_sdk::Error> {
    /// let worker = Worker::detached().function("ship", async |_, order: u64| Ok(NewUnit::new("invoice", &order)));
    /// let outcome = worker.deliver([NewUnit::new("ship", &17)], 1).await?;
    /// assert_eq!((outcome.done, outcome.failure, outcome.follow_ups.len()), (1, None, 1));
    /// # Ok(()) }
    /// ```
    pub async fn deliver(&self, units: impl IntoIterator<Item = NewUnit>, attempt: u32) -> Result<Outcome, Error> {
        let (units, fault) = transaction::finish(units.into_iter().collect());
        self.fault.clone().or(fault).map_or(Ok(()), Err)?;
        let mut outcome = Outcome { fence: attempt.into(), ..Outcome::default() };
        let deliver = |(sequence, Unit { calls, queues, tid, .. })| {
            let tid = tid.map_or_else(|| format!("test-{sequence}").parse(), Ok)?;
            let queues = queues.into_iter().map(|name| Place { name, sequence }).collect();
            Ok(Delivery {
                client: Name::DEFAULT_CLIENT,
                tid,
                queues,
                attempt,
                fence: outcome.fence,
                user: Name::ADMIN,
                calls,
                run: None,
                store_in: None,
            })
        };
        let deliveries = (1..).zip(units).map(deliver).collect::<Result<_, Error>>()?;
        let failure = self.handlers.run(deliveries, &mut outcome).await;
        Ok(Outcome { failure, ..outcome })
    }

    /// How many units it runs at once. The default is 100.
    pub fn concurrency(self, concurrency: u32) -> Self {
        Self { concurrency, ..self }
    }

    /// Serves a function, or a prefix and `*`, call by call. Data that does not parse as `T` is a serious problem.
    pub fn function<T, R, Running>(
        self,
        pattern: &str,
        handler: impl Fn(Arc<Delivery>, T) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        T: DeserializeOwned,
        R: Into<Done>,
        Running: Future<Output = Result<R, HandlerError>> + Send + 'static,
    {
        let call = move |delivery, call: &quorun_api::Call| match call.payload.parse() {
            Ok(data) => handler(delivery, data).map(|result| result.map(R::into)).boxed(),
            Err(error) => {
                let error = no_retry(format!("the data does not fit function {}: {error}", call.function));
                std::future::ready(Err(error)).boxed()
            }
        };
        self.serve(&[pattern], Handler::Call(Box::new(call)))
    }

    /// Serves functions a whole unit at a time, so that its calls can share one database transaction. The handler
    /// reads the payloads itself, as JSON or as bytes.
    pub fn unit<R, Running>(
        self,
        patterns: &[&str],
        handler: impl Fn(Arc<Delivery>) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        R: Into<Done>,
        Running: Future<Output = Result<R, HandlerError>> + Send + 'static,
    {
        let unit = move |delivery| handler(delivery).map(|result| result.map(R::into)).boxed();
        self.serve(patterns, Handler::Unit(Box::new(unit)))
    }

    /// Serves functions many units at a time, for a registration with `batch`. The units are of one queue, in order.
    /// A handler that fails part of the way says how far it got with [`HandlerError::after`].
    pub fn batch<R, Running>(
        self,
        patterns: &[&str],
        handler: impl Fn(Vec<Delivery>) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        R: Into<Done>,
        Running: Future<Output = Result<R, HandlerError>> + Send + 'static,
    {
        let batch = move |deliveries| handler(deliveries).map(|result| result.map(R::into)).boxed();
        self.serve(patterns, Handler::Batch(Box::new(batch)))
    }

    fn serve(mut self, patterns: &[&str], handler: Handler) -> Self {
        self.fault = self.fault.or(self.handlers.add(patterns, handler).err());
        self
    }

    /// Runs until Ctrl-C or SIGTERM, and then finishes the units in hand.
    pub async fn run(self) -> Result<(), Error> {
        let signalled = stop_signal().map_err(|error| Error::invalid(format!("cannot listen for signals: {error}")))?;
        self.run_until(signalled).await
    }

    /// Runs until `stop` is ready, and then finishes the units in hand. It outlasts any outage of the cluster, and
    /// fails only if the cluster refuses it.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { connection, handlers, concurrency, fault } = self;
        fault.map_or(Ok(()), Err)?;
        let connection = connection.ok_or_else(|| Error::invalid("a detached worker has no cluster to run for"))?;
        if concurrency == 0 {
            return Err(Error::invalid("a worker's concurrency must be at least 1"));
        }
        let (worker, client) = (fastrand::u64(..), connection.client().clone());
        let offer = Offer { worker, client, functions: handlers.patterns(), concurrency };
        quorun_api::check_functions(&offer.functions)?;

        // It holds at most one outcome for each unit in hand.
        let (outcomes, to_report) = mpsc::unbounded_channel();
        let stopping = CancellationToken::new();
        let attachments = Attachments::new(connection.link.clone(), offer, handlers, outcomes, stopping.clone());
        let attach = attach_everywhere(&connection, attachments, stop, &stopping);
        tokio::try_join!(attach, report(&connection, worker, to_report, &stopping)).map(drop)
    }
}

/// Listens for Ctrl-C and SIGTERM from now on. The future is ready at the first.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

async fn attach_everywhere(
    connection: &Connection,
    attachments: Arc<Attachments>,
    stop: impl Future<Output = ()>,
    stopping: &CancellationToken,
) -> Result<(), Error> {
    let (mut loops, mut addresses, mut stop) = (JoinSet::new(), Vec::new(), std::pin::pin!(stop));
    loop {
        for address in connection.link.addresses() {
            if !addresses.contains(&address) {
                loops.spawn(attachments.clone().attach(addresses.push_mut(address).clone()));
            }
        }
        tokio::select! {
            () = &mut stop => break,
            Some(Ok(Err(refusal))) = loops.join_next() => return Err(refusal),
            () = tokio::time::sleep(LOOK_FOR_NODES_EVERY) => {}
        }
    }
    stopping.cancel();
    loops.join_all().await.into_iter().collect()
}

/// Reports outcomes, all that are waiting at once, until the last task has ended.
async fn report(
    connection: &Connection,
    worker: WorkerId,
    mut outcomes: mpsc::UnboundedReceiver<Outcome>,
    stopping: &CancellationToken,
) -> Result<(), Error> {
    let weight = Outcome::weight;
    while let Some(first) = outcomes.recv().await {
        let (mut bytes, mut batch) = (weight(&first), vec![first]);
        while bytes < REPORT_BYTES
            && let Ok(outcome) = outcomes.try_recv()
        {
            bytes += weight(batch.push_mut(outcome));
        }
        let send = |node: crate::service::QuorunClient, context| {
            let batch = batch.clone();
            async move { node.report(context, worker, batch).await }
        };
        let patience = connection.patience.max(crate::link::longest_attempt(bytes));
        while let Err(error) = connection.link.request(patience, bytes, send).await {
            if error.kind != ErrorKind::Unavailable || stopping.is_cancelled() {
                return Err(error);
            }
            tracing::warn!("still trying to report outcomes: {error}");
        }
    }
    Ok(())
}
