//! The keys under `[trust]`. One that cannot be read vouches for nothing, and has not been removed either.

use crate::base::{Error, Result, document::Document};
use crate::config::Config;
use crate::release::keys::{Signed, TrustedKeys};

/// The trusted keys that could be read, and why the others could not.
#[derive(Default)]
pub(crate) struct Trust {
    pub keys: TrustedKeys,
    pub faults: Vec<Error>,
}

impl Trust {
    pub fn load(config: &Config) -> Self {
        let mut trust = Self::default();
        for path in config.trust.keys.chunks(1) {
            match TrustedKeys::load(path) {
                Ok(key) => trust.keys = trust.keys.and(key),
                Err(error) => trust
                    .faults
                    .push(error.about("a trusted key cannot be read, so nothing that it signed is obeyed")),
            }
        }
        trust
    }

    /// Why it cannot be told whether the signer is trusted.
    pub fn doubt(&self, signed: &Signed) -> Option<Error> {
        self.faults.first().filter(|_| signed.signer().is_some() && !self.keys.knows_signer(signed)).cloned()
    }

    pub fn open<T: Document>(&self, signed: &Signed) -> Result<T> {
        self.doubt(signed).map_or_else(|| self.keys.open(signed), Err)
    }
}
