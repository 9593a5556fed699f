//! What a file is: an ONNX model, a plan, a tensor, or something saved by mistake.

pub mod npy;
pub mod onnx;
pub mod plan;
mod protobuf;
mod python_literal;
pub mod tensor;
pub mod ultralytics;

use crate::base::{AtPath, Result, text};
use std::{fs::File, io::Read, path::Path};

/// What `install` and `release create` take as a model.
pub enum ModelFile {
    Onnx(onnx::Model),
    Plan(plan::PlanFile),
}

pub fn read(path: &Path) -> Result<ModelFile> {
    refuse_stand_in(path)?;
    let mut file = File::open(path)?;
    match plan::PlanFile::read(&mut file)? {
        Some(plan) => Ok(ModelFile::Plan(plan)),
        None => onnx::Model::read(file).map(ModelFile::Onnx).map_err(|error| {
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            let meant_as_plan = ["plan", "engine", "trt"].iter().any(|usual| extension == *usual);
            if meant_as_plan { plan::not_a_plan() } else { error }
        }),
    }
}

pub fn looks_like_web_page(head: &[u8]) -> bool {
    let head = text::decode(&head[..head.len().min(1024)]).trim_start().to_lowercase();
    head.starts_with('<')
        && ["<!doctype", "<html", "<head", "<body", "<?xml", "<script", "<meta"]
            .iter()
            .any(|tag| head.contains(tag))
}

/// Refuses what a failed checkout or download leaves under a file's name.
pub fn refuse_stand_in(path: &Path) -> Result<()> {
    if !path.metadata()?.is_file() {
        fail!(FileMissing, "this is not a regular file");
    }
    let mut head = Vec::new();
    File::open(path).and_then(|file| file.take(1024).read_to_end(&mut head)).at(path)?;
    if text::decode(&head).trim_start().starts_with("version https://git-lfs") {
        fail!(LfsPointer, "this is a Git LFS pointer, not the file itself; run `git lfs pull`");
    }
    if looks_like_web_page(&head) {
        fail!(WebPage, "this is a web page, not the file itself; use the direct download link");
    }
    Ok(())
}
