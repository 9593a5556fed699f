//! Patches that make a release's files from those of earlier releases.

use super::folder::{self, Folder};
use super::keys::{SigningKey, TrustedKeys};
use super::{Manifest, NamedFile, Prebuilt, Supplement, delta};
use crate::base::digest::Hashing;
use crate::base::document::Document;
use crate::base::{AtPath, Digest, FileRef, Result, durable, text};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::{fs::File, io::Write};

/// For less, the requests cost about what a patch would save.
pub const SMALLEST_PATCHED: u64 = 256 << 10;

/// One way to a file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    pub file: FileRef,
    pub base: FileRef,
    /// Null where it would not save a third, so that nobody tries again.
    pub patch: Option<FileRef>,
}

/// `patches.json`. Desired state does not name it, since an older device would refuse that.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Patches {
    pub patches: Vec<Patch>,
}

impl Document for Patches {
    const KIND: &'static str = "patches";

    fn check(&self) -> Result<()> {
        if self.patches.iter().any(|each| each.patch.is_some_and(|patch| patch.size >= each.file.size)) {
            fail!(BadDocument, "a patch is no smaller than its file");
        }
        Ok(())
    }
}

/// A release's files by the part that each plays, which is what pairs them with another release's.
fn files_by_part(folder: &Folder) -> Result<BTreeMap<String, FileRef>> {
    let documents = folder.documents()?;
    let manifest = Manifest::parse(documents.manifest.text.as_bytes())?;
    let supplements = documents.supplements.iter().map(|signed| Supplement::parse(signed.text.as_bytes()));
    let mut parts = parts_of(&manifest, &supplements.collect::<Result<Vec<_>>>()?);
    for (model, member) in &manifest.members {
        let (own, supplements) = folder.member(member)?;
        parts.extend(
            parts_of(&own, &supplements).into_iter().map(|(part, file)| (format!("{model}: {part}"), file)),
        );
    }
    Ok(parts)
}

fn parts_of(manifest: &Manifest, supplements: &[Supplement]) -> BTreeMap<String, FileRef> {
    let named = |part: &str, files: &[NamedFile]| -> Vec<_> {
        files.iter().map(|named| (format!("{part}/{}", named.path), named.file)).collect()
    };
    let plan = |plan: &Prebuilt| {
        let part = format!("plan {}", plan.class.as_ref().map(|class| class.name()).unwrap_or_default());
        [named(&part, &plan.plugins), vec![(part, plan.file)]].concat()
    };
    let mut parts = BTreeMap::from_iter(named("side", &manifest.side_files));
    for variant in &manifest.variants {
        let part = format!("onnx {}", text::join(&variant.when, ","));
        parts.extend([named(&part, &variant.external_data), named(&part, &variant.recipe.plugins)].concat());
        parts.insert(part, variant.onnx);
    }
    let added = supplements.iter().filter_map(|supplement| supplement.plan.as_ref());
    parts.extend(added.chain(&manifest.plans).flat_map(plan));
    parts
}

impl Patches {
    /// The smallest patch that makes `file` from a base that `is_held`, as the base and the patch.
    pub fn best_for(&self, file: &FileRef, is_held: impl Fn(&FileRef) -> bool) -> Option<(FileRef, FileRef)> {
        let usable = self.patches.iter().filter(|each| each.file == *file && is_held(&each.base));
        usable.filter_map(|each| Some((each.base, each.patch?))).min_by_key(|(_, patch)| patch.size)
    }

    /// Writes the patches from `earlier` releases that the folder lacks.
    pub fn add(folder: &Folder, earlier: &[Folder], keys: &TrustedKeys, key: &SigningKey) -> Result<Self> {
        let known = Self::known(folder, keys);
        let count = known.patches.len();
        let all = known.completed(folder, earlier, |base, file| {
            let (pending, target) = durable::Pending::file(&folder.0)?;
            let patch = make(base, file, target)?;
            patch.map(|patch| pending.commit(&folder.file(&patch), durable::PUBLIC)).transpose()?;
            Ok(patch)
        })?;
        if all.patches.len() > count {
            folder.write_signed(folder::PATCHES, &key.sign(all.to_pretty())?)?;
        }
        Ok(all)
    }

    /// What `add` would give, with nothing written.
    pub fn foresee(folder: &Folder, earlier: &[Folder], keys: &TrustedKeys) -> Result<Self> {
        Self::known(folder, keys).completed(folder, earlier, |base, file| make(base, file, std::io::sink()))
    }

    /// A list that none of `keys` signed is not built on.
    fn known(folder: &Folder, keys: &TrustedKeys) -> Self {
        folder.read_signed(folder::PATCHES).and_then(|signed| keys.open(&signed)).unwrap_or_default()
    }

    /// The hash of the folder's list and the patches in it, if it has any.
    pub fn listed(folder: &Folder) -> Option<(Digest, Vec<FileRef>)> {
        let signed = folder.read_signed(folder::PATCHES).ok()?;
        let list = Self::parse(signed.text.as_bytes()).ok()?;
        let patches = Vec::from_iter(list.patches.iter().filter_map(|each| each.patch));
        (!patches.is_empty()).then(|| (signed.id(), patches))
    }

    fn completed(
        mut self,
        folder: &Folder,
        earlier: &[Folder],
        make: impl Fn(&File, &File) -> Result<Option<FileRef>>,
    ) -> Result<Self> {
        let open = |folder: &Folder, file: &FileRef| File::open(folder.file(file)).at(&folder.file(file));
        let parts = files_by_part(folder)?;
        for old in earlier {
            let old_parts = files_by_part(old)?;
            let unchanged: BTreeSet<_> = old_parts.values().collect();
            for (part, &file) in parts.iter().filter(|(_, file)| file.size >= SMALLEST_PATCHED) {
                let Some(&base) = old_parts.get(part).filter(|_| !unchanged.contains(&file)) else {
                    continue;
                };
                if !self.patches.iter().any(|each| (each.file, each.base) == (file, base)) {
                    let patch = make(&open(old, &base)?, &open(folder, &file)?)?;
                    self.patches.push(Patch { file, base, patch });
                }
            }
        }
        Ok(self)
    }
}

fn make(base: &File, file: &File, to: impl Write) -> Result<Option<FileRef>> {
    let mut patch = Hashing::new(to);
    let saves_a_third = delta::write(base, file, file.metadata()?.len() / 3 * 2, &mut patch)?;
    Ok(saves_a_third.then(|| patch.so_far()))
}
