//! The key with which this device signs. A cloned state folder must not bring another board's along.

use super::state::DeviceState;
use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::durable::{self, Pending};
use crate::base::{Code, Name, Result, text};
use crate::config::Config;
use crate::device::identity;
use crate::protocol::selector::Labels;
use crate::release::keys::{Fingerprint, SigningKey};
use crate::{reconcile::Host, records::HistoryEvent};
use serde::{Deserialize, Serialize};
use std::path::Path;

const KEY: &str = "device.key";
const PUBLIC_KEY: &str = "device.pub";
const OWNER: &str = "owner.json";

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

pub(super) fn identity(state: &mut DeviceState) -> Result<Identity> {
    let config = state.config().clone();
    let fingerprint = Fingerprint::of(&load_or_make(state, &config)?.public_base64());
    Ok(Identity { device_id: identity::device_id(&config)?, fingerprint, labels: config.labels.clone() })
}

pub(super) fn load_or_make(state: &mut DeviceState, config: &Config) -> Result<SigningKey> {
    let owner = Owner { device: identity::device_id(config)?, serial: identity::serial(config) };
    let (path, owner_path) = (state.store().path(KEY), state.store().path(OWNER));
    let load = || SigningKey::load(&path, || Err(error!(BadKey, "a device's key has no password")));
    let (recorded, key) = (Found::at(&owner_path, Owner::load(&owner_path))?, Found::at(&path, load())?);
    // The record is written first, so what lies here without one is not Stoker's.
    let foreign = match (&recorded, &key) {
        (Found::Damaged, _) if holds_other_json(&owner_path) => Some(OWNER),
        (Found::Nothing, Found::Damaged) => Some(KEY),
        (Found::Nothing, Found::Nothing) => state.store().path(PUBLIC_KEY).exists().then_some(PUBLIC_KEY),
        _ => None,
    };
    if let Some(path) = foreign.map(|name| state.store().path(name)) {
        fail!(
            BadConfig,
            "{} is not Stoker's; move it, or give Stoker a state_dir of its own",
            path.display()
        );
    }
    let is_damaged = matches!(key, Found::Damaged);
    let news = match (&recorded, key) {
        (Found::Whole(earlier), _) if earlier.differs_from(&owner) => {
            Some(format!("this state folder came from {}", earlier.device))
        }
        (Found::Whole(earlier), Found::Whole(key)) if earlier.serial.is_some() || owner.serial.is_none() => {
            return Ok(key);
        }
        (_, Found::Whole(key)) => return owner.save(&owner_path, durable::GROUP).map(|()| key),
        (_, Found::Damaged) => Some("the old one is damaged; enroll this device again".into()),
        (_, Found::Nothing) => None,
    };
    // The old key goes only once the disk has taken the new one.
    let new = Pending::folder(durable::parent(&path))?;
    SigningKey::create(&new.path().join("device"), None)?;
    owner.save(&new.path().join(OWNER), durable::GROUP)?;
    if is_damaged {
        durable::set_aside(&path)?
    } else {
        durable::remove(&path)?
    }
    for (name, mode) in [(OWNER, durable::GROUP), (PUBLIC_KEY, durable::PUBLIC), (KEY, durable::SECRET)] {
        durable::move_into_place(&new.path().join(name), &state.store().path(name), mode)?;
    }
    news.into_iter().for_each(|why| state.record(None, None, HistoryEvent::NewKey, why));
    load()
}

/// What lies at a path. A file that cannot be read is none of these.
enum Found<T> {
    Nothing,
    Damaged,
    Whole(T),
}

impl<T> Found<T> {
    fn at(path: &Path, loaded: Result<T>) -> Result<Self> {
        match loaded {
            Err(error) if error.code == Code::FileMissing && !path.is_symlink() => Ok(Self::Nothing),
            Err(error) if matches!(error.code, Code::BadKey | Code::BadDocument | Code::TooLarge) => {
                Ok(Self::Damaged)
            }
            loaded => loaded.map(Self::Whole),
        }
    }
}

fn holds_other_json(path: &Path) -> bool {
    let json = text::read(path, SIZE_LIMIT).ok().and_then(|text| text.parse::<serde_json::Value>().ok());
    json.is_some_and(|json| json["kind"] != Owner::KIND)
}
