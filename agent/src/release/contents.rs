//! The bytes behind a manifest that is being made.

use super::{NamedFile, Variant};
use crate::base::{AtPath, Code, FileRef, Result, digest, durable};
use crate::model;
use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::{cell::OnceCell, fmt, fs::File};
use tempfile::TempDir;

/// Where the bytes of a release's file are, before they are copied anywhere.
pub enum Content {
    File { path: PathBuf, offset: u64 },
    Memory(Vec<u8>),
}

impl Content {
    pub fn file(path: &Path) -> Self {
        Self::File { path: path.into(), offset: 0 }
    }

    /// Nothing appears at `path` unless it has the expected hash.
    pub fn copy_to(&self, path: &Path, expected: &FileRef) -> Result<()> {
        durable::create_folder(durable::parent(path), durable::PUBLIC_FOLDER)?;
        let (pending, target) = durable::Pending::file(durable::parent(path))?;
        if digest::copy_hashing(self.open()?, target).at(path)? != *expected {
            fail!(HashMismatch, "{self} does not have the hash that is recorded for it");
        }
        pending.commit(path, durable::PUBLIC)
    }

    pub fn open(&self) -> Result<Box<dyn Read + '_>> {
        match self {
            Self::Memory(bytes) => Ok(Box::new(&bytes[..])),
            Self::File { path, offset } => {
                let mut file = File::open(path).at(path)?;
                file.seek(SeekFrom::Start(*offset)).at(path)?;
                Ok(Box::new(file))
            }
        }
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, .. } => path.display().fmt(f),
            Self::Memory(_) => f.write_str("a sample"),
        }
    }
}

/// The files that a manifest names, by their hashes.
#[derive(Default)]
pub struct Contents {
    files: BTreeMap<FileRef, Content>,
    scratch: OnceCell<TempDir>,
}

impl Contents {
    pub fn get(&self, file: &FileRef) -> Result<&Content> {
        self.files.get(file).ok_or_else(|| error!(FileMissing, "no file has the hash {}", file.sha256))
    }

    /// A folder for files that are made while packing. It lasts as long as these contents do.
    pub fn scratch(&self) -> Result<&Path> {
        if let Some(folder) = self.scratch.get() {
            return Ok(folder.path());
        }
        let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
        Ok(self.scratch.get_or_init(|| folder).path())
    }

    /// Where a variant's ONNX file lies with its external data beside it, as a downloaded one's do not.
    pub fn model_path(&self, variant: &Variant) -> Result<PathBuf> {
        let on_disk = |file| match self.get(file) {
            Ok(Content::File { path, offset: 0 }) => Some(path),
            _ => None,
        };
        let is_whole = |model: &&PathBuf| {
            let folder = durable::parent(model);
            variant.external_data.iter().all(|data| on_disk(&data.file) == Some(&folder.join(&data.path)))
        };
        if let Some(model) = on_disk(&variant.onnx).filter(is_whole) {
            return Ok(model.clone());
        }
        let folder = self.scratch()?.join(variant.onnx.sha256.to_string());
        let model = folder.join("stoker-model.onnx");
        let data = variant.external_data.iter().map(|data| (&data.file, folder.join(&data.path)));
        // The model comes last, so a folder that has it is whole.
        for (file, path) in data.chain([(&variant.onnx, model.clone())]).filter(|_| !model.exists()) {
            self.get(file)?.copy_to(&path, file)?;
        }
        Ok(model)
    }

    pub fn add_bytes(&mut self, bytes: Vec<u8>) -> FileRef {
        let file = FileRef::of(&bytes);
        self.files.insert(file, Content::Memory(bytes));
        file
    }

    pub fn add_file(&mut self, path: &Path, offset: u64) -> Result<FileRef> {
        super::manifest::check_file_size(path.metadata().at(path)?.len()).at(path)?;
        let content = Content::File { path: path.into(), offset };
        let file = digest::copy_hashing(content.open()?, io::sink()).at(path)?;
        self.files.insert(file, content);
        Ok(file)
    }

    pub fn add_named(&mut self, paths: &[PathBuf]) -> Result<Vec<NamedFile>> {
        let add = |path: &PathBuf| {
            // A side file may well be XML or a page.
            model::refuse_stand_in(path)
                .or_else(|error| if error.code == Code::WebPage { Ok(()) } else { Err(error) })
                .at(path)?;
            let Some(name) = path.file_name().unwrap_or_default().to_str() else {
                fail!(UnsafePath, "the name of {} is not UTF-8; rename the file", path.display());
            };
            Ok(NamedFile { path: name.parse()?, file: self.add_file(path, 0)? })
        };
        paths.iter().map(add).collect()
    }
}
