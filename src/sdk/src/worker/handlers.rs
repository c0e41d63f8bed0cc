//! Finds the handler of each call, and turns what it returns into an outcome.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use quorun_api::{Call, Delivery, Failure, FailureKind, Outcome, Pattern};

use super::panics;
use crate::{Error, NewUnit, transaction};

/// What a handler returns when it succeeds: `()`, or units that commit together with its completion.
#[derive(Debug, Default)]
pub struct Done(Vec<NewUnit>);

impl From<()> for Done {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<NewUnit> for Done {
    fn from(unit: NewUnit) -> Self {
        Self(vec![unit])
    }
}

impl From<Vec<NewUnit>> for Done {
    fn from(units: Vec<NewUnit>) -> Self {
        Self(units)
    }
}

/// Why a handler did not finish. `?` makes one from any ordinary error, as a temporary problem: the unit is retried.
#[derive(Debug)]
pub struct HandlerError(Failure);

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let error: Box<dyn std::error::Error> = error.into();
        let causes = std::iter::successors(Some(&*error), |error| error.source()).map(ToString::to_string);
        Self(Failure::new(FailureKind::Temporary, causes.collect::<Vec<_>>().join(": ")))
    }
}

impl HandlerError {
    /// Asks for no retry before this has passed.
    pub fn retry_after(self, pause: Duration) -> Self {
        Self(Failure { retry_after: pause.into(), ..self.0 })
    }
}

/// A serious problem. The queue is blocked, as ANORETRY, until an operator acts.
pub fn no_retry(reason: impl Display) -> HandlerError {
    HandlerError(Failure::new(FailureKind::Serious, reason.to_string()))
}

/// Asks for the unit to run once again. Until then the queue shows CPICERR.
pub fn again(reason: impl Display) -> HandlerError {
    HandlerError(Failure::unreached(reason.to_string()))
}

type Running = BoxFuture<'static, Result<Done, HandlerError>>;
type CallFn = dyn Fn(Arc<Delivery>, &Call) -> Running + Send + Sync;

pub enum Handler {
    Call(Box<CallFn>),
    Unit(Box<dyn Fn(Arc<Delivery>) -> Running + Send + Sync>),
}

#[derive(Default)]
pub struct Handlers(BTreeMap<Pattern, Arc<Handler>>);

impl Handlers {
    pub fn add(&mut self, patterns: &[&str], handler: Handler) -> Result<(), Error> {
        let handler = Arc::new(handler);
        patterns.iter().try_for_each(|pattern| match self.0.insert(pattern.parse()?, handler.clone()) {
            Some(_) => Err(Error::invalid(format!("the worker has two handlers for {pattern}"))),
            None => Ok(()),
        })
    }

    pub fn patterns(&self) -> Vec<Pattern> {
        self.0.keys().cloned().collect()
    }

    fn of(&self, call: &Call) -> Result<&Arc<Handler>, Failure> {
        let handler = self.0.iter().rfind(|(pattern, _)| pattern.matches(&call.function)).map(|(_, handler)| handler);
        handler.ok_or_else(|| Failure::crash(format!("the worker has no handler for {}", call.function)))
    }

    /// Runs the units in order, up to the first that fails. `outcome` is true at any moment, so this can be cancelled.
    pub async fn run(&self, deliveries: Vec<Delivery>, outcome: &mut Outcome) -> Option<Failure> {
        for delivery in deliveries {
            let done = panics::catch(self.run_unit(Arc::new(delivery))).await;
            if let Err(failure) = done.and_then(|done| record(outcome, 1, done)) {
                return Some(failure);
            }
        }
        None
    }

    async fn run_unit(&self, delivery: Arc<Delivery>) -> Result<Done, Failure> {
        let handlers = delivery.calls.iter().map(|call| self.of(call)).collect::<Result<Vec<_>, _>>()?;
        let is_whole = |handler: &&Arc<Handler>| !matches!(***handler, Handler::Call(_));
        if handlers.iter().any(is_whole) && !handlers.iter().all(|handler| Arc::ptr_eq(handler, handlers[0])) {
            return Err(Failure::crash(
                "a unit goes whole to one handler, but its calls belong to several of the worker's",
            ));
        }
        let mut follow_ups = Vec::new();
        for (call, handler) in delivery.calls.iter().zip(handlers) {
            match &**handler {
                Handler::Call(handler) => follow_ups.extend(handler(delivery.clone(), call).await.map_err(|e| e.0)?.0),
                Handler::Unit(handler) => return handler(delivery.clone()).await.map_err(|error| error.0),
            }
        }
        Ok(Done(follow_ups))
    }
}

/// Counts `units` as done, unless what their handler returned would be refused.
fn record(outcome: &mut Outcome, units: usize, Done(new): Done) -> Result<(), Failure> {
    if !new.is_empty() {
        let all = outcome.follow_ups.iter().cloned().map(NewUnit::from).chain(new).collect();
        match transaction::finish(all) {
            (_, Some(fault)) => return Err(Failure::bad_follow_up(&fault)),
            (all, None) => outcome.follow_ups = all,
        }
    }
    outcome.done += units;
    Ok(())
}
