//! One line of a fleet's history.

use crate::advance::Time;
use crate::base::{Code, Digest, Name, document::Document, text};
use crate::protocol::selector::Selector;
use serde::{Deserialize, Serialize};

keywords!(
    /// What a line is about.
    Event {
        Ordered = "ordered",
        Live = "live", RolledBack = "rolled_back", Gone = "gone", Failed = "failed", Recovered = "recovered",
        Enrolled = "enrolled", Labelled = "labelled", Replaced = "replaced", Forgotten = "forgotten",
        Trust = "trust", Pulled = "pulled";
        /// From a newer Stoker.
        Other
    }
);

impl Event {
    /// Whether it says what a device runs from then on.
    pub fn is_switch(self) -> bool {
        matches!(self, Self::Live | Self::RolledBack | Self::Gone)
    }
}

/// Who asked for something, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub at: Time,
    /// The id of the key that signed it.
    pub key: Option<String>,
    /// `None` for what was found in force, and not seen being ordered.
    pub command: Option<String>,
    pub message: Option<String>,
}

/// A release, or with none a removal, and the devices that it is meant for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Wanted {
    #[serde(default, skip_serializing_if = "Selector::is_everyone")]
    pub select: Selector,
    pub version: Option<Name>,
    pub release: Option<Digest>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stage: bool,
}

/// Something that an operator did, or that was seen on some devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub at: Time,
    pub event: Event,
    /// When the devices were last seen without it. It happened between then and `at`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// Such as `retry`, which is obeyed once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<u32>,
    /// All that is asked for the model from then on. The last that selects a device wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wanted: Vec<Wanted>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// It was done on the device itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    /// The devices were not enrolled, so it is only the broker's word.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unenrolled: bool,
    /// None, for an order to the whole fleet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Name>,
}

impl Document for Entry {
    const KIND: &'static str = "history";
}

impl Entry {
    pub fn new(at: Time, event: Event) -> Self {
        Self {
            at,
            event,
            after: None,
            model: None,
            runtime: None,
            version: None,
            release: None,
            code: None,
            detail: String::new(),
            order: None,
            generation: None,
            wanted: Vec::new(),
            cause: None,
            local: false,
            unenrolled: false,
            devices: Vec::new(),
        }
    }

    /// What happened, in a few words that leave out the model and the devices.
    pub fn describe(&self) -> String {
        let (version, detail) = (text::or_unknown(self.version.as_ref()), &self.detail);
        let what = match (self.event, &self.order) {
            (Event::Ordered, Some(order)) => format!("{order} ordered; {detail}"),
            (Event::Ordered, None) => detail.clone(),
            (Event::Live, _) => format!("version {version} is live"),
            (Event::RolledBack, _) => format!("went back to version {version}"),
            (Event::Gone, _) => "no engine is live".into(),
            (Event::Failed, _) => {
                let subject = self.version.as_ref().map(|it| format!("version {it} ")).unwrap_or_default();
                format!("{subject}failed ({}): {detail}", text::or_unknown(self.code))
            }
            (Event::Recovered, _) => "the failure has ended".into(),
            (Event::Replaced | Event::Trust | Event::Pulled, _) => detail.clone(),
            (event, _) => format!("{event} {detail}").trim_end().into(),
        };
        let runtime = self.runtime.as_ref().filter(|it| **it != Name::default_name());
        let runtime = runtime.map(|it| format!(" on the runtime {it}")).unwrap_or_default();
        format!("{what}{runtime}{}", if self.local { ", by a local override" } else { "" })
    }
}
