//! The config of DeepStream's `nvinfer` element, and its labels.
//!
//! `nvinfer` builds an engine of its own when the plan does not load or its batch is too small. So this config
//! takes the batch from the engine, and names no model to build from.

use super::Tensors;
use crate::base::{AtPath, Name, Result, durable, text};
use crate::config::App;
use crate::model::ultralytics;
use crate::records::{Engine, PLAN};
use crate::release::recipe::Precision;
use std::collections::BTreeMap;
use std::path::Path;

const LABELS: &str = "labels.txt";
/// The side file in which a release brings its own settings.
const RELEASED_SETTINGS: &str = "nvinfer.txt";
const SIZE_LIMIT: u64 = 4 << 20;
const HEADING: &str = "# Stoker wrote this file, and writes it again for each engine.\n";
const MAIN_GROUP: &str = "property";

/// What `nvinfer` could build from, or would hold against the engine.
#[rustfmt::skip]
const FOR_BUILDING: [&str; 15] = [
    "onnx-file", "model-file", "proto-file", "uff-file", "tlt-encoded-model", "tlt-model-key", "int8-calib-file",
    "custom-network-config", "engine-create-func-name", "infer-dims", "input-dims", "uff-input-dims",
    "force-implicit-batch-dim", "enable-dla", "use-dla-core",
];
const PATHS: [&str; 3] = ["labelfile-path", "custom-lib-path", "mean-file"];

const DETECTOR: &str = "0";
const CLASSIFIER: &str = "1";
const SEGMENTATION: &str = "2";
const INSTANCE_SEGMENTATION: &str = "3";

/// A key file's values, by group and key.
type Settings = BTreeMap<String, BTreeMap<String, String>>;

/// `nvinfer` reloads only a config whose name ends in `.txt`.
pub(super) fn config_name(app: &Name) -> String {
    format!("{app}.nvinfer.txt")
}

pub(crate) fn settings_of(path: &Path) -> Result<Settings> {
    let (mut settings, mut group) = (Settings::new(), None);
    for (index, line) in text::read(path, SIZE_LIMIT)?.lines().map(str::trim).enumerate() {
        let title = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        match (title, line.split_once('='), &group) {
            _ if line.is_empty() || line.starts_with('#') => {}
            (Some(title), ..) => group = Some(title.trim().to_lowercase()),
            (_, Some((key, value)), Some(group)) => {
                settings
                    .entry(group.clone())
                    .or_default()
                    .insert(key.trim().to_lowercase(), value.trim().into());
            }
            _ => {
                let (number, line) = (index + 1, text::excerpt(line));
                return Err(error!(
                    BadConfig,
                    "line {number}: {line:?} is no [group], and no key=value in one; use nvinfer's text form, not YAML"
                ))
                .at(path);
            }
        }
    }
    Ok(settings)
}

/// The release's settings, and over those the app's.
fn given_settings(app: &App, engine: &Engine, folder: &Path) -> Result<Settings> {
    let released = folder.join(RELEASED_SETTINGS);
    let mut settings = if released.exists() { settings_of(&released)? } else { Settings::new() };
    let Some(path) = app.nvinfer.get(&engine.model) else { return Ok(settings) };
    for (group, values) in settings_of(path)? {
        let anchored = |(key, value): (String, String)| match PATHS.contains(&&*key) {
            true => (key, durable::parent(path).join(value).display().to_string()),
            false => (key, value),
        };
        settings.entry(group).or_default().extend(values.into_iter().map(anchored));
    }
    Ok(settings)
}

fn network_type(engine: &Engine, tensors: Option<&Tensors>) -> &'static str {
    let gives_scores = |tensors: &Tensors| {
        let mut shapes = tensors.interface.outputs.iter().map(|output| output.shape.as_ref());
        shapes.len() == 1 && shapes.all(|shape| shape.is_some_and(|shape| shape.len() == 2))
    };
    match engine.metadata.as_ref().and_then(|metadata| metadata["task"].as_str()) {
        Some("classify") => CLASSIFIER,
        Some("segment") => INSTANCE_SEGMENTATION,
        Some("semantic") => SEGMENTATION,
        None if tensors.is_some_and(gives_scores) => CLASSIFIER,
        _ => DETECTOR,
    }
}

/// A detector has a line for each class. A classifier has one for each output, with `;` between its classes.
fn labels(engine: &Engine, folder: &Path, is_classifier: bool) -> Result<Option<String>> {
    let plain = |name: &str| match name.trim() {
        // nvinfer skips an empty line, which would shift every later class.
        "" => "-".into(),
        name => name.replace(';', ",").replace(['\n', '\r'], " "),
    };
    let names: Vec<String> = if folder.join(LABELS).exists() {
        let given = text::read(&folder.join(LABELS), SIZE_LIMIT)?;
        let lines: Vec<_> = given.trim_end().lines().map(str::trim).collect();
        match lines[..] {
            [only] => only.trim_end_matches(';').split(';').map(plain).collect(),
            _ if is_classifier && lines.iter().all(|line| line.contains(';')) => {
                return Ok(Some(lines.join("\n") + "\n"));
            }
            _ => lines.into_iter().map(plain).collect(),
        }
    } else {
        engine.metadata.as_ref().and_then(ultralytics::labels).into_iter().flatten().map(plain).collect()
    };
    Ok((!names.is_empty()).then(|| names.join(if is_classifier { ";" } else { "\n" }) + "\n"))
}

fn write_if_changed(path: &Path, content: &str) -> Result<()> {
    if text::read(path, SIZE_LIMIT).is_ok_and(|found| found == content) {
        return Ok(());
    }
    durable::write(path, content.as_bytes(), durable::READ_ONLY)
}

/// What the engine decides, whatever the settings say.
fn fit_to_engine(main: &mut BTreeMap<String, String>, engine: &Engine, tensors: Option<&Tensors>) {
    let mut set = |key: &str, value: &dyn ToString| main.insert(key.into(), value.to_string());
    set("model-engine-file", &PLAN);
    if let Some((least, most)) = tensors.and_then(Tensors::batch) {
        let asked = set("batch-size", &most).and_then(|asked| asked.parse::<u64>().ok());
        set("batch-size", &asked.unwrap_or(most).clamp(least, most));
    }
    let Some(recipe) = engine.source.as_ref().map(|source| &source.recipe) else { return };
    let mode = match recipe.precision {
        Precision::Fp32 => 0,
        Precision::Int8 | Precision::Int8Fp16 => 1,
        Precision::Fp16 => 2,
    };
    set("network-mode", &mode);
    if let Some(dla) = recipe.dla {
        set("enable-dla", &1);
        set("use-dla-core", &dla.core);
    }
}

pub(super) fn arrange(name: &Name, app: &App, engine: &Engine, folder: &Path) -> Result<()> {
    let (mut groups, tensors) = (given_settings(app, engine, folder)?, Tensors::of(engine));
    let mut main = groups.remove(MAIN_GROUP).unwrap_or_default();
    main.retain(|key, _| !FOR_BUILDING.contains(&&**key));
    fit_to_engine(&mut main, engine, tensors.as_ref());

    let was_classifier = main.remove("is-classifier").is_some_and(|said| said == "1");
    let inferred = if was_classifier { CLASSIFIER } else { network_type(engine, tensors.as_ref()) };
    let mut defaults = vec![("gie-unique-id", "1"), ("network-type", inferred)];
    if engine.metadata.as_ref().is_some_and(|metadata| metadata["task"].is_string()) {
        // Ultralytics trains on RGB from 0 to 1, and pads all but a classifier's pictures evenly.
        defaults.extend([("net-scale-factor", "0.00392156862745098"), ("model-color-format", "0")]);
        let padding = [("maintain-aspect-ratio", "1"), ("symmetric-padding", "1")];
        defaults.extend(padding.into_iter().filter(|_| inferred != CLASSIFIER));
    }
    for (key, value) in defaults {
        main.entry(key.into()).or_insert(value.into());
    }

    let is_classifier = main.get("network-type").is_some_and(|kind| kind == CLASSIFIER);
    if let Some(labels) = labels(engine, folder, is_classifier)? {
        let own_name = format!("{name}.labels.txt");
        write_if_changed(&folder.join(&own_name), &labels)?;
        if !folder.join(LABELS).exists() {
            durable::link_or_copy(&folder.join(&own_name), &folder.join(LABELS))?;
        }
        main.insert("labelfile-path".into(), own_name);
        if !is_classifier {
            main.insert("num-detected-classes".into(), labels.lines().count().to_string());
        }
    }
    let mut config = String::from(HEADING);
    // The group for all classes goes before those for one, which refine it.
    let all_classes = groups.remove_entry("class-attrs-all");
    for (group, values) in [(MAIN_GROUP.into(), main)].into_iter().chain(all_classes).chain(groups) {
        config += &format!("\n[{group}]\n");
        config.extend(values.iter().map(|(key, value)| format!("{key}={value}\n")));
    }
    write_if_changed(&folder.join(config_name(name)), &config)
}
