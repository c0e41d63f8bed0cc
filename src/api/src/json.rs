//! The JSON that people and handlers write.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Call, Name, NoSend, Payload, QueueName, RaiseEvent, Receiver, Refusal, Tid, Time, Unit};

/// A unit as a line of `send --file`, or in a handler's reply: one call's fields, or a list of `calls`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a function")]
pub struct JsonUnit<'a> {
    function: Option<Name>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    bytes: Option<String>,
    calls: Option<Vec<Call>>,
    queues: Option<Vec<QueueName>>,
    tid: Option<Tid>,
    not_before: Option<Time>,
    to: Option<Name>,
    target_queue: Option<Name>,
    receivers: Option<Vec<Receiver>>,
    nosend: Option<NoSend>,
}

impl TryFrom<JsonUnit<'_>> for Unit {
    type Error = Refusal;

    fn try_from(unit: JsonUnit) -> Result<Self, Refusal> {
        let JsonUnit { function, data, bytes, calls, queues, tid, not_before, to, target_queue, receivers, nosend } =
            unit;
        let calls = match (function, calls) {
            (Some(function), None) => vec![Call { function, payload: Payload::from_fields(data, bytes.as_deref())? }],
            (None, Some(calls)) if data.is_none() && bytes.is_none() => calls,
            (None, None) => return Err(Refusal::invalid("missing field `function`")),
            _ => return Err(Refusal::invalid("give either calls, or a function with its data, not both")),
        };
        let (queues, receivers) = (queues.unwrap_or_default(), receivers.unwrap_or_default());
        let unit = Self { calls, queues, tid, not_before, confirms: None, to, target_queue, receivers, nosend };
        unit.check().map(|()| unit)
    }
}

/// What a command or an endpoint may add to its outcome.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HandlerReply<'a> {
    /// How many units of a batch are done. The default is all after a success, and none after a failure.
    pub done: Option<usize>,
    /// Units that commit together with the done ones.
    #[serde(default, borrow)]
    pub send: Vec<JsonUnit<'a>>,
    /// Events that are raised together with them.
    #[serde(default)]
    pub raise: Vec<RaiseEvent>,
    /// What a parallel task returns to its step.
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
}
