//! What a job tells the world, by mail or webhook.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encoding::is_default;
use crate::keyword::keywords;
use crate::{Name, Refusal, RunInfo, limits};

keywords!("lowercase" Occasion {
    /// The run is CANCELED.
    Failure,
    /// It has not started within the job's `late_after`, or a predecessor's run has waited in vain for the others.
    Late,
    /// It is running past the job's `warn_after`.
    Overdue,
});

/// A destination, and if that is an SMTP server, the addresses.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    pub to: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub addresses: Vec<String>,
    /// The default is all. For a step's spool it is left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on: Vec<Occasion>,
}

impl Notify {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        limits::RECIPIENTS.check(self.addresses.len())?;
        self.addresses.iter().try_for_each(|address| check_mail_address(address))
    }
}

/// `DESTINATION`, or `DESTINATION:ADDRESS,ADDRESS`.
impl std::str::FromStr for Notify {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (to, addresses) =
            text.rsplit_once(':').filter(|(_, addresses)| addresses.contains('@')).unwrap_or((text, ""));
        let addresses =
            addresses.split(',').map(str::trim).filter(|address| !address.is_empty()).map(str::to_owned).collect();
        Ok(Self { to: to.parse()?, addresses, on: Vec::new() })
    }
}

/// The data of the call [`Name::NOTIFICATION`], which a destination that is no SMTP server gets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notification {
    pub occasion: Occasion,
    pub client: Name,
    /// In a sentence.
    pub text: String,
    pub run: RunInfo,
}

/// The data of a unit's first call, for an SMTP server. Each further call is an attachment, named by its function.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    pub to: Vec<String>,
    pub subject: String,
    pub text: String,
}

pub fn check_mail_address(address: &str) -> Result<(), Refusal> {
    limits::NAME_BYTES.check(address.len())?;
    let parts = address.rsplit_once('@').filter(|(user, domain)| !user.is_empty() && !domain.is_empty());
    if parts.is_some() && !address.contains(char::is_control) {
        return Ok(());
    }
    Err(Refusal::invalid(format!("{address:?} is not a mail address")))
}
