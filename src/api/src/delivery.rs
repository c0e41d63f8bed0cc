//! What a handler gets, and what it answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::{
    Call, Date, Name, Pattern, Payload, QueueName, QueueStatus, RaiseEvent, Refusal, RunId, Span, Tid, Time, Unit,
    check_argument, limits,
};

/// Numbers the right to run something. A later attempt has a higher fence, and only the latest counts.
pub type Fence = u64;

/// One attempt at one unit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub client: Name,
    pub tid: Tid,
    pub queues: Vec<Place>,
    pub attempt: u32,
    pub fence: Fence,
    pub user: Name,
    pub calls: Vec<Call>,
    /// If it is a job's step, or a parallel task of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Box<RunContext>>,
    /// For a cluster that is to store it, the inbound queues there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store_in: Option<Vec<QueueName>>,
}

/// The run that a step or a task belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunContext {
    pub id: RunId,
    pub job: Name,
    /// From 1.
    pub step: usize,
    /// The number of a parallel task, from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<u64>,
    pub due: Time,
    /// The day on which it was due, in the job's zone. A submitted job has none.
    pub date: Option<Date>,
    pub argument: Option<String>,
    /// The same for all steps and tasks of one attempt at the run.
    pub fence: Fence,
}

impl RunContext {
    pub fn variables(&self) -> [(&'static str, String); 7] {
        [
            ("QUORUN_JOB", self.job.to_string()),
            ("QUORUN_RUN", self.id.to_string()),
            ("QUORUN_STEP", self.step.to_string()),
            ("QUORUN_DUE", self.due.to_string()),
            ("QUORUN_DATE", self.date.map(|date| date.to_string()).unwrap_or_default()),
            ("QUORUN_EVENT_ARGUMENT", self.argument.clone().unwrap_or_default()),
            ("QUORUN_RUN_FENCE", self.fence.to_string()),
        ]
    }
}

impl Delivery {
    /// What a program that handles the unit finds in its environment.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let own = [
            ("QUORUN_CLIENT", self.client.to_string()),
            ("QUORUN_TID", self.tid.to_string()),
            ("QUORUN_QUEUE", self.queues.first().map(|queue| queue.name.to_string()).unwrap_or_default()),
            ("QUORUN_ATTEMPT", self.attempt.to_string()),
            ("QUORUN_FENCE", self.fence.to_string()),
        ];
        own.into_iter().chain(self.run.iter().flat_map(|run| run.variables()))
    }
}

/// A unit's place in a queue. Sequence numbers rise, with gaps.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub name: QueueName,
    pub sequence: u64,
}

/// The units that a work process has in hand, in order, and the terms on which it runs them.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub fence: Fence,
    pub deliveries: Vec<Delivery>,
    /// The registration delivers in batches, though this one may hold a single unit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batched: bool,
    pub timeout: Span,
    pub lost_after: Span,
    /// For an outbound queue, what tells this sender from the destination's others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sender: Option<u64>,
}

/// How a task ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    pub fence: Fence,
    /// How many of the task's units are done, counted from the first.
    pub done: usize,
    /// Why the unit after those is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Units that commit together with the done ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub follow_ups: Vec<Unit>,
    /// Events that are raised together with them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub events: Vec<RaiseEvent>,
    /// What a parallel task returns to its step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Payload>,
}

/// Between asking work to stop, and ending it by force.
pub const CANCEL_GRACE: Span = Span::seconds(10);

impl Outcome {
    /// The limits on what it returns beside units.
    pub fn check(&self) -> Result<(), Refusal> {
        limits::RAISED_EVENTS.check(self.events.len())?;
        self.events.iter().flat_map(|event| &event.argument).try_for_each(|argument| check_argument(argument))?;
        limits::RESULT_BYTES.check(self.result.as_ref().map_or(0, |result| result.bytes().len()))
    }

    /// No less than the bytes that it takes in a request.
    pub fn weight(&self) -> usize {
        let texts =
            self.failure.as_ref().map_or(0, |it| it.text.len()) + self.result.as_ref().map_or(0, |it| it.bytes().len());
        self.follow_ups.iter().map(Unit::weight).sum::<usize>() + 1500 * self.events.len() + texts + 64
    }

    pub fn failed(fence: Fence, failure: Failure) -> Self {
        Self { fence, failure: Some(failure), ..Self::default() }
    }
}

/// Why an attempt did not finish its unit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    pub kind: FailureKind,
    pub text: String,
    /// The handler asks for no retry before this has passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_after: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// ARETRY: retried.
    Temporary,
    /// CPICERR: the handler was not reached, or asked to run once again. Retried.
    Unreached,
    /// RETRY: the destination is up, and has no room. Retried.
    Busy,
    /// CPICERR: the attempt was cut short, which says nothing about whether its handler is up. Retried.
    Lost,
    /// ANORETRY: blocks the queue.
    Serious,
    /// VBERROR: it is prepared, and was not decided in time.
    #[doc(hidden)]
    Undecided,
    /// SYSFAIL: blocks the queue.
    Crash,
}

impl Failure {
    pub fn new(kind: FailureKind, text: impl Into<String>) -> Self {
        let mut text = text.into();
        text.truncate(text.floor_char_boundary(limits::ERROR_BYTES));
        Self { kind, text, retry_after: Span(0) }
    }

    /// Adds as much of the end of a program's or an endpoint's output as fits.
    pub fn with_detail(self, output: &[u8]) -> Self {
        let output = String::from_utf8_lossy(output);
        let (output, room) = (output.trim(), limits::ERROR_BYTES.saturating_sub(self.text.len() + 2));
        match &output[output.ceil_char_boundary(output.len().saturating_sub(room))..] {
            "" => self,
            end => Self { text: format!("{}: {end}", self.text), ..self },
        }
    }

    pub fn crash(text: impl Into<String>) -> Self {
        Self::new(FailureKind::Crash, text)
    }

    pub fn unreached(text: impl Into<String>) -> Self {
        Self::new(FailureKind::Unreached, text)
    }

    pub fn timed_out(timeout: Span) -> Self {
        Self::crash(format!("cancelled after the timeout of {timeout}"))
    }

    pub fn no_outcome() -> Self {
        Self::crash("the handler reported neither success nor failure")
    }

    pub fn bad_follow_up(refusal: &Refusal) -> Self {
        Self::crash(format!("what the handler returned is refused: {refusal}"))
    }

    pub fn lease_lapsed(lost_after: Span) -> Self {
        Self::new(FailureKind::Lost, format!("cancelled after {lost_after} without contact with the cluster"))
    }
}

/// An error text as one short line: its first, and its last that is not indented, where a traceback has its cause.
pub fn gist(error: &str) -> String {
    let mut lines = error.lines().filter(|line| line.starts_with(|first: char| !first.is_whitespace()));
    let cut = |line: &str, bytes| line[..line.floor_char_boundary(bytes)].to_owned();
    match (lines.next().unwrap_or_default(), lines.next_back()) {
        (only, None) => cut(only, 200),
        (first, Some(last)) => format!("{} … {}", cut(first.split(": ").next().unwrap_or(first), 40), cut(last, 160)),
    }
}

impl FailureKind {
    pub fn is_retried(self) -> bool {
        matches!(self, Self::Temporary | Self::Unreached | Self::Lost | Self::Busy)
    }

    pub fn status(self, retry_pending: bool) -> QueueStatus {
        match self {
            Self::Temporary if retry_pending => QueueStatus::Aretry,
            Self::Temporary | Self::Serious => QueueStatus::Anoretry,
            Self::Unreached | Self::Lost => QueueStatus::Cpicerr,
            Self::Crash => QueueStatus::Sysfail,
            Self::Busy => QueueStatus::Retry,
            Self::Undecided => QueueStatus::Vberror,
        }
    }
}

/// Chosen at random by a worker when it starts.
pub type WorkerId = u64;

/// What a worker offers to each node that it attaches to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    pub worker: WorkerId,
    pub client: Name,
    pub functions: Vec<Pattern>,
    /// Tasks at once, over all nodes. A worker that is stopping offers 0.
    pub concurrency: u32,
}

/// A node's answer to a worker's poll.
#[derive(Debug, Serialize, Deserialize)]
pub struct Polled {
    pub tasks: Vec<Task>,
    /// All the worker's claims on this node. It must cancel any other that it got from here.
    pub held: Vec<Fence>,
    /// Those of them that should stop. It cancels each that has not, after [`CANCEL_GRACE`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: Vec<Fence>,
    /// The lease on those counts from this many milliseconds after the poll arrived. It is often negative.
    pub lease_offset: i64,
}
