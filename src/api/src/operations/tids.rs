//! The TID table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keyword::keywords;
use crate::{Fence, Span, Tid};

keywords!("UPPERCASE" TidStatus {
    /// Stored, and not yet done.
    Recorded,
    /// Done. A resend is answered, not run.
    Executed,
    /// The handler has said "partly done, do not run me again".
    Hold,
    /// Held, done and confirmed. The application has not ended it.
    Wconfirm,
});

#[derive(Default, Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ListTids {
    /// Only those that are RECORDED, EXECUTED, HOLD or WCONFIRM
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<TidStatus>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Tid>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TidInfo {
    pub tid: Tid,
    pub status: TidStatus,
    pub done: bool,
    pub confirmed: bool,
    pub expires_in: Option<Span>,
}

/// Replies with the stamp for a unit whose sender confirms. It is good for ten minutes.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetStamp {}

/// The sender will not send these again. TIDs that are not known are passed over.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ConfirmTids {
    #[cfg_attr(feature = "clap", arg(required = true))]
    pub tids: Vec<Tid>,
}

/// A handler calls this before its effect. After it, any outcome but done is SYSFAIL.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct HoldUnit {
    pub tid: Tid,
    /// The delivery's fence, so that only the running attempt can hold the unit
    #[cfg_attr(feature = "clap", arg(long, env = "QUORUN_FENCE"))]
    pub fence: Fence,
}

/// The application is through with a TID that it held.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct EndHold {
    pub tid: Tid,
}
