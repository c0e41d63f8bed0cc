//! Finds the handler of each call, and turns what it returns into an outcome.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use quorun_api::{Call, Delivery, Failure, FailureKind, Outcome, Pattern, Payload};
use serde::Serialize;

use super::panics;
use crate::{Error, Event, NewUnit, transaction};

/// What a handler returns when it succeeds: `()`, units and events that commit together with its completion, or a
/// parallel task's [`result`].
#[derive(Debug, Default)]
pub struct Done {
    units: Vec<NewUnit>,
    events: Vec<Event>,
    result: Option<Result<Payload, Error>>,
}

impl Done {
    /// Both at once, as in `Done::from(unit).and(event)`.
    pub fn and(mut self, more: impl Into<Done>) -> Self {
        let more = more.into();
        self.units.extend(more.units);
        self.events.extend(more.events);
        Self { result: more.result.or(self.result), ..self }
    }
}

/// What a parallel task returns to its step.
pub fn result(value: &(impl Serialize + ?Sized)) -> Done {
    Done { result: Some(Payload::json(value)), ..Done::default() }
}

impl From<()> for Done {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<NewUnit> for Done {
    fn from(unit: NewUnit) -> Self {
        vec![unit].into()
    }
}

impl From<Vec<NewUnit>> for Done {
    fn from(units: Vec<NewUnit>) -> Self {
        Self { units, ..Self::default() }
    }
}

impl From<Event> for Done {
    fn from(event: Event) -> Self {
        Self { events: vec![event], ..Self::default() }
    }
}

/// Why a handler did not finish. `?` makes one from any ordinary error, as a temporary problem: the unit is retried.
#[derive(Debug)]
pub struct HandlerError {
    failure: Failure,
    done: usize,
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let error: Box<dyn std::error::Error> = error.into();
        let causes = iter::successors(Some(&*error), |error| error.source()).map(ToString::to_string);
        Self::new(Failure::new(FailureKind::Temporary, causes.collect::<Vec<_>>().join(": ")))
    }
}

impl HandlerError {
    fn new(failure: Failure) -> Self {
        Self { failure, done: 0 }
    }

    /// For a handler of batches: so many units, from the first, are done, and this error is the next one's.
    pub fn after(self, done: usize) -> Self {
        Self { done, ..self }
    }

    /// Asks for no retry before this has passed.
    pub fn retry_after(self, pause: Duration) -> Self {
        Self { failure: Failure { retry_after: pause.into(), ..self.failure }, ..self }
    }
}

/// A serious problem. The queue is blocked, as ANORETRY, until an operator acts.
pub fn no_retry(reason: impl Display) -> HandlerError {
    HandlerError::new(Failure::new(FailureKind::Serious, reason.to_string()))
}

/// Asks for the unit to run once again. Until then the queue shows CPICERR.
pub fn again(reason: impl Display) -> HandlerError {
    HandlerError::new(Failure::unreached(reason.to_string()))
}

type Running = BoxFuture<'static, Result<Done, HandlerError>>;
type CallFn = dyn Fn(Arc<Delivery>, &Call) -> Running + Send + Sync;

pub enum Handler {
    Call(Box<CallFn>),
    Unit(Box<dyn Fn(Arc<Delivery>) -> Running + Send + Sync>),
    Batch(Box<dyn Fn(Vec<Delivery>) -> Running + Send + Sync>),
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

    /// The handler that takes the unit whole, or none if it is served call by call.
    fn whole(&self, delivery: &Delivery) -> Result<Option<&Handler>, Failure> {
        let handlers = delivery.calls.iter().map(|call| self.of(call)).collect::<Result<Vec<_>, _>>()?;
        let whole = handlers.iter().copied().find(|handler| !matches!(***handler, Handler::Call(_)));
        if whole.is_some_and(|whole| handlers.iter().any(|handler| !Arc::ptr_eq(handler, whole))) {
            return Err(Failure::crash(
                "a unit goes whole to one handler, but its calls belong to several of the worker's",
            ));
        }
        Ok(whole.map(|whole| &**whole))
    }

    /// Runs the units in order, up to the first that fails. `outcome` is true at any moment, so this can be cancelled.
    pub async fn run(&self, deliveries: Vec<Delivery>, outcome: &mut Outcome) -> Option<Failure> {
        let mut deliveries = VecDeque::from(deliveries);
        let run_all = async {
            while let Some(first) = deliveries.pop_front() {
                self.run_next(first, &mut deliveries, outcome).await?;
            }
            Ok(())
        };
        panics::catch(run_all).await.err()
    }

    /// Runs `first`, and with it as many of the rest as its handler takes.
    async fn run_next(
        &self,
        first: Delivery,
        rest: &mut VecDeque<Delivery>,
        outcome: &mut Outcome,
    ) -> Result<(), Failure> {
        let (units, result) = match self.whole(&first)? {
            Some(whole @ Handler::Batch(handler)) => {
                let has_same_handler =
                    |next: &mut Delivery| self.whole(next).ok().flatten().is_some_and(|it| std::ptr::eq(it, whole));
                let batch: Vec<_> =
                    iter::once(first).chain(iter::from_fn(|| rest.pop_front_if(has_same_handler))).collect();
                (batch.len(), handler(batch).await)
            }
            Some(Handler::Unit(handler)) => (1, handler(Arc::new(first)).await),
            _ => (1, self.run_calls(Arc::new(first)).await),
        };
        match result {
            Ok(done) => record(outcome, units, done),
            Err(HandlerError { failure, done }) => {
                record(outcome, done.min(units - 1), Done::default()).and(Err(failure))
            }
        }
    }

    async fn run_calls(&self, delivery: Arc<Delivery>) -> Result<Done, HandlerError> {
        let mut done = Done::default();
        for call in &delivery.calls {
            if let Handler::Call(handler) = &**self.of(call).map_err(HandlerError::new)? {
                done = done.and(handler(delivery.clone(), call).await?);
            }
        }
        Ok(done)
    }
}

/// Counts `units` as done, unless what their handler returned would be refused.
fn record(outcome: &mut Outcome, units: usize, done: Done) -> Result<(), Failure> {
    if !done.units.is_empty() || !done.events.is_empty() || done.result.is_some() {
        *outcome = extended(outcome.clone(), done).map_err(|fault| Failure::bad_follow_up(&fault))?;
    }
    outcome.done += units;
    Ok(())
}

fn extended(mut outcome: Outcome, Done { units, events, result }: Done) -> Result<Outcome, Error> {
    let (all, fault) = transaction::finish(outcome.follow_ups.into_iter().map(NewUnit::from).chain(units).collect());
    outcome.follow_ups = fault.map_or(Ok(all), Err)?;
    outcome.events.extend(events.into_iter().map(|event| event.0).collect::<Result<Vec<_>, _>>()?);
    outcome.result = result.transpose()?;
    outcome.check().map(|()| outcome)
}
