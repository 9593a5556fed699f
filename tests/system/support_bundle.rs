//! The archive that an owner attaches to a report.

use crate::support::*;
use std::collections::BTreeMap;

fn unpack(device: &Device, name: &str) -> BTreeMap<String, String> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(device.path(name)).unwrap()).unwrap();
    let folder = device.path("unpacked");
    archive.extract(&folder).unwrap();
    let names = device.run("support-bundle --out again.zip")["files"].take();
    assert_eq!(names.as_array().unwrap().len(), archive.len());
    let file = |name: &Value| name.as_str().map(|name| (name.to_owned(), read(folder.join(name))));
    names.as_array().unwrap().iter().filter_map(file).collect()
}

#[test]
fn it_holds_the_cause_of_a_failure_and_nothing_that_names_the_owner() {
    let (device, port) = (Device::scripted(json!({})), broker::free_port());
    device.set_free_memory(5000);
    device.install(1, "");
    let log = "[E] /home/ana/acme/plugin.so from https://files.acme.example/a?sig=hunter2 on gate-17\n\
        [E] [TRT] No importer registered for op: Swirl";
    device.script(json!({"build_fails_with": log}));
    device.write("password", "hunter2");
    device.configure(&format!(
        "device_id = 'gate-17'\nlabels.acme = 'berlin'\nlimits.memory_reserve = '210MiB'\n\
        runtimes.default.env.TOKEN = 'hunter2'\n\
        mqtt = {{ url = 'mqtt://127.0.0.1:{port}', fleet = 'acme', username = 'anabel', password_file = 'password' }}\n\
        [apps.viewer]\nmodels = ['other']\nreload.command = 'echo --token hunter2'"
    ));
    assert!(!device.attempt(&device.install_line(2, "")).0);

    assert_eq!(device.run("support-bundle")["path"], "stoker-support.zip");
    let files = unpack(&device, "stoker-support.zip");
    let folder = device.path("").display().to_string();
    for (name, text) in &files {
        for private in ["hunter2", "acme", "anabel", "/ana", "berlin", "gate-17", "127.0.0.1", &folder] {
            assert!(!text.contains(private), "{private} is in {name}: {text}");
        }
    }
    let json = |name: &str| serde_json::from_str::<Value>(&files[name]).unwrap();
    assert_has(&files["logs/det/default-build.log"], "No importer registered for op: Swirl");
    assert_has(&files["system/proc/meminfo"], "MemAvailable: 5120000 kB");
    assert_has(&files["history.json"], "build_failed");
    assert_has(&files["doctor.json"], "\"check\": \"broker\"");
    assert_eq!(json("status.json")["models"][0]["state"], "failed");
    assert_eq!(json("detect.json")["runtimes"][0]["tensorrt"], "10.3.0.30");
    assert_eq!(json("engines.json")[0]["build"]["builder"], "python");
    assert_eq!(json("config.json")["limits"]["memory_reserve"], "210MiB");
    assert_eq!(
        json("config.json")["apps"]["viewer"],
        json!({"models": ["other"], "reload": {"command": "…"}})
    );
}

#[test]
fn a_broken_device_still_gets_one_and_no_file_is_overwritten() {
    let device = Device::bare();
    device.write("state/ledger.json", "{");
    device.write("state/inventory.db", "not a database");
    assert_has(device.refuses("support-bundle --out config.toml", "bad_arguments"), "exists already");
    device.run("support-bundle --out report.zip");
    assert_has(&unpack(&device, "report.zip")["detect.json"], "runtime_broken");
}
