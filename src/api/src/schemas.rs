//! The JSON schemas of the values that are written as text. All others are derived.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{
    Date, Deadline, Interval, Moment, Name, Parameters, Pattern, QueueName, Size, Span, Tid, Time, TimeOfDay, Weekday,
    Window, limits,
};

macro_rules! schemas {
    ($($type:ident $schema:tt)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    Name { "type": "string", "minLength": 1, "maxLength": limits::NAME_BYTES.most, "description": "With no * and no control character" }
    QueueName { "type": "string", "minLength": 1, "maxLength": limits::NAME_BYTES.most }
    Pattern { "type": "string", "minLength": 1, "description": "A name, or a prefix and *", "examples": ["ORDER_*"] }
    Tid { "type": "string", "minLength": 1, "maxLength": limits::TID_BYTES.most }
    Time { "type": "string", "format": "date-time", "examples": ["2027-03-01T22:00:00+01:00"] }
    Span { "type": "string", "description": "A duration in ms, s, m, h or d", "examples": ["90s"] }
    Size { "type": "string", "examples": ["512MiB"] }
    Date { "type": "string", "format": "date", "examples": ["2027-12-24"] }
    TimeOfDay { "type": "string", "examples": ["22:30"] }
    Weekday { "type": "string", "examples": ["mon"] }
    Window { "type": "string", "examples": ["08:00-18:00"] }
    Moment { "type": "string", "description": "With no offset, it is in the job's zone", "examples": ["2027-03-01 22:00"] }
    Interval { "type": "string", "examples": ["15m"] }
    Deadline { "type": "string", "description": "A time, or a duration", "examples": ["2h"] }
    Parameters { "type": ["object", "string"], "description": "A JSON object, or a text that holds one" }
}
