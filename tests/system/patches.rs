//! A device that holds an earlier release fetches only what has changed.

use crate::support::*;
use std::path::PathBuf;

/// Release `version` of a model of 1 MB, whose first `changed` bytes of weights are its own.
pub fn release(operator: &Operator, version: u8, changed: usize) -> u64 {
    let model = Onnx::new(1).with(|model| (model.classes, model.external_data) = (65_536, Some("weights")));
    let noise = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        Vec::from_iter((0..4 * model.classes).flat_map(|_| random.f32().to_le_bytes()))
    };
    let weights = [&noise(version.into())[..changed], &noise(0)[changed..]].concat();
    operator.write("model.onnx", model.bytes());
    operator.write("weights", &weights);
    operator.release_file("model.onnx", version, "");
    weights.len() as u64
}

pub fn traffic(device: &Device) -> u64 {
    let traffic: Value = serde_json::from_str(&read(device.path("state/traffic.json"))).unwrap();
    traffic["bytes"].as_u64().unwrap()
}

const PATCH: &str = "release patch www/2 --from www/1 --key ops.key";

/// Release 2 has a patch. The number is the size of the weights.
fn two_releases() -> (Operator, Host, u64) {
    let operator = Operator::new();
    let (size, _) = (release(&operator, 1, 50_000), release(&operator, 2, 50_000));
    operator.run(PATCH);
    let host = operator.host();
    (operator, host, size)
}

fn device_on_release_1(operator: &Operator, host: &Host) -> Device {
    let device = operator.trusted_by(Device::scripted(json!({})));
    device.run(&format!("install {}/1/", host.url));
    device
}

fn cost_of_update(device: &Device, host: &Host) -> u64 {
    let before = traffic(device);
    assert_eq!(device.run(&format!("install {}/2/", host.url))["version"], "2");
    assert_eq!(device.count("fetch_failed"), 0);
    traffic(device) - before
}

fn patch_file(operator: &Operator) -> PathBuf {
    let list: Value = serde_json::from_str(&read(operator.path("www/2/patches.json"))).unwrap();
    operator.path("www/2/files").join(list["patches"][0]["patch"]["sha256"].as_str().unwrap())
}

#[test]
fn a_patch_comes_in_place_of_the_file_through_a_cut_and_within_a_budget_too_small_for_the_file() {
    let (operator, host, size) = two_releases();
    let device = device_on_release_1(&operator, &host);
    device.configure(&format!("fetch.monthly_budget = '{}B'", size + size / 5));
    host.misbehave([Answer::CutAfter(9000)]);
    assert!(cost_of_update(&device, &host) < 50_000);
    let blobs = device.path("state/blobs");
    assert!(blobs.join(sha256(&std::fs::read(operator.path("weights")).unwrap())).exists());
    assert!(!blobs.join(patch_file(&operator).file_name().unwrap()).exists());

    let newcomer = operator.trusted_by(Device::scripted(json!({})));
    newcomer.run(&format!("install {}/2/", host.url));
    assert!(traffic(&newcomer) > size);
}

#[test]
fn the_whole_file_comes_whatever_is_wrong_with_the_patch() {
    let (operator, host, size) = two_releases();
    let corrupt = |is_hit: fn(&str) -> bool| {
        let (device, mut answer) = (device_on_release_1(&operator, &host), Some(Answer::Corrupt));
        host.script(move |request| answer.take_if(|_| is_hit(&request.target)).unwrap_or(Answer::File));
        assert!(cost_of_update(&device, &host) >= size);
    };
    corrupt(|target| target.ends_with("patches.json"));
    corrupt(|target| target.contains("/files/"));

    let device = device_on_release_1(&operator, &host);
    let blobs = std::fs::read_dir(device.path("state/blobs")).unwrap().flatten();
    let base = blobs.max_by_key(|blob| blob.metadata().unwrap().len()).unwrap();
    write(&base.path(), vec![7; size as usize]);
    assert!(cost_of_update(&device, &host) >= size);
}

#[test]
fn a_patch_is_made_only_where_it_saves_a_third_and_follows_a_change_of_key() {
    let operator = Operator::new();
    for (version, changed) in [(1, 0), (2, 500_000), (3, 900_000)] {
        release(&operator, version, changed);
    }
    assert_eq!(operator.run(PATCH)["patches"].as_array().unwrap().len(), 1);
    assert_eq!(
        operator.run("release patch www/3 --from www/1 --from www/2 --key ops.key")["patches"],
        json!([])
    );
    assert_eq!(std::fs::read_dir(operator.path("www/3/files")).unwrap().count(), 2);

    operator.run("key new next --no-password");
    operator.configure("trust.keys = ['ops.pub']");
    let before = read(operator.path("www/2/patches.json.minisig"));
    assert_eq!(operator.run("release sign www/2 --key next.key")["documents"], 2);
    assert_ne!(read(operator.path("www/2/patches.json.minisig")), before);
}
