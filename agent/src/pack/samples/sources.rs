//! The files behind a `--sample` or a `--calibrate`: one file, or those of a folder.

use crate::base::{AtPath, Result};
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

const PICTURE_ENDINGS: [&str; 7] = ["jpg", "jpeg", "png", "bmp", "webp", "tif", "tiff"];
const ARRAY_ENDINGS: [&str; 2] = ["npy", "npz"];

/// A file of inputs.
pub struct Source {
    pub path: PathBuf,
    /// Short, and free of the operator's own folders, since it goes into the release.
    pub name: String,
    pub is_picture: bool,
}

/// What was taken from a path.
pub struct Selection {
    pub sources: Vec<Source>,
    /// How many there were to take.
    pub available: usize,
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

impl Source {
    /// A file's first bytes outrank its ending.
    fn new(path: PathBuf, folder: &Path) -> Result<Self> {
        crate::model::refuse_stand_in(&path).at(&path)?;
        let mut head = Vec::new();
        std::fs::File::open(&path).and_then(|file| file.take(8).read_to_end(&mut head)).at(&path)?;
        let is_picture = match head[..] {
            [0xff, 0xd8, ..] | [0x89, b'P', b'N', b'G', ..] => true,
            [b'P', b'K', ..] | [0x93, ..] => false,
            _ => has_ending(&path, &PICTURE_ENDINGS),
        };
        let name = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into_owned();
        Ok(Self { path, name, is_picture })
    }
}

/// From a folder and those within it: the pictures, or else the NumPy files, at most `limit` and evenly spread.
pub fn select(path: &Path, limit: usize) -> Result<Selection> {
    if !path.is_dir() {
        let source = Source::new(path.into(), path.parent().unwrap_or(path))?;
        return Ok(Selection { sources: vec![source], available: 1 });
    }
    let mut files = Vec::new();
    walk(path, &mut BTreeSet::new(), &mut files)?;
    let has_pictures = files.iter().any(|file| has_ending(file, &PICTURE_ENDINGS));
    files.retain(|file| has_ending(file, if has_pictures { &PICTURE_ENDINGS } else { &ARRAY_ENDINGS }));
    if files.is_empty() {
        return Err(error!(InvalidSample, "the folder holds no JPEG, PNG, .npy or .npz file")).at(path);
    }
    files.sort();
    let count = limit.min(files.len());
    let spread = (0..count).map(|index| Source::new(files[index * files.len() / count].clone(), path));
    Ok(Selection { sources: spread.collect::<Result<_>>()?, available: files.len() })
}

/// `seen` ends a loop of links.
fn walk(folder: &Path, seen: &mut BTreeSet<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    if !seen.insert(folder.canonicalize().at(folder)?) {
        return Ok(());
    }
    for entry in std::fs::read_dir(folder).at(folder)? {
        let entry = entry.at(folder)?;
        // macOS leaves a `._street.jpg` beside each picture.
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.path().is_dir() { walk(&entry.path(), seen, files)? } else { files.push(entry.path()) }
    }
    Ok(())
}
