//! `install`: turns any source into a release on the device.

use super::follow::Display;
use super::orders::{Goal, await_outcome, with_agent};
use super::{Context, Output, args::Install};
use crate::base::document::Document;
use crate::base::url::{Url, below, folder_of, parse_url, shown};
use crate::base::{Digest, FileRef, Name, RelativePath, Result};
use crate::daemon::trust::Trust;
use crate::pack;
use crate::pack::{Packer, Siblings, draft::Notes};
use crate::protocol::command::{Installation, Request};
use crate::protocol::status::Status;
use crate::release::contents::{Content, Contents};
use crate::release::folder::{Documents, Folder, MANIFEST};
use crate::release::{Manifest, Supplement};
use crate::runtime::fit::{Fit, Verdict};
use crate::runtime::{Class, probe::Probe};
use crate::socket::client::Client;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{cell::RefCell, io::Write};

struct Installer<'a> {
    context: &'a Context,
    args: &'a Install,
    notes: RefCell<Notes>,
}

pub fn install(context: &Context, args: &Install) -> Result<Output> {
    let installer = Installer { context, args, notes: RefCell::default() };
    let source = args.source.to_string_lossy();
    let url = source.contains("://").then(|| parse_url(&source)).transpose()?;
    let (mut client, (model, status)) = match (url, Folder::at(&args.source)) {
        (Some(url), _) if url.path().ends_with('/') => {
            with_agent(context, |client| installer.served_release(client, &url))?
        }
        (Some(url), _) if url.path().ends_with(&format!("/{MANIFEST}")) => {
            with_agent(context, |client| installer.served_release(client, &folder_of(&url)))?
        }
        (Some(url), _) => with_agent(context, |client| installer.served_file(client, &url))?,
        (None, Some(folder)) => with_agent(context, |client| installer.release_folder(client, &folder))?,
        (None, None) => {
            // All that can be refused is refused before the state folder is touched.
            args.sha256.map(|_| installer.check_hash(FileRef::of_file(&args.source)?.sha256)).transpose()?;
            let (manifest, contents) =
                installer.pack(&args.source, &source, &mut pack::beside(&args.source))?;
            with_agent(context, |client| installer.own_release(client, &manifest, &contents))?
        }
    };
    let goal = if args.stage { Goal::Ready } else { Goal::Live };
    await_outcome(context, &mut client, status, &model, &goal, args.pace.no_wait, &installer.notes.take())
}

fn local_classes(client: &mut Client) -> Result<Vec<Class>> {
    let probes: BTreeMap<Name, Probe> = client.call(&Request::Runtimes)?;
    Ok(probes.into_values().filter_map(|probe| Some(probe.facts.ok()?.class)).collect())
}

impl Installer<'_> {
    fn check_hash(&self, found: Digest) -> Result<()> {
        match self.args.sha256 {
            Some(expected) if expected != found => {
                fail!(HashMismatch, "its hash is {found}, not {expected}; get the file again")
            }
            _ => Ok(()),
        }
    }

    fn pack(&self, path: &Path, shown: &str, siblings: Siblings) -> Result<(Manifest, Contents)> {
        let stem = || {
            Path::new(shown)
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .parse::<Name>()
                .map_err(|error| error.about("give --name"))
        };
        let name = self.args.name.clone().map_or_else(stem, Ok)?;
        let mut packer = Packer { flags: &self.args.flags, contents: Contents::default() };
        let classes = || Ok(with_agent(self.context, local_classes)?.1);
        let (manifest, notes) =
            packer.pack_for(Some(&classes), path, shown, siblings, name, self.args.version.clone())?;
        for sentence in notes.sentences.iter().filter(|_| !self.context.json) {
            let _ = writeln!(std::io::stderr(), "{}", super::output::printable(sentence));
        }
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
            now: self.args.pace.now,
            stage: self.args.stage,
        }
    }

    fn own_release(
        &self,
        client: &mut Client,
        manifest: &Manifest,
        contents: &Contents,
    ) -> Result<(Name, Status)> {
        manifest.files().into_iter().try_for_each(|file| client.hand_over(file, contents.get(&file)?))?;
        let order = self.order(&manifest.name, manifest.to_pretty());
        Ok((manifest.name.clone(), client.call(&Request::Install(order.into()))?))
    }

    fn served_file(&self, client: &mut Client, url: &Url) -> Result<(Name, Status)> {
        let mut download = |url: &Url, sha256| -> Result<PathBuf> {
            let mut display = Display::new(self.context);
            let request = Request::Download { url: url.to_string(), sha256 };
            let file: FileRef = client.call_showing(&request, |progress| {
                display.show(&progress.stage, &progress.stage, Some(progress))
            })?;
            Ok(self.context.store().blobs.path(&file.sha256))
        };
        let path = download(url, self.args.sha256)?;
        let mut siblings = |location: &RelativePath| download(&below(&folder_of(url), location), None);
        let (manifest, contents) = self.pack(&path, &shown(url), &mut siblings)?;
        self.own_release(client, &manifest, &contents)
    }

    fn open(&self, documents: &Documents) -> Result<(Manifest, Vec<Supplement>)> {
        let keys = Trust::load(&self.context.config);
        self.check_hash(documents.manifest.id())?;
        let manifest: Manifest = keys.open(&documents.manifest)?;
        if self.args.version.as_ref().is_some_and(|version| *version != manifest.version) {
            fail!(BadArguments, "this release is version {}", manifest.version);
        }
        if !self.args.flags.is_blank() {
            fail!(BadArguments, "a release is signed with its recipe, so recipe flags cannot apply to it");
        }
        Ok((manifest, documents.supplements.iter().map(|signed| keys.open(signed)).collect::<Result<_>>()?))
    }

    fn signed_release(
        &self,
        client: &mut Client,
        manifest: &Manifest,
        documents: Documents,
        url: Option<String>,
    ) -> Result<(Name, Status)> {
        let model = self.args.name.as_ref().unwrap_or(&manifest.name);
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

    /// Everything that this device could use is copied at once, so that the stick can be pulled.
    fn release_folder(&self, client: &mut Client, folder: &Folder) -> Result<(Name, Status)> {
        let documents = folder.documents()?;
        let (manifest, supplements) = self.open(&documents)?;
        let classes = local_classes(client)?;
        let mut copy = |file| {
            client
                .hand_over(file, &Content::file(&folder.file(&file)))
                .map_err(|error| error.about(folder.file(&file).display()))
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
