//! A program's handle on a cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use quorun_api::encoding::{decode, encode};
use quorun_api::{
    AwaitSweep, Delivery, ErrorGroup, HoldUnit, ListErrors, Listing, Name, Operation, Pattern, Probe, RefusalKind,
    Request, Swept,
};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use crate::link::Link;
use crate::pipeline::{self, Item, Responder, Scope};
use crate::service::{Envelope, HOLD};
use crate::{Error, NewUnit, Profile, Sending, Transaction};

const PATIENCE: Duration = Duration::from_secs(30);
const ELECTION: Duration = Duration::from_secs(3);
/// Verifying reads all that the cluster holds, and tests wait for other hosts.
const VERIFY_TIME: Duration = Duration::from_secs(3600);

/// Clones are cheap, and are one producer: their sends keep the order in which they were started.
#[derive(Clone)]
pub struct Connection {
    pub(crate) link: Arc<Link>,
    pub(crate) patience: Duration,
    scope: Scope,
    pipeline: mpsc::UnboundedSender<Item>,
}

impl Connection {
    /// Connects with the profile that the command line would use. See [`Profile::find`].
    pub async fn from_env() -> Result<Self, Error> {
        Self::connect(Profile::find(None)?).await
    }

    pub async fn connect(profile: Profile) -> Result<Self, Error> {
        let connection = Self::lazy(profile)?;
        connection.link.connect(connection.patience).await?;
        Ok(connection)
    }

    /// Connects at the first request. Call it within a tokio runtime.
    pub fn lazy(profile: Profile) -> Result<Self, Error> {
        Self::over(profile, false, PATIENCE)
    }

    /// As a node reaches a destination: by the profile's addresses alone, each tried once for a request.
    #[doc(hidden)]
    pub fn pinned(profile: Profile) -> Result<Self, Error> {
        Self::over(profile, true, Duration::ZERO)
    }

    fn over(profile: Profile, pinned: bool, patience: Duration) -> Result<Self, Error> {
        let scope = Scope { client: profile.client.clone().unwrap_or(Name::DEFAULT_CLIENT), to: None };
        Ok(Self::producer(Arc::new(Link::new(profile, pinned)?), scope, patience))
    }

    fn producer(link: Arc<Link>, scope: Scope, patience: Duration) -> Self {
        Self { pipeline: pipeline::start(link.clone(), scope.clone(), patience), link, scope, patience }
    }

    /// A new producer that works in another client.
    pub fn with_client(&self, client: Name) -> Self {
        Self::producer(self.link.clone(), Scope { client, to: None }, self.patience)
    }

    /// A new producer that works on a destination's outbound queues: it sends into them, lists, stops and pulls them.
    pub fn outbound(&self, destination: Name) -> Self {
        Self::producer(self.link.clone(), Scope { to: Some(destination), ..self.scope.clone() }, self.patience)
    }

    /// A new producer that tries for this long, not 30 s, while the cluster is out of reach.
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self::producer(self.link.clone(), self.scope.clone(), patience)
    }

    /// Its requests never wait behind this one's.
    pub(crate) fn apart(&self) -> Self {
        Self::producer(Arc::new(self.link.apart()), self.scope.clone(), self.patience)
    }

    pub fn client(&self) -> &Name {
        &self.scope.client
    }

    pub fn destination(&self) -> Option<&Name> {
        self.scope.to.as_ref()
    }

    /// Starts a unit with one call. Name its queues, and await it.
    pub fn send(&self, function: impl AsRef<str>, data: &(impl Serialize + ?Sized)) -> Sending<'_> {
        Sending::new(self, NewUnit::new(function, data))
    }

    /// Starts a transaction, whose units enter all their queues or none.
    pub fn transaction(&self) -> Transaction<'_> {
        Transaction::new(self)
    }

    /// Carries out any operation. A change takes effect once, however often it has to be resent.
    pub async fn call<O: Operation>(&self, operation: O) -> Result<O::Reply, Error> {
        let request = operation.into_request();
        decode(&match &request {
            Request::Change(change) if !change.is_repeatable() => {
                self.enqueue(|responder| Item::Change(encode(&request), responder)).await?
            }
            _ => self.ask(&request, Duration::ZERO, self.patience).await?,
        })
    }

    /// Asks a query that waits, such as `AwaitEmpty`, until it is answered. After `timeout`, the error's kind is
    /// `NotYet`, and it says what is still missing.
    pub async fn wait<O: Operation>(&self, query: O, timeout: Option<Duration>) -> Result<O::Reply, Error> {
        let (request, start) = (query.into_request(), Instant::now());
        loop {
            let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            match self.ask(&request, left.unwrap_or(HOLD), self.patience_for(left)).await {
                Err(refusal) if refusal.kind == RefusalKind::NotYet && left != Some(Duration::ZERO) => {}
                reply => return decode(&reply?),
            }
        }
    }

    /// A wait outlasts an outage for as long as it has left, and an election in any case.
    fn patience_for(&self, left: Option<Duration>) -> Duration {
        left.map_or(self.patience, |left| left.max(ELECTION.min(self.patience)))
    }

    /// Carries out an action on queues, and waits for its last step.
    pub async fn sweep(&self, action: impl Operation<Reply = Swept>) -> Result<Swept, Error> {
        self.sweep_with_progress(action, |_| {}).await
    }

    /// Like [`Connection::sweep`], and says now and then how far the action is.
    pub async fn sweep_with_progress(
        &self,
        action: impl Operation<Reply = Swept>,
        mut progress: impl FnMut(String),
    ) -> Result<Swept, Error> {
        let swept = self.call(action).await?;
        let Some(sweep) = swept.pending else { return Ok(swept) };
        loop {
            match self.ask(&AwaitSweep { sweep }.into_request(), HOLD, self.patience).await {
                Ok(ended) => return decode(&ended),
                Err(Error { kind: RefusalKind::NotYet, message, .. }) => progress(message),
                Err(error) => {
                    return Err(Error {
                        message: format!("the action has begun, and goes on in the cluster: {error}"),
                        ..error
                    });
                }
            }
        }
    }

    /// The rows of a listing, over all its pages.
    pub fn list<L: Listing>(&self, listing: L) -> impl Stream<Item = Result<L::Row, Error>> {
        let pages = stream::try_unfold(Some(listing), move |listing| async move {
            let Some(mut listing) = listing else { return Ok::<_, Error>(None) };
            let page = self.call(listing.clone()).await?;
            *listing.cursor() = page.next;
            Ok(Some((stream::iter(page.rows.into_iter().map(Ok)), listing.cursor().is_some().then_some(listing))))
        });
        pages.try_flatten()
    }

    /// The failed queues, grouped by status, function and text. The largest group comes first.
    pub async fn errors(&self, pattern: Pattern) -> Result<Vec<ErrorGroup>, Error> {
        Ok(ErrorGroup::merge(self.list(ListErrors { pattern, from: None }).try_collect::<Vec<_>>().await?))
    }

    /// For a handler, before an effect that must not be repeated. After it, any outcome but done is SYSFAIL.
    pub async fn hold(&self, delivery: &Delivery) -> Result<(), Error> {
        self.call(HoldUnit { tid: delivery.tid.clone(), fence: delivery.fence }).await
    }

    async fn ask(&self, request: &Request, wait: Duration, patience: Duration) -> Result<Bytes, Error> {
        let call = Envelope { wait: wait.into(), ..self.scope.envelope(encode(request)) };
        let send = |node: crate::service::QuorunClient, context| {
            let call = call.clone();
            async move { node.call(context, call).await }
        };
        match request {
            Request::Probe(Probe::VerifyCluster(_) | Probe::TestDestination(_) | Probe::CheckJob(_)) => {
                self.link.request_within(patience, || VERIFY_TIME, send).await
            }
            _ => self.link.request(patience, call.request.len(), send).await,
        }
    }

    /// The item takes its place in line now, not when the future is first polled.
    pub(crate) fn enqueue<T, F>(&self, item: F) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        F: FnOnce(Responder<T>) -> Item,
    {
        let (responder, reply) = oneshot::channel();
        self.pipeline.send(item(responder)).ok();
        async { reply.await.unwrap_or_else(|_| Err(Error::new(RefusalKind::OutcomeUnknown, "the runtime has ended"))) }
    }
}
