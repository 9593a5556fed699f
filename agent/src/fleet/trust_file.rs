//! `fleet.trust.json`, which keeps the trust updates beside the fleet file, and the broker's copy of them.
//!
//! A controller may be able to write both, so neither is believed unless it follows from the config's root keys.

use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::{AtPath, Code, Result, durable, text};
use crate::config::Config;
use crate::fleet::{file::FleetFile, observer::Observer};
use crate::protocol::trust::{Chain, Update, Updates};
use crate::protocol::{envelope, topics};
use crate::release::keys::{Signed, TrustedKeys};
use std::path::PathBuf;

pub(super) fn path(config: &Config) -> Result<PathBuf> {
    Ok(FleetFile::path(config)?.with_extension("trust.json"))
}

/// A file that does not exist holds no update.
pub(crate) fn read(config: &Config) -> Result<Vec<Signed>> {
    let path = path(config)?;
    match text::read(&path, SIZE_LIMIT) {
        Err(error) if error.code == Code::FileMissing => Ok(Vec::new()),
        text => Ok(Updates::parse(text?.as_bytes()).at(&path)?.updates),
    }
}

pub(super) fn save(config: &Config, chain: &Chain) -> Result<()> {
    let text = Updates { updates: chain.signed() }.to_pretty();
    durable::replace_keeping_access(&path(config)?, text.as_bytes(), durable::GROUP)
}

pub(super) fn on_broker(observer: &Observer) -> Vec<Signed> {
    let message = observer.desired.get(&topics::desired(&observer.fleet, None));
    message.map(|payload| envelope::trust_in(payload)).unwrap_or_default()
}

/// The newest updates that the file or the broker has, whoever signed the first. For passing on and for showing.
pub(super) fn unchecked_chain(config: &Config, observer: &Observer) -> Result<Chain> {
    unchecked_chain_after(config, &on_broker(observer))
}

pub(super) fn unchecked_chain_after(config: &Config, on_broker: &[Signed]) -> Result<Chain> {
    let recorded = read(config)?;
    let first =
        recorded.first().or(on_broker.first()).and_then(|first| Update::parse(first.text.as_bytes()).ok());
    let mut chain = Chain::new(config.mqtt.fleet.clone(), &first.map(|it| it.trusted()).unwrap_or_default());
    chain
        .follow(&recorded)
        .map_err(|error| error.about("restore it, for it is damaged"))
        .at(&path(config)?)?;
    let _ = chain.follow(on_broker);
    Ok(chain)
}

pub(super) fn keys_after(config: &Config, later: &[Signed]) -> Result<TrustedKeys> {
    let mut chain = Chain::new(config.mqtt.fleet.clone(), &config.trust.read_roots()?);
    [&read(config)?, later].iter().for_each(|updates| drop(chain.follow(updates)));
    config.trust.read_each().try_fold(chain.keys(), |keys, key| Ok(keys.and(key?)))
}

/// The keys that this machine trusts: those of its config, and those that follow from its root keys.
pub(crate) fn keys(config: &Config) -> Result<TrustedKeys> {
    keys_after(config, &[])
}

/// The same, after any update that only the broker has.
pub(super) fn current_keys(config: &Config, observer: &Observer) -> Result<TrustedKeys> {
    keys_after(config, &on_broker(observer))
}

/// The number of the broker's last update, if the file does not have it.
pub(super) fn unrecorded_update(config: &Config, observer: &Observer) -> Result<Option<u64>> {
    let (chain, recorded) = (unchecked_chain(config, observer)?, read(config)?);
    Ok(chain.signed().last().filter(|last| !recorded.contains(last)).map(|_| chain.number()))
}

/// Whether the broker has lost updates, as one does that is restored from a backup.
pub(super) fn broker_is_behind(config: &Config, observer: &Observer) -> bool {
    let on_broker = on_broker(observer);
    unchecked_chain_after(config, &on_broker).is_ok_and(|chain| chain.signed().last() != on_broker.last())
}

/// Adds the trust updates to the fleet's message. A checkout that is behind passes on the broker's, or else it would
/// hide the removal of a key from the devices that are away.
pub(crate) fn attach(config: &Config, observer: &Observer, payload: &[u8]) -> Result<Vec<u8>> {
    envelope::with_trust(payload, &unchecked_chain(config, observer)?.signed())
        .or_else(|_| envelope::with_trust(payload, &read(config)?))
}
