//! The files that an app needs beside the bare plan. They lie in the engine's own folder, so they
//! switch with it.

mod deepstream;
mod ep_context;
mod tensors;
mod triton_config;
mod ultralytics;

pub(crate) use deepstream::settings_of as nvinfer_settings;
pub(crate) use tensors::Tensors;
pub(super) use triton_config::{HEADING as TRITON_HEADING, triton_config};

use crate::base::{AtPath, FileRef, Name, Result, digest, durable};
use crate::config::{App, Layout};
use crate::records::{Engine, PLAN};
use std::io::{self, Read};
use std::{fs::File, path::Path};

/// The file that such an app loads.
pub(crate) fn file_for(layout: Layout, engine: Option<&Engine>) -> &'static str {
    match layout {
        Layout::Ultralytics => ultralytics::name_for_task(engine),
        Layout::OnnxRuntime => ep_context::NAME,
        _ => PLAN,
    }
}

/// The file that the app's own config names.
pub(crate) fn entry_point(name: &Name, app: &App, engine: Option<&Engine>) -> String {
    match app.layout {
        Layout::DeepStream => deepstream::config_name(name),
        other => file_for(other, engine).into(),
    }
}

/// A copy of the plan with some bytes in front.
struct Wrapped {
    /// The first is written, and the others are further names for it.
    names: Vec<&'static str>,
    prefix: Vec<u8>,
    /// Otherwise the prefix only names the plan.
    holds_plan: bool,
}

impl Wrapped {
    fn content(&self, folder: &Path) -> Result<impl Read> {
        let plan = File::open(folder.join(PLAN)).at(folder)?;
        Ok(self.prefix.as_slice().chain(plan.take(if self.holds_plan { u64::MAX } else { 0 })))
    }

    fn write(&self, folder: &Path, is_needed: impl Fn(&Path) -> bool) -> Result<()> {
        let paths: Vec<_> = self.names.iter().map(|name| folder.join(name)).collect();
        let Some((first, others)) = paths.split_first() else { return Ok(()) };
        if is_needed(first) {
            let mut content = self.content(folder)?;
            durable::write_with(first, durable::READ_ONLY, |file| io::copy(&mut content, file).map(drop))?;
        }
        others.iter().filter(|path| is_needed(path)).try_for_each(|path| durable::link_or_copy(first, path))
    }
}

/// Writes the wrapped copies of a sound plan again, where they are damaged.
pub fn repair(engine: &Engine, folder: &Path) -> Result<()> {
    let all = [ultralytics::wrapped(engine).ok(), ep_context::wrapped(engine)];
    for wrapped in
        all.iter().flatten().filter(|each| each.names.iter().any(|name| folder.join(name).exists()))
    {
        let expected = digest::copy_hashing(wrapped.content(folder)?, io::sink()).at(folder)?;
        wrapped.write(folder, |copy| {
            let is_damaged = !FileRef::of_file(copy).is_ok_and(|found| found == expected);
            if is_damaged {
                tracing::warn!("{} is damaged or outdated, and is written again", copy.display());
            }
            is_damaged
        })?;
    }
    Ok(())
}

/// Adds what the app `name` misses in `folder`.
pub(crate) fn arrange_for(name: &Name, app: &App, engine: &Engine, folder: &Path) -> Result<()> {
    let is_missing = |path: &Path| !path.exists();
    match app.layout {
        Layout::Ultralytics => ultralytics::wrapped(engine)?.write(folder, is_missing),
        Layout::DeepStream => deepstream::arrange(name, app, engine, folder),
        Layout::OnnxRuntime => match ep_context::wrapped(engine) {
            Some(wrapped) => wrapped.write(folder, is_missing),
            // A bare plan shows its inputs and outputs in its test.
            None if engine.test.is_none() => Ok(()),
            None => fail!(
                InvalidModel,
                "ONNX Runtime needs the type of each input and output, and they are not known for this plan; \
                 install the ONNX model instead"
            ),
        },
        Layout::Plain | Layout::Triton | Layout::IsaacRos => Ok(()),
    }
}

old_paths!(apps::layout);
