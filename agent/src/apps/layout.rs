//! The files that an app needs beside the bare plan. They lie in the engine's own folder, so they
//! switch with it.

use crate::base::{AtPath, FileRef, Result, digest, durable};
use crate::config::Layout;
use crate::model::ultralytics;
use crate::records::{Engine, PLAN};
use serde_json::Value;
use std::io::{self, Read};
use std::{fs::File, path::Path};

const PREFIXED_PLAN: &str = "model.engine";
const LABELS: &str = "labels.txt";

/// The file that such an app opens.
pub fn file_name(layout: Layout) -> &'static str {
    if layout == Layout::Ultralytics { PREFIXED_PLAN } else { PLAN }
}

/// Writes the prefixed copy of a sound plan again, if that copy is damaged.
pub fn repair(engine: &Engine, folder: &Path) -> Result<()> {
    let copy = folder.join(PREFIXED_PLAN);
    let Some(metadata) = engine.metadata.as_ref().filter(|_| copy.exists()) else { return Ok(()) };
    let expected = digest::copy_hashing(prefixed(metadata, folder)?, io::sink()).at(folder)?;
    if FileRef::of_file(&copy).is_ok_and(|found| found == expected) {
        return Ok(());
    }
    tracing::warn!("{} is damaged, and is written again", copy.display());
    write_prefixed(metadata, folder)
}

fn prefixed(metadata: &Value, folder: &Path) -> Result<impl Read + use<>> {
    Ok(io::Cursor::new(ultralytics::prefix(metadata)).chain(File::open(folder.join(PLAN)).at(folder)?))
}

fn write_prefixed(metadata: &Value, folder: &Path) -> Result<()> {
    let mut content = prefixed(metadata, folder)?;
    durable::write_with(&folder.join(PREFIXED_PLAN), durable::READ_ONLY, |file| {
        io::copy(&mut content, file).map(drop)
    })
}

/// Adds what is missing to `folder`.
pub fn arrange(layout: Layout, engine: &Engine, folder: &Path) -> Result<()> {
    match (layout, &engine.metadata) {
        (Layout::Ultralytics, _) if folder.join(PREFIXED_PLAN).exists() => Ok(()),
        (Layout::Ultralytics, Some(metadata)) => write_prefixed(metadata, folder),
        (Layout::Ultralytics, None) => {
            fail!(
                InvalidModel,
                "an Ultralytics app needs class names, and this model's metadata has none; export it with Ultralytics"
            )
        }
        (Layout::DeepStream, Some(metadata)) if !folder.join(LABELS).exists() => {
            match ultralytics::labels(metadata) {
                Some(labels) => {
                    let lines: String =
                        labels.iter().map(|label| label.replace(['\n', '\r'], " ") + "\n").collect();
                    durable::write(&folder.join(LABELS), lines.as_bytes(), durable::READ_ONLY)
                }
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
