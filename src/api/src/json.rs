//! The JSON that people and handlers write. Units, calls and payloads have a plainer form in it than on the wire.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

use crate::{Call, Name, NoSend, Payload, QueueName, RaiseEvent, Receiver, Refusal, Tid, Time, Unit};

/// One call's `function` with its `data` or `bytes`, or else a list of `calls`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a function")]
pub struct JsonUnit {
    function: Option<Name>,
    /// Any JSON. It is kept as it is written.
    data: Option<Box<RawValue>>,
    /// In base64, in place of `data`.
    bytes: Option<String>,
    calls: Option<Vec<Call>>,
    /// With none, the unit runs in no order.
    queues: Option<Vec<QueueName>>,
    /// With a TID of the sender's choice, sending the unit again changes nothing.
    tid: Option<Tid>,
    not_before: Option<Time>,
    /// The sender will confirm the TID, so it is kept until then. This is a recent reply to `tid.stamp`.
    confirms: Option<u64>,
    /// The destination whose outbound queues it goes into.
    to: Option<Name>,
    target_queue: Option<Name>,
    receivers: Option<Vec<Receiver>>,
    nosend: Option<NoSend>,
}

impl TryFrom<JsonUnit> for Unit {
    type Error = Refusal;

    fn try_from(unit: JsonUnit) -> Result<Self, Refusal> {
        let JsonUnit {
            function,
            data,
            bytes,
            calls,
            queues,
            tid,
            not_before,
            confirms,
            to,
            target_queue,
            receivers,
            nosend,
        } = unit;
        let calls = match (function, calls) {
            (Some(function), None) => vec![JsonCall { function, data, bytes }.try_into()?],
            (None, Some(calls)) if data.is_none() && bytes.is_none() => calls,
            (None, None) => return Err(Refusal::invalid("missing field `function`")),
            _ => return Err(Refusal::invalid("give either calls, or a function with its data, not both")),
        };
        let (queues, receivers) = (queues.unwrap_or_default(), receivers.unwrap_or_default());
        let unit = Self { calls, queues, tid, not_before, confirms, to, target_queue, receivers, nosend };
        unit.check().map(|()| unit)
    }
}

/// A function's name, with `data` or `bytes`. With neither, the data is null.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct JsonCall {
    function: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
    /// In base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    bytes: Option<String>,
}

impl TryFrom<JsonCall> for Call {
    type Error = Refusal;

    fn try_from(JsonCall { function, data, bytes }: JsonCall) -> Result<Self, Refusal> {
        Ok(Self { function, payload: JsonPayload { data, bytes }.try_into()? })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct JsonPayload {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
    /// In base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    bytes: Option<String>,
}

impl JsonPayload {
    fn of<E: ser::Error>(payload: &Payload) -> Result<Self, E> {
        Ok(match payload {
            Payload::Json(json) => Self { data: Some(serde_json::from_slice(json).map_err(E::custom)?), bytes: None },
            Payload::Bytes(bytes) => Self { data: None, bytes: Some(BASE64_STANDARD.encode(bytes)) },
        })
    }
}

impl TryFrom<JsonPayload> for Payload {
    type Error = Refusal;

    fn try_from(JsonPayload { data, bytes }: JsonPayload) -> Result<Self, Refusal> {
        match (data, bytes) {
            (Some(_), Some(_)) => Err(Refusal::invalid("give either data or bytes, not both")),
            (Some(data), None) => Ok(Self::Json(String::from(Box::<str>::from(data)).into())),
            (None, Some(base64)) => from_base64(&base64).map(Self::Bytes),
            (None, None) => Ok(Self::NULL),
        }
    }
}

fn from_base64(text: &str) -> Result<Bytes, Refusal> {
    BASE64_STANDARD
        .decode(text)
        .map(Bytes::from)
        .map_err(|error| Refusal::invalid(format!("bytes is not base64: {error}")))
}

/// Each type derives its wire form as `remote = "Self"`.
macro_rules! json_forms {
    ($($type:ident as $json:ident: |$it:ident, $serializer:ident| $write:expr;)*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, $serializer: S) -> Result<S::Ok, S::Error> {
                let $it = self;
                if $serializer.is_human_readable() { $write } else { $type::serialize($it, $serializer) }
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    $json::deserialize(deserializer)?.try_into().map_err(de::Error::custom)
                } else {
                    $type::deserialize(deserializer)
                }
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                $json::json_schema(generator)
            }
        }
    )*};
}

json_forms! {
    Unit as JsonUnit: |unit, serializer| Unit::serialize(unit, serializer);
    Payload as JsonPayload: |payload, serializer| JsonPayload::of(payload)?.serialize(serializer);
    Call as JsonCall: |call, serializer| {
        let JsonPayload { data, bytes } = JsonPayload::of(&call.payload)?;
        JsonCall { function: call.function.clone(), data, bytes }.serialize(serializer)
    };
}

/// What a program has written: a text if it is UTF-8, or else its bytes in base64.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a text, or an object with bytes")]
pub(crate) enum Written {
    Text(String),
    Binary { bytes: String },
}

impl Written {
    pub fn write<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return bytes.serialize(serializer);
        }
        let binary = |_| Self::Binary { bytes: BASE64_STANDARD.encode(bytes) };
        String::from_utf8(bytes.to_vec()).map_or_else(binary, Self::Text).serialize(serializer)
    }

    pub fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        if !deserializer.is_human_readable() {
            return Bytes::deserialize(deserializer);
        }
        match Self::deserialize(deserializer)? {
            Self::Text(text) => Ok(text.into()),
            Self::Binary { bytes } => from_base64(&bytes).map_err(de::Error::custom),
        }
    }
}

/// What a command or an endpoint may add to its outcome.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HandlerReply<'a> {
    /// How many units of a batch are done. The default is all after a success, and none after a failure.
    pub done: Option<usize>,
    /// Units that commit together with the done ones.
    #[serde(default)]
    pub send: Vec<JsonUnit>,
    /// Events that are raised together with them.
    #[serde(default)]
    pub raise: Vec<RaiseEvent>,
    /// What a parallel task returns to its step.
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
}
