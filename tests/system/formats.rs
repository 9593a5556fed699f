//! What is stored and sent must stay readable. `tests/golden/N/` holds a sample of everything in
//! format N. A new format gets a new folder; an old one is never edited once it is released.

use crate::support::*;
use std::path::Path;
use std::process::Command;
use stoker::base::document::Document;

const GENERATION: u64 = 7;

fn golden(name: &str) -> std::path::PathBuf {
    in_repository("tests/golden/1").join(name)
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-RP").arg(from).arg(to).status().unwrap().success());
}

fn survives<T: Document>(text: &str) {
    let again = T::parse(text.as_bytes()).unwrap().to_compact();
    assert_eq!(
        serde_json::from_slice::<Value>(&again).unwrap(),
        serde_json::from_str::<Value>(text).unwrap()
    );
}

#[test]
fn a_state_folder_opens_whole() {
    let device = Device::scripted(json!({}));
    copy(&golden("state"), &device.path("state"));
    device.configure(&format!("labels.site = 'lab'\ntrust.keys = ['{}']", golden("ops.pub").display()));
    let status = device.run("sync");
    assert_eq!(
        json!([status["generation"], status["models"][0]["version"], status["models"][0]["verified"]]),
        json!([GENERATION, "2", true])
    );
    assert_eq!(device.count("activated"), 3);
    assert_has(read(golden("fleet.toml")), device.run("identity")["fingerprint"].as_str().unwrap());
    assert_eq!(device.run("rollback det")["version"], "1");
    assert!(device.pids("build").is_empty() && device.pids("verify").is_empty());
    device.run("rebuild det");
    assert_eq!(read(device.path("builder/caches")), "timings\n");
}

#[test]
fn a_key_a_release_an_export_and_a_fleet_file_still_work() {
    let broker = Broker::start();
    let operator = Operator(Device::bare());
    operator.configure(&broker.config());
    std::fs::create_dir(operator.path("www")).unwrap();
    copy(&golden("release"), &operator.path("www/2"));
    ["ops.key", "ops.pub", "fleet.toml", "export"]
        .iter()
        .for_each(|name| copy(&golden(name), &operator.path(name)));
    let device = operator.enrol(Device::scripted(json!({})), &broker);
    assert_eq!(device.run(&format!("install {}", golden("release").display()))["origin"], "prebuilt");
    operator.run("release supplement www/2 export --key ops.key");
    broker.retain("desired", read(golden("wire/desired")).as_bytes());
    assert_eq!(operator.run("fleet publish --key ops.key")["generation"], GENERATION);
    assert_eq!(operator.roll_out(2, &operator.host(), "--no-builders")["generation"], GENERATION + 1);
    broker.retain("devices/cam/state", read(golden("wire/state")).as_bytes());
    let cam = &operator.run("fleet status")["devices"][0];
    assert_eq!(json!([cam["enrolled"], cam["models"][0]["version"]]), json!([true, "2"]));
    assert_has(&operator.run("fleet rollback det --key ops.key")["message"], "goes back to version 1 and 2");
}

#[test]
fn every_document_is_written_as_it_was_read() {
    use stoker::{fetch, protocol, records, release, runtime};
    let file = |name: &str| read(golden(name));
    let sealed = |name: &str| protocol::envelope::unseal(file(name).as_bytes()).unwrap().text;
    survives::<release::Manifest>(&file("release/release.json"));
    survives::<release::folder::Index>(&file("release/supplements/index.json"));
    survives::<release::supplement::Export>(&file("export/export.json"));
    survives::<records::Ledger>(&file("state/ledger.json"));
    survives::<records::Engine>(&file("state/models/det/default/current/engine.json"));
    survives::<fetch::meter::Traffic>(&file("state/traffic.json"));
    survives::<runtime::probe::Probe>(&file("state/probes/default.json"));
    survives::<protocol::desired::Desired>(&sealed("wire/desired"));
    survives::<protocol::report::Report>(&sealed("wire/state"));
    survives::<protocol::question::Question>(&sealed("wire/command"));
    survives::<protocol::question::Answer>(&sealed("wire/reply"));
    survives::<stoker::daemon::device_key::Owner>(&file("state/owner.json"));
    survives::<records::Ledger>(&file("state/pins.json"));
    survives::<protocol::report::Presence>(&file("wire/online"));
    survives::<protocol::chunks::ChunkRequest>(&file("wire/fetch"));
    survives::<protocol::chunks::Chunk>(file("wire/chunk").lines().next().unwrap());
    survives::<protocol::command::Request>(&file("socket/request"));
    survives::<protocol::command::Reply>(&file("socket/reply"));
}

#[test]
#[ignore = "writes samples of format 1 to target/golden"]
fn write_samples() {
    let (broker, out) = (Broker::start(), in_repository("target/golden"));
    let operator = Operator::on(&broker);
    let (host, device) =
        (operator.host(), operator.enrol(Device::scripted(json!({"build": "checkpoint"})), &broker));
    operator.write("in.npy", npy("1, 4", &[0.0; 4]));
    operator.write("out.npy", npy("1, 2", &[1.0, 2.0]));
    operator.write("labels.txt", "cat\ndog\n");
    let (tap, messages) = relay::tap(&broker);
    device.configure(&tap);
    device.configure("labels.site = 'lab'");
    let daemon = device.start();
    operator
        .run(&format!("fleet enroll cam --builder --fingerprint {}", device.run("identity")["fingerprint"]));
    for version in [1, 2] {
        operator.write("model.onnx", Onnx::new(version).with(|model| model.open_batch = true).bytes());
        let flags = "--shape images=1..4x4 --precision fp16 --variant 'tensorrt>=11,precision=fp32' --sample in.npy --expect out.npy --side-file labels.txt";
        operator.release_file("model.onnx", version, flags);
        operator.roll_out(
            version,
            &host,
            if version == 1 { "--no-builders" } else { "--no-builders --label site=lab" },
        );
        device.await_status(|status| version == 2 || status["reason"].to_string().contains("timings made"));
        device.script(json!({}));
        device.await_live(&version.to_string());
    }
    device.run(&format!("export det --out {}", operator.path("export").display()));
    operator.run("release supplement www/2 export --key ops.key");
    operator.run("fleet remove det --id old --key ops.key");
    operator.run("fleet remove det --class '*-2g-*' --key ops.key");
    operator.release(3, "--interface-change");
    device.script(json!({"verify": "crash"}));
    operator.refuses(
        &format!("fleet rollout www/3 --key ops.key --url {}/3 --no-builders --canaries", host.url),
        "halted",
    );
    operator.run("fleet retry det --key ops.key");
    operator.run("fleet logs cam det --key ops.key");
    device.write("0.onnx", Onnx::new(0).bytes());
    device.script(json!({}));
    device.run("install 0.onnx --name local");
    device.run("gc");
    daemon.terminate();

    let _ = std::fs::remove_dir_all(&out);
    messages.lock().unwrap().iter().for_each(|(leaf, payload)| write(&out.join("wire").join(leaf), payload));
    let probe = read(device.path("state/probes/default.json"));
    device.write("state/probes/default.json", probe.replace(device.path("").to_str().unwrap(), "/opt/app/"));
    copy(&device.path("state"), &out.join("state"));
    copy(&operator.path("www/2"), &out.join("release"));
    ["ops.key", "ops.pub", "fleet.toml", "export"]
        .iter()
        .for_each(|name| copy(&operator.path(name), &out.join(name)));
}

#[test]
fn format_2_is_read_and_written_as_it_was() {
    let (device, samples) = (Device::scripted(json!({})), in_repository("tests/golden/2"));
    for name in ["release/release.json", "full-recipe.json"] {
        assert_has(read(samples.join(name)), "\"format\": 2");
        survives::<stoker::release::Manifest>(&read(samples.join(name)));
    }
    survives::<stoker::records::Engine>(&read(samples.join("state/models/det/default/current/engine.json")));
    survives::<stoker::protocol::report::Presence>(&read(samples.join("wire/online")));
    survives::<stoker::protocol::attendance::RollCall>(&read(samples.join("wire/roll_call")));
    survives::<stoker::protocol::attendance::Found>(&read(samples.join("wire/found")));
    survives::<stoker::protocol::chunks::Claim>(&read(samples.join("wire/claims")));
    copy(&samples.join("state"), &device.path("state"));
    device.configure(&format!("trust.keys = ['{}']", samples.join("ops.pub").display()));
    assert_eq!(device.run("sync")["models"][0]["verified"], true);
    assert_eq!(
        device.run(&format!("install {} --name twin", samples.join("release").display()))["verified"],
        true
    );
    assert!(device.pids("build").is_empty());
}

#[test]
fn a_fleet_file_of_format_2_keeps_every_rollouts_policy_and_progress() {
    let (operator, text) = (Device::bare(), read(in_repository("tests/golden/2/fleet.toml")));
    let contents: stoker::fleet::file::Contents = toml::from_str(&text).unwrap();
    assert_eq!(toml::Table::try_from(contents).unwrap(), toml::from_str(&text).unwrap());
    operator.write("fleet.toml", text);
    assert_eq!(operator.run("fleet wait late")["late"], json!(["cam-3"]));
    assert_has(operator.refuses("fleet wait halted", "halted"), "requirement_unmet on cam-1");
    assert_has(operator.refuses("fleet wait soaking --timeout 0s", "timed_out"), "wave 10%, paused");
}

/// The samples of releases and engine records. That of the fleet file is written by hand.
#[test]
#[ignore = "writes samples of format 2 to target/golden-2"]
fn write_samples_of_format_2() {
    let (operator, out) = (Operator::new(), in_repository("target/golden-2"));
    let device = operator.trusted_by(Device::scripted(json!({})));
    operator.write("in.npy", npy("1, 4", &[0.0; 4]));
    operator.write("out.npy", npy("1, 2", &[1.0, 2.0]));
    let release = operator.release(1, "--no-tf32 --task classify --sample in.npy --expect out.npy");
    device.run(&format!("install {release}"));
    let nodes = ["relu Relu images r", "resize Resize r,,,size resized"];
    operator
        .write("full.onnx", onnx::graph(&["images:1:Nx3x8x8", "size:7:4"], &nodes, &["resized:1:NxCxHxW"]));
    operator.write("cache", "TRT-8502-EntropyCalibration2\nimages: 3c008912\n");
    let flags = "--precision int8+fp16 --calibration-cache cache --shape images=1..2x3x8x8 \
        --shape-values size=1..2x3x4..16x4..16 --profile images=4x3x8x8,size=4x3x32x32 --layer-precision relu=fp32 \
        --input-format images=int8:chw4 --output-format fp16 --no-tf32 --sparsity";
    let full = operator.release_file("full.onnx", 2, flags);

    let _ = std::fs::remove_dir_all(&out);
    write(&out.join("full-recipe.json"), read(Path::new(&full).join("release.json")));
    copy(Path::new(&release), &out.join("release"));
    copy(&operator.path("ops.pub"), &out.join("ops.pub"));
    std::fs::create_dir(out.join("state")).unwrap();
    for name in ["blobs", "release", "models", "ledger.json"] {
        copy(&device.path("state").join(name), &out.join("state").join(name));
    }
}
