//! Jobs, as programs meet them: raising events, and what a function step can do while it runs.

use std::collections::VecDeque;
use std::fmt;

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use quorun_api::{
    AwaitCancel, AwaitTasks, Call, Definition, DefinitionKind, Delivery, Fence, ListDefinitions, LogEntry, Name,
    Operation, PassCheckpoint, Payload, Progress, RaiseEvent, Raised, ReadLog, RunContext, StartTasks, StepNote,
    TaskResult, WriteStep, limits,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Connection, Error, ErrorKind};

/// How many bytes of calls one request carries.
const TASK_BYTES: usize = 1 << 20;

/// An event for [`Connection::raise`], or for a handler to return. A mistake shows when it is raised.
#[derive(Debug, Clone)]
#[must_use]
pub struct Event(pub(crate) Result<RaiseEvent, Error>);

impl Event {
    pub fn new(name: impl AsRef<str>) -> Self {
        Self(name.as_ref().parse().map(|name| RaiseEvent { name, argument: None, key: None }))
    }

    /// Also starts the jobs that wait for just this argument.
    pub fn argument(self, argument: impl Into<String>) -> Self {
        Self(self.0.map(|event| RaiseEvent { argument: Some(argument.into()), ..event }))
    }

    /// Raising it again with the same key changes nothing, even after the program restarts.
    pub fn key(self, key: impl AsRef<str>) -> Self {
        Self(self.0.and_then(|event| Ok(RaiseEvent { key: Some(key.as_ref().parse()?), ..event })))
    }
}

impl Connection {
    /// Once this returns, the event and the runs that it starts are stored.
    pub async fn raise(&self, event: Event) -> Result<Raised, Error> {
        self.call(event.0?).await
    }

    /// For the handler of a job's function step, or of one of its parallel tasks.
    pub fn step(&self, delivery: &Delivery) -> Result<Step, Error> {
        let run = delivery
            .run
            .as_deref()
            .ok_or_else(|| Error::invalid(format!("unit {} is not a job's step", delivery.tid)))?;
        Ok(Step { run: run.clone(), connection: self.clone(), fence: delivery.fence })
    }

    /// A run's log or spool, entry by entry.
    pub fn log(&self, read: ReadLog) -> impl Stream<Item = Result<LogEntry, Error>> {
        let pages = stream::try_unfold(Some(read), move |read| async move {
            let Some(read) = read else { return Ok::<_, Error>(None) };
            let page = self.wait(read.clone(), None).await?;
            Ok(Some((stream::iter(page.entries.into_iter().map(Ok)), page.next.map(|from| ReadLog { from, ..read }))))
        });
        pages.try_flatten()
    }

    /// All the definitions of a kind, with their secrets hidden.
    pub fn definitions(&self, kind: DefinitionKind) -> impl Stream<Item = Result<Definition, Error>> {
        self.list(ListDefinitions { kind, from: None })
    }
}

/// A running step.
#[derive(Clone)]
pub struct Step {
    pub run: RunContext,
    connection: Connection,
    fence: Fence,
}

impl Step {
    /// Adds a line to the run's log.
    pub async fn log(&self, line: impl fmt::Display) -> Result<(), Error> {
        self.write(StepNote::Log(line.to_string())).await
    }

    /// Adds to the step's spool.
    pub async fn spool(&self, output: impl AsRef<[u8]>) -> Result<(), Error> {
        for piece in output.as_ref().chunks(limits::NOTE_BYTES.most) {
            self.write(StepNote::Spool(Bytes::copy_from_slice(piece))).await?;
        }
        Ok(())
    }

    /// Shown by `run show`.
    pub async fn progress(&self, done: u64, total: u64) -> Result<(), Error> {
        self.write(StepNote::Progress(Progress { done, total })).await
    }

    /// A place where the step can pause or stop. It waits while the run is captured, and fails once it is cancelled.
    pub async fn checkpoint(&self) -> Result<(), Error> {
        match self.connection.call(PassCheckpoint { fence: self.fence }).await {
            Err(captured) if captured.kind == ErrorKind::NotYet => {
                self.write(StepNote::Paused(std::process::id())).await?
            }
            passed => return passed,
        }
        self.outlasting(PassCheckpoint { fence: self.fence }).await
    }

    /// Ready once the step should stop. Ten seconds later its handler is dropped.
    pub async fn cancelled(&self) {
        self.outlasting(AwaitCancel { fence: self.fence }).await.ok();
    }

    /// Runs `function` once for each item, on free dialog work processes, and returns the results in the items' order.
    ///
    /// A task that fails is not retried: its result is the error.
    pub async fn parallel<R: DeserializeOwned>(
        &self,
        function: &str,
        items: impl IntoIterator<Item: Serialize>,
    ) -> Result<Vec<Result<R, Error>>, Error> {
        self.parallel_in(None, function, items).await
    }

    /// Like [`Step::parallel`], on the nodes of a group.
    pub async fn parallel_in<R: DeserializeOwned>(
        &self,
        group: Option<&str>,
        function: &str,
        items: impl IntoIterator<Item: Serialize>,
    ) -> Result<Vec<Result<R, Error>>, Error> {
        let (fence, function, group) =
            (self.fence, function.parse::<Name>()?, group.map(str::parse::<Name>).transpose()?);
        let call = |item| Ok(Call { function: function.clone(), payload: Payload::json(&item)? });
        let mut calls = items.into_iter().map(call).collect::<Result<VecDeque<_>, Error>>()?;
        limits::TASKS.check(calls.len())?;
        let mut batches = Vec::new();
        while let Some(first) = calls.pop_front() {
            let (mut bytes, mut batch) = (first.payload.bytes().len(), vec![first]);
            while let Some(next) = calls.pop_front_if(|next| bytes + next.payload.bytes().len() <= TASK_BYTES) {
                bytes += batch.push_mut(next).payload.bytes().len();
            }
            let count = batch.len() as u64;
            let first = self.connection.call(StartTasks { fence, calls: batch, group: group.clone() }).await?;
            batches.push(first..first + count);
        }

        let mut results = Vec::new();
        for mut numbers in batches {
            while !numbers.is_empty() {
                let ended = self.outlasting(AwaitTasks { fence, from: numbers.start }).await?;
                results.extend(ended.into_iter().zip(&mut numbers).map(|(result, _)| read_result(result)));
            }
        }
        Ok(results)
    }

    async fn write(&self, note: StepNote) -> Result<(), Error> {
        self.connection.call(WriteStep { fence: self.fence, note }).await
    }

    /// Waits through any outage. The worker drops a handler whose lease has lapsed.
    async fn outlasting<O: Operation + Clone>(&self, query: O) -> Result<O::Reply, Error> {
        loop {
            match self.connection.wait(query.clone(), None).await {
                Err(error) if error.kind == ErrorKind::Unavailable => {}
                reply => return reply,
            }
        }
    }
}

fn read_result<R: DeserializeOwned>(result: TaskResult) -> Result<R, Error> {
    let payload = result.map_err(|failure| Error::conflict(format!("the task failed: {}", failure.text)))?;
    payload.parse().map_err(|error| Error::invalid(format!("the task's result does not fit: {error}")))
}
