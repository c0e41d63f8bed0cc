//! The parameters of a function step, and the placeholders in them.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::keyword::keywords;
use crate::{Name, Payload, Refusal, limits};

/// A JSON object. In its texts, `${date}` and the like stand for facts of the run.
///
/// TOML has no null, so files may also give it as a text that holds the JSON.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameters(Value);

/// Stored parameters, for any function.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Variant {
    pub name: Name,
    /// A JSON object, such as '{"day": "${previous_workday}"}'
    #[cfg_attr(feature = "clap", arg(value_name = "JSON"))]
    pub parameters: Parameters,
}

keywords!("snake_case" Placeholder {
    Job, Run, Due, Argument, Date, PreviousDate, PreviousWorkday, NextWorkday, MonthStart, MonthEnd, PreviousMonthStart, PreviousMonthEnd,
});

type Lookup<'a> = &'a dyn Fn(Placeholder) -> Result<String, Refusal>;

impl Parameters {
    pub fn as_written(&self) -> Result<Payload, Refusal> {
        Payload::json(&self.0)
    }

    pub fn fill(&self, lookup: Lookup) -> Result<Payload, Refusal> {
        Payload::json(&fill(&self.0, lookup, 0)?)
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        self.fill(&|placeholder| Ok(placeholder.to_string()))
            .and_then(|filled| limits::PARAMETER_BYTES.check(filled.bytes().len()))
    }
}

fn fill(value: &Value, lookup: Lookup, depth: usize) -> Result<Value, Refusal> {
    let inner = |value| fill(value, lookup, depth + 1);
    Ok(match value {
        _ if depth > 32 => return Err(Refusal::invalid("the limit for parameters is 32 levels")),
        Value::String(text) => fill_text(text, lookup)?.into(),
        Value::Array(values) => values.iter().map(inner).collect::<Result<_, _>>()?,
        Value::Object(fields) => Value::Object(
            fields.iter().map(|(name, value)| Ok((name.clone(), inner(value)?))).collect::<Result<_, Refusal>>()?,
        ),
        other => other.clone(),
    })
}

/// `$${` stands for `${`.
fn fill_text(mut text: &str, lookup: Lookup) -> Result<String, Refusal> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        filled += before;
        if before.ends_with('$') {
            filled.push('{');
            text = rest;
            continue;
        }
        let (name, rest) =
            rest.split_once('}').ok_or_else(|| Refusal::invalid("a ${ is not closed; write $${ to keep it"))?;
        filled += &lookup(name.parse().map_err(|problem: Refusal| problem.about("the placeholder"))?)?;
        text = rest;
    }
    Ok(filled + text)
}

fn fits_toml(value: &Value) -> bool {
    match value {
        Value::Array(values) => values.iter().all(fits_toml),
        Value::Object(fields) => fields.values().all(fits_toml),
        other => !other.is_null() && (other.is_i64() || !other.is_u64()),
    }
}

impl TryFrom<Value> for Parameters {
    type Error = Refusal;

    fn try_from(value: Value) -> Result<Self, Refusal> {
        if value.is_object() { Ok(Self(value)) } else { Err(Refusal::invalid("parameters must be a JSON object")) }
    }
}

impl FromStr for Parameters {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        text.parse::<Value>()
            .map_err(|error| Refusal::invalid(format!("the parameters are not JSON: {error}")))?
            .try_into()
    }
}

impl fmt::Display for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Parameters {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() && !fits_toml(&self.0) {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Parameters {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            value => value.try_into(),
        }
        .map_err(de::Error::custom)
    }
}

#[test]
fn placeholders_are_filled_as_text_and_only_once() {
    let parameters: Parameters = r#"{"a": ["${argument}/${RUN}", "$${date}", 1], "${job}": null}"#.parse().unwrap();
    let filled = parameters.fill(&|placeholder| Ok(format!("\"${{{placeholder}}}"))).unwrap();
    assert_eq!(filled.bytes(), r#"{"a":["\"${argument}/\"${run}","${date}",1],"${job}":null}"#);
    assert!(r#"{"a": "${today}"}"#.parse::<Parameters>().unwrap().check().is_err());
}
