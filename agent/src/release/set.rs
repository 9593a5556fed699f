//! A set: a release that holds no model, and names the releases that must switch together.

use super::contents::Contents;
use super::folder::Folder;
use super::keys::TrustedKeys;
use super::{Manifest, Member, Supplement, features::Feature};
use crate::base::{AtPath, Digest, FileRef, Name, Result, document::Document};
use std::collections::BTreeMap;
use std::path::PathBuf;

impl Manifest {
    /// Without a `version`, it is made from the members.
    pub fn of_set(name: Name, version: Option<Name>, given: Vec<(Name, Member)>) -> Result<Self> {
        let mut members = BTreeMap::new();
        for (model, member) in given {
            if members.insert(model.clone(), member).is_some() {
                fail!(BadArguments, "two members of the set would be called {model}");
            }
        }
        let set = Self {
            name,
            version: version.map_or_else(|| Digest::of_json(&members).short().parse(), Ok)?,
            variants: Vec::new(),
            plans: Vec::new(),
            side_files: Vec::new(),
            samples: Vec::new(),
            max_latency_ms: None,
            interface_change: false,
            needs: [Feature::Set].into(),
            members,
        };
        set.check().map(|()| set)
    }
}

impl Folder {
    /// A member's documents, from the folder of its set.
    pub(crate) fn member(&self, member: &Member) -> Result<(Manifest, Vec<Supplement>)> {
        let supplements = member.supplements.iter().map(|file| self.vouched_for(file));
        Ok((self.vouched_for(&member.release)?, supplements.collect::<Result<_>>()?))
    }

    fn vouched_for<T: Document>(&self, file: &FileRef) -> Result<T> {
        let path = self.file(file);
        if FileRef::of_file(&path)? != *file {
            fail!(HashMismatch, "{} is damaged", path.display());
        }
        T::load(&path)
    }
}

/// Reads a signed release as a member, and notes in `contents` where its files are.
pub(crate) fn member_from(
    folder: &Folder,
    keys: &TrustedKeys,
    contents: &mut Contents,
) -> Result<(Name, Member)> {
    let documents = folder.documents()?;
    let manifest: Manifest = keys.open(&documents.manifest)?;
    if manifest.is_set() {
        fail!(BadArguments, "{} is a set, and a set cannot hold another", manifest.name);
    }
    let (mut files, mut supplements) = (manifest.files(), Vec::new());
    for signed in documents.supplements {
        files.extend(keys.open_supplement(&signed, &manifest)?.files());
        supplements.push(contents.add_bytes(signed.text.into_bytes()));
    }
    for file in &files {
        if contents.add_file(&folder.file(file), 0)? != *file {
            fail!(HashMismatch, "{} is damaged", folder.file(file).display());
        }
    }
    let release = contents.add_bytes(documents.manifest.text.into_bytes());
    Ok((manifest.name, Member { version: manifest.version, release, supplements, files }))
}

/// The set of the releases in these folders, and where its files are.
pub(crate) fn gather(
    releases: &[PathBuf],
    name: Name,
    version: Option<Name>,
    keys: &TrustedKeys,
) -> Result<(Manifest, Contents)> {
    let mut contents = Contents::default();
    let members = releases.iter().map(|path| member_from(&Folder::open(path)?, keys, &mut contents).at(path));
    Manifest::of_set(name, version, members.collect::<Result<_>>()?).map(|set| (set, contents))
}
