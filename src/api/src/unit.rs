//! What producers send: calls, grouped into units, grouped into transactions.

use std::collections::BTreeSet;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::keyword::keywords;
use crate::{Name, QueueName, Refusal, Tid, Time, limits};

/// JSON, kept as it was written, or bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Payload {
    Json(Bytes),
    Bytes(Bytes),
}

impl Payload {
    pub const NULL: Self = Self::Json(Bytes::from_static(b"null"));

    pub fn json(data: &(impl Serialize + ?Sized)) -> Result<Self, Refusal> {
        let json =
            serde_json::to_vec(data).map_err(|error| Refusal::invalid(format!("the data is not JSON: {error}")))?;
        Ok(Self::Json(json.into()))
    }

    pub fn bytes(&self) -> &Bytes {
        match self {
            Self::Json(bytes) | Self::Bytes(bytes) => bytes,
        }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(self.bytes())
    }

    fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Bytes(_) => Ok(()),
            Self::Json(json) => match serde_json::from_slice::<&RawValue>(json) {
                Ok(_) => Ok(()),
                Err(error) => Err(Refusal::invalid(format!("the data is not JSON: {error}"))),
            },
        }
    }
}

/// A function's name and its payload.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Call {
    pub function: Name,
    pub payload: Payload,
}

keywords!("lowercase" NoSend {
    /// NOSENDS: it waits for `activate` or `restart`.
    S,
    /// NOSEND: it can only be pulled.
    X,
});

/// One of the places that a unit is sent to.
#[derive(Debug, Clone, PartialOrd, Ord, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    pub to: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
}

/// `DESTINATION`, or `DESTINATION=QUEUE`.
impl std::str::FromStr for Receiver {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (to, queue) = text.split_once('=').map_or((text, None), |(to, queue)| (to, Some(queue)));
        Ok(Self { to: to.parse()?, queue: queue.map(str::parse).transpose()? })
    }
}

/// One or more calls that a handler gets together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Unit {
    pub calls: Vec<Call>,
    /// With none, the unit runs in no order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<QueueName>,
    /// With a TID of the sender's choice, sending the unit again changes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tid: Option<Tid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    /// The sender will confirm the TID, so it is kept until then. This is a recent reply to `GetStamp`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirms: Option<u64>,
    /// The destination whose outbound queues it goes into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Name>,
    /// The inbound queue in which the destination's cluster stores it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_queue: Option<Name>,
    /// In place of `to` and `queues`. The calls are stored once, and each receiver gets a unit with a TID of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub receivers: Vec<Receiver>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nosend: Option<NoSend>,
}

impl Unit {
    pub fn payload_bytes(&self) -> usize {
        payload_bytes(&self.calls)
    }

    /// No less than the bytes that the unit takes in a request.
    pub fn weight(&self) -> usize {
        let calls = self.calls.iter().map(|call| call.function.len() + 40).sum::<usize>();
        let queues = self.queues.iter().map(|queue| queue.len() + 2).sum::<usize>();
        let routes = 600 * (self.receivers.len() + usize::from(self.to.is_some()));
        self.payload_bytes() + calls + queues + routes + self.tid.as_deref().map_or(0, str::len) + 100
    }

    pub fn check(&self) -> Result<(), Refusal> {
        check_calls(&self.calls)?;
        limits::TRANSACTION_PLACES.check(self.queues.len())?;
        if self.confirms.is_some() && self.tid.is_none() {
            return Err(Refusal::invalid("a sender that confirms must choose the TID"));
        }
        Refusal::first_of([
            (
                !self.receivers.is_empty() && (self.to.is_some() || !self.queues.is_empty()),
                "a unit with receivers names no other destination or queue",
            ),
            (
                self.receivers.iter().flat_map(|it| &it.queue).any(QueueName::is_nameless),
                "a queue's name cannot hold a *",
            ),
            (
                self.receivers.iter().map(|it| (&it.to, &it.queue)).collect::<BTreeSet<_>>().len()
                    < self.receivers.len(),
                "a receiver is named twice",
            ),
            (
                self.confirms.is_some() && (self.to.is_some() || !self.receivers.is_empty()),
                "only an inbound unit is confirmed",
            ),
        ])?;
        let mut seen = BTreeSet::new();
        for queue in &self.queues {
            if queue.is_nameless() {
                return Err(Refusal::invalid(format!("{queue} is not a queue's name, since it holds a *")));
            }
            if self.queues.len() > 1 && !seen.insert(queue) {
                return Err(Refusal::invalid(format!("the unit names queue {queue} twice")));
            }
        }
        Ok(())
    }
}

pub fn payload_bytes(calls: &[Call]) -> usize {
    calls.iter().map(|call| call.payload.bytes().len()).sum()
}

/// Checks that these calls can make up a unit.
pub fn check_calls(calls: &[Call]) -> Result<(), Refusal> {
    if calls.is_empty() {
        return Err(Refusal::invalid("a unit needs at least one call"));
    }
    limits::UNIT_CALLS.check(calls.len())?;
    limits::UNIT_BYTES.check(payload_bytes(calls))?;
    calls.iter().try_for_each(|call| call.payload.check())
}

/// Checks that these units can make up a transaction.
pub fn check_transaction(units: &[Unit]) -> Result<(), Refusal> {
    limits::TRANSACTION_UNITS.check(units.iter().map(|unit| unit.receivers.len().max(1)).sum())?;
    units.iter().try_for_each(Unit::check)?;
    limits::TRANSACTION_BYTES.check(units.iter().map(Unit::payload_bytes).sum())?;
    limits::TRANSACTION_CALLS.check(units.iter().map(|unit| unit.calls.len() * unit.receivers.len().max(1)).sum())?;
    limits::TRANSACTION_PLACES.check(units.iter().map(|unit| unit.queues.len() + unit.receivers.len()).sum())
}
