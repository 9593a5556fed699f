//! Questions from the operator, and a device's answers. Both are signed, and neither changes anything.

use super::report::Report;
use super::status::Log;
use crate::base::document::Document;
use crate::base::{Error, Name};
use crate::release::{keys::Signed, supplement::Export};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

keywords!(
    /// What a question asks for.
    Ask { Report = "report", Why = "why", Logs = "logs", Offer = "offer" }
);

/// The operator's question to one device.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub fleet: Name,
    pub device: Name,
    /// Comes back in the answer, which shows that the answer is new.
    pub nonce: Name,
    pub ask: Ask,
    /// For all but `report`.
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub model: Option<Name>,
}

impl Document for Question {
    const KIND: &'static str = "question";
}

/// A device's answer to a question.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub nonce: Name,
    /// With only the model that was asked about.
    pub report: Report,
    pub logs: Vec<Log>,
    /// Tested engines of the wanted release, whose files can now be pulled.
    pub offers: Vec<Export>,
    /// For each offer that was built here, the supplement that it will become, signed with the device's key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signed_plans: Vec<Signed>,
    pub error: Option<Error>,
}

impl Document for Answer {
    const KIND: &'static str = "answer";
}
