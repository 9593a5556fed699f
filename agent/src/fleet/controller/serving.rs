//! Serves through the broker every release that the controller knows of.

use crate::base::{AtPath, Result};
use crate::config::Config;
use crate::fleet::file::Contents;
use crate::fleet::rollout::folders;
use crate::fleet::serve::{Roots, Server};
use std::path::PathBuf;

/// A server on a thread of its own, so that a slow step does not stall a download.
pub(super) struct Serving {
    home: PathBuf,
    roots: Roots,
}

impl Serving {
    pub fn start(config: &Config, releases: &[PathBuf]) -> Result<Self> {
        releases.iter().try_for_each(|root| root.metadata().at(root).map(drop))?;
        let home = folders::home(config)?;
        let roots = Roots::from_iter(releases.iter().cloned().chain([home.clone()]));
        let server = Server::of_roots(&config.mqtt, roots.clone())?;
        std::thread::spawn(|| server.run().inspect_err(|error| tracing::error!("{error}")));
        Ok(Self { home, roots })
    }

    /// A rollout's folder is still served once it has ended, for devices that join later.
    pub fn follow(&self, file: &Contents) {
        for record in file.rollouts.values() {
            self.roots.add(self.home.join(&record.progress.folder));
        }
    }
}
