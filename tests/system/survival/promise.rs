//! What must hold of a state folder, checked without any of Stoker's own code.

use crate::support::*;
use std::path::{Path, PathBuf};

pub const NOTHING: &str = "nothing";

/// The side file of a version. It takes a few writes to download.
pub fn labels(version: &str) -> String {
    format!("label of version {version}\n").repeat(100)
}

fn json_in(path: &Path) -> Value {
    serde_json::from_str(&read(path)).unwrap_or_default()
}

fn hash_of(path: &Path) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| sha256(&bytes))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// The version that an app would get, or `NOTHING`; an error unless it is whole and tested.
pub fn live_version(device: &Device) -> Result<String, String> {
    version_behind(&device.path("state/models/det/default/current"), "")
}

/// As `live_version`, for the set `pair`; an error too if its members are of different versions.
pub fn set_version(device: &Device) -> Result<String, String> {
    let link = device.path("state/models/pair/default/current");
    let before = link.read_link().ok();
    let [det, seg] = ["det", "seg"].map(|member| version_behind(&link, member));
    match det == seg {
        true => det,
        false if link.read_link().ok() != before => set_version(device),
        false => Err(format!("the set holds {det:?} and {seg:?}")),
    }
}

fn version_behind(link: &Path, member: &str) -> Result<String, String> {
    let Ok(engine) = link.read_link() else { return Ok(NOTHING.into()) };
    let folder = link.with_file_name(&engine).join(member);
    let record = json_in(&folder.join("engine.json"));
    let version = record["version"].as_str().unwrap_or_default();
    let passed = if record["class"]["gpu"].is_null() { "unverified" } else { "smoke" };
    let fault = if record.is_null() {
        "has no whole record"
    } else if json!(hash_of(&folder.join("model.plan"))) != record["sha256"] {
        "has no whole plan"
    } else if read(folder.join("labels.txt")) != labels(version) {
        "has no whole side file"
    } else if record["test"]["outcome"] != passed {
        "is not tested"
    } else {
        return Ok(version.into());
    };
    // A running agent may have moved on, and removed this one.
    if link.read_link().is_ok_and(|now| now == engine) {
        Err(format!("the live engine {} {fault}", engine.display()))
    } else {
        version_behind(link, member)
    }
}

/// The engine that Triton would load, if there is such a repository; an error unless its plan is whole.
pub fn triton_engine(device: &Device) -> Result<Option<String>, String> {
    let number = |folder: &PathBuf| folder.file_name()?.to_str()?.parse::<u64>().ok();
    let versions =
        entries(&device.path("state/triton/det")).into_iter().filter(|folder| number(folder).is_some());
    let Some(newest) = versions.max_by_key(number) else { return Ok(None) };
    let engine = read(newest.join(".stoker-engine"));
    let record = json_in(&device.path("state/models/det/default").join(&engine).join("engine.json"));
    let is_whole = hash_of(&newest.join("model.plan")).is_some_and(|hash| record["sha256"] == hash);
    if is_whole { Ok(Some(engine)) } else { Err(format!("{} has no whole plan", newest.display())) }
}

/// Every name below `folder`.
pub fn all_below(folder: &Path) -> Vec<PathBuf> {
    let with_contents =
        |path: PathBuf| [if path.is_symlink() { vec![] } else { all_below(&path) }, vec![path]].concat();
    entries(folder).into_iter().flat_map(with_contents).collect()
}

/// For a device at rest: nothing is left lying, each stored file has its hash, and the database is sound
/// and says what the folders say.
pub fn assert_in_order(device: &Device) {
    let mut left = all_below(&device.path("state"));
    left.retain(|path| {
        path.to_str().unwrap().contains(".stoker-tmp") || path.parent().unwrap().ends_with("work")
    });
    assert_eq!(left, [] as [PathBuf; 0]);
    for blob in entries(&device.path("state/blobs")) {
        assert!(blob.ends_with(hash_of(&blob).unwrap()), "{blob:?} is damaged");
    }
    let live = device.path("state/models/det/default/current").read_link().ok();
    assert!(triton_engine(device).unwrap().is_none_or(|engine| Some(engine.into()) == live));
    let in_set = set_version(device).unwrap();
    for member in ["det", "seg"].iter().filter(|_| in_set != NOTHING) {
        let own = version_behind(&device.path(&format!("state/models/{member}/default/current")), "");
        assert_eq!(own.as_ref(), Ok(&in_set), "{member} has not followed its set");
    }
    assert_inventory_agrees(device);
}

pub fn assert_inventory_agrees(device: &Device) {
    let database = rusqlite::Connection::open(device.path("state/inventory.db")).unwrap();
    let column = |query: &str| -> Vec<String> {
        database
            .prepare(query)
            .unwrap()
            .query_map([], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    };
    assert_eq!(column("PRAGMA integrity_check"), ["ok"]);
    let name = |path: PathBuf| path.file_name().unwrap().to_str().unwrap().to_owned();
    let mut shelved: Vec<_> =
        entries(&device.path("state/models/det/default")).into_iter().map(name).collect();
    shelved.retain(|name| name != "current" && !name.starts_with(".stoker-tmp"));
    shelved.sort();
    assert_eq!(column("SELECT engine FROM engines WHERE model = 'det' ORDER BY engine"), shelved);
    let live = device.path("state/models/det/default/current").read_link().ok().map(name);
    assert_eq!(column("SELECT engine FROM engines WHERE model = 'det' AND active"), Vec::from_iter(live));
}
