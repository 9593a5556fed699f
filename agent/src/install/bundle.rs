//! `install` of a bundle: its trust updates first, and then each of its releases.

use super::Installer;
use crate::base::{Code, Error, FileRef, Name, Result, text};
use crate::daemon::trust::Trust;
use crate::protocol::{command::Request, status::Status};
use crate::release::{bundle::Bundle, keys::Signed};
use crate::socket::client::Client;
use std::path::Path;

/// Each model's status just after its order, or why it could not be given.
pub(crate) type Orders = Vec<(Name, Result<Status>)>;

impl Installer<'_> {
    /// Returns why the bundle's last update was not taken. An old bundle's updates are no fault, and are not sent.
    fn take_trust(&self, updates: Vec<Signed>) -> Result<Option<Error>> {
        let mut trust = Trust::load(&self.agent.config);
        if trust.follow(&updates).is_some() {
            self.agent.call::<Status>(&Request::Trust { updates })?;
        }
        Ok(trust.refused.filter(|error| error.code != Code::StaleGeneration))
    }

    /// `name` picks one release. No order is given unless every signature holds.
    pub fn install_bundle(&self, path: &Path, bundle: &Bundle) -> Result<(Client, Orders)> {
        self.sha256.map(|_| self.check_hash(FileRef::of_file(path)?.sha256)).transpose()?;
        let list = bundle.list()?;
        let is_picked = |model: &&Name| self.name.as_ref().is_none_or(|name| name == *model);
        let models = Vec::from_iter(list.models.iter().filter(is_picked));
        if models.is_empty() {
            fail!(UnknownModel, "the bundle holds only these models: {}", text::join(&list.models, ", "));
        }
        let distrust = self.take_trust(list.trust.clone())?;
        distrust.iter().for_each(|error| tracing::warn!("the bundle's trust update was refused: {error}"));
        // The names of the folders are not signed, so each release goes under its own.
        let each = Installer { name: None, version: self.version.clone(), sha256: None, ..*self };
        let mut releases = Vec::new();
        for model in models {
            let documents = bundle.documents(model)?;
            let name = each.open(&documents).map_err(|error| error.about(model))?.0.name;
            if name != *model {
                fail!(BadDocument, "the bundle has a release of {name} in the place of {model}");
            }
            releases.push((model, documents));
        }
        self.agent.with_agent(|client| {
            let mut orders = Orders::new();
            for (model, documents) in &releases {
                match each.local_release(client, documents.clone(), |file| bundle.content(model, file)) {
                    Err(error) if error.code == Code::Cancelled => return Err(error),
                    ordered => orders.push(((*model).clone(), ordered.map(|(_, status)| status))),
                }
            }
            Ok(orders)
        })
    }
}
