//! Imports go downwards, as `docs/architecture.md` draws it.

use crate::support::*;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module may import those in the layers below, and those after it in its own.
const LAYERS: [(&str, &[&str]); 6] = [
    ("commands", &["cli"]),
    ("programs", &["checks", "setup", "install", "fleet", "daemon"]),
    (
        "effects",
        &[
            "pack",
            "socket",
            "reconcile",
            "fetch",
            "builder",
            "apps",
            "idle",
            "store",
            "mqtt",
            "net",
            "device",
        ],
    ),
    ("decisions", &["advance", "decide", "judge", "diagnose"]),
    ("formats", &["config", "protocol", "records", "release", "runtime", "model"]),
    ("base", &["base"]),
];

type Module = Vec<String>;

/// Each module's source, without its comments and its unit tests.
fn sources(folder: &Path, parent: &Module, found: &mut BTreeMap<Module, String>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module: Module = parent.iter().cloned().chain((name != "mod").then(|| name.into())).collect();
        let is_outside = parent.is_empty() && ["lib", "main", "old_paths", "testing"].contains(&name);
        if path.is_dir() {
            sources(&path, &module, found);
        } else if path.extension().is_some_and(|ending| ending == "rs") && name != "tests" && !is_outside {
            let text = read(&path);
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            found.insert(
                module,
                code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
            );
        }
    }
}

fn modules() -> BTreeMap<Module, String> {
    let mut found = BTreeMap::new();
    sources(&in_repository("agent/src"), &Vec::new(), &mut found);
    found
}

/// The paths in the tree at the start of `text`, such as `a::{b, c::d}`, and the text after it.
fn expand(text: &str) -> (Vec<Module>, &str) {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        let mut paths = Vec::new();
        while !rest.starts_with('}') {
            let (more, after) = expand(rest);
            paths.extend(more);
            rest = after[after.find([',', '}']).unwrap()..].trim_start_matches([',', ' ', '\n']);
        }
        return (paths, &rest[1..]);
    }
    let (name, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    let (tails, rest) = rest.strip_prefix("::").map_or((vec![vec![]], rest), expand);
    (tails.into_iter().map(|tail| [vec![name.to_owned()], tail].concat()).collect(), rest)
}

/// Every path in `code` that starts with `crate` or `super`, from the crate's root.
fn imports(module: &Module, code: &str) -> Vec<Module> {
    let starts = ["crate::", "super::"].into_iter().flat_map(|start| code.match_indices(start));
    let paths =
        starts.filter(|(at, _)| !code[..*at].ends_with("::")).flat_map(|(at, _)| expand(&code[at..]).0);
    let absolute = |path: Module| match path.iter().take_while(|part| *part == "super").count() {
        0 => path[1..].to_vec(),
        ups => [&module[..module.len() - ups], &path[ups..]].concat(),
    };
    paths.map(absolute).collect()
}

#[test]
fn imports_go_only_downwards() {
    let order: Vec<_> = LAYERS.iter().flat_map(|(_, modules)| *modules).collect();
    let rank = |name: &str| {
        order.iter().position(|module| **module == name).unwrap_or_else(|| panic!("{name} is in no layer"))
    };
    let modules = modules();
    let mut upwards = Vec::new();
    for (module, code) in &modules {
        let above = imports(module, code).into_iter().filter(|path| rank(&path[0]) < rank(&module[0]));
        upwards.extend(above.map(|path| format!("{} imports {}", module.join("::"), path.join("::"))));
    }
    assert_eq!(upwards, [""; 0]);
    assert_eq!(modules.keys().map(|module| &module[0]).collect::<BTreeSet<_>>().len(), order.len());
}

#[test]
fn the_parts_of_a_module_form_no_cycle() {
    let modules = modules();
    let mut edges = BTreeSet::new();
    for (module, code) in &modules {
        for path in imports(module, code) {
            let shared = module.iter().zip(&path).take_while(|(a, b)| a == b).count();
            if let Some((from, to)) =
                module.get(..=shared).zip(path.get(..=shared).filter(|to| modules.contains_key(*to)))
            {
                edges.insert((from.join("::"), to.join("::")));
            }
        }
    }
    assert!(edges.len() > 100);
    // What remains once every edge to a leaf and from a root is gone lies on a cycle.
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|edge| edge.0 == *to) && before.iter().any(|edge| edge.1 == *from)
        });
        if edges == before {
            break;
        }
    }
    assert_eq!(edges, BTreeSet::new());
}

#[test]
fn decisions_use_no_files_network_or_clock() {
    let impure = [
        "std::fs",
        "std::net",
        "std::process",
        "std::thread",
        "durable",
        "text::read",
        "::now()",
        "clock::timestamp",
        "since_boot()",
    ];
    for (module, code) in modules().iter().filter(|(module, _)| LAYERS[3].1.contains(&module[0].as_str())) {
        assert_eq!(impure.iter().find(|word| code.contains(**word)), None, "in {}", module.join("::"));
    }
}

#[test]
fn the_manual_draws_the_same_layers() {
    let page = read(in_repository("docs/architecture.md"));
    for (layer, modules) in LAYERS {
        let row = format!("{layer:<11} {}\n", modules.join(", "));
        assert_has(&page, &row);
    }
}
