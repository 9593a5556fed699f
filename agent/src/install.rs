//! The work of `install`: turns any source into a release, and hands that to the agent.

mod bundle;
mod set;

use crate::base::control::Progress;
use crate::base::document::Document;
use crate::base::url::{Url, below, folder_of, parse_url, shown};
use crate::base::{Digest, Error, FileRef, Name, RelativePath, Result};
use crate::daemon::trust::Trust;
use crate::pack::{self, Packer, Siblings, draft::Notes, flags::PackFlags};
use crate::protocol::command::{Installation, Request};
use crate::protocol::status::Status;
use crate::release::contents::{Content, Contents};
use crate::release::folder::{Documents, Folder, MANIFEST};
use crate::release::{Manifest, Supplement};
use crate::runtime::fit::{Fit, Verdict};
use crate::runtime::{Class, probe::Probe};
use crate::socket::client::{Client, Connector};
use crate::store::Store;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// One `install`, with what its flags say.
pub(crate) struct Installer<'a> {
    pub agent: &'a Connector,
    pub name: Option<Name>,
    pub version: Option<Name>,
    pub sha256: Option<Digest>,
    pub flags: &'a PackFlags,
    pub now: bool,
    pub stage: bool,
    /// Takes what packing has to say.
    pub notes: &'a RefCell<Notes>,
}

fn local_classes(client: &mut Client) -> Result<Vec<Class>> {
    let probes: BTreeMap<Name, Probe> = client.call(&Request::Runtimes)?;
    Ok(probes.into_values().filter_map(|probe| Some(probe.facts.ok()?.class)).collect())
}

impl Installer<'_> {
    /// Returns once the agent has the order, with the model's name and the status at that moment.
    pub fn install(
        &self,
        source: &Path,
        mut show: impl FnMut(&Progress),
    ) -> Result<(Client, (Name, Status))> {
        let (typed, agent) = (source.to_string_lossy(), self.agent);
        match (typed.contains("://").then(|| parse_url(&typed)).transpose()?, Folder::at(source)) {
            (Some(url), _) if url.path().ends_with('/') => {
                agent.with_agent(|client| self.served_release(client, &url))
            }
            (Some(url), _) if url.path().ends_with(&format!("/{MANIFEST}")) => {
                agent.with_agent(|client| self.served_release(client, &folder_of(&url)))
            }
            (Some(url), _) => agent.with_agent(|client| self.served_file(client, &url, &mut show)),
            (None, Some(folder)) => agent.with_agent(|client| self.release_folder(client, &folder)),
            (None, None) => {
                // All that can be refused is refused before the state folder is touched.
                self.sha256.map(|_| self.check_hash(FileRef::of_file(source)?.sha256)).transpose()?;
                let packed = self.pack(source, &typed, &mut pack::beside(source))?;
                agent.with_agent(|client| self.own_release(client, &packed))
            }
        }
    }

    fn check_hash(&self, found: Digest) -> Result<()> {
        match self.sha256 {
            Some(expected) if expected != found => {
                fail!(HashMismatch, "its hash is {found}, not {expected}; get the file again")
            }
            _ => Ok(()),
        }
    }

    fn pack(&self, path: &Path, shown: &str, siblings: Siblings) -> Result<(Manifest, Contents)> {
        let stem = Path::new(shown).file_stem().unwrap_or_default().to_string_lossy();
        let name = self
            .name
            .clone()
            .map_or_else(|| stem.parse().map_err(|error: Error| error.about("give --name")), Ok)?;
        let mut packer = Packer { flags: self.flags, contents: Contents::default() };
        let classes = || Ok(self.agent.with_agent(local_classes)?.1);
        let (manifest, notes) =
            packer.pack_for(Some(&classes), path, shown, siblings, name, self.version.clone())?;
        self.notes.replace(notes);
        Ok((manifest, packer.contents))
    }

    fn order(&self, model: &Name, manifest: String) -> Installation {
        Installation {
            model: model.clone(),
            manifest,
            signature: None,
            supplements: Vec::new(),
            url: None,
            now: self.now,
            stage: self.stage,
        }
    }

    fn own_release(
        &self,
        client: &mut Client,
        (manifest, contents): &(Manifest, Contents),
    ) -> Result<(Name, Status)> {
        manifest.files().into_iter().try_for_each(|file| client.hand_over(file, contents.get(&file)?))?;
        self.order_own(client, manifest)
    }

    fn order_own(&self, client: &mut Client, manifest: &Manifest) -> Result<(Name, Status)> {
        let order = self.order(&manifest.name, manifest.to_pretty());
        Ok((manifest.name.clone(), client.call(&Request::Install(order.into()))?))
    }

    fn served_file(
        &self,
        client: &mut Client,
        url: &Url,
        show: &mut impl FnMut(&Progress),
    ) -> Result<(Name, Status)> {
        let mut download = |url: &Url, sha256| -> Result<PathBuf> {
            let request = Request::Download { url: url.to_string(), sha256 };
            let file: FileRef = client.call_showing(&request, &mut *show)?;
            Ok(Store::at(&self.agent.config.state_dir).blobs.path(&file.sha256))
        };
        let path = download(url, self.sha256)?;
        let mut siblings = |location: &RelativePath| download(&below(&folder_of(url), location), None);
        let packed = self.pack(&path, &shown(url), &mut siblings)?;
        self.own_release(client, &packed)
    }

    fn open(&self, documents: &Documents) -> Result<(Manifest, Vec<Supplement>)> {
        let keys = Trust::load(&self.agent.config);
        self.check_hash(documents.manifest.id())?;
        let manifest: Manifest = keys.open(&documents.manifest)?;
        if self.version.as_ref().is_some_and(|version| *version != manifest.version) {
            fail!(BadArguments, "this release is version {}", manifest.version);
        }
        if !self.flags.is_blank() {
            fail!(BadArguments, "a release is signed with its recipe, so recipe flags cannot apply to it");
        }
        let supplements = documents.supplements.iter().map(|signed| keys.open_supplement(signed, &manifest));
        supplements.collect::<Result<_>>().map(|supplements| (manifest, supplements))
    }

    fn signed_release(
        &self,
        client: &mut Client,
        manifest: &Manifest,
        documents: Documents,
        url: Option<String>,
    ) -> Result<(Name, Status)> {
        let model = self.name.as_ref().unwrap_or(&manifest.name);
        let Documents { manifest: signed, supplements } = documents;
        let order = Installation {
            signature: Some(signed.signature),
            supplements,
            url,
            ..self.order(model, signed.text)
        };
        Ok((model.clone(), client.call(&Request::Install(order.into()))?))
    }

    fn served_release(&self, client: &mut Client, url: &Url) -> Result<(Name, Status)> {
        let documents = client.call(&Request::Documents { url: url.to_string() })?;
        self.signed_release(client, &self.open(&documents)?.0, documents, Some(url.to_string()))
    }

    fn release_folder(&self, client: &mut Client, folder: &Folder) -> Result<(Name, Status)> {
        self.local_release(client, folder.documents()?, |file| Ok(Content::file(&folder.file(file))))
    }

    /// Everything that this device could use is copied at once, so that the stick can be pulled.
    fn local_release(
        &self,
        client: &mut Client,
        documents: Documents,
        locate: impl Fn(&FileRef) -> Result<Content>,
    ) -> Result<(Name, Status)> {
        let (manifest, supplements) = self.open(&documents)?;
        let classes = local_classes(client)?;
        let mut copy = |file| {
            let content = locate(&file)?;
            client.hand_over(file, &content).map_err(|error| error.about(&content))
        };
        manifest.files().into_iter().try_for_each(&mut copy)?;
        let may_fit = |supplement: &&Supplement| {
            classes.iter().any(|class| Fit::of_class(&supplement.class, class).verdict != Verdict::CannotLoad)
        };
        for file in supplements.iter().filter(may_fit).flat_map(Supplement::files) {
            if let Err(error) = copy(file) {
                tracing::warn!("a supplement is unusable: {error}");
            }
        }
        self.signed_release(client, &manifest, documents, None)
    }
}
