//! Several releases in one file, for a site with no network.
//!
//! It is a zip without compression. So each file is read where it lies, and unpacking it gives ordinary releases.

use super::contents::Content;
use super::folder::{self, Documents, Folder, INDEX, Index, MANIFEST};
use super::keys::Signed;
use super::{Manifest, Supplement};
use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::{AtPath, Error, FileRef, Name, Result, digest, durable};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::{fs::File, io::BufWriter};
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

/// The first entry, by which even a bundle that was cut short is known.
const LIST: &str = "stoker-bundle.json";
/// Where a zip has the name of its first entry.
const FIRST_NAME_AT: usize = 30;

/// What a bundle holds. It is not signed, since all that it leads to is.
#[derive(Serialize, Deserialize)]
pub(crate) struct List {
    /// Each has a folder of that name.
    pub models: Vec<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trust: Vec<Signed>,
}

impl Document for List {
    const KIND: &'static str = "bundle";
}

/// A bundle that is being read.
pub(crate) struct Bundle {
    path: PathBuf,
    /// Each entry's offset and size.
    entries: BTreeMap<String, (u64, u64)>,
}

fn cannot_write(cause: zip::result::ZipError) -> Error {
    match cause {
        zip::result::ZipError::Io(cause) => cause.into(),
        cause => error!(IoFailed, "{cause}"),
    }
}

impl Bundle {
    /// `None` for any other kind of file, such as PyTorch's zips, and for one that cannot be read.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let Some(file) = path.is_file().then(|| File::open(path).ok()).flatten() else { return Ok(None) };
        let mut start = [0; FIRST_NAME_AT + LIST.len()];
        if (&file).read_exact(&mut start).is_err() || !start.starts_with(b"PK\x03\x04") {
            return Ok(None);
        }
        let damaged =
            |cause| error!(BadDocument, "the bundle is cut short or damaged; copy it again ({cause})");
        let is_marked = start.ends_with(LIST.as_bytes());
        let mut archive = match ZipArchive::new(file) {
            Ok(archive) => archive,
            Err(cause) if is_marked => return Err(damaged(cause)).at(path),
            Err(_) => return Ok(None),
        };
        let (mut entries, mut has_release) = (BTreeMap::new(), false);
        let mut is_stored = true;
        for index in 0..archive.len() {
            let entry = match archive.by_index_raw(index) {
                Ok(entry) => entry,
                Err(cause) if is_marked => return Err(damaged(cause)).at(path),
                Err(_) => return Ok(None),
            };
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            has_release |= name.ends_with(MANIFEST);
            is_stored &= entry.compression() == CompressionMethod::Stored && !entry.encrypted();
            entries.extend(entry.data_start().map(|offset| (name, (offset, entry.size()))));
        }
        match (is_stored && entries.contains_key(LIST), has_release) {
            (true, _) => Ok(Some(Self { path: path.into(), entries })),
            (false, false) => Ok(None),
            (false, true) => Err(error!(
                BadDocument,
                "another program packed this zip; unpack it and install its folders, or make one with `stoker release bundle`"
            ))
            .at(path),
        }
    }

    fn locate(&self, name: &str) -> Result<(Content, u64)> {
        let found = self.entries.get(name).ok_or_else(|| error!(FileMissing, "the bundle lacks {name}"));
        found.map(|&(offset, size)| (Content::File { path: self.path.clone(), offset }, size))
    }

    fn read(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let ((content, size), mut bytes) = (self.locate(name)?, Vec::new());
        if size > limit {
            fail!(TooLarge, "{name} in the bundle is too large to be a document");
        }
        content.open()?.take(size).read_to_end(&mut bytes).at(&self.path)?;
        Ok(bytes)
    }

    pub fn list(&self) -> Result<List> {
        List::parse(&self.read(LIST, SIZE_LIMIT)?).at(&self.path)
    }

    pub fn documents(&self, model: &Name) -> Result<Documents> {
        Documents::read(|path, limit| self.read(&format!("{model}/{path}"), limit))
    }

    /// The bundle goes on after the file's last byte.
    pub fn content(&self, model: &Name, file: &FileRef) -> Result<Content> {
        Ok(self.locate(&format!("{model}/{}", folder::file_path(&file.sha256)))?.0)
    }

    /// Each file is checked against its hash, so that nobody travels with a damaged one.
    pub fn create(path: &Path, folders: &[Folder], trust: Vec<Signed>) -> Result<Vec<(Manifest, Documents)>> {
        let mut releases: Vec<(Manifest, Documents)> = Vec::new();
        for folder in folders {
            let documents = folder.documents()?;
            let manifest = Manifest::parse(documents.manifest.text.as_bytes()).at(&folder.0)?;
            if releases.iter().any(|(other, _)| other.name == manifest.name) {
                fail!(
                    VersionConflict,
                    "a bundle takes one release of each model, and {} is named twice",
                    manifest.name
                );
            }
            releases.push((manifest, documents));
        }
        let list =
            List { models: releases.iter().map(|(manifest, _)| manifest.name.clone()).collect(), trust };
        durable::create_folder(durable::parent(path), durable::PUBLIC_FOLDER)?;
        let (pending, file) = durable::Pending::file(durable::parent(path))?;
        let mut writer = Writer(ZipWriter::new(BufWriter::new(file)));
        writer.add_text(LIST, &list.to_pretty()).at(path)?;
        for (folder, (manifest, documents)) in folders.iter().zip(&releases) {
            writer.add_release(folder, manifest, documents)?;
        }
        writer.0.finish().map_err(cannot_write).at(path)?.flush().at(path)?;
        pending.commit(path, durable::PUBLIC).map(|()| releases)
    }
}

struct Writer(ZipWriter<BufWriter<File>>);

impl Writer {
    fn start(&mut self, name: &str, size: u64) -> Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        self.0.start_file(name, options.large_file(size >= u32::MAX.into())).map_err(cannot_write)
    }

    fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        self.start(name, text.len() as u64)?;
        Ok(self.0.write_all(text.as_bytes())?)
    }

    fn add_release(&mut self, folder: &Folder, manifest: &Manifest, documents: &Documents) -> Result<()> {
        let inside = |path: &str| format!("{}/{path}", manifest.name);
        let supplements =
            BTreeMap::from_iter(documents.supplements.iter().map(|signed| (signed.id(), signed)));
        let mut files = BTreeSet::from_iter(manifest.files());
        for signed in supplements.values() {
            files.extend(Supplement::parse(signed.text.as_bytes()).at(&folder.0)?.files());
        }
        self.add_text(
            &inside(INDEX),
            &Index { supplements: supplements.keys().copied().collect() }.to_pretty(),
        )?;
        let paths = supplements.iter().map(|(id, signed)| (folder::supplement_path(id), *signed));
        for (path, signed) in paths.chain([(MANIFEST.into(), &documents.manifest)]) {
            self.add_text(&inside(&path), &signed.text)?;
            self.add_text(&inside(&folder::signature_path(&path)), &signed.signature)?;
        }
        for file in files {
            let source = folder.file(&file);
            self.start(&inside(&folder::file_path(&file.sha256)), file.size)?;
            if digest::copy_hashing(File::open(&source).at(&source)?, &mut self.0)? != file {
                fail!(HashMismatch, "{} does not have the hash that is recorded for it", source.display());
            }
        }
        Ok(())
    }
}
