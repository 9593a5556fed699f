//! The key with which this device signs. A cloned state folder must not bring another board's along.

use super::Agent;
use crate::base::{Code, Name, Result, document::Document, durable};
use crate::device::identity;
use crate::protocol::selector::Labels;
use crate::release::keys::{Fingerprint, SigningKey};
use serde::{Deserialize, Serialize};

/// `owner.json`: the device that the key was made for.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Owner {
    device: Name,
    serial: Option<String>,
}

impl Document for Owner {
    const KIND: &'static str = "owner";
}

impl Owner {
    /// A serial number that cannot be read, as in a plain container, shows nothing.
    fn differs_from(&self, other: &Self) -> bool {
        self.device != other.device
            || self.serial.as_ref().zip(other.serial.as_ref()).is_some_and(|(a, b)| a != b)
    }
}

/// What `fleet enroll` needs.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub device_id: Name,
    pub fingerprint: Fingerprint,
    pub labels: Labels,
}

impl Agent {
    pub(super) fn identity(&mut self) -> Result<Identity> {
        let fingerprint = Fingerprint::of(&self.device_key()?.public_base64());
        let config = &self.world.config;
        Ok(Identity { device_id: identity::device_id(config)?, fingerprint, labels: config.labels.clone() })
    }

    pub(super) fn device_key(&mut self) -> Result<SigningKey> {
        let (path, owner_path) = (self.store.path("device.key"), self.store.path("owner.json"));
        let config = &self.world.config;
        let owner = Owner { device: identity::device_id(config)?, serial: identity::serial(config) };
        let recorded = Owner::load(&owner_path).ok();
        if let Some(earlier) = recorded.as_ref().filter(|earlier| earlier.differs_from(&owner)) {
            durable::remove(&path)?;
            self.record(None, None, "new_key", format!("this state folder came from {}", earlier.device));
        }
        if recorded.is_none_or(|recorded| {
            recorded.differs_from(&owner) || (recorded.serial.is_none() && owner.serial.is_some())
        }) {
            owner.save(&owner_path, durable::GROUP)?;
        }
        let load = || SigningKey::load(&path, || Err(error!(BadKey, "a device's key has no password")));
        if path.exists() && load().is_err_and(|error| error.code == Code::BadKey) {
            durable::set_aside(&path)?;
            self.record(None, None, "new_key", "the old one is damaged; enroll this device again".into());
        }
        if !path.exists() {
            SigningKey::create(&self.store.path("device"), None)?;
        }
        load()
    }
}
