//! An app that reads its two models without pause never gets one of each version, however often Stoker is killed.

use crate::support::*;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

/// The switches go back and forth between two versions, and after this many, two new ones are built.
const SWITCHES_PER_PAIR: u32 = 20;

/// The version that a member's files are of, if they are whole.
fn version_in(folder: &Path) -> Option<u8> {
    let record: Value = serde_json::from_str(&read(folder.join("engine.json"))).ok()?;
    let is_whole = record["sha256"] == sha256(&std::fs::read(folder.join("model.plan")).ok()?);
    read(folder.join("labels.txt")).parse().ok().filter(|_| is_whole)
}

fn install_line(device: &Device, version: u8) -> String {
    device.write("det.onnx", Onnx::new(version).bytes());
    device.write("cls.onnx", Onnx::new(100 + version).bytes());
    device.write("labels.txt", version.to_string());
    format!("install det.onnx cls.onnx --together pair --version {version} --side-file labels.txt")
}

fn never_sees_a_mixed_pair(switches: u32) {
    let (device, mut random) = (Device::scripted(json!({})), fastrand::Rng::with_seed(1));
    device.configure("check_runtimes_every = '1h'");
    let mut daemon = device.start();
    device.run(&install_line(&device, 0));
    let link = device.path("state/models/pair/default/current");
    let own = ["det", "cls"].map(|model| device.path(&format!("state/models/{model}/default/current")));
    let (seen, is_over) = (Arc::new(AtomicU8::new(0)), Arc::new(AtomicBool::new(false)));
    let (app_link, last_seen, must_end) = (link.clone(), seen.clone(), is_over.clone());
    let app = std::thread::spawn(move || {
        let mut reads = 0u64;
        while !must_end.load(Relaxed) {
            let folder = app_link.canonicalize().unwrap();
            let pair = (version_in(&folder.join("det")), version_in(&folder.join("cls")));
            assert!(pair.0.is_some() && pair.0 == pair.1, "it read {pair:?} in {folder:?}");
            last_seen.store(pair.0.unwrap(), Relaxed);
            reads += 1;
        }
        reads
    });
    let mut killed_between_links = 0;
    for switch in 1..=switches {
        let (version, before) =
            ((switch / SWITCHES_PER_PAIR * 2 + switch % 2) as u8, link.read_link().unwrap());
        device.run(&format!("{} --no-wait", install_line(&device, version)));
        // Half of the kills fall at any time, and the others in the moment after the set's rename.
        if random.bool() {
            std::thread::sleep(Duration::from_millis(random.u64(..600)));
        } else {
            let started = std::time::Instant::now();
            while link.read_link().unwrap() == before && started.elapsed().as_secs() < 180 {
                std::thread::sleep(Duration::from_micros(100));
            }
            std::thread::sleep(Duration::from_micros(random.u64(..2000)));
        }
        drop(daemon);
        let in_set = version_in(&link.join("det"));
        killed_between_links += u32::from(own.iter().any(|own| version_in(own) != in_set));
        daemon = device.start();
        until(|| app.is_finished() || seen.load(Relaxed) == version);
        assert!(!app.is_finished());
        until(|| own.iter().all(|own| version_in(own) == Some(version)));
    }
    is_over.store(true, Relaxed);
    let reads = app.join().unwrap();
    println!(
        "{switches} switches and kills, {killed_between_links} before both members had followed; {reads} reads"
    );
}

#[test]
fn through_a_few_switches() {
    never_sees_a_mixed_pair(4);
}

#[test]
#[ignore = "takes minutes; `make test-apps` runs it"]
fn through_two_hundred_switches() {
    never_sees_a_mixed_pair(200);
}
