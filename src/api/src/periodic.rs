//! Periodic messages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Call, Name, Parameters, Payload, Refusal, Span, Tid, Time, limits};

/// A call that is added to an inbound queue again and again. One that is pending is not added again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Periodic {
    pub name: Name,
    /// The inbound queue that it is added to
    #[cfg_attr(feature = "clap", arg(long))]
    pub queue: Name,
    #[cfg_attr(feature = "clap", arg(long))]
    pub function: Name,
    /// Its payload, a JSON object [default: null]
    #[cfg_attr(feature = "clap", arg(long, value_name = "JSON"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Parameters>,
    /// It is added again once more than this has passed since it was last done
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    pub every: Span,
    /// Not before this time, such as 2027-03-01T22:00:00+01:00 [default: now]
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Time>,
    /// It runs this many times [default: no limit]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
}

impl Periodic {
    pub fn call(&self) -> Result<Call, Refusal> {
        Ok(Call {
            function: self.function.clone(),
            payload: self.data.as_ref().map_or(Ok(Payload::NULL), Parameters::as_written)?,
        })
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        limits::PARAMETER_BYTES.check(self.call()?.payload.bytes().len())?;
        Refusal::first_of([(self.every == Span(0), "every must be more than 0s")])
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ShowPeriodic {
    pub name: Name,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListPeriodic {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Name>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PeriodicInfo {
    pub name: Name,
    pub queue: Name,
    pub function: Name,
    pub every: Span,
    pub limit: Option<u64>,
    /// Both change when its unit is done.
    pub run_count: u64,
    pub last_run: Option<Time>,
    /// Its unit, while that is in the queue.
    pub pending: Option<Tid>,
    pub next: Option<Time>,
    /// What it is waiting for.
    pub reason: String,
}
