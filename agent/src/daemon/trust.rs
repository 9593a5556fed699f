//! The keys under `[trust]`, and those that trust updates have brought. One that cannot be read vouches for nothing,
//! and has not been removed either.

use crate::base::{Code, Error, Result, document::Document, durable};
use crate::config::Config;
use crate::protocol::report::TrustReport;
use crate::protocol::trust::{Chain, Updates};
use crate::release::keys::{Signed, TrustedKeys};
use crate::release::{Manifest, Role, Supplement};
use crate::store::Store;
use std::path::PathBuf;

/// The trusted keys that could be read, and why the others could not.
#[derive(Default)]
pub(crate) struct Trust {
    pub keys: TrustedKeys,
    pub faults: Vec<Error>,
    /// Those that only the config can remove.
    configured: TrustedKeys,
    /// `None` without a root key, and while it cannot be told which updates were taken.
    chain: Option<Chain>,
    is_unsaved: bool,
    /// Why the last update was not taken.
    pub refused: Option<Error>,
}

fn path(config: &Config) -> PathBuf {
    Store::at(&config.state_dir).path("desired/trust.json")
}

/// The stored updates are checked again, so that taking a root key from the config takes all that it vouched for.
fn load_chain(config: &Config) -> Result<Chain> {
    let mut chain = Chain::new(config.mqtt.fleet.clone(), &config.trust.read_roots()?);
    match Updates::load(&path(config)).and_then(|stored| chain.follow(&stored.updates)) {
        Ok(()) => {}
        Err(error) if error.code == Code::FileMissing => {}
        Err(error) if matches!(error.code, Code::BadSignature | Code::BadDocument | Code::TooLarge) => {
            tracing::warn!("the stored trust updates no longer count: {error}")
        }
        Err(error) => return Err(error),
    }
    Ok(chain)
}

impl Trust {
    pub fn load(config: &Config) -> Self {
        let (mut configured, mut faults) = (TrustedKeys::default(), Vec::new());
        let mut note = |error: Error| {
            faults.push(error.about("a trusted key cannot be read, so nothing that it signed is obeyed"))
        };
        for key in config.trust.read_each() {
            configured = configured.and(key.map_err(&mut note).unwrap_or_default());
        }
        let has_root = !config.trust.root_keys.is_empty();
        let chain = has_root.then(|| load_chain(config).map_err(note).ok()).flatten();
        let keys = configured.clone().and(chain.as_ref().map(Chain::keys).unwrap_or_default());
        Self { keys, faults, configured, chain, ..Self::default() }
    }

    /// Fails if any key cannot be read.
    pub fn load_whole(config: &Config) -> Result<Self> {
        config.trust.read_each().chain([config.trust.read_roots()]).try_for_each(|key| key.map(drop))?;
        Ok(Self::load(config))
    }

    /// Why it cannot be told whether the signer is trusted.
    pub fn doubt(&self, signed: &Signed) -> Option<Error> {
        self.faults.first().filter(|_| signed.signer().is_some() && !self.keys.knows_signer(signed)).cloned()
    }

    pub fn open<T: Document>(&self, signed: &Signed) -> Result<T> {
        self.doubt(signed).map_or_else(|| self.keys.open(signed), Err)
    }

    pub fn open_supplement(&self, signed: &Signed, manifest: &Manifest) -> Result<Supplement> {
        self.doubt(signed).map_or_else(|| self.keys.open_supplement(signed, manifest), Err)
    }

    pub(super) fn takes_updates(&self) -> bool {
        self.chain.is_some()
    }

    /// The fleet's desired state was no older than this when the last update was signed.
    pub(super) fn min_generation(&self) -> u64 {
        self.chain.as_ref().and_then(Chain::latest).map_or(0, |update| update.min_generation)
    }

    /// Returns the number of the update that is now in force, if that is news. It counts at once, since a full disk
    /// must not keep a stolen key trusted.
    pub fn follow(&mut self, offered: &[Signed]) -> Option<u64> {
        let chain = self.chain.as_mut().filter(|_| !offered.is_empty())?;
        let before = chain.number();
        self.refused = chain.follow(offered).err();
        (chain.number() > before).then(|| {
            (self.keys, self.is_unsaved) = (self.configured.clone().and(chain.keys()), true);
            chain.number()
        })
    }

    /// Returns whether the disk has all that was taken.
    pub(super) fn save(&mut self, config: &Config) -> bool {
        if let Some(chain) = self.chain.as_ref().filter(|_| self.is_unsaved) {
            let saved = Updates { updates: chain.signed() }.save(&path(config), durable::GROUP);
            self.is_unsaved = saved.inspect_err(|error| tracing::debug!("{error}")).is_err();
        }
        !self.is_unsaved
    }

    /// The ids of the keys that sign releases or move rollouts.
    pub(super) fn operators(&self) -> Vec<String> {
        self.keys.only(Role::Rollout).and(self.keys.only(Role::Release)).ids()
    }

    /// A device that uses none of this sends no more than 0.1.0 did.
    pub(super) fn report(&self, config: &Config) -> Option<TrustReport> {
        let report = TrustReport {
            release: self.keys.only(Role::Release).ids(),
            rollout: self.keys.only(Role::Rollout).ids(),
            root: self.keys.only(Role::Root).ids(),
            update: self.chain.as_ref().map(Chain::number),
            allow_clear_override: config.trust.allow_clear_override,
        };
        Some(report).filter(TrustReport::is_news)
    }
}
