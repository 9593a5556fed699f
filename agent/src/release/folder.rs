//! A release as a folder, which any static host can serve and a USB stick can carry.

use super::contents::{Content, Contents};
use super::keys::{SIGNATURE_LIMIT, Signed, SigningKey, TrustedKeys};
use super::supplement::Export;
use super::{Manifest, Supplement};
use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::{AtPath, Code, Digest, FileRef, Result, durable, text};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const MANIFEST: &str = "release.json";
pub const INDEX: &str = "supplements/index.json";
pub const PATCHES: &str = "patches.json";

pub fn file_path(sha256: &Digest) -> String {
    format!("files/{sha256}")
}

pub fn supplement_path(id: &Digest) -> String {
    format!("supplements/{id}.json")
}

pub fn signature_path(document: &str) -> String {
    format!("{document}.minisig")
}

/// Lists the supplements, since a static host lists no folders. Each has its own signature.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    pub supplements: Vec<Digest>,
}

impl Document for Index {
    const KIND: &'static str = "supplement_index";
}

/// Reads a document and its signature through `read`, which takes a path and a size limit.
pub fn read_signed(path: &str, mut read: impl FnMut(&str, u64) -> Result<Vec<u8>>) -> Result<Signed> {
    let bytes = read(path, SIZE_LIMIT)?;
    if crate::model::looks_like_web_page(&bytes) {
        fail!(WebPage, "{path} came as a web page; the host may want a login");
    }
    let signature = read(&signature_path(path), SIGNATURE_LIMIT).map_err(|error| match error.code {
        Code::FileMissing | Code::TooLarge => error.with_code(Code::BadSignature),
        _ => error,
    })?;
    Ok(Signed { text: String::from_utf8_lossy(&bytes).into_owned(), signature: text::decode(&signature) })
}

/// A release's signed documents, not yet checked against any key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Documents {
    pub manifest: Signed,
    pub supplements: Vec<Signed>,
}

impl Documents {
    pub fn read(mut read: impl FnMut(&str, u64) -> Result<Vec<u8>>) -> Result<Self> {
        let manifest = read_signed(MANIFEST, &mut read)?;
        let index = match read(INDEX, SIZE_LIMIT) {
            Err(error) if error.code == Code::FileMissing => Index::default(),
            bytes => Index::parse(&bytes?)?,
        };
        let supplements = index.supplements.iter().map(|id| read_signed(&supplement_path(id), &mut read));
        Ok(Self { supplements: supplements.collect::<Result<_>>()?, manifest })
    }
}

/// The path of a release's folder.
#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    /// Accepts the folder, or the manifest in it.
    pub fn at(path: &Path) -> Option<Self> {
        let is_manifest = path.file_name().is_some_and(|name| name == MANIFEST);
        let folder = if is_manifest { durable::parent(path) } else { path };
        // One that cannot be looked at counts, so that reading it names the cause.
        (folder.is_dir() && folder.join(MANIFEST).try_exists().unwrap_or(true)).then(|| Self(folder.into()))
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::at(path).ok_or_else(|| {
            error!(
                FileMissing,
                "{} holds no {MANIFEST}; make one with `stoker release create`",
                path.display()
            )
        })
    }

    pub fn documents(&self) -> Result<Documents> {
        Documents::read(|path, limit| text::read_bytes(&self.0.join(path), limit))
    }

    pub(super) fn read_signed(&self, path: &str) -> Result<Signed> {
        read_signed(path, |path, limit| text::read_bytes(&self.0.join(path), limit))
    }

    pub fn file(&self, file: &FileRef) -> PathBuf {
        self.0.join(file_path(&file.sha256))
    }

    /// The manifest goes last, so that a folder with one is whole.
    pub fn create(path: &Path, manifest: &Manifest, contents: &Contents, key: &SigningKey) -> Result<Digest> {
        let signed = key.sign(manifest.to_pretty())?;
        if let Some(existing) = Self::at(path)
            && FileRef::of_file(&existing.0.join(MANIFEST))?.sha256 != signed.id()
        {
            fail!(
                VersionConflict,
                "{} holds another release, and releases never change; choose a new folder",
                path.display()
            );
        }
        let folder = Self(path.into());
        manifest.files().iter().try_for_each(|file| contents.get(file)?.copy_to(&folder.file(file), file))?;
        if !path.join(INDEX).try_exists().at(&path.join(INDEX))? {
            folder.write_index(Vec::new())?;
        }
        folder.write_signed(MANIFEST, &signed)?;
        Ok(signed.id())
    }

    pub(super) fn write_signed(&self, path: &str, signed: &Signed) -> Result<()> {
        durable::write(&self.0.join(signature_path(path)), signed.signature.as_bytes(), durable::PUBLIC)?;
        durable::write(&self.0.join(path), signed.text.as_bytes(), durable::PUBLIC)
    }

    fn write_index(&self, supplements: Vec<Digest>) -> Result<()> {
        let path = self.0.join(INDEX);
        durable::create_folder(durable::parent(&path), durable::PUBLIC_FOLDER)?;
        Index { supplements }.save(&path, durable::PUBLIC)
    }

    /// Signs what `stoker export` wrote, in place of any earlier supplement for its class.
    pub fn add_supplement(&self, exported: &Path, with_plan: bool, key: &SigningKey) -> Result<Supplement> {
        let export = Export::load(&exported.join(Export::FILE))?;
        let manifest = key.as_trusted().open(&self.documents()?.manifest)?;
        self.sign_export(&manifest, export, with_plan, key, |_, name| exported.join(name))
    }

    /// For a change of key. The hashes stay, so it is the same release. Returns how many documents it signed.
    pub fn sign_again(&self, trusted: &TrustedKeys, key: &SigningKey) -> Result<usize> {
        let Documents { manifest, supplements } = self.documents()?;
        let opened = trusted.open::<Manifest>(&manifest)?;
        for signed in &supplements {
            // The key that passed a builder's plan on may be the very one that is being replaced.
            trusted
                .open_builders_plan(signed, &opened)
                .or_else(|_| trusted.open_supplement(signed, &opened))?;
        }
        for signed in &supplements {
            self.write_signed(&supplement_path(&signed.id()), &key.sign(signed.text.clone())?)?;
        }
        // Devices do without a list of patches that they cannot trust, so such a one stays as it is.
        let patches =
            self.read_signed(PATCHES).ok().filter(|signed| trusted.verify(signed, "patches").is_ok());
        if let Some(signed) = &patches {
            self.write_signed(PATCHES, &key.sign(signed.text.clone())?)?;
        }
        self.write_signed(MANIFEST, &key.sign(manifest.text)?)?;
        Ok(supplements.len() + patches.iter().count() + 1)
    }

    /// `locate` finds each of the export's files, by its hash or by its name in an export's folder.
    pub fn sign_export(
        &self,
        manifest: &Manifest,
        export: Export,
        with_plan: bool,
        key: &SigningKey,
        locate: impl Fn(&FileRef, &str) -> PathBuf,
    ) -> Result<Supplement> {
        self.add_export(manifest, export, with_plan, |supplement| key.sign(supplement.to_pretty()), locate)
    }

    /// Signs a builder's plan for the others. `signed_plans` are those of the answer that offered it, and the one for
    /// this plan goes along, since devices do not take a plan on a controller's word alone.
    pub fn pass_on(
        &self,
        manifest: &Manifest,
        export: Export,
        signed_plans: &[Signed],
        key: &SigningKey,
        locate: impl Fn(&FileRef, &str) -> PathBuf,
    ) -> Result<Supplement> {
        let sign = |supplement: &Supplement| {
            let says_the_same = |signed: &&Signed| {
                Supplement::parse(signed.text.as_bytes()).is_ok_and(|its| its == *supplement)
            };
            match signed_plans.iter().find(says_the_same) {
                Some(by_builder) => key.countersign(by_builder),
                None => key.sign(supplement.to_pretty()),
            }
        };
        self.add_export(manifest, export, true, sign, locate)
    }

    fn add_export(
        &self,
        manifest: &Manifest,
        export: Export,
        with_plan: bool,
        sign: impl Fn(&Supplement) -> Result<Signed>,
        locate: impl Fn(&FileRef, &str) -> PathBuf,
    ) -> Result<Supplement> {
        let documents = self.documents()?;
        let class =
            export.plan.class.clone().ok_or_else(|| error!(BadDocument, "the export states no class"))?;
        let same_model = match manifest.variant_for(&class) {
            Some(variant) => {
                let mut variants = manifest.unconverted_for(&class).into_iter().chain([variant]);
                export.key.is_some_and(|key| variants.any(|variant| variant.has_key(key, &class)))
            }
            None => (&manifest.name, &manifest.version) == (&export.name, &export.version),
        };
        if !same_model {
            fail!(VersionConflict, "the exported engine was not built from this release's model and recipe");
        }
        let supplement = Supplement {
            release: documents.manifest.id(),
            class,
            plan: Some(export.plan).filter(|_| with_plan),
            timing_cache: export.timing_cache,
        };
        supplement.check()?;
        if supplement.files().next().is_none() {
            fail!(FileMissing, "the export holds no timing cache");
        }
        let add =
            |file: &FileRef, name: &str| Content::file(&locate(file, name)).copy_to(&self.file(file), file);
        supplement.timing_cache.iter().try_for_each(|cache| add(cache, Export::TIMING_CACHE))?;
        if let Some(plan) = &supplement.plan {
            add(&plan.file, Export::PLAN)?;
            plan.plugins
                .iter()
                .try_for_each(|plugin| add(&plugin.file, &format!("plugins/{}", plugin.path)))?;
        }
        let signed = sign(&supplement)?;
        self.write_signed(&supplement_path(&signed.id()), &signed)?;
        // A damaged one serves no device, but one in a newer format may.
        let other_class = |old: &&Signed| match Supplement::parse(old.text.as_bytes()) {
            Ok(old) => old.class != supplement.class,
            Err(error) => error.code == Code::NewerFormat,
        };
        self.write_index(
            documents.supplements.iter().filter(other_class).chain([&signed]).map(Signed::id).collect(),
        )?;
        Ok(supplement)
    }
}
