//! `detect`: the board, its GPUs and its runtimes.

use super::Context;
use super::output::{Output, table};
use crate::base::{Name, Result, text};
use crate::checks::doctor::describe_runtime;
use crate::config::Config;
use crate::daemon::probing;
use crate::device::{Board, SystemFiles, nvml};
use crate::protocol::command::Request;
use crate::runtime::probe::Probe;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The daemon's view where it can be had, since the daemon's user and sandbox are what count.
pub fn probes(context: &Context) -> BTreeMap<Name, Probe> {
    context.ask(&Request::Runtimes).ok().flatten().unwrap_or_else(|| probing::probe_all(&context.config))
}

fn runtime_json(name: &Name, probe: &Probe) -> Value {
    let facts = probe.facts.as_ref().ok();
    let (class, environment) = (facts.map(|facts| &facts.class), facts.map(|facts| &facts.environment));
    let gpu = class.and_then(|class| class.gpu.as_ref());
    json!({
        "name": name,
        "builder": facts.map(|facts| facts.builder),
        "program": facts.map(|facts| facts.program.display().to_string()),
        "flavour": class.map(|class| class.flavour),
        "tensorrt": class.map(|class| &class.tensorrt),
        "class": class.map(|class| class.name()),
        "class_complete": class.map(|class| class.is_complete()),
        "gpu": gpu.map(|gpu| &gpu.model),
        "compute_capability": gpu.map(|gpu| &gpu.compute_capability),
        "sm_count": gpu.map(|gpu| gpu.sm_count),
        "dla_cores": facts.map(|facts| facts.dla_cores),
        "cuda": environment.map(|environment| &environment.cuda),
        "cudnn": environment.map(|environment| &environment.cudnn),
        "cublas": environment.map(|environment| &environment.cublas),
        "driver": environment.map(|environment| &environment.driver),
        "error": probe.facts.as_ref().err(),
    })
}

pub fn detect(context: &Context, root: Option<PathBuf>) -> Result<Output> {
    if let Some(root) = root.as_ref().filter(|root| !root.is_dir()) {
        fail!(FileMissing, "{} is not a folder", root.display());
    }
    let files = SystemFiles::new(root.as_ref().unwrap_or(&context.config.root));
    let mut board = Board::detect(&files);
    // Another machine's files must not be mixed with this machine's GPU.
    let gpus = if files.is_this_machine() && !board.jetson { nvml::list() } else { Vec::new() };
    if let Some(gpu) = gpus.first() {
        (board.name, board.compute_capability) = (gpu.name.clone(), gpu.compute_capability.clone());
        ["name", "compute_capability"].iter().for_each(|fact| board.note(fact, Some("NVML")));
    }
    let probes = match root {
        Some(root) => probing::probe_all(&Config { root, ..Config::clone(&context.config) }),
        None => probes(context),
    };
    let measured = probes.values().find_map(|probe| probe.facts.as_ref().ok()?.class.compute_capability());
    if let Some(measured) = measured.filter(|_| board.compute_capability.is_none() && files.is_this_machine())
    {
        board.compute_capability = Some(measured.clone());
        board.note("compute_capability", Some("CUDA"));
    }

    let mut json = json!(board);
    let fact = |key: &str, title: &str| {
        let value = match &json[key] {
            Value::Null if key == "module" && !board.module_candidates.is_empty() => {
                format!("unknown: {}", text::join(&board.module_candidates, " or "))
            }
            Value::Null => "unknown".into(),
            value => value.as_str().map_or_else(|| value.to_string(), Into::into),
        };
        [
            title.into(),
            value,
            board.sources.get(key).map(|source| format!("from {source}")).unwrap_or_default(),
        ]
    };
    let titles = [
        ("name", "Board or GPU"),
        ("module", "Module"),
        ("soc", "SoC"),
        ("compute_capability", "Compute capability"),
        ("ram_gib", "RAM (GiB)"),
        ("l4t", "L4T"),
        ("jetpack", "JetPack"),
    ];
    let applies = |key: &str| board.jetson || !matches!(key, "module" | "soc" | "l4t" | "jetpack");
    let mut text =
        if board.jetson { String::new() } else { "Not a Jetson, as far as its files show.\n".into() };
    text +=
        &table([""; 3], titles.iter().filter(|(key, _)| applies(key)).map(|(key, title)| fact(key, title)));
    text.extend(probes.iter().map(|(name, probe)| format!("Runtime {name}: {}\n", describe_runtime(probe))));
    json["gpus"] = json!(gpus);
    json["runtimes"] = probes.iter().map(|(name, probe)| runtime_json(name, probe)).collect();
    Output::new(json, text)
}
