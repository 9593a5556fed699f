//! Builders, canaries and waves.

use super::*;

#[test]
fn thirty_daemons_in_three_classes_make_three_builds_and_an_unconfirmed_release_stops_at_the_canaries() {
    let mut site = Site::empty();
    (0..30).for_each(|number| site.add(Device::real([RTX_1_5, RTX_1_6, RTX_1_7][number % 3]), ""));
    site.start_all();
    (0..6).for_each(|number| site.enroll(number, "--builder"));
    assert_eq!(site.operator.run("fleet classes")["classes"].as_array().unwrap().len(), 3);

    let outcome = site.roll_out(1, "--canaries --waves 20,50");
    assert_eq!((&outcome["outcome"], numbers(&outcome["done"]).len()), (&json!("complete"), 30));
    assert_eq!((site.live(), site.count("built"), site.count("prebuilt")), ("1".repeat(30), 3, 27));
    let engines = |site: &Site| {
        site.devices
            .iter()
            .map(|device| std::fs::read(device.current("model.plan")).unwrap())
            .collect::<Vec<_>>()
    };
    let old_engines = engines(&site);

    // One class's app takes it, so that canary has to be called back.
    site.devices
        .iter()
        .enumerate()
        .filter(|(number, _)| number % 3 > 0)
        .for_each(|(_, device)| device.write("refuses", "2"));
    let outcome = site.roll_out_in_vain(2, "--canaries --waves 20,50", "halted");
    assert_eq!(
        json!([outcome["outcome"], outcome["failures"][0]["code"]]),
        json!(["withdrawn", "not_confirmed"])
    );
    site.await_settled();
    assert!(engines(&site) == old_engines);
    let canaries = numbers(&outcome["canaries"]);
    assert_eq!(canaries.iter().map(|number| number % 3).collect::<std::collections::BTreeSet<_>>().len(), 3);
    for (number, device) in site.devices.iter().enumerate() {
        assert!(device.count("activated") == 1 || canaries.contains(&number), "cam-{number} switched");
        assert_eq!(device.run("why det")["state"], "serving");
    }
    assert_eq!(site.operator.run("fleet status")["failures"][0]["code"], "not_confirmed");
    assert_has(&site.fleet("rollback det")["message"], "back to version 1");
}

#[test]
fn a_builder_that_crashes_is_replaced_and_a_class_without_one_builds_for_itself() {
    let mut site = Site::empty();
    for script in [
        json!({"build": "crash"}),
        json!({"build": "checkpoint"}),
        json!({}),
        json!({"sm_count": 4}),
        json!({"sm_count": 4}),
    ] {
        site.add(Device::scripted(script), "");
    }
    site.start_all();
    site.stop(3);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            until(|| site.devices[1].path("state/timings").read_dir().unwrap().count() > 0);
            site.devices[1].script(json!({}));
        });
        site.roll_out(1, "--builder cam-0,cam-1,cam-3 --wait")
    });
    let builders: Vec<_> =
        outcome["builds"].as_array().unwrap().iter().map(|build| &build["builder"]).collect();
    assert_eq!(json!([builders, outcome["offline"]]), json!([[null, "cam-1"], ["cam-3"]]));
    let origins = [0, 1, 2, 4].map(|number| site.devices[number].live()["origin"].take());
    assert_eq!(json!(origins), json!(["prebuilt", "built", "prebuilt", "built"]));
    let supplement = &site.operator.run("inspect www/1")["supplements"][0];
    assert_eq!(supplement["timing_cache"]["sha256"], sha256(b"timings"));
    assert!(!site.operator.path("www/1/.incoming").exists());
}

#[test]
fn wrong_outputs_on_the_builder_end_the_rollout_before_any_other_device_fetches_a_byte() {
    let site = Site::scripted(2);
    site.devices[0].script(json!({"scores": ["nan", 2]}));
    site.operator.write("in.npy", npy("1, 4", &[0.0; 4]));
    site.operator.release(1, "--sample in.npy");
    let outcome = site.roll_out_in_vain(1, "--builder cam-0", "halted");
    assert_eq!(
        json!([outcome["failures"][0]["code"], outcome["failures"][0]["devices"]]),
        json!(["wrong_outputs", ["cam-0"]])
    );
    site.await_settled();
    assert_eq!((site.live(), site.devices[1].run("status")["models"].take()), ("--".into(), json!([])));
}

#[test]
fn the_table_of_classes_says_where_no_engine_is_live() {
    let site = Site::scripted(2);
    site.devices[0].script(json!({"build": "hang"}));
    site.roll_out(1, "");
    site.await_status(|status| status["classes"][0]["versions"][1]["version"] == "1");
    let table = site.operator.command("fleet classes").output().unwrap().stdout;
    assert_has(String::from_utf8_lossy(&table), "det (no engine) ×1, det 1 ×1");
}

#[test]
fn too_many_failures_halt_a_wave_and_the_same_command_resumes() {
    let site = Site::scripted(8);
    site.roll_out(1, "--wait");
    let release = site.operator.run(&format!("inspect {}", site.operator.release(2, "")))["release"].take();
    let mut queue: Vec<_> = (0..8).collect();
    queue.sort_by_key(|number| sha256(format!("{} cam-{number}", release.as_str().unwrap()).as_bytes()));
    queue[2..4].iter().for_each(|number| site.devices[*number].write("refuses", "2"));

    let outcome = site.roll_out_in_vain(2, "--waves 25,50% --max-failures 1", "halted");
    assert_eq!(
        json!([outcome["outcome"], outcome["failures"][0]["devices"].as_array().unwrap().len()]),
        json!(["halted", 2])
    );
    site.await_settled();
    let expected: String =
        (0..8).map(|number| if queue[..2].contains(&number) { '2' } else { '1' }).collect();
    assert_eq!(site.live(), expected);
    assert!(queue[4..].iter().all(|number| site.devices[*number].pids("build").len() == 1));
    let progress = &site.operator.run("fleet status")["rollouts"][0];
    assert_eq!(
        json!([progress["step"], progress["percent"], progress["done"], progress["failed"]]),
        json!(["halted", 50, 2, 2])
    );

    site.devices[queue[2]].write("refuses", "");
    let outcome = site.roll_out(2, "--waves 25,50% --max-failures 1");
    assert_eq!(
        (numbers(&outcome["failures"][0]["devices"]), site.live().matches('2').count()),
        (vec![queue[3]], 7)
    );
    site.fleet("rollback det");
    site.await_live("11111111");
}

#[test]
fn a_rollout_goes_on_after_it_is_killed_and_through_a_broker_wipe() {
    let mut site = Site::scripted(3);
    site.devices[0].script(json!({"build": "hang"}));
    site.devices[1].script(json!({"verify": "hang"}));
    let line = site.rollout_line(1, "--builder cam-0 --canary cam-1 --waves 50");
    let first = site.operator.spawn(site.operator.command(&line));
    site.devices[0].await_process("build", 1);
    drop(first);
    let mut second = site.operator.spawn(site.operator.command(&line));
    site.devices[0].script(json!({}));
    site.devices[1].await_process("verify", 1);
    assert_eq!(site.operator.run("fleet status")["rollouts"][0]["step"], "canaries");
    site.broker.restart();
    site.devices[1].script(json!({}));
    assert!(second.0.wait().unwrap().success(), "{}", read(site.operator.path("daemon.log")));
    assert_eq!((site.live(), site.count("built")), ("111".into(), 1));
    assert!(!read(site.operator.path("fleet.toml")).contains("[rollouts"));
}

#[test]
fn a_failure_during_the_soak_withdraws_the_release_and_a_rollback_ends_a_running_rollout() {
    let site = Site::scripted(2);
    site.roll_out(1, "--wait");
    let soaks = || read(site.operator.path("daemon.log")).matches("soaking").count();
    let mut rollout =
        site.operator.spawn(site.operator.command(&site.rollout_line(2, "--canary cam-0 --soak 1h")));
    until(|| soaks() == 1);
    assert_eq!(site.live(), "21");
    site.devices[0].script(json!({"cudnn": "9.4.0", "verify": "crash"}));
    site.devices[0].attempt("sync");
    assert!(!rollout.0.wait().unwrap().success());
    assert_has(read(site.operator.path("daemon.log")), "failed on its canaries");

    let mut rollout =
        site.operator.spawn(site.operator.command(&site.rollout_line(3, "--canary cam-1 --soak 1h")));
    until(|| soaks() == 2);
    site.fleet("rollback det");
    assert!(!rollout.0.wait().unwrap().success());
    until(|| site.devices[1].live()["version"] == "1");
}

#[test]
fn a_staged_rollout_switches_nothing_and_a_slow_device_times_it_out_without_undoing_it() {
    let site = Site::scripted(2);
    site.roll_out(1, "--wait");
    assert_eq!(site.roll_out(2, "--stage --canaries")["done"], json!(["cam-0", "cam-1"]));
    assert_eq!(site.live(), "11");
    site.devices[1].run("hold");
    let outcome = site.roll_out_in_vain(2, "--wait --timeout 1s", "timed_out");
    assert!(numbers(&outcome["unfinished"]).contains(&1));
    site.await_live("21");
    site.devices[1].run("hold --release");
    site.roll_out(2, "--wait");
    assert_eq!((site.live(), site.count("built")), ("22".into(), 4));
}

#[test]
fn a_host_that_lacks_the_builders_plan_stops_the_rollout_until_it_has_it() {
    let site = Site::scripted(2);
    site.operator.release(1, "");
    let upload = "cp -r www/1/. www/copy";
    assert!(
        std::process::Command::new("sh")
            .args(["-c", upload])
            .current_dir(site.operator.path(""))
            .status()
            .unwrap()
            .success()
    );
    let line =
        format!("fleet rollout www/1 --key ops.key --url {}/copy --builder cam-0 --wait", site.host.url);
    assert_has(site.operator.refuses(&line, "no_source"), "upload www/1 again");
    site.operator.refuses(&format!("{line} --upload false"), "hook_failed");
    site.operator.run(&format!("{line} --upload '{upload}'"));
    assert_eq!((site.live(), site.count("built")), ("11".into(), 1));

    site.operator.release(2, "");
    site.operator.run("fleet rollout www/2 --key ops.key --builder cam-0 --serve");
    assert_eq!((site.live(), site.count("built")), ("22".into(), 2));
}

#[test]
fn a_dry_run_says_what_each_class_would_do_and_changes_nothing() {
    let mut site = Site::empty();
    for script in [json!({}), json!({}), json!({"sm_count": 4}), json!({"tensorrt": "8.5.2.2"})] {
        site.add(Device::scripted(script), "");
    }
    site.add(Device::scripted(json!({"sm_count": 2})), "idle.build = 'never'");
    site.start_all();
    let release = site.operator.release(1, "--optimization-level 2");
    site.devices[1].run(&format!("install {release}"));
    site.devices[1].run(&format!("export det --out {}", site.operator.path("export").display()));
    site.operator.run("release supplement www/1 export --key ops.key");
    site.await_status(|status| status["devices"][1]["models"][0]["pinned"] == true);

    let before = read(site.operator.path("fleet.toml"));
    let (succeeded, forecast) = site.operator.attempt("fleet rollout www/1 --dry-run --builder cam-2");
    let row = |class: &Value| {
        json!([
            class["devices"][0],
            class["verdict"],
            class["builder"],
            class["error"]["code"],
            class["bytes"]
        ])
    };
    let (onnx, plan) = (Onnx::new(1).bytes().len() as u64, site.devices[1].live()["size"].as_u64().unwrap());
    let expected = json!([
        ["cam-4", "cannot", null, "option_unavailable", 0],
        ["cam-2", "build", "cam-2", null, onnx],
        ["cam-0", "prebuilt", null, null, plan + onnx],
        ["cam-3", "cannot", null, "option_unavailable", 0],
    ]);
    assert_eq!(forecast["classes"].as_array().unwrap().iter().map(row).collect::<Value>(), expected);
    assert_has(&forecast["classes"][3]["error"]["message"], "needs TensorRT 8.6");
    assert_eq!((succeeded, &forecast["pinned"]), (false, &json!(["cam-1"])));
    site.operator.run("fleet rollout www/1 --dry-run --class '*-4sm-*'");
    assert!(read(site.operator.path("fleet.toml")) == before && site.host.requests().is_empty());
}
